#include "agent/doctor/jobs.h"

#include "agent/diagnose/failed_checks.h"
#include "agent/diagnose/subject_faults.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/cdi_specs.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/probes.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/toolkit_survey.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Job;

// Default deadlines: of a job, of one that hashes a whole environment, and of a probe.
constexpr uint32_t kReadingSeconds = 120;
constexpr uint32_t kHashingSeconds = 3600;
constexpr uint32_t kRunningSeconds = 60;

StatusOr<facts::Answer> AnswerJob(const Job& job) {
  facts::Answer answer;
  switch (job.kind()) {
    case Job::SURVEY:
      SurveyMachine(*answer.mutable_machine() = job.machine());
      for (const facts::CdiSpec& spec :
           job.foreign_root() ? CdiSpecs() : ReadCdiSpecs(DefaultCdiFolders()))
        *answer.mutable_machine()->add_cdi_specs() = spec;
      [[fallthrough]];
    case Job::UNIT:
      if (const Status found = SurveySubjects(job, answer); !found.ok())
        answer.set_error(MessageOf(found));
      break;
    case Job::SUBJECT:
      return FindSubjectFaults(job);
    case Job::TRIAL:
      return PlanAndRunTrial(job);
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

// `job` has the options of the survey.
StatusOr<facts::Subject> RunUnitJob(const std::string& unit, const Job& job) {
  DoctorOptions options;
  options.request.add_units(unit);
  const JobRunner runner = {options};
  Job whole = runner.NewJob(Job::UNIT, {});
  whole.MergeFrom(job);
  ASSIGN_OR_RETURN(const facts::Answer answer, runner.RunJob(whole, {}));
  if (!answer.subjects().empty()) return answer.subjects(0);
  return NotFound("{}", answer.report().checks().empty() ? answer.error()
                                                         : answer.report().checks(0).evidence());
}

void AddSecretsOfContainers(UnitSecrets& secrets) {
  Job job;
  job.set_keeps_secrets(true);
  const facts::Subject unit = RunUnitJob(secrets.unit(), job).value_or(facts::Subject());
  for (const facts::Container& container : unit.containers()) {
    for (const facts::Setting& one : container.variables())
      secrets.AddVariable(one.name(), one.value());
    secrets.AddArguments({container.arguments().begin(), container.arguments().end()});
    if (container.has_pid()) secrets.AddProcess(container.pid());
  }
}

}  // namespace

probe::Sandbox SandboxFor(const facts::Subject& subject, const Strings& paths) {
  probe::Sandbox sandbox;
  sandbox.set_uid(subject.user().uid());
  sandbox.set_gid(subject.user().gid());
  *sandbox.mutable_groups() = subject.user().groups();
  *sandbox.mutable_private_folders() = subject.unit().private_folders();
  for (const std::string& path : paths) {
    if (path.starts_with('/')) sandbox.add_paths(path);
  }
  return sandbox;
}

probe::Result RunJobOrProbe(const probe::Request& request) {
  Job job;
  if (!request.has_job() || !job.ParseFromString(request.job())) return RunProbe(request);
  const auto answer = AnswerJob(job);
  if (!answer.ok()) {
    probe::Result unknown = ProbeResult(v1::Check::UNKNOWN, MessageOf(answer.status()));
    unknown.set_reason(ReasonOf(answer.status()));
    return unknown;
  }
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  result.set_answer(answer->SerializeAsString());
  return result;
}

StatusOr<facts::Subject> SurveyUnit(const std::string& unit, const Strings& variables,
                                    const std::optional<facts::Job::DropIn>& drop_in) {
  Job job;
  job.mutable_also_variables()->Assign(variables.begin(), variables.end());
  if (drop_in) *job.mutable_drop_in() = *drop_in;
  return RunUnitJob(unit, job);
}

UnitSecrets SecretsOfUnit(const std::string& unit) {
  return UnitSecrets(unit, AddSecretsOfContainers);
}

StatusOr<facts::Inventory> ListPythonPackages(const std::string& python, bool names_only,
                                              const std::string& root) {
  const DoctorOptions options = {.root = root};
  const JobRunner runner = {options};
  facts::Subject subject;
  subject.set_python(python);
  Job job = runner.NewJob(Job::INVENTORY, subject);
  job.set_names_only(names_only);
  ASSIGN_OR_RETURN(const facts::Answer answer, runner.RunJob(job, {python}));
  return answer.inventory();
}

Job JobRunner::NewJob(Job::Kind kind, const facts::Subject& subject) const {
  Job job;
  job.set_kind(kind);
  *job.mutable_request() = options.request;
  *job.mutable_machine() = machine;
  *job.mutable_subject() = subject;
  // Only a trial needs the variables that may be secret.
  if (kind != Job::TRIAL) job.mutable_subject()->clear_all_variables();
  for (const auto& [path, packages] : options.locked_packages) {
    Job::LockedEnvironment& locked = *job.add_locked_environments();
    locked.set_path(path);
    locked.mutable_packages()->Assign(packages.begin(), packages.end());
  }
  job.set_foreign_root(!options.root.empty());
  // The host's toolkits and driver libraries are not a container's.
  if (!subject.root().empty()) {
    job.mutable_machine()->clear_toolkits();
    job.mutable_machine()->add_toolkits("/usr/local/cuda");
  }
  return job;
}

uint32_t JobRunner::DeadlineSeconds(uint32_t default_seconds) const {
  const uint32_t given = options.request.timeout_seconds();
  return given != 0 ? given : default_seconds;
}

StatusOr<facts::Answer> JobRunner::RunJob(const Job& job, const Strings& paths) const {
  probe::Sandbox sandbox = SandboxFor(job.subject(), paths);
  sandbox.set_parses_only(true);
  // These read /proc and the units' files, which no single user may.
  sandbox.set_reads_everything(job.kind() == Job::SURVEY || job.kind() == Job::UNIT ||
                               job.kind() == Job::LOCKS);
  // A container's files are read below its own root, but the holders of its locks are in our /proc.
  sandbox.set_root(options.root.empty() && job.kind() != Job::LOCKS ? job.subject().root()
                                                                    : options.root);
  sandbox.set_deadline_seconds(DeadlineSeconds(
      job.request().deep() && job.kind() == Job::SUBJECT ? kHashingSeconds : kReadingSeconds));
  return RunJobIn(sandbox, job);
}

StatusOr<facts::Answer> JobRunner::RunJobIn(const probe::Sandbox& sandbox, const Job& job) const {
  probe::Request request;
  request.set_job(job.SerializeAsString());
  *request.mutable_sandbox() = sandbox;
  const probe::Result result = run_in_sandbox(request);
  facts::Answer answer;
  if (result.result() != v1::Check::PASS || !answer.ParseFromString(result.answer()))
    return WithReason(Failed("{}", result.evidence()), result.reason());
  return answer;
}

bool JobRunner::MayRunProbes(const facts::Subject& subject) const {
  const bool is_managed =
      options.proves_managed_units && Contains(options.managed_units, subject.name());
  return (!options.request.read_only() || is_managed) && options.root.empty() &&
         subject.root().empty();
}

probe::Result JobRunner::RunProbeAs(probe::Request request, const facts::Subject& subject,
                                    Strings paths) const {
  Strings variables;
  for (const facts::Setting& setting : subject.environment()) {
    const std::string& name = setting.name();
    const bool has_paths = Contains(
        Split("LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH CPATH CPLUS_INCLUDE_PATH NVCC_CCBIN", " "),
        name);
    if (!has_paths && !GlobMatches("NVCC_*_FLAGS", name)) continue;
    variables.push_back(name + "=" + setting.value());
    // The sandbox must know every path from which the probe could load code.
    for (const std::string& word : Split(setting.value(), ":;= "))
      paths.push_back(word.substr(std::min(word.find('/'), word.size())));
  }
  // The probe does not get the subject's whole PATH, since each folder on it would have to be
  // trusted.
  const std::string& compiler = request.compile().host_compiler();
  variables.push_back(
      Format("PATH={}/usr/bin:/bin", compiler.empty() ? "" : Parent(compiler) + ":"));
  if (!compiler.empty() && Parent(compiler) != "/usr/bin") paths.push_back(Parent(compiler));
  probe::Sandbox& sandbox = *request.mutable_sandbox() = SandboxFor(subject, paths);
  sandbox.mutable_environment()->Assign(variables.begin(), variables.end());
  sandbox.set_deadline_seconds(DeadlineSeconds(kRunningSeconds));
  probe::Result result = run_in_sandbox(request);
  // A probe for root runs as a lesser user where it can, so a refusal says nothing about root.
  if (result.result() == v1::Check::FAIL && IsAccessDenied(result.reason(), result.evidence()) &&
      subject.user().uid() == 0) {
    result.set_result(v1::Check::UNKNOWN);
  }
  return result;
}

}  // namespace gpuform::agent
