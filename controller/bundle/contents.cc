// Decides what goes into a bundle.
#include <sys/stat.h>

#include "common/sha256.h"
#include "controller/bundle/bundle.h"
#include "controller/sources/python_request.h"

namespace gpuform::controller {
namespace {

// Artifacts' file names, by hash.
using Artifacts = std::map<std::string, std::string>;

void AddArchives(const v1::Stack& stack, Artifacts& artifacts) {
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    for (const v1::Artifact& one : toolkit.artifacts()) artifacts[one.sha256()] = one.file_name();
  }
}

// Also those that the lock has gained for hosts with another update of a toolkit.
Status AddStack(const StackSpec& spec, const std::string& platform, Supply& supply,
                Artifacts& artifacts) {
  ASSIGN_OR_RETURN(v1::Stack stack, supply.StackFor(spec, platform));
  AddArchives(stack, artifacts);
  for (const v1::Python& python : stack.python()) {
    if (python.as_found()) continue;
    artifacts[python.installer().sha256()] = python.installer().file_name();
    for (const v1::Wheel& wheel : python.wheels()) artifacts[wheel.sha256()] = wheel.file_name();
  }
  for (const lock::Toolkit& answer : supply.lock().toolkits()) {
    const bool offered = Any(answer.platforms(), [&](const lock::Platform& one) {
      return one.name() == platform && one.unavailable().empty();
    });
    const bool asked = Any(spec.toolkits, [&](const ToolkitSpec& toolkit) {
      return FindAnswer(supply.lock(), toolkit.request, answer.found()) == &answer;
    });
    if (answer.found().empty() || !offered || !asked) continue;
    v1::FoundRelease found;
    found.set_version(Version::Of(answer.release()).Text(2));
    found.set_release(answer.found());
    RETURN_IF_ERROR(supply.Complete(spec, found, stack));
    AddArchives(stack, artifacts);
  }
  return OkStatus();
}

// A lock fits only while each wheel from a local folder is there or in the cache, on any platform.
Status AddLocalWheels(const PythonSpec& spec, const lock::File& lock, Sources& sources,
                      Artifacts& artifacts) {
  ASSIGN_OR_RETURN(const lock::Python* answer, FindAnswer(lock, spec, sources.cache()));
  if (answer == nullptr) return OkStatus();
  for (const lock::PythonPlatform& platform : answer->platforms()) {
    for (const lock::Wheel& wheel : platform.wheels()) {
      if (!wheel.local() || !artifacts.emplace(wheel.sha256(), wheel.file()).second) continue;
      WheelFinder& finder = sources.Finder(spec.places);
      RETURN_IF_ERROR(
          FetchLocked(wheel, spec, OwnInstaller(answer), finder, sources.cache()).status());
    }
  }
  return OkStatus();
}

Status AddArtifacts(const std::vector<StackSpec>& stacks, Supply& supply, Sources& sources,
                    Manifest& manifest) {
  Artifacts artifacts;
  for (const std::string& platform : manifest.platforms) {
    for (const StackSpec& spec : stacks)
      RETURN_IF_ERROR(AddStack(spec, platform, supply, artifacts));
  }
  const Strings hashes = KeysOf(artifacts);
  supply.Fetch({hashes.begin(), hashes.end()});
  for (const std::string& sha256 : hashes) RETURN_IF_ERROR(supply.PathOf(sha256).status());
  for (const StackSpec& spec : stacks) {
    for (const PythonSpec& python : EnvironmentsToLock(spec))
      RETURN_IF_ERROR(AddLocalWheels(python, supply.lock(), sources, artifacts));
  }
  for (const auto& [sha256, name] : artifacts) {
    const std::string source = sources.cache().Path(sha256);
    manifest.artifacts.push_back(
        {.name = name, .sha256 = sha256, .size = FileSize(source).value_or(0), .source = source});
  }
  return OkStatus();
}

Status AddFile(const std::string& source, const std::string& name, Manifest& manifest) {
  if (Any(manifest.files, [&](const BundleEntry& one) { return one.name == name; }))
    return OkStatus();
  if (!StaysInside(name)) return Invalid("{} has a name that a bundle cannot hold", source);
  BundleEntry entry = {.name = name, .source = source};
  // As in a source folder's hash, a link to a file counts as that file.
  if (struct stat about{}; stat(source.c_str(), &about) == 0 && S_ISREG(about.st_mode)) {
    ASSIGN_OR_RETURN(entry.sha256, Sha256OfFile(source));
    entry.size = about.st_size;
    entry.mode = about.st_mode & 0755;
  } else if (const auto link = ReadLink(source)) {
    entry.link = *link;
  } else {
    return Invalid("{} is not a file", source);
  }
  manifest.files.push_back(entry);
  return OkStatus();
}

// The files keep their places beside the playbook, so that relative paths still lead to them.
Status AddFiles(const std::string& playbook, const std::string& lock_path,
                const std::vector<StackSpec>& stacks, Manifest& manifest) {
  ASSIGN_OR_RETURN(std::string naming, ReadFile(playbook));
  Strings paths;
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : stack.python) {
      for (const std::string& file : spec.requirement_files) {
        if (!Contains(paths, file)) naming += ReadFile(file).value_or("");
        AddOnce(paths, file);
      }
      for (const auto* list : {&spec.packages, &spec.no_deps, &spec.overrides, &spec.constraints}) {
        for (const PythonRequirement& one : *list) {
          if (one.is_local()) AddOnce(paths, one.location);
        }
      }
    }
  }
  // These folders end in a slash.
  const auto above = [](const std::string& folder) {
    return folder.substr(0, folder.rfind('/', folder.size() - 2) + 1);
  };
  const std::string home = PlaceFrom(".", RealPath(Parent(playbook)).value_or("/"));
  const std::string start = home == "/" ? home : home + "/";
  std::string top = start;
  for (const std::string& path : paths) {
    // A source folder that holds the playbook.
    if (path != "/" && top.starts_with(path + "/")) top = above(path + "/");
    std::string shared = top;
    while (!path.starts_with(shared)) shared = above(shared);
    if (StrContains(naming, "../" + Split(path.substr(shared.size()), "/").front())) top = shared;
  }
  manifest.playbook = start.substr(top.size()) + BaseName(playbook);
  RETURN_IF_ERROR(AddFile(playbook, manifest.playbook, manifest));
  RETURN_IF_ERROR(AddFile(lock_path, start.substr(top.size()) + BaseName(lock_path), manifest));
  for (const std::string& path : paths) {
    const std::string name = path.starts_with(top) ? path.substr(top.size()) : "outside" + path;
    if (!path.starts_with(top) || StrContains(naming, " " + path) ||
        StrContains(naming, "\"" + path)) {
      manifest.notes.push_back(
          Format("{} is named by its full path, and is loaded as {}. Copy it to that path, or "
                 "name the copy; the lock fits either way.",
                 path, name));
    }
    ASSIGN_OR_RETURN(const Strings files, IsFolder(path) ? SourceFiles(path) : Strings{""});
    for (const std::string& file : files) {
      const std::string below = file.empty() ? "" : "/" + file;
      RETURN_IF_ERROR(AddFile(path + below, name + below, manifest));
    }
  }
  return OkStatus();
}

void NoteWhatHostsNeed(const v1::Stack& stack, Strings& notes) {
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    if (toolkit.source() != "apt") continue;
    AddOnce(notes, Format("CUDA {} has `source: apt`, so it is not in the bundle. Hosts need a "
                          "package repository that has it; or use `source: nvidia`.",
                          toolkit.version()));
  }
  if (!stack.packages().empty()) {
    AddOnce(notes, Format("OS packages are not in the bundle. Hosts need {} installed, or in a "
                          "package repository.",
                          Join(stack.packages())));
  }
  for (const v1::Python& python : stack.python()) {
    if (python.as_found() || python.editable().empty()) continue;
    AddOnce(notes, Format("Editable checkouts are not in the bundle. Hosts need {}.",
                          Join(python.editable())));
  }
}

}  // namespace

StatusOr<Manifest> GatherBundle(const std::string& playbook, const std::string& lock_path,
                                const std::vector<StackSpec>& stacks, const Platforms& platforms,
                                Supply& supply, Sources& sources) {
  Manifest manifest = {.platforms = {platforms.begin(), platforms.end()}};
  RETURN_IF_ERROR(AddFiles(playbook, lock_path, stacks, manifest));
  RETURN_IF_ERROR(AddArtifacts(stacks, supply, sources, manifest));
  for (const StackSpec& spec : stacks) NoteWhatHostsNeed(spec.stack, manifest.notes);
  return manifest;
}

}  // namespace gpuform::controller
