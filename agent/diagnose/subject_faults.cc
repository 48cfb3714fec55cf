#include "agent/diagnose/subject_faults.h"

#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"
#include "common/gpu_packages.h"

namespace gpuform::agent {
namespace {

// The toolkits in which to look for a library that the loader does not find.
Strings ToolkitsFor(const facts::Job& job) {
  Strings toolkits(job.machine().toolkits().begin(), job.machine().toolkits().end());
  // Versioned names come first, so that a finding names cuda-13.0 rather than the link to it.
  std::stable_partition(toolkits.begin(), toolkits.end(),
                        [](auto& one) { return StrContains(BaseName(one), "."); });
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const std::string home = ValueOf(job.subject().environment(), variable);
    if (!home.empty()) AddOnce(toolkits, home);
  }
  for (const std::string& folder : Split(ValueOf(job.subject().environment(), "PATH"), ":")) {
    if (Exists(folder + "/nvcc")) AddOnce(toolkits, Parent(folder));
  }
  return toolkits;
}

}  // namespace

SubjectContext::SubjectContext(const facts::Job& given_job, PythonEnvironment environment)
    : job(given_job),
      subject(given_job.subject()),
      machine(given_job.machine()),
      python(std::move(environment)),
      model(LoaderSettingsOf(subject.environment(), subject.working_directory())),
      copies(python, ToolkitsFor(given_job)),
      steps(JudgeTrial(job.trial(), subject, HasGpu())),
      unmet(FindUnmetRequirements(python)) {
  for (const facts::Job::LockedEnvironment& one : job.locked_environments()) {
    if (Exists(one.path()) && RealPath(one.path()) == RealPath(python.location.prefix))
      locked.assign(one.packages().begin(), one.packages().end());
  }
  // A back end is not missed where there is no GPU, nor if its framework only came along with a
  // package that uses another one.
  const bool has_working_back_end = Any(steps, [](const JudgedStep& one) {
    return one.step->kind() == facts::Trial::Step::BACK_END &&
           one.verdict == JudgedStep::Verdict::kWorked;
  });
  for (JudgedStep& judged : steps) {
    const Distribution* framework = python.Find(judged.step->package());
    if (judged.step->kind() != facts::Trial::Step::BACK_END || !judged.HasFailed() ||
        framework == nullptr)
      continue;
    const bool is_bystander = has_working_back_end && python.IsDependency(*framework) &&
                              !Contains(steps[0].step->uses(), judged.step->name());
    if (is_bystander || (!HasGpu() && machine.capabilities().empty())) judged.is_needed = false;
  }
}

bool SubjectContext::WasLoaded(const std::string& path) const {
  return !job.trial().loaded().empty() &&
         std::ranges::binary_search(job.trial().loaded(), RealPath(path).value_or(path));
}

bool SubjectContext::TrialCovers(const Distribution* package) const {
  const std::string name = package == nullptr ? "" : package->name;
  return Any(steps, [](auto& one) { return one.HasLoaded() || one.HasFailed(); }) &&
         !Any(steps, [&](auto& one) { return one.step->package() == name && !one.HasLoaded(); });
}

bool SubjectContext::IsWanted(const Distribution& package) const {
  return IsAlwaysLoaded(package.name) || !python.IsDependency(package);
}

std::vector<const Distribution*> SubjectContext::PackagesInFailure(
    const facts::Trial::Step& step) const {
  std::vector<const Distribution*> packages;
  const auto add = [&](const Distribution* package) {
    if (package != nullptr && !Contains(packages, package)) packages.push_back(package);
  };
  if (!step.lacking_file().empty()) add(python.OwnerOfFile(step.lacking_file()));
  add(python.OwnerOfModule(step.missing_module()));
  std::set<std::string> folders;
  for (auto frame = step.frames().rbegin(); frame != step.frames().rend(); ++frame) {
    const std::string file = frame->substr(0, frame->rfind(':'));
    if (folders.insert(Parent(file)).second) add(python.OwnerOfFile(file));
  }
  add(python.Find(step.package()));
  for (const std::string& word : Split(step.error(), " \n'\"`,:;()")) {
    if (word.starts_with("/")) add(python.OwnerOfFile(word));
  }
  // Only a short name is likely to be an ordinary word too.
  for (const std::string& word : Split(step.error(), " \n'\"`.,:;()[]<>=!~")) {
    if (word.size() > 3) add(python.Find(ProjectName(word)));
  }
  return packages;
}

bool SubjectContext::IsInFailure(const Distribution& package) const {
  return Any(steps, [&](const JudgedStep& one) {
    return one.HasFailed() && one.is_needed && Contains(PackagesInFailure(*one.step), &package);
  });
}

StatusOr<PythonLocation> LocateSubjectPython(const facts::Subject& subject) {
  if (subject.python().empty()) return PythonLocation();
  const bool has_user_site = ValueOf(subject.environment(), "PYTHONNOUSERSITE").empty();
  return LocatePython(subject.python(), has_user_site ? subject.user().home() : "",
                      ValueOf(subject.environment(), "PYTHONPATH"));
}

std::string SubjectContext::Owner(const std::string& path) const {
  const Distribution* owner = python.OwnerOf(path);
  return owner != nullptr ? owner->Label() : BaseName(path);
}

facts::Answer FindSubjectFaults(const facts::Job& job) {
  const facts::Subject& subject = job.subject();
  const StatusOr<PythonLocation> location = LocateSubjectPython(subject);
  SubjectContext context(job, PythonEnvironment::Read(location.value_or(PythonLocation())));
  if (!location.ok())
    context.findings.AddUnknownCheck(CheckId::kPythonRead, subject.python(), location.status());
  for (const auto& [path, why] : context.python.unreadable)
    context.findings.AddCheck(CheckId::kPythonRead, path, v1::Check::UNKNOWN, why);
  context.workload.set_python_prefix(context.python.location.prefix);

  FindPythonFaults(context);
  // With --elf, only those files are diagnosed.
  const bool is_whole_environment =
      !context.python.location.prefix.empty() && subject.elves().empty();
  FindLoadFaults(context);
  if (is_whole_environment) {
    FindRecordFaults(context);
    FindHiddenModules(context);
  }
  FindTrialFaults(context);
  if (is_whole_environment) FindRequirementFaults(context);
  FindGpuCodeFaults(context);
  FindJitCompilers(context);
  FindHostFaults(context);

  facts::Answer answer;
  *answer.mutable_report() = std::move(context.findings.report());
  *answer.mutable_workload() = std::move(context.workload);
  return answer;
}

}  // namespace gpuform::agent
