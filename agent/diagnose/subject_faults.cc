#include "agent/diagnose/subject_faults.h"

#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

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
      copies(python, ToolkitsFor(given_job)) {}

std::string SubjectContext::Owner(const std::string& path) const {
  const Distribution* owner = python.OwnerOf(path);
  return owner != nullptr ? owner->Label() : BaseName(path);
}

facts::Answer FindSubjectFaults(const facts::Job& job) {
  const facts::Subject& subject = job.subject();
  StatusOr<PythonLocation> location = PythonLocation();
  if (!subject.python().empty()) {
    const bool has_user_site = ValueOf(subject.environment(), "PYTHONNOUSERSITE").empty();
    location = LocatePython(subject.python(), has_user_site ? subject.user().home() : "",
                            ValueOf(subject.environment(), "PYTHONPATH"));
  }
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
  if (is_whole_environment) FindRecordFaults(context);
  FindLoadFaults(context);
  FindGpuCodeFaults(context);
  FindJitCompilers(context);

  facts::Answer answer;
  *answer.mutable_report() = std::move(context.findings.report());
  *answer.mutable_workload() = std::move(context.workload);
  return answer;
}

}  // namespace gpuform::agent
