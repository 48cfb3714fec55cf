// Finds the components that an existing toolkit lacks, and decides where they come from.
#include "agent/resources/add_ons.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/packages.h"
#include "common/components.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

uint32_t MajorOf(const ToolkitState& toolkit) { return Version::Of(toolkit.spec.version())[0]; }

// The components among `names`, and among their dependencies, that the toolkit has neither itself
// nor in its additions.
template <typename Names>
Strings MissingComponents(const ToolkitState& toolkit, const Names& names) {
  const Strings there = toolkit.Components();
  Strings lacking(names.begin(), names.end());
  if (!toolkit.spec.as_found()) lacking = WithDependencies(lacking, MajorOf(toolkit));
  std::erase_if(lacking, [&](const std::string& name) {
    const Component* component = FindComponent(name);
    if (component == nullptr || Contains(there, name)) return true;
    if (component->is_add_on) return HasAddOn(toolkit, name);
    const std::string& holder = ContainingComponent(*component, MajorOf(toolkit)).name;
    return Contains(there, holder) && !Contains(toolkit.Existing().components, holder);
  });
  return lacking;
}

// The installed release in words, if it is known to be another update than the stack's. Otherwise
// "".
std::string OtherRelease(const ToolkitState& toolkit) {
  const ExistingToolkit& found = toolkit.Existing();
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

// Whether the stack's archives are of the installed release, as far as the toolkit's files tell.
bool ArchivesMatchInstalled(const ToolkitState& toolkit) {
  if (!toolkit.spec.wanted_release().empty()) return true;
  // With apt, a stack has archives only of cuDNN and NCCL until the node asks for more.
  const bool has_archives =
      Any(toolkit.spec.artifacts(), [](auto& one) { return !IsAddOn(one.component()); });
  if (!has_archives || !OtherRelease(toolkit).empty()) return false;
  const ExistingToolkit& found = toolkit.Existing();
  return !found.release.empty() || found.versions.empty() ||
         std::any_of(
             toolkit.spec.artifacts().begin(), toolkit.spec.artifacts().end(),
             [&](const auto& artifact) { return found.versions.contains(artifact.component()); });
}

// Adds the archives of the missing components. If those are of another release, it asks the
// controller for the right ones instead.
void CompleteFromArchives(NodePlan& plan, ToolkitState& toolkit, const Strings& lacking) {
  if (!ArchivesMatchInstalled(toolkit)) {
    v1::FoundRelease& found = plan.needs.releases.emplace_back();
    found.set_version(toolkit.spec.version());
    found.set_release(toolkit.Existing().release);
    found.mutable_components()->insert(toolkit.Existing().versions.begin(),
                                       toolkit.Existing().versions.end());
    return;
  }
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    const auto brings = [&](const std::string& name) {
      return name == artifact.component() ||
             ContainingComponent(*FindComponent(name), MajorOf(toolkit)).name ==
                 artifact.component();
    };
    if (std::any_of(lacking.begin(), lacking.end(), brings)) AddPart(plan, toolkit.tree, artifact);
  }
}

// Takes the add-ons out of `lacking`, and adds their archives. Those fit any update of the toolkit.
void AddMissingAddOns(NodePlan& plan, ToolkitState& toolkit, Strings& lacking) {
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    const std::string& name = artifact.component();
    const auto is_entry = [&](auto& entry) { return FindComponent(entry)->name == name; };
    if (IsAddOn(name) && AddOnVersion(toolkit, name).empty() && Any(lacking, is_entry))
      AddPart(plan, toolkit.tree, artifact);
  }
  std::erase_if(lacking, IsAddOn);
}

}  // namespace

Status PlanCompletion(NodePlan& plan, ToolkitState& toolkit) {
  const v1::Toolkit& spec = toolkit.spec;
  if (const std::string other = OtherRelease(toolkit); !other.empty()) {
    const std::string& wanted =
        spec.wanted_release().empty() ? spec.release() : spec.wanted_release();
    plan.AddFinding(
        v1::Finding::WARNING, FindingId::kToolkitUpdate, toolkit.Name(),
        Format("{} is CUDA {}, not {}, and is kept as it is", toolkit.path, other, wanted),
        Format(
            "To replace it, apply it with `state: absent`, run `gpuform gc`, and ask for {} again.",
            wanted));
  }
  // What has happened to the live toolkit is drift, which must not stop a repair or a rollback.
  const bool restores_live = plan.intent().Restores() && IsLiveToolkit(plan, spec);
  if (!restores_live) RETURN_IF_ERROR(CheckOwnAddOns(toolkit));
  Strings required = MissingComponents(toolkit, spec.components());
  if (spec.source() == "existing") {
    if (required.empty() || restores_live) return OkStatus();
    return Refused("CUDA {} at {} lacks {}", spec.version(), toolkit.Existing().root,
                   Join(required))
        .Id(FindingId::kToolkitIncomplete)
        .Fix(
            "`source: existing` installs nothing. Any other source keeps this toolkit and "
            "completes it.");
  }
  AddMissingAddOns(plan, toolkit, required);
  const Strings optional = MissingComponents(toolkit, spec.optional());
  if (required.empty() && optional.empty()) return OkStatus();
  if (IsPackaged(toolkit)) return CompleteFromPackages(plan, toolkit, required, optional);
  Strings lacking = required;
  lacking.insert(lacking.end(), optional.begin(), optional.end());
  CompleteFromArchives(plan, toolkit, lacking);
  return OkStatus();
}

bool HasAllComponents(const ToolkitState& toolkit) {
  return HasAnyPart(toolkit.Existing()) &&
         MissingComponents(toolkit, toolkit.spec.components()).empty();
}

void CheckExisting(const ToolkitState& toolkit, Checklist& list) {
  const Strings lacking = MissingComponents(toolkit, toolkit.spec.components());
  const ExistingToolkit& found = toolkit.Existing();
  std::string fault = lacking.empty() ? "" : "it lacks " + Join(lacking);
  if (!HasAnyPart(found)) fault = "there is no toolkit at " + toolkit.path;
  std::string has =
      found.components.empty() ? "only runtime libraries" : JoinSome(found.components, 8);
  for (const auto& [name, version] : found.add_ons) {
    if (!version.empty()) has += Format(", and {} {}", name, version);
  }
  list.Add(CheckId::kToolkitComponents, toolkit.Name(),
           fault.empty() ? v1::Check::PASS : v1::Check::FAIL,
           fault.empty() ? Format("{} ({}) has {}", found.root, found.layout, has) : fault);
}

}  // namespace gpuform::agent
