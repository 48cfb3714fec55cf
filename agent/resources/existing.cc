#include "agent/resources/existing.h"

#include "agent/resources/packages.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

uint32_t MajorOf(const ToolkitState& toolkit) { return Version::Of(toolkit.spec.version())[0]; }

// Those of `names`, and of what they need, that the toolkit has neither itself nor by additions.
template <typename Names>
Strings Lacking(const ToolkitState& toolkit, const Names& names) {
  const Strings there = toolkit.Components();
  Strings lacking(names.begin(), names.end());
  if (!toolkit.spec.as_found()) lacking = WithNeeds(lacking, MajorOf(toolkit));
  std::erase_if(lacking, [&](const std::string& name) {
    const Component* component = FindComponent(name);
    if (component == nullptr || Contains(there, name)) return true;
    const std::string& holder = HolderOf(*component, MajorOf(toolkit)).name;
    return Contains(there, holder) && !Contains(toolkit.existing->components, holder);
  });
  return lacking;
}

// Runtime packages have libraries and no headers, and so no whole component.
bool HasAnyPart(const ExistingToolkit& found) {
  for (const stored::Tree::Part& part : found.parts) {
    for (const v1::File& file : part.contents().files()) {
      if (ComponentWithLibrary(file.soname()) != nullptr) return true;
    }
  }
  return !found.components.empty();
}

Strings Candidates(const NodePlan& plan, const ToolkitState& toolkit) {
  if (!toolkit.spec.path().empty()) return {toolkit.spec.path()};
  Strings folders = {toolkit.path};
  if (const stored::Owned* owned = plan.snapshot().Owned(toolkit.path);
      owned && !owned->retired().empty()) {
    folders.push_back(owned->original().kept_at() + owned->original().link());
  }
  if (!ReadLink(plan.layout().DefaultToolkit())) folders.push_back(plan.layout().DefaultToolkit());
  if (toolkit.spec.source() == "existing") {
    for (const std::string& folder : UnusualToolkitFolders(plan.layout()))
      folders.push_back(folder);
  }
  return folders;
}

bool IsLive(const NodePlan& plan, const v1::Toolkit& spec) {
  return Any(plan.snapshot().live_stack.toolkits(), [&](const v1::Toolkit& live) {
    return live.version() == spec.version() && live.path() == spec.path();
  });
}

// Leaves `existing` unset if `folder` does not hold this toolkit.
Status TryFolder(NodePlan& plan, ToolkitState& toolkit, const std::string& folder) {
  if (!IsFolder(folder)) return OkStatus();
  ASSIGN_OR_RETURN(ExistingToolkit found, ReadExistingToolkit(folder, [&](const auto& path) {
                     return plan.snapshot().IsOurs(path);
                   }));
  if (folder == toolkit.path && !ReadLink(folder)) {
    ASSIGN_OR_RETURN(const Strings packages,
                     InstalledToolkitPackages(plan, toolkit.spec.version()));
    if (!packages.empty())
      found.layout = plan.snapshot().package_manager->name() == "apt" ? "apt" : "rpm";
  }
  // The live toolkit is still the one that was verified, though its last library is damaged.
  const bool is_known = (plan.intent().Restores() || plan.intent().OnlyObserves()) &&
                        toolkit.spec.source() == "existing" && IsLive(plan, toolkit.spec) &&
                        found.version == toolkit.spec.version();
  if (!HasAnyPart(found) && !is_known && found.layout != "apt" && found.layout != "rpm")
    return OkStatus();
  const bool kept = StrContains(folder, kKeptMark);
  const bool named = folder == toolkit.path || folder == toolkit.spec.path() || kept;
  if (found.version != toolkit.spec.version() && !(named && found.version.empty())) {
    if (!named || plan.intent().OnlyObserves()) return OkStatus();
    return Refused("{} holds CUDA {}, not {}", folder, found.version, toolkit.spec.version())
        .Id(FindingId::kToolkitMismatch)
        .Fix("Give that folder its right name, or correct the playbook.");
  }
  toolkit.existing_at = found.root;
  if (kept) found.root = toolkit.path;
  // The usual names serve wherever they lead to the real folders. A missing lib64 is added.
  const std::string& at = toolkit.existing_at;
  if (RealPath(at + "/include") != RealPath(at + "/" + found.include))
    toolkit.include = found.include;
  if ((Exists(at + "/lib64") || toolkit.spec.as_found()) &&
      RealPath(at + "/lib64") != RealPath(at + "/" + found.lib))
    toolkit.lib = found.lib;
  if (toolkit.spec.as_found() && !kept) toolkit.path = folder;
  toolkit.existing = std::move(found);
  return OkStatus();
}

// Sets `existing` from the first of the usual folders that holds this toolkit.
Status TryCandidates(NodePlan& plan, ToolkitState& toolkit) {
  for (const std::string& folder : Candidates(plan, toolkit)) {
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

Error NotThere(const ToolkitState& toolkit) {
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

// Empty unless it is known to be another update than the stack's.
std::string OtherUpdate(const ToolkitState& toolkit) {
  const ExistingToolkit& found = *toolkit.existing;
  const std::string& wanted = toolkit.spec.wanted_release();
  if (!wanted.empty())
    return Version::Of(toolkit.spec.release()).StartsWith(Version::Of(wanted))
               ? ""
               : toolkit.spec.release();
  if (!found.release.empty()) {
    return Version::Of(found.release).StartsWith(Version::Of(toolkit.spec.release()))
               ? ""
               : found.release;
  }
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    const auto own = found.versions.find(artifact.component());
    if (own != found.versions.end() && own->second != artifact.version()) {
      return Format("{} with {} {}", toolkit.spec.version(), own->first, own->second);
    }
  }
  return "";
}

// Whether the stack's archives are of the release that is installed, as far as anything tells.
bool ArchivesFit(const ToolkitState& toolkit) {
  if (!toolkit.spec.wanted_release().empty()) return true;
  if (toolkit.spec.artifacts().empty() || !OtherUpdate(toolkit).empty()) return false;
  const ExistingToolkit& found = *toolkit.existing;
  return !found.release.empty() || found.versions.empty() ||
         std::any_of(
             toolkit.spec.artifacts().begin(), toolkit.spec.artifacts().end(),
             [&](const auto& artifact) { return found.versions.contains(artifact.component()); });
}

void CompleteFromArchives(NodePlan& plan, ToolkitState& toolkit, const Strings& lacking) {
  if (!ArchivesFit(toolkit)) {
    v1::FoundRelease& found = plan.needs.releases.emplace_back();
    found.set_version(toolkit.spec.version());
    found.set_release(toolkit.existing->release);
    found.mutable_components()->insert(toolkit.existing->versions.begin(),
                                       toolkit.existing->versions.end());
    return;
  }
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    const auto brings = [&](const std::string& name) {
      return name == artifact.component() ||
             HolderOf(*FindComponent(name), MajorOf(toolkit)).name == artifact.component();
    };
    if (std::any_of(lacking.begin(), lacking.end(), brings)) AddPart(plan, toolkit, artifact);
  }
}

}  // namespace

bool IsPackaged(const ToolkitState& toolkit) {
  return toolkit.existing &&
         (toolkit.existing->layout == "apt" || toolkit.existing->layout == "rpm");
}

bool GetsLayout(const ToolkitState& toolkit) {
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
  if (spec.source() == "existing" || !spec.path().empty()) return NotThere(toolkit);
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

Status PlanCompletion(NodePlan& plan, ToolkitState& toolkit) {
  const v1::Toolkit& spec = toolkit.spec;
  if (const std::string other = OtherUpdate(toolkit); !other.empty()) {
    const std::string& wanted =
        spec.wanted_release().empty() ? spec.release() : spec.wanted_release();
    plan.AddFinding(
        v1::Finding::WARNING, FindingId::kToolkitUpdate, toolkit.Name(),
        Format("{} is CUDA {}, not {}, and is kept as it is", toolkit.path, other, wanted),
        Format(
            "To replace it, apply it with `state: absent`, run `gpuform gc`, and ask for {} again.",
            wanted));
  }
  const Strings required = Lacking(toolkit, spec.components());
  if (spec.source() == "existing") {
    // What the live toolkit has lost is drift, which must not stop a repair or a rollback.
    if (required.empty() || (plan.intent().Restores() && IsLive(plan, spec))) return OkStatus();
    return Refused("CUDA {} at {} lacks {}", spec.version(), toolkit.existing->root, Join(required))
        .Id(FindingId::kToolkitIncomplete)
        .Fix(
            "`source: existing` installs nothing. Any other source keeps this toolkit and "
            "completes it.");
  }
  const Strings optional = Lacking(toolkit, spec.optional());
  if (required.empty() && optional.empty()) return OkStatus();
  if (IsPackaged(toolkit)) return CompleteFromPackages(plan, toolkit, required, optional);
  Strings lacking = required;
  lacking.insert(lacking.end(), optional.begin(), optional.end());
  CompleteFromArchives(plan, toolkit, lacking);
  return OkStatus();
}

bool IsWhole(const ToolkitState& toolkit) {
  return HasAnyPart(*toolkit.existing) && Lacking(toolkit, toolkit.spec.components()).empty();
}

void CheckExisting(const ToolkitState& toolkit, Checklist& list) {
  const Strings lacking = Lacking(toolkit, toolkit.spec.components());
  const ExistingToolkit& found = *toolkit.existing;
  std::string fault = lacking.empty() ? "" : "it lacks " + Join(lacking);
  if (!HasAnyPart(found)) fault = "there is no toolkit at " + toolkit.path;
  const std::string has =
      found.components.empty() ? "only runtime libraries" : JoinSome(found.components, 8);
  list.Add(CheckId::kToolkitComponents, toolkit.Name(),
           fault.empty() ? v1::Check::PASS : v1::Check::FAIL,
           fault.empty() ? Format("{} ({}) has {}", found.root, found.layout, has) : fault);
}

}  // namespace gpuform::agent
