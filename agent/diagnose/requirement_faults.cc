// Reports the requirements that packages declare and that are not met, as python.companion.
#include "agent/diagnose/subject_faults.h"

namespace gpuform::agent {
namespace {

// A lock meets every requirement but those that its playbook overrides.
bool IsOverriddenByLock(const SubjectContext& context, const UnmetRequirement& unmet) {
  const Strings& locked = context.locked;
  if (!Contains(locked, unmet.requirer->Label())) return false;
  if (unmet.installed != nullptr) return Contains(locked, unmet.installed->Label());
  return !Any(locked, [&](auto& one) { return one.starts_with(unmet.requirement->name + " "); });
}

// A CUDA library that is too old loads, and fails only when it is called. A newer one of the same
// soname keeps its interface, and images install one on purpose.
bool IsCudaLibraryTooOld(const UnmetRequirement* unmet) {
  return unmet->installed != nullptr && unmet->installed->IsCudaLibraryWheel() &&
         unmet->requirement->NeedsNewerThan(unmet->installed->version);
}

}  // namespace

v1::Finding& ReportRequirements(SubjectContext& context,
                                const std::vector<UnmetRequirement*>& causes, Severity severity) {
  Strings requirers;
  Strings names;
  Strings wanted;
  Strings sentences;
  for (UnmetRequirement* unmet : causes) {
    AddOnce(requirers, unmet->requirer->Label());
    AddOnce(names, unmet->requirement->name);
    AddOnce(wanted, unmet->Wanted());
    sentences.push_back(unmet->Text() + ".");
    unmet->is_reported = true;
  }
  const Distribution* installed = causes[0]->installed;
  std::string summary = Format("{} lacks {}", requirers[0], JoinSome(names));
  std::string fix = Format("Install {}.", JoinSome(wanted, 6));
  if (installed != nullptr) {
    summary = Format("{} does not go with {}", installed->Label(), JoinSome(requirers));
    fix = Format("Install {}, or the {} that goes with {}.", JoinSome(wanted),
                 causes[0]->requirer->name, installed->Label());
  }
  constexpr size_t kMaxSentences = 6;
  sentences.resize(std::min(sentences.size(), kMaxSentences));
  v1::Finding& finding =
      context.findings.Add(severity, FindingId::kPythonCompanion,
                           names.size() == 1 ? names[0] : causes[0]->requirer->name, summary,
                           Join(sentences, "\n"), fix);
  AddInvolved(finding, requirers);
  AddInvolved(finding, names);
  return finding;
}

void FindRequirementFaults(SubjectContext& context) {
  const int mark = context.findings.Mark();
  // One finding for each package of the wrong version, and one for all that a package lacks.
  std::map<std::pair<bool, std::string>, std::vector<UnmetRequirement*>> groups;
  for (UnmetRequirement& unmet : context.unmet) {
    const bool is_missing = unmet.installed == nullptr;
    const bool has_finding = Any(context.findings.all(), [&](const v1::Finding& one) {
      return one.id() == FindingId::kPythonCompanion && one.subject() == unmet.requirement->name;
    });
    if (unmet.is_reported || has_finding || IsOverriddenByLock(context, unmet)) continue;
    groups[{is_missing, is_missing ? unmet.requirer->name : unmet.installed->name}].push_back(
        &unmet);
  }
  for (const auto& [key, causes] : groups)
    ReportRequirements(context, causes, ErrorIf(Any(causes, IsCudaLibraryTooOld)));
  context.findings.AddSummaryCheck(mark, CheckId::kPythonRequirements,
                                   context.python.location.prefix,
                                   "compared each package's requirements with what is installed");
}

}  // namespace gpuform::agent
