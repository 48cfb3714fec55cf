#include "agent/doctor/jobs.h"

#include "agent/diagnose/examination.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/probes.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Job;

constexpr uint32_t kReadingSeconds = 120;
constexpr uint32_t kHashingSeconds = 3600;
constexpr uint32_t kRunningSeconds = 60;

StatusOr<facts::Answer> RunJob(const Job& job) {
  facts::Answer answer;
  switch (job.kind()) {
    case Job::SURVEY:
      SurveyMachine(*answer.mutable_machine() = job.machine());
      [[fallthrough]];
    case Job::UNIT:
      if (const Status found = SurveySubjects(job, answer); !found.ok())
        answer.set_error(MessageOf(found));
      break;
    case Job::SUBJECT:
      return ExamineSubject(job);
    case Job::INVENTORY:
      return ListInventory(job);
    case Job::TOOLKIT: {
      ASSIGN_OR_RETURN(*answer.mutable_toolkit(),
                       SurveyToolkit(job.path(), job.subject().environment(),
                                     {job.headers().begin(), job.headers().end()}));
      break;
    }
    case Job::CACHES:
      for (const facts::Cache& cache :
           SurveyCaches(job.subject(), job.flashinfer_version(), *answer.mutable_report()))
        *answer.add_caches() = cache;
      break;
    case Job::LOCKS:
      for (const std::string& lock : HeldLocks({job.locks().begin(), job.locks().end()}))
        answer.add_held_locks(lock);
      break;
  }
  return answer;
}

probe::Sandbox SandboxFor(const facts::Subject& subject, const Strings& paths) {
  probe::Sandbox sandbox;
  sandbox.set_uid(subject.user().uid());
  sandbox.set_gid(subject.user().gid());
  *sandbox.mutable_groups() = subject.user().groups();
  for (const std::string& path : paths) {
    if (path.starts_with('/')) sandbox.add_paths(path);
  }
  return sandbox;
}

}  // namespace

probe::Result RunJobOrProbe(const probe::Request& request) {
  Job job;
  if (!request.has_job() || !job.ParseFromString(request.job())) return RunProbe(request);
  const auto answer = RunJob(job);
  if (!answer.ok()) return ProbeResult(v1::Check::UNKNOWN, MessageOf(answer.status()));
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  result.set_answer(answer->SerializeAsString());
  return result;
}

StatusOr<facts::Subject> SurveyUnit(const std::string& unit, const Strings& variables,
                                    const std::optional<facts::Job::DropIn>& drop_in) {
  DoctorOptions consultation;
  consultation.request.add_units(unit);
  const JobRunner clinic = {consultation};
  Job job = clinic.NewJob(Job::UNIT, {});
  job.mutable_also_variables()->Assign(variables.begin(), variables.end());
  if (drop_in) *job.mutable_drop_in() = *drop_in;
  ASSIGN_OR_RETURN(const facts::Answer answer, clinic.Ask(job, {}));
  if (!answer.subjects().empty()) return answer.subjects(0);
  return NotFound("{}", answer.report().checks().empty() ? answer.error()
                                                         : answer.report().checks(0).evidence());
}

StatusOr<facts::Inventory> TakeInventory(const std::string& python, bool names_only,
                                         const std::string& root) {
  const DoctorOptions consultation = {.root = root};
  const JobRunner clinic = {consultation};
  facts::Subject subject;
  subject.set_python(python);
  Job job = clinic.NewJob(Job::INVENTORY, subject);
  job.set_names_only(names_only);
  ASSIGN_OR_RETURN(const facts::Answer answer, clinic.Ask(job, {python}));
  return answer.inventory();
}

Job JobRunner::NewJob(Job::Kind kind, const facts::Subject& subject) const {
  Job job;
  job.set_kind(kind);
  *job.mutable_request() = consultation.request;
  *job.mutable_machine() = machine;
  *job.mutable_subject() = subject;
  job.set_foreign_root(!consultation.root.empty());
  // The host's toolkits and driver libraries are not a container's.
  if (!subject.root().empty()) {
    job.mutable_machine()->clear_toolkits();
    job.mutable_machine()->add_toolkits("/usr/local/cuda");
  }
  return job;
}

uint32_t JobRunner::Deadline(uint32_t usual) const {
  const uint32_t given = consultation.request.timeout_seconds();
  return given != 0 ? given : usual;
}

StatusOr<facts::Answer> JobRunner::Ask(const Job& job, const Strings& paths) const {
  probe::Request request;
  request.set_job(job.SerializeAsString());
  probe::Sandbox& sandbox = *request.mutable_sandbox() = SandboxFor(job.subject(), paths);
  sandbox.set_parses_only(true);
  sandbox.set_reads_everything(job.kind() == Job::SURVEY || job.kind() == Job::UNIT ||
                               job.kind() == Job::LOCKS);
  sandbox.set_root(consultation.root.empty() && job.kind() != Job::LOCKS ? job.subject().root()
                                                                         : consultation.root);
  sandbox.set_deadline_seconds(Deadline(
      job.request().deep() && job.kind() == Job::SUBJECT ? kHashingSeconds : kReadingSeconds));
  const probe::Result result = RunInSandbox(request);
  facts::Answer answer;
  if (result.result() != v1::Check::PASS || !answer.ParseFromString(result.answer()))
    return Failed("{}", result.evidence());
  return answer;
}

bool JobRunner::MayRun(const facts::Subject& subject) const {
  const bool managed =
      consultation.proves_managed_units && Contains(consultation.managed_units, subject.name());
  return (!consultation.request.read_only() || managed) && consultation.root.empty() &&
         subject.root().empty();
}

probe::Result JobRunner::Probe(probe::Request request, const facts::Subject& subject,
                               Strings paths) const {
  Strings variables;
  for (const facts::Setting& setting : subject.environment()) {
    const std::string& name = setting.name();
    const bool has_paths = Contains(
        Split("LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH CPATH CPLUS_INCLUDE_PATH NVCC_CCBIN", " "),
        name);
    if (!has_paths && !GlobMatches("NVCC_*_FLAGS", name)) continue;
    variables.push_back(name + "=" + setting.value());
    for (const std::string& word : Split(setting.value(), ":;= "))
      paths.push_back(word.substr(std::min(word.find('/'), word.size())));
  }
  // Not the subject's whole PATH: each folder on it would have to be trusted.
  const std::string& compiler = request.compile().host_compiler();
  variables.push_back(
      Format("PATH={}/usr/bin:/bin", compiler.empty() ? "" : Parent(compiler) + ":"));
  if (!compiler.empty() && Parent(compiler) != "/usr/bin") paths.push_back(Parent(compiler));
  probe::Sandbox& sandbox = *request.mutable_sandbox() = SandboxFor(subject, paths);
  sandbox.mutable_environment()->Assign(variables.begin(), variables.end());
  sandbox.set_deadline_seconds(Deadline(kRunningSeconds));
  probe::Result result = RunInSandbox(request);
  // It may have run as another user than the subject's.
  if (result.result() == v1::Check::FAIL && StrContains(result.evidence(), "Permission denied") &&
      subject.user().uid() == 0) {
    result.set_result(v1::Check::UNKNOWN);
  }
  return result;
}

}  // namespace gpuform::agent
