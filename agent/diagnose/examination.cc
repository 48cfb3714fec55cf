#include "agent/diagnose/examination.h"

#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

Strings ToolkitsFor(const facts::Job& job) {
  Strings toolkits(job.machine().toolkits().begin(), job.machine().toolkits().end());
  // A versioned name says more than /usr/local/cuda does.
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

Examination::Examination(const facts::Job& asked, PythonEnvironment environment)
    : job(asked),
      subject(asked.subject()),
      machine(asked.machine()),
      python(std::move(environment)),
      model(LoaderSettingsOf(subject.environment(), subject.working_directory())),
      copies(python, ToolkitsFor(asked)) {}

std::string Examination::Owner(const std::string& path) const {
  const Distribution* owner = python.OwnerOf(path);
  return owner != nullptr ? owner->Label() : BaseName(path);
}

facts::Answer ExamineSubject(const facts::Job& job) {
  const facts::Subject& subject = job.subject();
  StatusOr<PythonLocation> location = PythonLocation();
  if (!subject.python().empty()) {
    const bool has_user_site = ValueOf(subject.environment(), "PYTHONNOUSERSITE").empty();
    location = LocatePython(subject.python(), has_user_site ? subject.user().home() : "",
                            ValueOf(subject.environment(), "PYTHONPATH"));
  }
  Examination exam(job, PythonEnvironment::Read(location.value_or(PythonLocation())));
  if (!location.ok())
    exam.notes.Unknown("python.read", subject.python(), MessageOf(location.status()));
  for (const auto& [path, why] : exam.python.unreadable)
    exam.notes.Unknown("python.read", path, why);
  exam.workload.set_python_prefix(exam.python.location.prefix);

  FindPythonFaults(exam);
  const bool whole_environment = !exam.python.location.prefix.empty() && subject.elves().empty();
  if (whole_environment) FindRecordFaults(exam);
  FindLoadFaults(exam);
  FindGpuCodeFaults(exam);
  FindCompilers(exam);

  facts::Answer answer;
  *answer.mutable_report() = std::move(exam.notes.report());
  *answer.mutable_workload() = std::move(exam.workload);
  return answer;
}

}  // namespace gpuform::agent
