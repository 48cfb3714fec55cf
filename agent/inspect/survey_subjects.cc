#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <set>

#include "agent/host/systemd.h"
#include "agent/inspect/launch.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/python_environment.h"
#include "agent/inspect/survey.h"
#include "agent/inspect/unit_file.h"
#include "common/components.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/protocol.h"

namespace gpuform {
namespace {

using facts::Subject;

constexpr int kMostProcesses = 16;

// By name or number. In another root only its files are read, since NSS would load its libraries.
std::optional<Subject::User> FindUser(const std::string& wanted, bool foreign) {
  const auto number = ParseNumber(wanted);
  const passwd* entry = nullptr;
  if (foreign) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(
        FileSize("/etc/passwd") ? fopen("/etc/passwd", "re") : nullptr, fclose);
    while (file && (entry = fgetpwent(file.get())) != nullptr && entry->pw_name != wanted &&
           entry->pw_uid != number) {
    }
  } else {
    entry = number ? getpwuid(static_cast<uid_t>(*number)) : getpwnam(wanted.c_str());
  }
  if (entry == nullptr && !number && wanted != "root") return std::nullopt;
  Subject::User user;
  user.set_name(entry != nullptr ? entry->pw_name : wanted);
  user.set_uid(entry != nullptr ? entry->pw_uid : static_cast<uid_t>(number.value_or(0)));
  user.set_gid(entry != nullptr ? entry->pw_gid : user.uid());
  user.set_home(entry != nullptr ? entry->pw_dir : user.uid() == 0 ? "/root" : "/");
  std::array<gid_t, 1024> groups{};
  int count = groups.size();
  if (!foreign && getgrouplist(user.name().c_str(), user.gid(), groups.data(), &count) >= 0) {
    user.mutable_groups()->Assign(groups.begin(), groups.begin() + count);
  }
  return user;
}

void KeepRelevant(const facts::Job& job, Settings& settings) {
  settings.erase(std::remove_if(settings.begin(), settings.end(),
                                [&](auto& one) {
                                  return !IsRelevantVariable(one.name()) &&
                                         !Contains(job.also_variables(), one.name());
                                }),
                 settings.end());
}

bool LinksCuda(const std::string& program) {
  const auto elf = ElfFile::Open(program);
  return elf.ok() && (!elf->Section(".nv_fatbin").empty() || Any(elf->needed(), IsCudaLibrary));
}

bool LooksLikeGpuService(const Subject& subject) {
  for (const facts::Setting& setting : subject.environment()) {
    const bool is_its_own = !Mentions(setting.origin(), "system.conf");
    if (is_its_own && (setting.name().starts_with("CUDA_") ||
                       (setting.name().starts_with("LD_") && Mentions(setting.value(), "cuda"))))
      return true;
  }
  if (subject.python().empty()) return LinksCuda(subject.program());
  const auto python = LocatePython(subject.python(), subject.user().home(),
                                   ValueOf(subject.environment(), "PYTHONPATH"));
  // The distribution's own Python services do not use what pip put beside them.
  const bool is_vendors =
      Mentions(subject.unit().file(), "/lib/systemd/") && python.ok() && python->kind == "system";
  return python.ok() && !is_vendors && HasGpuPackages(*python);
}

class Survey {
 public:
  Survey(const facts::Job& job, facts::Answer& answer)
      : job_(job), request_(job.request()), answer_(answer) {}

  Status Run() {
    const bool names_files =
        request_.pythons_size() + request_.elves_size() + request_.toolkits_size() > 0;
    const bool names_services = request_.units_size() + request_.pids_size() > 0;
    if (names_services || !names_files) processes_ = ListProcesses();
    for (const std::string& name : request_.units()) {
      const std::string unit = name.ends_with(".service") ? name : name + ".service";
      if (!IsUnitName(unit) || unit.ends_with("@.service"))
        return Invalid("'{}' is not the name of a service", name);
      RETURN_IF_ERROR(AddUnit(unit, true));
    }
    for (const uint32_t pid : request_.pids()) {
      if (!Any(processes_, [&](auto& one) { return one.pid == pid; }))
        return Invalid("there is no process {}", pid);
      Add(Process(pid));
    }
    if (!names_services && !names_files) Discover();
    return AddNamedFiles(names_services, names_files);
  }

 private:
  void Add(Subject subject) {
    KeepRelevant(job_, *subject.mutable_environment());
    if (subject.has_running())
      KeepRelevant(job_, *subject.mutable_running()->mutable_environment());
    if (subject.root().empty()) *subject.mutable_profile() = ReadProfile(subject.user().home());
    // A shell's variable is most likely from the profile line that gives it the same start.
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

  void Unknown(const std::string& subject, const std::string& why) {
    *answer_.mutable_report()->add_checks() =
        MakeCheck("service.read", subject, v1::Check::UNKNOWN, why);
  }

  Subject Process(uint32_t pid) const {
    std::vector<uint32_t> family = {pid};
    for (size_t i = 0; i < family.size(); ++i) {
      for (const RunningProcess& other : processes_) {
        if (other.parent == family[i] && !Contains(family, other.pid)) family.push_back(other.pid);
      }
    }
    Subject subject = ReadProcess(pid, family);
    const Subject::User user = *FindUser(std::to_string(subject.user().uid()), job_.foreign_root());
    subject.mutable_user()->set_name(user.name());
    const std::string home = ValueOf(subject.environment(), "HOME");
    subject.mutable_user()->set_home(home.empty() ? user.home() : home);
    return subject;
  }

  Subject AsItWouldStart(const UnitFile& file) const {
    Subject subject;
    subject.set_name(file.name);
    Subject::Unit& unit = *subject.mutable_unit() = file.unit;
    const auto user = FindUser(file.user.empty() ? "root" : file.user, job_.foreign_root());
    if (!user)
      Set(*unit.mutable_faults(), "User", Format("there is no user {}", file.user), unit.file());
    *subject.mutable_user() = user.value_or(*FindUser("65534", job_.foreign_root()));
    Strings groups = file.supplementary_groups;
    if (!file.group.empty()) groups.push_back(file.group);
    for (const std::string& name : job_.foreign_root() ? Strings() : groups) {
      if (const group* entry = getgrnam(name.c_str()))
        subject.mutable_user()->add_groups(entry->gr_gid);
    }
    Launch start = {.environment = file.environment};
    const std::string home = subject.user().home();
    if (FindSetting(start.environment, "HOME") == nullptr)
      Set(start.environment, "HOME", home, "the user's entry");
    const std::string folder = file.working_directory == "~" ? home : file.working_directory;
    if (IsFolder(folder)) {
      start.working_directory = folder;
    } else if (!folder.empty() && errno == ENOENT && !file.working_directory_is_optional &&
               !file.has_own_root) {
      Set(*unit.mutable_faults(), "WorkingDirectory", folder + " does not exist", unit.file());
    }
    if (file.has_own_root) start.opaque = "it runs in a root folder of its own";
    const Launch launch =
        file.has_own_root ? start : FollowLaunch(file.command, file.command_origin, start);
    *subject.mutable_environment() = launch.environment;
    subject.set_working_directory(launch.working_directory);
    subject.set_program(launch.program);
    if (launch.is_python) subject.set_python(launch.program);
    subject.set_opaque(launch.opaque);
    if (!launch.fault.empty()) Set(*unit.mutable_faults(), "ExecStart", launch.fault, "");
    return subject;
  }

  void AddState(Subject& subject, const std::vector<RunningProcess>& members) const {
    const auto state = SystemdIsRunning() && !job_.foreign_root() ? AskUnitState(subject.name())
                                                                  : Unavailable("no systemd");
    if (state.ok()) {
      Subject::Unit& unit = *subject.mutable_unit();
      unit.set_active_state(state->active);
      unit.set_sub_state(state->sub);
      unit.set_result(state->result);
      unit.set_needs_reload(state->needs_reload);
    }
    if (members.empty()) return;
    std::vector<uint32_t> family;
    for (const RunningProcess& member : members) family.push_back(member.pid);
    // Not the wrapper script's shell.
    const auto server = std::find_if(members.begin(), members.end(), [](auto& one) {
      return one.uses_cuda || BaseName(one.program).starts_with("python");
    });
    const Subject now = ReadProcess(server == members.end() ? family[0] : server->pid, family);
    *subject.mutable_running() = now.running();
    // What runs now says nothing of what a changed unit will run.
    if (job_.kind() == facts::Job::UNIT) return;
    if (subject.opaque().empty() || server == members.end() || !now.opaque().empty() ||
        !now.root().empty())
      return;
    subject.clear_opaque();
    subject.set_program(now.program());
    subject.set_python(now.python());
    *subject.mutable_environment() = now.environment();
  }

  Status AddUnit(const std::string& name, bool named) {
    const auto file = ReadUnitFile(name);
    if (absl::IsNotFound(file.status()))
      return named ? Invalid("{}", MessageOf(file.status())) : OkStatus();
    if (!file.ok()) Unknown(name, MessageOf(file.status()));
    if (!file.ok() || !units_.insert(file->name).second) return OkStatus();
    Subject subject = AsItWouldStart(*file);
    std::vector<RunningProcess> members = processes_;
    std::erase_if(members, [&](auto& one) { return one.unit != file->name; });
    const bool runs_cuda = Any(members, [&](const RunningProcess& one) {
      return one.uses_cuda &&
             (subject.program().empty() || one.program == RealPath(subject.program()));
    });
    // With its environment gone, only its command tells.
    const std::string command =
        subject.unit().faults().empty() ? "" : Lower(name + Join(file->command));
    const bool sounds_like_one =
        Mentions(command, "sglang") || Mentions(command, "vllm") || Mentions(command, "torchrun");
    if (!named && !runs_cuda && !sounds_like_one && !Contains(job_.also_units(), name) &&
        !LooksLikeGpuService(subject))
      return OkStatus();
    AddState(subject, members);
    if (subject.opaque().empty())
      std::erase_if(processes_, [&](auto& one) { return one.unit == file->name; });
    Add(std::move(subject));
    return OkStatus();
  }

  void Discover() {
    Strings names = ListServices();
    for (const RunningProcess& process : processes_) {
      if (!process.unit.empty()) AddOnce(names, process.unit);
    }
    for (const std::string& name : names) AddUnit(name, false).IgnoreError();
    std::set<std::string> kinds;
    size_t hidden = 0;
    for (const RunningProcess& process : processes_) {
      hidden += process.hidden ? 1 : 0;
      if (!process.uses_cuda || kinds.size() == kMostProcesses) continue;
      // Workers overwrite their command line and their variables.
      uint32_t first = process.pid;
      for (auto other = processes_.rbegin(), child = other; other != processes_.rend(); ++other) {
        if (other->pid == first) child = other;
        if (child->pid == first && other->pid == child->parent && other->program == process.program)
          first = (child = other)->pid;
      }
      Subject subject = Process(first);
      const std::string kind =
          Format("{} {} {} {}", subject.user().uid(), subject.program(), subject.python(),
                 ReadLink(Format("/proc/{}/ns/mnt", first)).value_or(""));
      if (kinds.insert(kind).second) Add(std::move(subject));
    }
    if (hidden > 0 && geteuid() != 0 && job_.machine().gpus().gpus_size() > 0) {
      Unknown("other users' processes", Format("{} of them may not be read by this user", hidden));
    }
  }

  // With a service or a process, the named files are judged in its environment.
  Status AddNamedFiles(bool names_services, bool names_files) {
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
    if (!names_services) {
      Subject caller = job_.subject();
      *caller.mutable_user() = *FindUser(std::to_string(caller.user().uid()), job_.foreign_root());
      if (const std::string home = ValueOf(caller.environment(), "HOME"); !home.empty())
        caller.mutable_user()->set_home(home);
      const Settings& variables = caller.environment();
      for (const std::string& path :
           {FindProgram("python3", ValueOf(variables, "PATH")).value_or(""),
            ValueOf(variables, "CONDA_PREFIX"), ValueOf(variables, "VIRTUAL_ENV")}) {
        const auto active = LocatePython(path);
        if (!names_files && active.ok() && HasGpuPackages(*active))
          caller.set_python(active->prefix);
      }
      Add(std::move(caller));
    }
    if (names_files) NarrowSubjects();
    return OkStatus();
  }

  void NarrowSubjects() {
    const auto bases = std::move(*answer_.mutable_subjects());
    answer_.clear_subjects();
    for (Subject subject : bases) {
      *subject.mutable_elves() = request_.elves();
      if (request_.toolkits_size() == 1)
        Set(*subject.mutable_environment(), "CUDA_HOME", request_.toolkits(0), "--toolkit");
      if (subject.python().empty() && !request_.elves().empty())
        subject.set_python(SiteOf(request_.elves(0)));
      if (request_.pythons().empty()) *answer_.add_subjects() = subject;
      for (const std::string& python : request_.pythons()) {
        subject.set_python(python);
        subject.clear_program();
        *answer_.add_subjects() = subject;
      }
    }
  }

  const facts::Job& job_;
  const v1::DoctorRequest& request_;
  facts::Answer& answer_;
  // Those that no subject has claimed yet.
  std::vector<RunningProcess> processes_;
  std::set<std::string> units_;
};

}  // namespace

Status SurveySubjects(const facts::Job& job, facts::Answer& answer) {
  return Survey(job, answer).Run();
}

}  // namespace gpuform
