#include "agent/resources/existing_toolkits.h"

#include "agent/resources/packages.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The folders in which the toolkit may be, best first.
Strings CandidateFolders(const NodePlan& plan, const ToolkitState& toolkit) {
  if (!toolkit.spec.path().empty()) return {toolkit.spec.path()};
  Strings folders = {toolkit.path};
  if (const stored::Owned* owned = plan.snapshot().Owned(toolkit.path);
      owned && !owned->retired().empty()) {
    folders.push_back(owned->original().kept_at() + owned->original().link());
  }
  if (!ReadLink(plan.layout().DefaultToolkit())) folders.push_back(plan.layout().DefaultToolkit());
  if (toolkit.spec.source() == "existing") {
    for (const std::string& folder : CandidateToolkitFolders(plan.layout()))
      folders.push_back(folder);
  }
  return folders;
}

// The usual names include/ and lib64/ are kept wherever they lead to the real folders. A missing
// lib64 is added later, unless the toolkit is as found.
void ChooseFolderNames(ToolkitState& toolkit, const ExistingToolkit& found) {
  const std::string& at = toolkit.existing_at;
  if (RealPath(at + "/include") != RealPath(at + "/" + found.include))
    toolkit.include = found.include;
  const bool gets_lib64 = !Exists(at + "/lib64") && !toolkit.spec.as_found();
  if (!gets_lib64 && RealPath(at + "/lib64") != RealPath(at + "/" + found.lib))
    toolkit.lib = found.lib;
}

// Whether what was read from a folder counts as a toolkit at all.
bool CountsAsToolkit(const NodePlan& plan, const v1::Toolkit& spec, const ExistingToolkit& found) {
  if (HasAnyPart(found) || found.layout == "apt" || found.layout == "rpm") return true;
  // The live toolkit is still the one that was verified, even if its last library is damaged.
  return (plan.intent().Restores() || plan.intent().OnlyObserves()) &&
         spec.source() == "existing" && IsLiveToolkit(plan, spec) &&
         found.version == spec.version();
}

// Sets `toolkit.existing` if `folder` holds this toolkit.
Status TryFolder(NodePlan& plan, ToolkitState& toolkit, const std::string& folder) {
  if (!IsFolder(folder)) return OkStatus();
  const v1::Toolkit& spec = toolkit.spec;
  ASSIGN_OR_RETURN(ExistingToolkit found, ReadExistingToolkit(folder, [&](const auto& path) {
                     return plan.snapshot().IsAsWritten(path);
                   }));
  if (folder == toolkit.path && !ReadLink(folder)) {
    ASSIGN_OR_RETURN(const Strings packages, InstalledToolkitPackages(plan, spec.version()));
    if (!packages.empty())
      found.layout = plan.snapshot().package_manager->name() == "apt" ? "apt" : "rpm";
  }
  if (!CountsAsToolkit(plan, spec, found)) return OkStatus();
  const bool was_retired = StrContains(folder, kKeptMark);
  // A folder that is meant to hold this version is believed if no file in it says otherwise.
  const bool is_meant = folder == toolkit.path || folder == spec.path() || was_retired;
  if (found.version != spec.version() && !(is_meant && found.version.empty())) {
    if (!is_meant || plan.intent().OnlyObserves()) return OkStatus();
    return Refused("{} holds CUDA {}, not {}", folder, found.version, spec.version())
        .Id(FindingId::kToolkitMismatch)
        .Fix("Give that folder its right name, or correct the playbook.");
  }
  toolkit.existing_at = found.root;
  if (was_retired) found.root = toolkit.path;
  ChooseFolderNames(toolkit, found);
  if (spec.as_found() && !was_retired) toolkit.path = folder;
  toolkit.existing = std::move(found);
  return OkStatus();
}

// Sets `existing` from the first of the usual folders that holds this toolkit.
Status TryCandidates(NodePlan& plan, ToolkitState& toolkit) {
  for (const std::string& folder : CandidateFolders(plan, toolkit)) {
    RETURN_IF_ERROR(TryFolder(plan, toolkit, folder));
    if (toolkit.existing) break;
  }
  return OkStatus();
}

// For a toolkit that packages are yet to install, or that is gone.
void AssumeEmptyPackagedToolkit(const NodePlan& plan, ToolkitState& toolkit) {
  toolkit.existing =
      ExistingToolkit{.root = toolkit.path, .layout = plan.snapshot().UsesRpm() ? "rpm" : "apt"};
  toolkit.existing_at = toolkit.path;
}

Error ToolkitAbsent(const ToolkitState& toolkit) {
  const std::string& path = toolkit.spec.path();
  if (IsFolder(path + "/cuda_runtime/lib") || IsFolder(path + "/cuda_nvrtc/lib")) {
    return Refused(
               "{} holds wheels of CUDA 12, which are a folder for each component and make no "
               "toolkit",
               path)
        .Id(FindingId::kToolkitAbsent)
        .Fix("Use `source: pypi`, which lays the same wheels out as one.");
  }
  return Refused("the node has no CUDA {}{}", toolkit.spec.version(),
                 path.empty() ? "" : " at " + path)
      .Id(FindingId::kToolkitAbsent)
      .Fix("Give its folder as `path`, or use a source that installs it.");
}

}  // namespace

bool HasAnyPart(const ExistingToolkit& found) {
  for (const stored::Tree::Part& part : found.parts) {
    for (const v1::File& file : part.contents().files()) {
      if (ComponentWithLibrary(file.soname()) != nullptr) return true;
    }
  }
  return !found.components.empty();
}

bool IsLiveToolkit(const NodePlan& plan, const v1::Toolkit& spec) {
  return Any(plan.snapshot().live_stack.toolkits(), [&](const v1::Toolkit& live) {
    return live.version() == spec.version() && live.path() == spec.path();
  });
}

bool IsPackaged(const ToolkitState& toolkit) {
  return toolkit.existing &&
         (toolkit.Existing().layout == "apt" || toolkit.Existing().layout == "rpm");
}

bool GetsLinkerFiles(const ToolkitState& toolkit) {
  if (!toolkit.from_packages.empty() || toolkit.spec.as_found()) return false;
  return Contains(toolkit.Components(), "nvcc") ||
         (toolkit.spec.source() != "existing" && !IsPackaged(toolkit));
}

Status FindExisting(NodePlan& plan, ToolkitState& toolkit) {
  const v1::Toolkit& spec = toolkit.spec;
  const bool has_archives = spec.source() != "apt" && spec.source() != "existing";
  if (IsWithin(ReadLink(toolkit.path).value_or(""), plan.layout().Trees())) {
    if (has_archives && spec.path().empty()) return OkStatus();
    return Refused("gpuform installed {} from archives, and cannot hand it to another owner",
                   toolkit.path)
        .Id(FindingId::kToolkitMismatch)
        .Fix("Keep its source, or first apply the playbook without CUDA {}.", spec.version());
  }
  RETURN_IF_ERROR(TryCandidates(plan, toolkit));
  if (toolkit.existing) return OkStatus();
  if (spec.source() == "existing" || !spec.path().empty()) return ToolkitAbsent(toolkit);
  if (!has_archives) AssumeEmptyPackagedToolkit(plan, toolkit);
  return OkStatus();
}

Status ObserveExisting(NodePlan& plan, ToolkitState& toolkit) {
  const stored::Tree* live = LiveTree(plan, toolkit.spec.version());
  if (live != nullptr && !live->additions()) return OkStatus();
  RETURN_IF_ERROR(TryCandidates(plan, toolkit));
  if (!toolkit.existing) AssumeEmptyPackagedToolkit(plan, toolkit);
  return OkStatus();
}

}  // namespace gpuform::agent
