// Finds the subjects that a request names, or else all that use CUDA.
#include <unistd.h>

#include <set>

#include "agent/host/systemd.h"
#include "agent/inspect/container_survey.h"
#include "agent/inspect/launch.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/python_environment.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/unit_subject.h"
#include "agent/inspect/users.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using facts::Subject;

constexpr size_t kMaxProcesses = 16;

void DropIrrelevantVariables(const facts::Job& job, Settings& settings) {
  settings.erase(std::remove_if(settings.begin(), settings.end(),
                                [&](auto& one) {
                                  return !IsRelevantVariable(one.name()) &&
                                         !Contains(job.also_variables(), one.name());
                                }),
                 settings.end());
}

class SubjectFinder {
 public:
  SubjectFinder(const facts::Job& job, facts::Answer& answer)
      : job_(job),
        request_(job.request()),
        answer_(answer),
        processes_(NamesServices(request_) || !NamesFiles(request_)
                       ? ListProcesses()
                       : std::vector<RunningProcess>()),
        containers_(job, processes_) {}

  Status Run() {
    const bool names_files = NamesFiles(request_);
    const bool names_services = NamesServices(request_);
    for (const std::string& name : request_.units()) {
      const std::string unit = name.ends_with(".service") ? name : name + ".service";
      if (!IsUnitName(unit) || unit.ends_with("@.service"))
        return Invalid("'{}' is not the name of a service", name);
      RETURN_IF_ERROR(AddUnit(unit, true));
    }
    for (const uint32_t pid : request_.pids()) {
      if (!Any(processes_, [&](auto& one) { return one.pid == pid; }))
        return Invalid("there is no process {}", pid);
      AddSubject(ProcessSubject(pid));
    }
    if (!names_services && !names_files) DiscoverSubjects();
    RETURN_IF_ERROR(ValidateNamedFiles());
    if (!names_services) AddSubject(CallerSubject(!names_files));
    if (names_files) ApplyNamedFiles();
    return OkStatus();
  }

 private:
  void AddSubject(Subject subject) {
    for (const facts::Setting& setting : subject.environment())
      subject.add_all_variables(setting.name() + "=" + setting.value());
    DropIrrelevantVariables(job_, *subject.mutable_environment());
    if (subject.has_running())
      DropIrrelevantVariables(job_, *subject.mutable_running()->mutable_environment());
    if (subject.root().empty()) *subject.mutable_profile() = ReadProfile(subject.user().home());
    // /proc does not say where a variable was set. If a profile sets it to a value that starts with
    // one of the same folders, that line is the likely origin.
    for (facts::Setting& setting : *subject.mutable_environment()) {
      const facts::Setting* line =
          subject.has_unit() ? nullptr : FindSetting(subject.profile(), setting.name());
      const Strings parts = line == nullptr ? Strings() : Split(line->value(), ":");
      if (!parts.empty() && Contains(Split(setting.value(), ":"), parts[0])) {
        setting.set_origin(Format("{}, as set at {}", setting.origin(), line->origin()));
      }
    }
    *answer_.add_subjects() = std::move(subject);
  }

  void AddUnknownCheck(const std::string& subject, const std::string& why,
                       v1::Check::Reason reason = v1::Check::REASON_UNSPECIFIED) {
    *answer_.mutable_report()->add_checks() =
        MakeCheck(CheckId::kServiceRead, subject, v1::Check::UNKNOWN, why, reason);
  }

  // The process, with its descendants counted as part of it.
  Subject ProcessSubject(uint32_t pid) const {
    std::vector<uint32_t> pids = {pid};
    for (size_t i = 0; i < pids.size(); ++i) {
      for (const RunningProcess& other : processes_) {
        if (other.parent == pids[i] && !Contains(pids, other.pid)) pids.push_back(other.pid);
      }
    }
    Subject subject = ReadProcess(pid, pids);
    const Subject::User user = UserWithId(subject.user().uid(), job_.foreign_root());
    subject.mutable_user()->set_name(user.name());
    const std::string home = ValueOf(subject.environment(), "HOME");
    subject.mutable_user()->set_home(home.empty() ? user.home() : home);
    return subject;
  }

  // The server in a container of `unit` is diagnosed under that unit's name.
  void PrepareInside(const Subject& unit, Subject& inside) const {
    inside.set_name(unit.name());
    // The host's accounts are not the container's.
    inside.mutable_user()->set_name(Format("uid {}", inside.user().uid()));
    const std::string home = ValueOf(inside.environment(), "HOME");
    inside.mutable_user()->set_home(home.empty() ? "/root" : home);
    DropIrrelevantVariables(job_, *inside.mutable_environment());
    DropIrrelevantVariables(job_, *inside.mutable_running()->mutable_environment());
  }

  // A unit that the user has not `named` is added only if it seems to use GPUs.
  Status AddUnit(const std::string& name, bool named) {
    const auto file =
        ReadUnitFile(name, job_.has_drop_in() ? &job_.drop_in().variables() : nullptr);
    if (absl::IsNotFound(file.status()))
      return named ? Invalid("{}", MessageOf(file.status())) : OkStatus();
    if (!file.ok()) AddUnknownCheck(name, MessageOf(file.status()), ReasonOf(file.status()));
    if (!file.ok() || !units_.insert(file->name).second) return OkStatus();
    Subject subject = SubjectAtNextStart(*file, job_.foreign_root());
    std::vector<RunningProcess> members = processes_;
    std::erase_if(members, [&](auto& one) { return one.unit != file->name; });
    containers_.AddContainers(*file, members, subject);
    if (!named && !Contains(job_.also_units(), name) && !UsesGpus(*file, subject, members))
      return OkStatus();
    AddRunningState(job_, members, subject);
    const std::vector<uint32_t> contained = containers_.AddRunningState(subject);
    std::erase_if(processes_, [&](const RunningProcess& one) {
      return Contains(contained, one.pid) || (subject.opaque().empty() && one.unit == file->name);
    });
    for (facts::Container& container : *subject.mutable_containers()) {
      if (container.has_inside()) PrepareInside(subject, *container.mutable_inside());
    }
    AddSubject(std::move(subject));
    return OkStatus();
  }

  // The highest ancestor of `process` that runs the same program. Workers overwrite their command
  // line and their variables, so it is their parent that must be read.
  uint32_t MainProcessOf(const RunningProcess& process) const {
    uint32_t main = process.pid;
    for (auto other = processes_.rbegin(), child = other; other != processes_.rend(); ++other) {
      if (other->pid == main) child = other;
      if (child->pid == main && other->pid == child->parent && other->program == process.program) {
        child = other;
        main = other->pid;
      }
    }
    return main;
  }

  // Adds every service that uses GPUs, and one of each kind of CUDA process outside those.
  void DiscoverSubjects() {
    Strings names = ListServices();
    for (const RunningProcess& process : processes_) {
      if (!process.unit.empty()) AddOnce(names, process.unit);
    }
    for (const std::string& name : names) AddUnit(name, false).IgnoreError();
    for (const facts::Container& loose :
         job_.foreign_root() ? std::vector<facts::Container>() : containers_.ListLoose())
      *answer_.add_loose_containers() = loose;
    std::set<std::string> kinds;
    size_t hidden = 0;
    for (const RunningProcess& process : processes_) {
      hidden += process.hidden ? 1 : 0;
      if (!process.uses_cuda) continue;
      const uint32_t first = MainProcessOf(process);
      Subject subject = ProcessSubject(first);
      const std::string kind =
          Format("{} {} {} {}", subject.user().uid(), subject.program(), subject.python(),
                 ReadLink(Format("/proc/{}/ns/mnt", first)).value_or(""));
      if (!kinds.insert(kind).second) continue;
      if (kinds.size() <= kMaxProcesses) {
        AddSubject(std::move(subject));
      } else {
        AddUnknownCheck(Format("process {}", first),
                        Format("only {} kinds of process are examined at once; use --pid {}",
                               kMaxProcesses, first));
      }
    }
    if (hidden > 0 && geteuid() != 0 && job_.machine().gpus().gpus_size() > 0) {
      AddUnknownCheck("other users' processes",
                      Format("{} of them may not be read by this user", hidden),
                      v1::Check::ACCESS_DENIED);
    }
  }

  Status ValidateNamedFiles() const {
    for (const auto* paths : {&request_.pythons(), &request_.elves(), &request_.toolkits()}) {
      for (const std::string& path : *paths) {
        if (!Exists(path) && errno != EACCES) return Invalid("{} does not exist", path);
      }
    }
    for (const std::string& path : request_.elves()) {
      if (IsFolder(path))
        return Invalid("{} is a folder: --elf takes a library or a program", path);
    }
    for (const std::string& path : request_.pythons()) {
      if (const auto found = LocatePython(path); absl::IsInvalidArgument(found.status()))
        return found.status();
    }
    return OkStatus();
  }

  // The user who ran the doctor, as a subject. With `finds_python`, its active environment is
  // included if that has GPU packages.
  Subject CallerSubject(bool finds_python) const {
    Subject caller = job_.subject();
    *caller.mutable_user() = UserWithId(caller.user().uid(), job_.foreign_root());
    const Settings& variables = caller.environment();
    if (const std::string home = ValueOf(variables, "HOME"); !home.empty())
      caller.mutable_user()->set_home(home);
    if (!finds_python) return caller;
    for (const std::string& path :
         {FindProgram("python3", ValueOf(variables, "PATH")).value_or(""),
          ValueOf(variables, "CONDA_PREFIX"), ValueOf(variables, "VIRTUAL_ENV")}) {
      const auto active = LocatePython(path);
      if (active.ok() && HasGpuPackages(*active)) caller.set_python(active->prefix);
    }
    return caller;
  }

  // Points each subject at the files that the request names, so that those are diagnosed with the
  // subject's user and variables. Each named Python environment gets a copy of the subject.
  void ApplyNamedFiles() {
    const auto bases = std::move(*answer_.mutable_subjects());
    answer_.clear_subjects();
    for (Subject subject : bases) {
      *subject.mutable_elves() = request_.elves();
      if (request_.toolkits_size() == 1) {
        Set(*subject.mutable_environment(), "CUDA_HOME", request_.toolkits(0), "--toolkit");
        subject.add_all_variables("CUDA_HOME=" + request_.toolkits(0));
      }
      if (subject.python().empty() && !request_.elves().empty())
        subject.set_python(SitePackagesOf(request_.elves(0)));
      if (request_.pythons().empty()) *answer_.add_subjects() = subject;
      for (const std::string& python : request_.pythons()) {
        subject.set_python(python);
        subject.clear_program();
        subject.clear_arguments();
        *answer_.add_subjects() = subject;
      }
    }
  }

  const facts::Job& job_;
  const v1::DoctorRequest& request_;
  facts::Answer& answer_;
  // The processes that belong to no subject yet.
  std::vector<RunningProcess> processes_;
  ContainerSurvey containers_;
  std::set<std::string> units_;
};

}  // namespace

Status SurveySubjects(const facts::Job& job, facts::Answer& answer) {
  return SubjectFinder(job, answer).Run();
}

}  // namespace gpuform::agent
