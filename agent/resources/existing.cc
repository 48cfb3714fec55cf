#include "agent/resources/existing.h"

#include "agent/resources/packages.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

uint32_t MajorOf(const ToolkitDraft& toolkit) { return Version::Of(toolkit.spec.version())[0]; }

// Those of `names`, and of what they need, that the toolkit has neither itself nor by additions.
template <typename Names>
Strings Lacking(const ToolkitDraft& toolkit, const Names& names) {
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

Strings Candidates(const Draft& draft, const ToolkitDraft& toolkit) {
  if (!toolkit.spec.path().empty()) return {toolkit.spec.path()};
  Strings folders = {toolkit.path};
  if (const stored::Owned* owned = draft.Owned(toolkit.path); owned && !owned->retired().empty()) {
    folders.push_back(owned->original().kept_at() + owned->original().link());
  }
  if (!ReadLink(draft.layout.DefaultToolkit())) folders.push_back(draft.layout.DefaultToolkit());
  if (toolkit.spec.source() == "existing") {
    for (const std::string& folder : UnusualToolkitFolders(draft.layout)) folders.push_back(folder);
  }
  return folders;
}

bool IsLive(const Draft& draft, const v1::Toolkit& spec) {
  return Any(draft.live_stack.toolkits(), [&](const v1::Toolkit& live) {
    return live.version() == spec.version() && live.path() == spec.path();
  });
}

// Leaves `existing` unset if `folder` does not hold this toolkit.
Status TryFolder(Draft& draft, ToolkitDraft& toolkit, const std::string& folder) {
  if (!IsFolder(folder)) return OkStatus();
  ASSIGN_OR_RETURN(ExistingToolkit found, ReadExistingToolkit(folder, [&](const auto& path) {
                     return draft.IsOurs(path);
                   }));
  if (folder == toolkit.path && !ReadLink(folder)) {
    ASSIGN_OR_RETURN(const Strings packages,
                     InstalledToolkitPackages(draft, toolkit.spec.version()));
    if (!packages.empty()) found.layout = draft.package_manager->name() == "apt" ? "apt" : "rpm";
  }
  // The live toolkit is still the one that was verified, though its last library is damaged.
  const bool is_known = (draft.restores || draft.purpose == Draft::Purpose::kVerify) &&
                        toolkit.spec.source() == "existing" && IsLive(draft, toolkit.spec) &&
                        found.version == toolkit.spec.version();
  if (!HasAnyPart(found) && !is_known && found.layout != "apt" && found.layout != "rpm")
    return OkStatus();
  const bool kept = StrContains(folder, kKeptMark);
  const bool named = folder == toolkit.path || folder == toolkit.spec.path() || kept;
  if (found.version != toolkit.spec.version() && !(named && found.version.empty())) {
    if (!named || draft.purpose == Draft::Purpose::kVerify) return OkStatus();
    return Refused("{} holds CUDA {}, not {}", folder, found.version, toolkit.spec.version())
        .Id("toolkit.mismatch")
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

Error NotThere(const ToolkitDraft& toolkit) {
  const std::string& path = toolkit.spec.path();
  if (IsFolder(path + "/cuda_runtime/lib") || IsFolder(path + "/cuda_nvrtc/lib")) {
    return Refused(
               "{} holds wheels of CUDA 12, which are a folder for each component and make no "
               "toolkit",
               path)
        .Id("toolkit.absent")
        .Fix("Use `source: pypi`, which lays the same wheels out as one.");
  }
  return Refused("the node has no CUDA {}{}", toolkit.spec.version(),
                 path.empty() ? "" : " at " + path)
      .Id("toolkit.absent")
      .Fix("Give its folder as `path`, or use a source that installs it.");
}

// Empty unless it is known to be another update than the stack's.
std::string OtherUpdate(const ToolkitDraft& toolkit) {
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
bool ArchivesFit(const ToolkitDraft& toolkit) {
  if (!toolkit.spec.wanted_release().empty()) return true;
  if (toolkit.spec.artifacts().empty() || !OtherUpdate(toolkit).empty()) return false;
  const ExistingToolkit& found = *toolkit.existing;
  return !found.release.empty() || found.versions.empty() ||
         std::any_of(
             toolkit.spec.artifacts().begin(), toolkit.spec.artifacts().end(),
             [&](const auto& artifact) { return found.versions.contains(artifact.component()); });
}

void CompleteFromArchives(Draft& draft, ToolkitDraft& toolkit, const Strings& lacking,
                          const ContentsByHash& offered) {
  if (!ArchivesFit(toolkit)) {
    v1::FoundRelease& found = *draft.report.mutable_plan()->add_needs_release();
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
    if (std::any_of(lacking.begin(), lacking.end(), brings))
      AddPart(draft, toolkit, artifact, offered);
  }
}

}  // namespace

bool IsPackaged(const ToolkitDraft& toolkit) {
  return toolkit.existing &&
         (toolkit.existing->layout == "apt" || toolkit.existing->layout == "rpm");
}

bool GetsLayout(const ToolkitDraft& toolkit) {
  if (!toolkit.from_packages.empty() || toolkit.spec.as_found()) return false;
  return Contains(toolkit.Components(), "nvcc") ||
         (toolkit.spec.source() != "existing" && !IsPackaged(toolkit));
}

Status FindExisting(Draft& draft, ToolkitDraft& toolkit) {
  const v1::Toolkit& spec = toolkit.spec;
  const bool archives = spec.source() != "apt" && spec.source() != "existing";
  const bool verifying = draft.purpose == Draft::Purpose::kVerify;
  const stored::Tree* live = LiveTree(draft, spec.version());
  if (verifying && live != nullptr && !live->additions()) return OkStatus();
  if (!verifying && IsWithin(ReadLink(toolkit.path).value_or(""), draft.layout.Trees())) {
    if (archives && spec.path().empty()) return OkStatus();
    return Refused("gpuform installed {} from archives, and cannot hand it to another owner",
                   toolkit.path)
        .Id("toolkit.mismatch")
        .Fix("Keep its source, or first apply the playbook without CUDA {}.", spec.version());
  }
  for (const std::string& folder : Candidates(draft, toolkit)) {
    RETURN_IF_ERROR(TryFolder(draft, toolkit, folder));
    if (toolkit.existing) return OkStatus();
  }
  if (!verifying && (spec.source() == "existing" || !spec.path().empty())) return NotThere(toolkit);
  if (!verifying && archives) return OkStatus();
  const bool dnf = draft.package_manager && draft.package_manager->name() == "dnf";
  toolkit.existing = ExistingToolkit{.root = toolkit.path, .layout = dnf ? "rpm" : "apt"};
  toolkit.existing_at = toolkit.path;
  return OkStatus();
}

Status PlanCompletion(Draft& draft, ToolkitDraft& toolkit, const ContentsByHash& offered) {
  const v1::Toolkit& spec = toolkit.spec;
  if (const std::string other = OtherUpdate(toolkit); !other.empty()) {
    const std::string& wanted =
        spec.wanted_release().empty() ? spec.release() : spec.wanted_release();
    draft.AddFinding(
        v1::Finding::WARNING, "toolkit.update", toolkit.Name(),
        Format("{} is CUDA {}, not {}, and is kept as it is", toolkit.path, other, wanted),
        Format(
            "To replace it, apply it with `state: absent`, run `gpuform gc`, and ask for {} again.",
            wanted));
  }
  const Strings required = Lacking(toolkit, spec.components());
  if (spec.source() == "existing") {
    // What the live toolkit has lost is drift, which must not stop a repair or a rollback.
    if (required.empty() || (draft.restores && IsLive(draft, spec))) return OkStatus();
    return Refused("CUDA {} at {} lacks {}", spec.version(), toolkit.existing->root, Join(required))
        .Id("toolkit.incomplete")
        .Fix(
            "`source: existing` installs nothing. Any other source keeps this toolkit and "
            "completes it.");
  }
  const Strings optional = Lacking(toolkit, spec.optional());
  if (required.empty() && optional.empty()) return OkStatus();
  if (IsPackaged(toolkit)) return CompleteFromPackages(draft, toolkit, required, optional);
  Strings lacking = required;
  lacking.insert(lacking.end(), optional.begin(), optional.end());
  CompleteFromArchives(draft, toolkit, lacking, offered);
  return OkStatus();
}

bool IsWhole(const ToolkitDraft& toolkit) {
  return HasAnyPart(*toolkit.existing) && Lacking(toolkit, toolkit.spec.components()).empty();
}

void CheckExisting(const ToolkitDraft& toolkit, Checklist& list) {
  const Strings lacking = Lacking(toolkit, toolkit.spec.components());
  const ExistingToolkit& found = *toolkit.existing;
  std::string fault = lacking.empty() ? "" : "it lacks " + Join(lacking);
  if (!HasAnyPart(found)) fault = "there is no toolkit at " + toolkit.path;
  const std::string has =
      found.components.empty() ? "only runtime libraries" : JoinSome(found.components, 8);
  list.Add("toolkit.components", toolkit.Name(), fault.empty() ? v1::Check::PASS : v1::Check::FAIL,
           fault.empty() ? Format("{} ({}) has {}", found.root, found.layout, has) : fault);
}

}  // namespace gpuform::agent
