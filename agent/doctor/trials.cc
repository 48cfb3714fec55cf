#include "agent/doctor/trials.h"

#include "agent/diagnose/trial_verdicts.h"
#include "agent/doctor/trial_cache.h"
#include "agent/host/secrets.h"
#include "agent/inspect/gpus.h"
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

// The device file of a GPU that nothing uses, or "".
std::string IdleGpuAmong(const probe::Gpus& gpus) {
  // CUDA cannot start without this file, and a trial may not make it.
  if (!Exists("/dev/nvidia-uvm")) return "";
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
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
UnitSecrets SecretsOf(const facts::Subject& subject) {
  UnitSecrets secrets(subject.has_unit() ? subject.name() : "");
  for (const facts::Setting& one :
       ParseSettings({subject.all_variables().begin(), subject.all_variables().end()}, ""))
    secrets.AddVariable(one.name(), one.value());
  secrets.AddArguments({subject.arguments().begin(), subject.arguments().end()});
  return secrets;
}

// Keeps both ends, since some libraries give the cause first and others last.
std::string Abridged(const std::string& error) {
  constexpr size_t kEnd = 700;
  return error.size() <= 2 * kEnd
             ? error
             : error.substr(0, kEnd) + " ... " + error.substr(error.size() - kEnd);
}

// `gpu` is the device file of the GPU that it may use, or "".
StatusOr<facts::Trial> RunTrialJob(const JobRunner& runner, facts::Job job,
                                   const std::string& gpu) {
  const facts::Subject& subject = job.subject();
  Strings paths = {subject.python(), subject.program()};
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"}) {
    for (const std::string& path : Split(ValueOf(subject.environment(), name), ": "))
      paths.push_back(path);
  }
  probe::Sandbox sandbox = SandboxFor(subject, paths);
  probe::Isolation& isolation = *sandbox.mutable_isolation() = subject.unit().isolation();
  isolation.set_gpu(gpu);
  isolation.set_belongs_to_root(!subject.name().empty() &&
                                runner.options.request.pythons().empty());
  job.set_has_gpu(!gpu.empty());
  sandbox.set_deadline_seconds(kStepDeadlinesPerTrial * job.step_seconds() + kTrialOverheadSeconds);
  auto answer = runner.RunJobIn(sandbox, job);
  UnitSecrets secrets = SecretsOf(subject);
  if (!answer.ok()) return Failed("{}", Abridged(secrets.Hide(MessageOf(answer.status()))));
  for (facts::Trial::Step& step : *answer->mutable_trial()->mutable_steps()) {
    step.set_error(Abridged(secrets.Hide(step.error())));
    step.set_root_error(Abridged(secrets.Hide(step.root_error())));
  }
  return std::move(*answer->mutable_trial());
}

// Asks the frameworks again with an idle GPU, and imports the packages that insist on one. The
// subject's own code never gets a GPU, which it could fill with a model. Nor does a change or a
// scan, during which a service may want that GPU at any moment.
void RetryOnIdleGpu(const JobRunner& runner, facts::Job job, facts::Trial& trial) {
  using Step = facts::Trial::Step;
  if (runner.options.request.read_only() || AsksForCpu(job.subject()) ||
      IdleGpuAmong(runner.machine.gpus()).empty())
    return;
  for (const JudgedStep& judged : JudgeTrial(trial, job.subject(), /*host_has_gpu=*/true)) {
    const Step& step = *judged.step;
    const bool is_back_end = step.kind() == Step::BACK_END && step.outcome() == Step::WORKED;
    const bool insists = step.kind() == Step::MODULE && judged.needs_gpu && step.has_gpu_code();
    if (!is_back_end && !insists) continue;
    Step& again = *job.mutable_trial()->add_steps();
    again.set_kind(step.kind());
    again.set_name(step.name());
    again.set_comes_after_torch(step.comes_after_torch());
  }
  // The survey may be minutes old by now.
  const std::string gpu =
      job.has_trial() ? IdleGpuAmong(FindGpus(Layout(), {.may_start = true})) : "";
  if (gpu.empty()) return;
  const facts::Trial on_gpu = RunTrialJob(runner, job, gpu).value_or(facts::Trial());
  for (Step again : on_gpu.steps()) {
    for (Step& step : *trial.mutable_steps()) {
      if (step.kind() != again.kind() || step.name() != again.name() ||
          again.outcome() == Step::NOT_RUN)
        continue;
      again.set_package(step.package());
      again.set_is_needed(step.is_needed());
      // What was loaded is told by the first try.
      again.set_began_process(step.began_process());
      *again.mutable_opens() = step.opens();
      step = again;
    }
  }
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
    auto ran = RunTrialJob(runner, job, "");
    if (!ran.ok()) {
      not_run.set_why_not_run("it cannot be tried: " + MessageOf(ran.status()));
      return not_run;
    }
    RetryOnIdleGpu(runner, job, *ran);
    trial = *std::move(ran);
    if (uses_cache) KeepTrial(job, *trial, began);
  }
  trial->clear_inputs();
  return *std::move(trial);
}

}  // namespace gpuform::agent
