// Reports the failures of a trial that the loader does not account for, a framework that runs on
// the CPU, and how far the trial got.
#include "agent/diagnose/subject_faults.h"
#include "common/folder.h"
#include "common/gpu_packages.h"

namespace gpuform::agent {
namespace {

using RunStep = facts::Trial::Step;
using StepVerdict = JudgedStep::Verdict;

// How many of a traceback's innermost frames a finding shows.
constexpr int kMaxFrames = 3;

std::string TrialSubjectOf(const SubjectContext& context) {
  const std::string& prefix = context.python.location.prefix;
  return prefix.empty() ? context.subject.program() : prefix;
}

// The package that the step tries, or else the service.
std::string LabelOf(const SubjectContext& context, const RunStep& step) {
  if (const Distribution* package = context.python.Find(step.package())) return package->Label();
  return step.kind() == RunStep::ENTRY ? context.subject.name() : step.name();
}

// The unmet requirements that the failure points to, all of one package.
std::vector<UnmetRequirement*> RequirementsBehind(SubjectContext& context, const RunStep& step) {
  const auto packages = context.PackagesInFailure(step);
  const std::string missing =
      ProjectName(step.missing_module().substr(0, step.missing_module().find('.')));
  const auto matching = [&](const auto& is_culprit) {
    std::vector<UnmetRequirement*> causes;
    for (UnmetRequirement& unmet : context.unmet) {
      if (is_culprit(unmet)) causes.push_back(&unmet);
    }
    return causes;
  };
  auto causes = matching([&](const UnmetRequirement& unmet) {
    const std::string& name = unmet.requirement->name;
    return unmet.installed == nullptr && (name == missing || name == "py" + missing);
  });
  for (const Distribution* package : packages) {
    if (!causes.empty()) break;
    causes = matching([&](const UnmetRequirement& unmet) {
      return unmet.installed != nullptr && unmet.installed->name == package->name;
    });
  }
  return causes;
}

std::string FixForMisfit(const std::string& one, const std::string& other) {
  return Format("Install releases of {} and {} that are made for each other.", one, other);
}

// Names the packages that the failure lies between.
std::string FixForTraceback(const std::vector<const Distribution*>& packages, const RunStep& step,
                            const PythonEnvironment& python) {
  const std::string& missing = step.missing_module();
  if (!missing.empty() && python.OwnerOfModule(missing) == nullptr)
    return Format("Install the package that has the module {}.", missing);
  if (packages.empty()) return "Correct what the error names.";
  if (packages.size() == 1)
    return Format("Correct what the error names, or install another release of {}.",
                  packages[0]->name);
  return FixForMisfit(packages[0]->name, packages[1]->name);
}

void ReportTraceback(SubjectContext& context, JudgedStep& failed) {
  const RunStep& step = *failed.step;
  const auto packages = context.PackagesInFailure(step);
  const std::string label = LabelOf(context, step);
  std::string summary = label + " cannot be imported";
  if (step.kind() == RunStep::ENTRY) summary = label + " cannot import what it starts";
  if (step.kind() == RunStep::BACK_END) summary = label + " cannot use a GPU";
  if (!packages.empty() && packages[0]->Label() != label)
    summary += ": it fails in " + packages[0]->Label();
  const bool is_python = step.kind() != RunStep::PROGRAM && step.kind() != RunStep::LIBRARY;
  FindingId id =
      step.kind() == RunStep::BACK_END ? FindingId::kPythonBackend : FindingId::kPythonImport;
  if (!is_python) {
    summary = label + " does not load";
    id = FindingId::kLoaderMissing;
  }
  v1::Finding& finding =
      context.findings.Add(ErrorIf(failed.is_needed), id, TrialSubjectOf(context), summary,
                           step.error(), FixForTraceback(packages, step, context.python));
  failed.is_explained = true;
  AddDetail(finding, "tried", failed.Action());
  for (int i = std::max(0, step.frames_size() - kMaxFrames); i < step.frames_size(); ++i)
    AddFileDetail(finding, "at", step.frames(i));
  Strings labels;
  for (const Distribution* package : packages) labels.push_back(package->Label());
  if (labels.size() > 1) AddDetail(finding, "has", JoinSome(labels, 6));
  AddInvolved(finding, labels);
  // A module is often named otherwise than its project, so any of these may be the cause.
  for (const UnmetRequirement& unmet : context.unmet) {
    if (Contains(packages, unmet.requirer)) AddDetail(finding, "unmet", unmet.Text());
  }
  for (const v1::Finding& other : context.findings.all()) {
    const bool is_damage =
        other.id() == FindingId::kPythonFiles || other.id() == FindingId::kPythonOverlap ||
        other.id() == FindingId::kPythonCuda || other.id() == FindingId::kPythonCompanion;
    const bool is_related = Any(labels, [&](auto& one) { return Contains(other.involves(), one); });
    if (is_damage && Blocks(other) && is_related && !Contains(finding.caused_by(), other.id()))
      finding.add_caused_by(other.id());
  }
}

void ReportOfflineDownload(SubjectContext& context, JudgedStep& failed) {
  const facts::Setting& setting = context.subject.unit().no_network();
  v1::Finding& finding = context.findings.Add(
      ErrorIf(failed.is_needed), FindingId::kServiceHost, RemoteHostOf(*failed.step),
      Format("{} asks for {} as it starts, and has no network", context.subject.name(),
             RemoteHostOf(*failed.step)),
      Format("{} ({}) takes the network from it.", setting.name(), setting.origin()),
      "Put what it downloads on the host beforehand, or give the unit a network.");
  AddFailedStep(finding, failed);
}

void ReportFailure(SubjectContext& context, JudgedStep& failed) {
  const RunStep& step = *failed.step;
  const bool is_write_error =
      step.error_number() == EROFS || (step.error_number() == EACCES && !Exists(step.error_path()));
  if (is_write_error && step.error_path().starts_with('/')) {
    const auto packages = context.PackagesInFailure(step);
    const std::string writer = packages.empty() ? LabelOf(context, step) : packages[0]->Label();
    return AddFailedStep(
        ReportUnwritable(context, step.error_path(), writer, ErrorIf(failed.is_needed)), failed);
  }
  if (context.subject.unit().has_no_network() && !RemoteHostOf(step).empty() &&
      step.missing_module().empty())
    return ReportOfflineDownload(context, failed);
  const std::vector<UnmetRequirement*> causes = RequirementsBehind(context, step);
  if (causes.empty()) return ReportTraceback(context, failed);
  AddFailedStep(ReportRequirements(context, causes, ErrorIf(failed.is_needed)), failed);
}

// For a package whose import has stopped early, for a reason that lies in the sandbox.
void ReportAbsentModules(SubjectContext& context, const RunStep& step) {
  for (const std::string& module : step.absent_modules()) {
    const Distribution* owner = context.python.OwnerOfModule(module);
    if (owner == nullptr) continue;
    context.findings.Add(kWarning, FindingId::kPythonImport, TrialSubjectOf(context),
                         Format("{} imports {}, which {} does not have", LabelOf(context, step),
                                module, owner->Label()),
                         "Its import stops before that line in the sandbox, so this was only read.",
                         FixForMisfit(step.package(), owner->name));
  }
}

// Whether something besides `framework` would put the subject's work on a GPU.
bool HasOtherGpuUser(SubjectContext& context, const RunStep& framework) {
  const bool has_other_framework = Any(context.steps, [&](const JudgedStep& one) {
    return one.step->kind() == RunStep::BACK_END && one.step->name() != framework.name() &&
           one.verdict != StepVerdict::kCpuOnly && !one.step->comes_after_torch();
  });
  return has_other_framework || Any(context.builds, [&](const auto& entry) {
           const auto& [package, build] = entry;
           const bool is_library =
               package->name.starts_with("nvidia-") || package->name.starts_with("cuda-");
           return build.has_gpu_code && !build.links_torch && !is_library &&
                  !package->name.starts_with(framework.name());
         });
}

void ReportCpuBuild(SubjectContext& context, const JudgedStep& judged) {
  const RunStep& step = *judged.step;
  // Both of ONNX Runtime's builds may be installed, and the one for the GPU speaks for them.
  const bool is_second = Any(context.findings.all(), [&](const v1::Finding& one) {
    return one.id() == FindingId::kPythonBackend && one.subject() == step.name();
  });
  if (!context.HasGpu() || !judged.is_needed || AsksForCpu(context.subject) || is_second) return;
  const Distribution* gpu_build = context.python.Find(step.name() + "-gpu");
  if (gpu_build == nullptr && HasOtherGpuUser(context, step)) return;
  const std::string label = gpu_build != nullptr ? gpu_build->Label() : LabelOf(context, step);
  v1::Finding& finding = context.findings.Add(
      kError, FindingId::kPythonBackend, step.name(),
      Format("{} has no CUDA back end, so it runs on the CPU", label),
      "This host has GPUs, and the build that Python imports cannot use them.",
      Format("Install a build of {} for CUDA. If it is meant to run on the CPU, give it an empty "
             "CUDA_VISIBLE_DEVICES.",
             step.name()));
  AddDetail(finding, "tried", judged.Action());
  for (const v1::Finding& other : context.findings.all()) {
    const bool is_cause =
        other.id() == FindingId::kPythonOverlap || other.id() == FindingId::kPythonCuda;
    if (is_cause && Blocks(other) && Contains(other.involves(), label))
      finding.add_caused_by(other.id());
  }
}

// Adds the one check of the trial, and says in the workload how sure the diagnosis is.
void SummarizeTrial(SubjectContext& context) {
  const std::string subject = TrialSubjectOf(context);
  if (context.steps.empty()) {
    const std::string& why = context.job.trial().why_not_run();
    context.workload.set_basis(why);
    if (!subject.empty() && !why.empty())
      context.findings.AddCheck(CheckId::kStackTrial, subject, v1::Check::SKIPPED,
                                "it was only read: " + why);
    return;
  }
  Strings worked;
  Strings failed;
  Strings open;
  const JudgedStep* unfinished = nullptr;
  for (const JudgedStep& judged : context.steps) {
    if (judged.HasLoaded()) {
      worked.push_back(judged.Action());
    } else if (judged.is_needed && judged.HasFailed()) {
      failed.push_back(judged.Action());
    } else if (judged.is_needed) {
      open.push_back(Format("{} ({})", judged.Action(), judged.why));
      if (judged.verdict == StepVerdict::kUnfinished && unfinished == nullptr) unfinished = &judged;
    }
  }
  context.workload.set_was_tried(open.empty() || !failed.empty());
  if (!open.empty()) context.workload.set_basis("it could not " + JoinSome(open, 2));
  if (!failed.empty()) {
    context.findings.AddCheck(CheckId::kStackTrial, subject, v1::Check::FAIL,
                              "it cannot " + JoinSome(failed, 6));
  } else if (unfinished != nullptr) {
    context.findings.AddCheck(CheckId::kStackTrial, subject, v1::Check::UNKNOWN,
                              Format("{}: {}", unfinished->Action(), unfinished->why),
                              v1::Check::NO_ANSWER);
  } else if (worked.empty()) {
    context.findings.AddCheck(CheckId::kStackTrial, subject, v1::Check::SKIPPED,
                              context.workload.basis());
  } else {
    context.findings.AddCheck(CheckId::kStackTrial, subject, v1::Check::PASS,
                              Format("it could {}{}", JoinSome(worked, 40),
                                     open.empty() ? "" : "; " + context.workload.basis()));
  }
}

}  // namespace

void AddFailedStep(v1::Finding& finding, JudgedStep& failed) {
  failed.is_explained = true;
  auto& details = *finding.mutable_details();
  const auto tried = std::ranges::find(details, "tried", &v1::Finding::Detail::label);
  if (tried == details.end()) {
    AddDetail(finding, "tried", failed.Action());
    const std::string& error = failed.step->error();
    AddDetail(finding, "error", error.substr(0, error.find('\n', error.find('\n') + 1)));
  } else if (!StrContains(tried->text(), Printable(failed.Action()))) {
    tried->mutable_text()->append("; " + Printable(failed.Action()));
  }
}

void FindTrialFaults(SubjectContext& context) {
  // One cause can fail many steps, with the same error. A package's own step names it best, so the
  // entry comes last.
  std::vector<JudgedStep*> failures;
  for (JudgedStep& judged : context.steps) {
    if (judged.verdict == StepVerdict::kCpuOnly) ReportCpuBuild(context, judged);
    if (judged.needs_gpu && judged.is_needed) ReportAbsentModules(context, *judged.step);
    if (judged.HasFailed()) failures.push_back(&judged);
  }
  std::ranges::stable_sort(failures, {}, [](const JudgedStep* one) {
    return std::pair(!one->is_needed, one->step->kind() == RunStep::ENTRY);
  });
  for (JudgedStep* failed : failures) {
    const bool is_repeat = Any(failures, [&](const JudgedStep* other) {
      return other->is_explained && (other->is_needed || !failed->is_needed) &&
             other->step->error() == failed->step->error();
    });
    if (!is_repeat) ReportFailure(context, *failed);
  }
  SummarizeTrial(context);
}

}  // namespace gpuform::agent
