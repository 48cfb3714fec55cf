// Builds a toolkit's tree: its archives' files, the conventional links, and the generated files.
#include <unistd.h>

#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "agent/host/blobs.h"
#include "agent/host/byte_counter.h"
#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/link_stub.h"
#include "agent/resources/trees.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/page_cache.h"
#include "common/parallel.h"
#include "common/sha256.h"
#include "common/unpack.h"

namespace gpuform::agent {
namespace {

constexpr char kStub[] = "lib/stubs/libcuda.so";
// Each unpacker may need 64 MiB for xz.
constexpr size_t kMaxUnpackers = 8;

std::string VersionJson(const v1::Toolkit& toolkit) {
  nlohmann::ordered_json json;
  json["cuda"] = {{"name", "CUDA SDK"}, {"version", toolkit.release()}};
  for (const v1::Artifact& artifact : toolkit.artifacts()) {
    const Component* component = FindComponent(artifact.component());
    json[component == nullptr ? artifact.component() : component->manifest_keys.front()] = {
        {"name", artifact.component()}, {"version", artifact.version()}};
  }
  return json.dump(3) + "\n";
}

Status HardLinkOrCopyLink(const std::string& from, const std::string& root,
                          const std::string& path) {
  if (const auto target = ReadLink(from)) return MakeLinkInside(root, path, *target);
  const Status linked = HardLinkInside(from, root, path);
  // Two components may carry the same file.
  return absl::IsAlreadyExists(linked) ? OkStatus() : linked;
}

// Links into the new tree the files that others added to the live one.
Status KeepExtras(const ToolkitState& toolkit) {
  const std::string& root = toolkit.tree.folder();
  for (const auto& [path, old] : toolkit.extras) {
    Strings new_folders;
    for (std::string folder = Parent(path); !Exists(root + "/" + folder); folder = Parent(folder)) {
      new_folders.push_back(folder);
    }
    RETURN_IF_ERROR(HardLinkOrCopyLink(old, root, path));
    // A private folder stays private.
    for (const std::string& folder : new_folders) {
      struct stat was{};
      const std::string made = root + "/" + folder;
      if (lstat((toolkit.extras_from + "/" + folder).c_str(), &was) != 0) continue;
      if (chmod(made.c_str(), was.st_mode & 07777) != 0 ||
          lchown(made.c_str(), was.st_uid, was.st_gid) != 0) {
        return SystemError("cannot set the mode and owner of {}", made);
      }
    }
  }
  return OkStatus();
}

Status WriteGeneratedFile(const std::string& root, const std::string& path,
                          const std::string& content, v1::Contents& generated) {
  RETURN_IF_ERROR(OpenParentInside(root, path).status());
  RETURN_IF_ERROR(WriteFileAtomically(root + "/" + path, content));
  v1::File& file = *generated.add_files();
  file.set_path(path);
  file.set_size(content.size());
  file.set_sha256(Sha256Of(content));
  return OkStatus();
}

// Writes the links and files that no archive has, and returns their list.
StatusOr<v1::Contents> GenerateFiles(const NodePlan& plan, const ToolkitState& toolkit) {
  const std::string& root = toolkit.tree.folder();
  v1::Contents generated;
  RETURN_IF_ERROR(MakeFolders(root + "/include"));
  RETURN_IF_ERROR(MakeFolders(root + "/lib"));
  ASSIGN_OR_RETURN(const auto links, LayoutLinks(plan, toolkit));
  for (const auto& [path, target] : links) {
    RETURN_IF_ERROR(MakeLinkInside(root, path, target));
    v1::File& file = *generated.add_files();
    file.set_path(path);
    file.set_link(target);
  }
  const std::string include = Exists(root + "/include/cuda.h") || !toolkit.existing
                                  ? root + "/include"
                                  : toolkit.existing_at + "/" + toolkit.Existing().include;
  for (const std::string& path : GeneratedFiles(toolkit)) {
    ASSIGN_OR_RETURN(const std::string content,
                     path == kStub ? DriverLinkStub(include) : VersionJson(toolkit.spec));
    RETURN_IF_ERROR(WriteGeneratedFile(root, path, content, generated));
  }
  return generated;
}

// The stamp of each file, by its path in the tree.
using Stamps = std::map<std::string, uint64_t>;

// Hard-links the parts that other trees have intact, and returns the files' stamps. Someone may
// edit a live tree at any time, so a file that has changed since the plan gets the stamp 0, which
// makes the next scan hash it.
StatusOr<Stamps> LinkIntactParts(const NodePlan& plan, const ToolkitState& toolkit) {
  std::set<uint64_t> intact;
  for (const stored::Tree& tree : plan.trees.all) {
    for (const stored::Tree::Part& part : tree.parts())
      intact.insert(part.stamps().begin(), part.stamps().end());
  }
  const std::string& root = toolkit.tree.folder();
  Stamps stamps;
  for (int i = 0; i < toolkit.tree.parts_size(); ++i) {
    if (toolkit.reuse[i].empty()) continue;
    for (const v1::File& file : toolkit.tree.parts(i).contents().files()) {
      const std::string from = toolkit.reuse[i] + "/" + file.path();
      const bool is_intact = intact.contains(StampOf(from));
      RETURN_IF_ERROR(HardLinkOrCopyLink(from, root, file.path()));
      stamps[file.path()] = is_intact ? StampOf(from) : 0;
    }
  }
  return stamps;
}

// The stamp to record for a file of a new tree. A link gets 0, so the first scan reads it.
uint64_t FirstStampOf(const v1::File& file, const std::string& root, const Stamps& linked) {
  if (!file.link().empty()) return 0;
  const auto shared = linked.find(file.path());
  return shared != linked.end() ? shared->second : StampOf(root + "/" + file.path());
}

Status UnpackArrivedPart(const NodePlan& plan, const stored::Tree::Part& part,
                         const std::string& root, const std::function<void(size_t)>& on_written) {
  const v1::Artifact& artifact = part.artifact();
  const std::string blob = plan.layout().Blob(artifact.sha256());
  RETURN_IF_ERROR(AwaitBlob(blob));
  ASSIGN_OR_RETURN(const v1::Contents unpacked, Unpack(blob, artifact, root, on_written));
  DropArchivePages(blob);
  if (unpacked.SerializeAsString() == part.contents().SerializeAsString()) return OkStatus();
  return Corrupt("{} does not hold the files that were planned", artifact.file_name())
      .Fix("Use the same version of gpuform on the controller and the node.");
}

Status UnpackParts(const NodePlan& plan, const ToolkitState& toolkit,
                   const ProgressCallback& progress) {
  const std::string& root = toolkit.tree.folder();
  // An archive that repeats another's file must find that file complete, so it is unpacked
  // afterwards.
  std::vector<const stored::Tree::Part*> together;
  std::vector<const stored::Tree::Part*> afterwards;
  std::set<std::string_view> paths;
  uint64_t total_bytes = 0;
  for (int i = 0; i < toolkit.tree.parts_size(); ++i) {
    const stored::Tree::Part& part = toolkit.tree.parts(i);
    if (!toolkit.reuse[i].empty()) continue;
    bool repeats = false;
    for (const v1::File& file : part.contents().files()) {
      repeats |= !paths.insert(file.path()).second;
      total_bytes += file.size();
    }
    (repeats ? afterwards : together).push_back(&part);
  }
  if (together.empty() && afterwards.empty()) return OkStatus();
  // The largest starts first, so that it does not run on alone at the end.
  std::ranges::stable_sort(together, std::greater(),
                           [](const auto* part) { return part->contents().archive_size(); });
  std::mutex mutex;
  Status result;
  ByteCounter counter("unpacking CUDA " + toolkit.spec.release(), total_bytes, progress);
  const auto count = [&](size_t bytes) { counter.Add(bytes); };
  const auto unpack = [&](const stored::Tree::Part& part) {
    std::unique_lock lock(mutex);
    if (!result.ok()) return;
    lock.unlock();
    const Status unpacked = UnpackArrivedPart(plan, part, root, count);
    lock.lock();
    result.Update(unpacked);
  };
  InParallel(together.size(), ProcessorsUpTo(kMaxUnpackers),
             [&](size_t i) { unpack(*together[i]); });
  for (const stored::Tree::Part* part : afterwards) unpack(*part);
  return result;
}

}  // namespace

StatusOr<std::map<std::string, std::string>> LayoutLinks(const NodePlan& plan,
                                                         const ToolkitState& toolkit) {
  std::map<std::string, const v1::File*> files;
  std::map<std::string, std::string> links;
  if (!toolkit.existing) {
    links = {{"lib64", "lib"},
             {Format("{}/include", kTargetFolder), "../../include"},
             {Format("{}/lib", kTargetFolder), "../../lib"}};
  }
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    for (const v1::File& file : part.contents().files()) {
      const v1::File* first = files.emplace(file.path(), &file).first->second;
      if (first->sha256() != file.sha256() || first->link() != file.link()) {
        return Refused("{} and another component of CUDA {} each have a different {}",
                       part.artifact().component(), toolkit.spec.release(), file.path())
            .Fix("Leave one of them out of the toolkit's components.");
      }
      if (file.soname().empty()) continue;
      // ldconfig would otherwise add the soname's link itself, unrecorded. The linker needs the
      // unversioned name.
      links.emplace("lib/" + file.soname(), BaseName(file.path()));
      links.emplace(Format("lib/{}.so", LibraryStem(file.soname())), file.soname());
    }
  }
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (bridge.toolkit() != toolkit.spec.version() || toolkit.existing) continue;
    for (const std::string& header : bridge.headers()) {
      links["include/" + header] = plan.Toolkit(bridge.donor())->Header(header);
    }
  }
  std::erase_if(links, [&](const auto& link) { return files.contains(link.first); });
  return links;
}

Strings GeneratedFiles(const ToolkitState& toolkit) {
  Strings paths;
  if (!toolkit.existing) paths.emplace_back("version.json");
  if (toolkit.PartWith("include/cuda.h") != nullptr && toolkit.PartWith(kStub) == nullptr &&
      (!toolkit.existing || GetsLinkerFiles(toolkit))) {
    paths.emplace_back(kStub);
  }
  return paths;
}

Status UnpackPart(const NodePlan& plan, const stored::Tree::Part& part, const std::string& root) {
  return UnpackArrivedPart(plan, part, root, nullptr);
}

Status BuildToolkit(const NodePlan& plan, ToolkitState& toolkit, const ProgressCallback& progress) {
  const std::string root = toolkit.tree.folder();
  RETURN_IF_ERROR(MakeFolders(root));
  ASSIGN_OR_RETURN(const Stamps linked, LinkIntactParts(plan, toolkit));
  RETURN_IF_ERROR(UnpackParts(plan, toolkit, progress));
  ASSIGN_OR_RETURN(const v1::Contents generated, GenerateFiles(plan, toolkit));
  *toolkit.tree.add_parts()->mutable_contents() = generated;
  RETURN_IF_ERROR(KeepExtras(toolkit));
  for (stored::Tree::Part& part : *toolkit.tree.mutable_parts()) {
    for (const v1::File& file : part.contents().files()) {
      part.add_stamps(FirstStampOf(file, root, linked));
    }
  }
  return SyncFileSystem(root);
}

}  // namespace gpuform::agent
