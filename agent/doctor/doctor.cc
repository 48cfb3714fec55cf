#include "agent/doctor/doctor.h"

#include <unistd.h>

#include "agent/doctor/readiness.h"
#include "agent/doctor/toolkit_trials.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/survey.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using facts::Job;
using facts::Subject;

// SGLang's own check gives up after 20.
constexpr uint32_t kHealthSeconds = 25;
constexpr uint32_t kNvmlSeconds = 60;

class Visit {
 public:
  explicit Visit(const DoctorOptions& consultation)
      : consultation_(consultation),
        request_(consultation.request),
        clinic_{consultation},
        toolkits_(clinic_) {}

  Status Run() {
    const bool names_services = NamesServices(request_);
    const bool names_files = NamesFiles(request_);
    const auto survey = Survey();
    if (!survey.ok()) {
      all_.Unknown("host.read", consultation_.root.empty() ? "this host" : consultation_.root,
                   MessageOf(survey.status()));
      return OkStatus();
    }
    if (survey->has_error()) return Invalid("{}", survey->error());
    clinic_.machine = survey->machine();
    if (names_services || !names_files)
      FindGpuFaults(clinic_.machine, consultation_.required_gpus, host_);
    if (!names_services && !names_files) FindPackageFaults(clinic_.machine, host_);
    all_.Merge(survey->report());

    Subject caller = Caller();
    std::vector<std::pair<const Subject*, FindingSet>> services;
    for (const Subject& subject : survey->subjects()) {
      if (subject.name().empty()) caller = subject;
      services.emplace_back(&subject, FindingSet());
      Examine(subject, services.back().second);
      all_.Merge(services.back().second.report(), subject.name());
    }
    for (const std::string& path : request_.toolkits()) toolkits_.ForHost(path, caller, true, all_);
    if (!names_services && !names_files) {
      for (const facts::Machine::Alias& alias : clinic_.machine.toolkit_aliases()) {
        if (alias.path() == alias.name()) toolkits_.ForHost(alias.path(), caller, false, all_);
      }
      nvrtcs_.insert(nvrtcs_.begin(), toolkits_.nvrtcs().begin(), toolkits_.nvrtcs().end());
      TryGpus(clinic_, nvrtcs_, host_);
    }
    all_.Merge(host_.report());
    for (size_t i = 0; i < services.size(); ++i) {
      if (!services[i].first->name().empty())
        Judge(*services[i].first, uses_[i], services[i].second);
    }
    return OkStatus();
  }

  v1::Report Report() && {
    Conclude(consultation_.waivers, all_.report());
    return std::move(all_.report());
  }

 private:
  struct Use {
    std::string python;
    std::string toolkit;
  };

  Subject Caller() const {
    Subject caller;
    caller.mutable_user()->set_uid(geteuid());
    const Strings& given = consultation_.environment;
    *caller.mutable_environment() =
        ParseSettings(given.empty() ? CleanEnvironment() : given, "the caller's environment");
    caller.set_working_directory(consultation_.working_directory);
    return caller;
  }

  StatusOr<facts::Answer> Survey() {
    facts::Machine& machine = clinic_.machine;
    *machine.mutable_gpus() =
        FindGpus(Layout::Below(consultation_.root), clinic_.Deadline(kNvmlSeconds));
    std::set<uint32_t> capabilities(request_.capabilities().begin(), request_.capabilities().end());
    for (const probe::Gpus::Gpu& gpu : machine.gpus().gpus()) {
      if (request_.capabilities().empty() && gpu.capability() != 0)
        capabilities.insert(gpu.capability());
    }
    machine.mutable_capabilities()->Assign(capabilities.begin(), capabilities.end());
    Job job = clinic_.NewJob(Job::SURVEY, Caller());
    job.mutable_also_units()->Assign(consultation_.managed_units.begin(),
                                     consultation_.managed_units.end());
    return clinic_.Ask(job, {});
  }

  void Examine(const Subject& subject, FindingSet& notes) {
    Use& use = uses_.emplace_back();
    Strings paths(subject.elves().begin(), subject.elves().end());
    paths.insert(paths.end(), {subject.python(), subject.program()});
    const auto answer = clinic_.Ask(clinic_.NewJob(Job::SUBJECT, subject), paths);
    if (!answer.ok()) {
      return notes.Unknown("loader.resolve",
                           !subject.name().empty() ? subject.name()
                           : !paths[0].empty()     ? paths[0]
                                                   : "the caller",
                           MessageOf(answer.status()));
    }
    notes.Merge(answer->report());
    const facts::Workload& workload = answer->workload();
    nvrtcs_.emplace_back(workload.nvrtc().begin(), workload.nvrtc().end());
    FindOldDriver(clinic_.machine, workload.cuda_user(), workload.cuda(), workload.compat_driver(),
                  kError, notes);
    const facts::Toolkit toolkit = toolkits_.ForSubject(subject, workload, notes);
    use = {workload.python_prefix(), workload.compilers().empty() ? "" : toolkit.path()};
    FindServiceFaults(subject, workload, clinic_.machine, notes);
    if (!workload.python_prefix().empty() && subject.elves().empty())
      ExamineCaches(subject, workload, toolkit, notes);
  }

  void ExamineCaches(const Subject& subject, const facts::Workload& workload,
                     facts::Toolkit toolkit, FindingSet& notes) {
    Job job = clinic_.NewJob(Job::CACHES, subject);
    job.set_flashinfer_version(workload.flashinfer_version());
    const std::vector<facts::Cache> places = CacheFolders(subject);
    const auto found = clinic_.Ask(job, {places[0].folder(), places[1].folder()});
    if (!found.ok())
      return notes.Unknown("cache.read", subject.user().home(), MessageOf(found.status()));
    notes.Merge(found->report());
    if (found->caches().empty()) return;
    Job locks = clinic_.NewJob(Job::LOCKS, subject);
    for (const facts::Cache& cache : found->caches())
      locks.mutable_locks()->MergeFrom(cache.locks());
    const auto held = locks.locks().empty() ? facts::Answer() : clinic_.Ask(locks, {});
    if (!held.ok()) return notes.Unknown("cache.read", locks.locks(0), MessageOf(held.status()));
    // A cache shows that something compiles here, even if no known package does.
    if (!toolkit.has_path()) {
      job.set_kind(Job::TOOLKIT);
      job.set_path(workload.toolkit());
      toolkit = clinic_.Ask(job, {job.path()}).value_or(facts::Answer()).toolkit();
    }
    FindCacheFaults({found->caches().begin(), found->caches().end()},
                    {held->held_locks().begin(), held->held_locks().end()}, toolkit, notes);
  }

  void Judge(const Subject& subject, const Use& use, FindingSet& notes) {
    const std::string& name = subject.name();
    ServiceReply reply;
    if (!request_.read_only() && consultation_.root.empty()) {
      const auto spec = std::ranges::find(consultation_.services, name, &v1::Service::unit);
      reply = AskIfReady(subject, spec == consultation_.services.end() ? v1::Service() : *spec,
                         std::chrono::seconds(clinic_.Deadline(kHealthSeconds)));
    }
    const bool is_seen_stale =
        Any(notes.report().findings(), [](auto& one) { return one.id() == "service.stale"; });
    if (consultation_.stale_units.contains(name) && !is_seen_stale) {
      notes.Add(kWarning, "service.stale", name, Format("{} is not running what is on disk", name),
                consultation_.stale_units.at(name) + ".",
                "Restart it when the host can be spared.");
    }
    v1::ServiceHealth& service = *all_.report().add_services() =
        JudgeService(subject, clinic_.machine, reply, host_, notes);
    service.set_python(Printable(use.python));
    service.set_toolkit(Printable(use.toolkit));
    all_.Merge(notes.report(), subject.name());
  }

  const DoctorOptions& consultation_;
  const v1::DoctorRequest& request_;
  JobRunner clinic_;
  ToolkitTrials toolkits_;
  // The machine's own; and everything.
  FindingSet host_;
  FindingSet all_;
  // For each subject.
  std::vector<Use> uses_;
  std::vector<Strings> nvrtcs_;
};

}  // namespace

StatusOr<v1::Report> Consult(const DoctorOptions& consultation) {
  Visit visit(consultation);
  RETURN_IF_ERROR(visit.Run());
  return std::move(visit).Report();
}

}  // namespace gpuform::agent
