#include "agent/doctor/doctor.h"

#include <unistd.h>

#include "agent/diagnose/container_faults.h"
#include "agent/doctor/gpu_probes.h"
#include "agent/doctor/readiness.h"
#include "agent/doctor/toolkit_diagnosis.h"
#include "agent/doctor/trials.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/survey.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using facts::Job;
using facts::Subject;

// SGLang's health check gives up after 20 seconds, and its answer must still arrive.
constexpr uint32_t kHealthSeconds = 25;
constexpr uint32_t kNvmlSeconds = 60;

// One run of the doctor. It surveys the machine and finds the subjects; diagnoses each subject, and
// then the toolkits and the GPUs; and last says how each service stands, which depends on all that.
class HostDiagnosis {
 public:
  HostDiagnosis(const DoctorOptions& options, const SandboxFunction& sandbox)
      : options_(options),
        request_(options.request),
        runner_{options, sandbox},
        toolkits_(runner_) {}

  // Fails only for bad input.
  Status Run(const probe::Gpus& gpus) {
    const auto survey = Survey(gpus);
    if (!survey.ok()) {
      all_.AddUnknownCheck(CheckId::kHostRead, options_.root.empty() ? "this host" : options_.root,
                           survey.status());
      return OkStatus();
    }
    if (survey->has_error()) return Invalid("{}", survey->error());
    runner_.machine = survey->machine();
    const bool is_whole_host = !NamesServices(request_) && !NamesFiles(request_);
    if (is_whole_host || NamesServices(request_))
      FindGpuFaults(runner_.machine, options_.required_gpus, host_);
    if (is_whole_host) FindPackageFaults(runner_.machine, host_);
    // These are not in `host_`, since a service that has no container does not depend on them.
    if (is_whole_host) FindCdiFaults(runner_.machine, all_);
    for (const facts::Container& loose : survey->loose_containers())
      ReportLooseContainer(loose, all_);
    all_.Merge(survey->report());

    Subject caller = Caller();
    std::vector<DiagnosedSubject> services;
    for (const Subject& subject : survey->subjects()) {
      DiagnosedSubject diagnosed =
          subject.containers().empty() ? DiagnoseSubject(subject) : DiagnoseContainers(subject);
      all_.Merge(diagnosed.findings.report(), subject.name());
      if (subject.name().empty()) {
        caller = subject;
      } else {
        services.push_back(std::move(diagnosed));
      }
    }
    for (const std::string& path : request_.toolkits())
      toolkits_.ForHost(path, caller, /*is_named=*/true, all_);
    if (is_whole_host) DiagnoseToolkitsAndGpus(caller);
    all_.Merge(host_.report());
    for (DiagnosedSubject& service : services) ReportService(service);
    return OkStatus();
  }

  v1::Report TakeReport() && {
    FinishReport(options_.waivers, all_.report());
    return std::move(all_.report());
  }

 private:
  struct DiagnosedSubject {
    const Subject* subject;
    FindingSet findings;
    facts::Workload workload;
    // The toolkit that it compiles with, if any.
    std::string toolkit;
  };

  // Whoever runs the doctor, as the subject for files that belong to no service.
  Subject Caller() const {
    Subject caller;
    caller.mutable_user()->set_uid(geteuid());
    const Strings& given = options_.environment;
    *caller.mutable_environment() =
        ParseSettings(given.empty() ? CleanEnvironment() : given, "the caller's environment");
    caller.set_working_directory(options_.working_directory);
    return caller;
  }

  StatusOr<facts::Answer> Survey(const probe::Gpus& gpus) {
    facts::Machine& machine = runner_.machine;
    *machine.mutable_gpus() = gpus;
    // Capabilities that the request gives take the place of the GPUs' own.
    std::set<uint32_t> capabilities(request_.capabilities().begin(), request_.capabilities().end());
    for (const probe::Gpus::Gpu& gpu : machine.gpus().gpus()) {
      if (request_.capabilities().empty() && gpu.capability() != 0)
        capabilities.insert(gpu.capability());
    }
    machine.mutable_capabilities()->Assign(capabilities.begin(), capabilities.end());
    Job job = runner_.NewJob(Job::SURVEY, Caller());
    job.mutable_also_units()->Assign(options_.managed_units.begin(), options_.managed_units.end());
    return runner_.RunJob(job, {});
  }

  // FindContainerFaults compares the driver with the CUDA of a subject that `is_in_unit_container`.
  DiagnosedSubject DiagnoseSubject(const Subject& subject, bool is_in_unit_container = false) {
    DiagnosedSubject diagnosed = {&subject};
    FindingSet& findings = diagnosed.findings;
    Strings paths(subject.elves().begin(), subject.elves().end());
    paths.insert(paths.end(), {subject.python(), subject.program()});
    Job job = runner_.NewJob(Job::SUBJECT, subject);
    *job.mutable_trial() = TrySubject(runner_, subject);
    for (facts::Trial::Step& step : *job.mutable_trial()->mutable_steps()) {
      if (options_.excuses_slow_trials && step.outcome() == facts::Trial::Step::UNFINISHED)
        step.set_outcome(facts::Trial::Step::NOT_ASKED);
    }
    const auto answer = runner_.RunJob(job, paths);
    if (!answer.ok()) {
      const std::string& name = subject.name().empty() ? paths[0] : subject.name();
      findings.AddUnknownCheck(CheckId::kLoaderResolve, name.empty() ? "the caller" : name,
                               answer.status());
      return diagnosed;
    }
    findings.Merge(answer->report());
    const facts::Workload& workload = diagnosed.workload = answer->workload();
    // A container's NVRTC is not at that path on the host.
    if (subject.root().empty())
      nvrtcs_.emplace_back(workload.nvrtc().begin(), workload.nvrtc().end());
    if (!is_in_unit_container) {
      FindOldDriver(runner_.machine, workload.cuda_user(), workload.cuda(),
                    workload.compat_driver(), kError, findings);
    }
    const facts::Toolkit toolkit = toolkits_.ForSubject(subject, workload, findings);

    if (!workload.compilers().empty()) diagnosed.toolkit = toolkit.path();
    FindServiceFaults(subject, workload, runner_.machine, findings);
    if (!workload.python_prefix().empty() && subject.elves().empty())
      DiagnoseCaches(subject, workload, toolkit, findings);
    return diagnosed;
  }

  // Diagnoses a unit by its containers' images, and by each server that runs, in its own root.
  DiagnosedSubject DiagnoseContainers(const Subject& unit) {
    DiagnosedSubject diagnosed = {&unit};
    FindUnitFileFaults(unit, diagnosed.findings);
    diagnosed.workload.set_basis("only its image's variables were read");
    for (const facts::Container& container : unit.containers()) {
      DiagnosedSubject inside = {};
      if (container.has_inside()) {
        inside = DiagnoseSubject(container.inside(), /*is_in_unit_container=*/true);
        // Its paths are not the host's.
        inside.findings.report().clear_environments();
        if (container.has_new_settings()) TreatAsGuesses(inside.findings);
        diagnosed.workload.set_basis("its container's files were only read");
      }
      FindContainerFaults(unit, container, inside.workload, runner_.machine.gpus(),
                          Contains(options_.managed_units, unit.name()), inside.findings);
      diagnosed.findings.Merge(inside.findings.report());
    }
    return diagnosed;
  }

  void DiagnoseToolkitsAndGpus(const Subject& caller) {
    for (const facts::Machine::Alias& alias : runner_.machine.toolkit_aliases()) {
      // A toolkit with several paths is diagnosed once, under its own name.
      if (alias.path() == alias.name())
        toolkits_.ForHost(alias.path(), caller, /*is_named=*/false, all_);
    }
    // The toolkits' NVRTCs have just been shown to work, so they are tried before the wheels'.
    nvrtcs_.insert(nvrtcs_.begin(), toolkits_.nvrtcs().begin(), toolkits_.nvrtcs().end());
    ProbeGpus(runner_, nvrtcs_, host_);
  }

  void DiagnoseCaches(const Subject& subject, const facts::Workload& workload,
                      facts::Toolkit toolkit, FindingSet& findings) {
    Job job = runner_.NewJob(Job::CACHES, subject);
    job.set_flashinfer_version(workload.flashinfer_version());
    const std::vector<facts::Cache> places = CacheFolders(subject);
    const auto found = runner_.RunJob(job, {places[0].folder(), places[1].folder()});
    if (!found.ok())
      return findings.AddUnknownCheck(CheckId::kCacheRead, subject.user().home(), found.status());
    findings.Merge(found->report());
    if (found->caches().empty()) return;
    // Only a job that may read all of /proc can see who holds a lock.
    Job locks = runner_.NewJob(Job::LOCKS, subject);
    for (const facts::Cache& cache : found->caches())
      locks.mutable_locks()->MergeFrom(cache.locks());
    const auto held = locks.locks().empty() ? facts::Answer() : runner_.RunJob(locks, {});
    if (!held.ok())
      return findings.AddUnknownCheck(CheckId::kCacheRead, locks.locks(0), held.status());
    // A cache shows that something compiles here, even if no known package does.
    if (!toolkit.has_path()) {
      job.set_kind(Job::TOOLKIT);
      job.set_path(workload.toolkit());
      toolkit = runner_.RunJob(job, {job.path()}).value_or(facts::Answer()).toolkit();
    }
    FindCacheFaults({found->caches().begin(), found->caches().end()},
                    {held->held_locks().begin(), held->held_locks().end()}, toolkit, findings);
  }

  // Asks the service whether it is ready, and adds its three answers to the report.
  void ReportService(DiagnosedSubject& diagnosed) {
    const Subject& subject = *diagnosed.subject;
    FindingSet& findings = diagnosed.findings;
    const std::string& name = subject.name();
    ServiceReply reply;
    if (!request_.read_only() && options_.root.empty()) {
      const auto spec = std::ranges::find(options_.services, name, &v1::Service::unit);
      reply = AskIfReady(subject, spec == options_.services.end() ? v1::Service() : *spec,
                         std::chrono::seconds(runner_.DeadlineSeconds(kHealthSeconds)));
    }
    // The node's records know of stale runs that /proc does not show.
    if (options_.stale_units.contains(name) && !findings.Has(FindingId::kServiceStale)) {
      findings.Add(kWarning, FindingId::kServiceStale, name,
                   Format("{} is not running what is on disk", name),
                   options_.stale_units.at(name) + ".", "Restart it when the host can be spared.");
    }
    for (FindingSet* set : {&findings, &host_}) {
      for (v1::Finding& finding : *set->report().mutable_findings())
        ApplyWaivers(options_.waivers, finding);
    }
    v1::ServiceHealth& service = *all_.report().add_services() =
        AssessService(subject, diagnosed.workload, runner_.machine, reply, host_, findings);
    service.set_python(Printable(diagnosed.workload.python_prefix()));
    service.set_toolkit(Printable(diagnosed.toolkit));
    all_.Merge(findings.report(), subject.name());
  }

  const DoctorOptions& options_;
  const v1::DoctorRequest& request_;
  JobRunner runner_;
  ToolkitDiagnosis toolkits_;
  // The findings about the machine itself, which every service depends on.
  FindingSet host_;
  // Everything, for the report.
  FindingSet all_;
  // The NVRTCs that the GPU probe could compile with, each as the files to load in order.
  std::vector<Strings> nvrtcs_;
};

}  // namespace

StatusOr<v1::Report> RunDoctor(const DoctorOptions& options) {
  const GpuQuery query = {.may_start = !options.request.read_only() || options.starts_gpus,
                          .deadline_seconds = JobRunner{options}.DeadlineSeconds(kNvmlSeconds)};
  return DiagnoseHost(options, FindGpusAndSettings(Layout::Below(options.root), query),
                      RunInSandbox);
}

StatusOr<v1::Report> DiagnoseHost(const DoctorOptions& options, const probe::Gpus& gpus,
                                  const SandboxFunction& sandbox) {
  HostDiagnosis diagnosis(options, sandbox);
  RETURN_IF_ERROR(diagnosis.Run(gpus));
  return std::move(diagnosis).TakeReport();
}

}  // namespace gpuform::agent
