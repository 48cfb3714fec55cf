#include "agent/doctor/trials.h"

#include "agent/diagnose/trial_verdicts.h"
#include "agent/doctor/trial_cache.h"
#include "agent/host/secrets.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/trial.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// A server's modules take most of a minute to import on a slow host that has no bytecode for them.
constexpr uint32_t kStepSeconds = 120;
// For reading the environment before the steps, and for ending them.
constexpr uint32_t kTrialOverheadSeconds = 60;

// Empty if the subject may be tried.
std::string WhyNotTried(const JobRunner& runner, const facts::Subject& subject) {
  const DoctorOptions& options = runner.options;
  if (!options.root.empty() || !subject.root().empty()) return "nothing is run in another root";
  if (!subject.opaque().empty()) return "its program is not known";
  if (!subject.elves().empty()) return "--elf only reads";
  const bool is_managed = Contains(options.managed_units, subject.name()) || subject.name().empty();
  if (!options.request.read_only() || (options.tries_managed && is_managed)) return "";
  return options.tries_managed ? "only the playbook's services are tried" : "--static runs nothing";
}

// The device file of a GPU that nothing uses, or "". Only a user who asks for a diagnosis gets one:
// during a change or a scan, a service may want it at any moment.
std::string IdleGpuFor(const JobRunner& runner, const facts::Subject& subject) {
  if (runner.options.request.read_only() || AsksForCpu(subject)) return "";
  for (const probe::Gpus::Gpu& gpu : runner.machine.gpus().gpus()) {
    const std::string text =
        ReadTrimmed(Format("/proc/driver/nvidia/gpus/{}/information", gpu.bus_id()));
    const Strings words =
        Split(text.substr(std::min(text.find("Device Minor:"), text.size())), " \t\n");
    if (gpu.idle() && words.size() > 2 && Exists("/dev/nvidia" + words[2]))
      return "/dev/nvidia" + words[2];
  }
  return "";
}

// An error can quote any variable or argument.
void HideSecretsIn(const facts::Subject& subject, facts::Trial& trial) {
  UnitSecrets secrets(subject.has_unit() ? subject.name() : "");
  for (const facts::Setting& one :
       ParseSettings({subject.all_variables().begin(), subject.all_variables().end()}, ""))
    secrets.AddVariable(one.name(), one.value());
  for (facts::Trial::Step& step : *trial.mutable_steps()) {
    step.set_error(secrets.Hide(step.error()));
  }
}

StatusOr<facts::Trial> RunTrialJob(const JobRunner& runner, facts::Job job) {
  const facts::Subject& subject = job.subject();
  Strings paths = {subject.python(), subject.program()};
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"}) {
    for (const std::string& path : Split(ValueOf(subject.environment(), name), ": "))
      paths.push_back(path);
  }
  probe::Sandbox sandbox = SandboxFor(subject, paths);
  probe::Isolation& isolation = *sandbox.mutable_isolation() = subject.unit().isolation();
  isolation.set_gpu(IdleGpuFor(runner, subject));
  isolation.set_belongs_to_root(!subject.name().empty() &&
                                runner.options.request.pythons().empty());
  job.set_has_gpu(!isolation.gpu().empty());
  sandbox.set_deadline_seconds(kStepDeadlinesPerTrial * job.step_seconds() + kTrialOverheadSeconds);
  ASSIGN_OR_RETURN(facts::Answer answer, runner.RunJobIn(sandbox, job));
  HideSecretsIn(subject, *answer.mutable_trial());
  return std::move(*answer.mutable_trial());
}

}  // namespace

facts::Trial TrySubject(const JobRunner& runner, const facts::Subject& subject) {
  facts::Trial not_run;
  if (subject.python().empty() && subject.program().empty() && subject.opaque().empty())
    return not_run;
  not_run.set_why_not_run(WhyNotTried(runner, subject));
  if (!not_run.why_not_run().empty()) return not_run;

  facts::Job job = runner.NewJob(facts::Job::TRIAL, subject);
  job.set_step_seconds(runner.DeadlineSeconds(kStepSeconds));
  const bool uses_cache = runner.options.reuses_trials;
  std::optional<facts::Trial> trial = uses_cache ? RecallTrial(job) : std::nullopt;
  if (!trial) {
    const std::time_t began = std::time(nullptr);
    auto ran = RunTrialJob(runner, job);
    if (!ran.ok()) {
      not_run.set_why_not_run("it cannot be tried: " + MessageOf(ran.status()));
      return not_run;
    }
    trial = *std::move(ran);
    if (uses_cache) KeepTrial(job, *trial, began);
  }
  trial->clear_inputs();
  return *std::move(trial);
}

}  // namespace gpuform::agent
