// Decides what goes into a bundle.
#include <sys/stat.h>

#include "common/protocol.h"
#include "common/python_blobs.h"
#include "common/sha256.h"
#include "controller/bundle/bundle.h"
#include "controller/sources/python_request.h"
#include "controller/sources/source_files.h"

namespace gpuform::controller {
namespace {

// Artifacts' file names, by hash.
using Artifacts = std::map<std::string, std::string>;

void AddArchives(const v1::Stack& stack, Artifacts& artifacts) {
  for (const v1::Artifact& one : ArchivesOf(stack)) artifacts[one.sha256()] = one.file_name();
}

// Adds the archives and wheels of one stack, including the archives that the lock has for hosts
// with another update of a toolkit.
Status AddStack(const StackSpec& spec, const std::string& platform, ArtifactProvider& provider,
                Artifacts& artifacts) {
  ASSIGN_OR_RETURN(v1::Stack stack, provider.FullStackFor(spec, platform));
  AddArchives(stack, artifacts);
  for (const v1::Python& python : stack.python()) {
    for (const PythonBlob& blob : BlobsOf(python)) artifacts[blob.sha256] = blob.file_name;
  }
  for (const lock::Toolkit& lock_entry : provider.lock().toolkits()) {
    const bool offered = Any(lock_entry.platforms(), [&](const lock::Platform& one) {
      return one.name() == platform && one.unavailable().empty();
    });
    const bool asked = Any(spec.toolkits, [&](const ToolkitSpec& toolkit) {
      return FindLockEntry(provider.lock(), toolkit.request, lock_entry.found()) == &lock_entry;
    });
    if (lock_entry.found().empty() || !offered || !asked) continue;
    v1::FoundRelease found;
    found.set_version(Version::Of(lock_entry.release()).Text(2));
    found.set_release(lock_entry.found());
    RETURN_IF_ERROR(provider.UseInstalledRelease(spec, found, stack));
    AddArchives(stack, artifacts);
  }
  return OkStatus();
}

// Adds the wheels that came from local folders, for every platform. The lock stays valid only while
// each of those is in its folder or in the cache.
Status AddLocalWheels(const PythonSpec& spec, const lock::File& lock, Sources& sources,
                      Artifacts& artifacts) {
  ASSIGN_OR_RETURN(const lock::Python* lock_entry, FindLockEntry(lock, spec, sources.cache()));
  if (lock_entry == nullptr) return OkStatus();
  for (const lock::PythonPlatform& platform : lock_entry->platforms()) {
    LockedWheels files(spec, *lock_entry, platform.name(), sources.Finder(spec.places),
                       sources.cache());
    for (const lock::Wheel& wheel : platform.wheels()) {
      if (!wheel.local() || !artifacts.emplace(wheel.sha256(), wheel.file()).second) continue;
      RETURN_IF_ERROR(files.Fetch(wheel).status());
    }
  }
  return OkStatus();
}

Status AddArtifacts(const std::vector<StackSpec>& stacks, ArtifactProvider& provider,
                    Sources& sources, Manifest& manifest) {
  Artifacts artifacts;
  for (const std::string& platform : manifest.platforms) {
    for (const StackSpec& spec : stacks)
      RETURN_IF_ERROR(AddStack(spec, platform, provider, artifacts));
  }
  const Strings hashes = KeysOf(artifacts);
  provider.Fetch({hashes.begin(), hashes.end()});
  for (const std::string& sha256 : hashes) RETURN_IF_ERROR(provider.PathOf(sha256).status());
  for (const StackSpec& spec : stacks) {
    for (const PythonSpec& python : EnvironmentsToLock(spec))
      RETURN_IF_ERROR(AddLocalWheels(python, provider.lock(), sources, artifacts));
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
  if (!IsSafeRelativePath(name)) return Invalid("{} has a name that a bundle cannot hold", source);
  BundleEntry entry = {.name = name, .source = source};
  // As in a source folder's hash, a link to a file counts as that file.
  if (struct stat info{}; stat(source.c_str(), &info) == 0 && S_ISREG(info.st_mode)) {
    ASSIGN_OR_RETURN(entry.sha256, Sha256OfFile(source));
    entry.size = info.st_size;
    entry.mode = info.st_mode & 0755;
  } else if (const auto link = ReadLink(source)) {
    entry.link = *link;
  } else {
    return Invalid("{} is not a file", source);
  }
  manifest.files.push_back(entry);
  return OkStatus();
}

// The files and source folders on the controller that a playbook refers to.
struct LocalInputs {
  // Absolute paths.
  Strings paths;
  // The playbook and its requirements files, joined. It shows how each path was written.
  std::string referring_text;
};

void AddLocalInputs(const PythonSpec& spec, const lock::File& lock, LocalInputs& inputs) {
  for (const lock::Python& entry : lock.python()) {
    if (entry.request().name() != spec.name) continue;
    for (const std::string& path : ProjectSources(entry, spec)) AddOnce(inputs.paths, path);
  }
  for (const std::string& file : spec.requirement_files) {
    if (!Contains(inputs.paths, file)) inputs.referring_text += ReadFile(file).value_or("");
    AddOnce(inputs.paths, file);
  }
  for (const auto* list : {&spec.packages, &spec.no_deps, &spec.overrides, &spec.constraints}) {
    for (const PythonRequirement& one : *list) {
      if (one.is_local()) AddOnce(inputs.paths, one.location);
    }
  }
}

// Returns the folder that becomes the top of the bundle: the playbook's own, or an ancestor if a
// relative path leads up to one. All the folders here end in a slash.
std::string BundleRoot(const std::string& playbook_folder, const LocalInputs& inputs) {
  const auto parent_of = [](const std::string& folder) {
    return folder.substr(0, folder.rfind('/', folder.size() - 2) + 1);
  };
  std::string root = playbook_folder;
  for (const std::string& path : inputs.paths) {
    const bool contains_playbook = path != "/" && root.starts_with(path + "/");
    if (contains_playbook) root = parent_of(path + "/");
    std::string ancestor = root;
    while (!path.starts_with(ancestor)) ancestor = parent_of(ancestor);
    const std::string next_part = Split(path.substr(ancestor.size()), "/").front();
    if (StrContains(inputs.referring_text, "../" + next_part)) root = ancestor;
  }
  return root;
}

Status AddFileOrFolder(const std::string& path, const std::string& name, Manifest& manifest) {
  if (!IsFolder(path)) return AddFile(path, name, manifest);
  ASSIGN_OR_RETURN(const Strings files, SourceFiles(path));
  for (const std::string& file : files) {
    RETURN_IF_ERROR(AddFile(Format("{}/{}", path, file), Format("{}/{}", name, file), manifest));
  }
  return OkStatus();
}

// The files keep their places beside the playbook, so that relative paths still lead to them.
Status AddFiles(const std::string& playbook, const std::string& lock_path,
                const std::vector<StackSpec>& stacks, const lock::File& lock, Manifest& manifest) {
  LocalInputs inputs;
  ASSIGN_OR_RETURN(inputs.referring_text, ReadFile(playbook));
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : stack.python) AddLocalInputs(spec, lock, inputs);
  }
  std::string playbook_folder = ResolveLocation(".", RealPath(Parent(playbook)).value_or("/"));
  if (playbook_folder != "/") playbook_folder += '/';
  const std::string root = BundleRoot(playbook_folder, inputs);

  const std::string prefix = playbook_folder.substr(root.size());
  manifest.playbook = prefix + BaseName(playbook);
  RETURN_IF_ERROR(AddFile(playbook, manifest.playbook, manifest));
  RETURN_IF_ERROR(AddFile(lock_path, prefix + BaseName(lock_path), manifest));
  for (const std::string& path : inputs.paths) {
    const bool is_below_root = path.starts_with(root);
    const std::string name = is_below_root ? path.substr(root.size()) : "outside" + path;
    const bool is_written_in_full = StrContains(inputs.referring_text, " " + path) ||
                                    StrContains(inputs.referring_text, "\"" + path);
    if (!is_below_root || is_written_in_full) {
      manifest.notes.push_back(
          Format("{} is named by its full path, and is loaded as {}. Copy it to that path, or "
                 "name the copy; the lock fits either way.",
                 path, name));
    }
    RETURN_IF_ERROR(AddFileOrFolder(path, name, manifest));
  }
  return OkStatus();
}

void NoteWhatHostsNeed(const v1::Stack& stack, Strings& notes) {
  if (stack.has_driver() && stack.driver().source() == v1::Driver::PACKAGES) {
    AddOnce(notes, Format("Driver {} comes from packages, so it is not in the bundle. Hosts need a "
                          "package repository that has it, with DKMS and their kernel's headers.",
                          stack.driver().wanted()));
  }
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
                                ArtifactProvider& provider, Sources& sources) {
  Manifest manifest = {.platforms = {platforms.begin(), platforms.end()}};
  RETURN_IF_ERROR(AddFiles(playbook, lock_path, stacks, provider.lock(), manifest));
  RETURN_IF_ERROR(AddArtifacts(stacks, provider, sources, manifest));
  for (const StackSpec& spec : stacks) NoteWhatHostsNeed(spec.stack, manifest.notes);
  if (const std::string branch = UnpinnedBranch(provider.lock(), stacks); !branch.empty()) {
    manifest.notes.push_back(
        Format("The lock pins no full version of driver {}, so leave --locked out of the first "
               "apply, which pins one.",
               branch));
  }
  return manifest;
}

}  // namespace gpuform::controller
