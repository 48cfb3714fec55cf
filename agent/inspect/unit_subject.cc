#include "agent/inspect/unit_subject.h"

#include <grp.h>
#include <sys/stat.h>

#include "agent/host/systemd.h"
#include "agent/inspect/launch.h"
#include "agent/inspect/native_backends.h"
#include "agent/inspect/python_environment.h"
#include "agent/inspect/users.h"
#include "common/components.h"
#include "common/elf.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Subject;

// Stands in for a unit's user who does not exist.
constexpr uint32_t kNobody = 65534;

bool LinksCuda(const std::string& program) {
  const auto elf = ElfFile::Open(program);
  return elf.ok() && (!elf->Section(".nv_fatbin").empty() || Any(elf->needed(), IsCudaLibrary));
}

// A DynamicUser exists only while its unit runs, but its folders keep its id.
Subject::User DynamicUserOf(const UnitFile& file) {
  Subject::User user;
  user.set_name(file.user.empty() ? file.name.substr(0, file.name.rfind('.')) : file.user);
  user.set_uid(kNobody);
  user.set_home("/");
  for (const std::string& folder : file.unit.private_folders()) {
    struct stat info{};
    if (stat(folder.c_str(), &info) == 0 && info.st_uid != 0) user.set_uid(info.st_uid);
  }
  user.set_gid(user.uid());
  return user;
}

// Unset if the unit names a user who does not exist.
std::optional<Subject::User> UserOf(const UnitFile& file, bool foreign_root) {
  if (file.user.empty())
    return file.has_dynamic_user ? DynamicUserOf(file) : UserWithId(0, foreign_root);
  auto user = FindUser(file.user, foreign_root);
  return !user && file.has_dynamic_user ? DynamicUserOf(file) : user;
}

bool LooksLikeGpuService(const Subject& subject) {
  for (const facts::Setting& setting : subject.environment()) {
    const bool is_set_by_unit = !StrContains(setting.origin(), "system.conf");
    if (is_set_by_unit &&
        (setting.name().starts_with("CUDA_") ||
         (setting.name().starts_with("LD_") && StrContains(setting.value(), "cuda"))))
      return true;
  }
  if (subject.python().empty())
    return LinksCuda(subject.program()) || !FindNativeBackends(subject.program()).empty();
  const auto python = LocatePython(subject.python(), subject.user().home(),
                                   ValueOf(subject.environment(), "PYTHONPATH"));
  // The distribution's own Python services do not use what pip put beside them.
  const bool is_distribution_service = StrContains(subject.unit().file(), "/lib/systemd/") &&
                                       python.ok() && python->kind == "system";
  return python.ok() && !is_distribution_service && HasGpuPackages(*python);
}

}  // namespace

Subject SubjectAtNextStart(const UnitFile& file, bool foreign_root) {
  Subject subject;
  subject.set_name(file.name);
  Subject::Unit& unit = *subject.mutable_unit() = file.unit;
  const auto user = UserOf(file, foreign_root);
  if (!user)
    Set(*unit.mutable_faults(), "User", Format("there is no user {}", file.user), unit.file());
  *subject.mutable_user() = user.value_or(UserWithId(kNobody, foreign_root));
  Strings groups = file.supplementary_groups;
  if (!file.group.empty()) groups.push_back(file.group);
  for (const std::string& name : foreign_root ? Strings() : groups) {
    if (const group* entry = getgrnam(name.c_str()))
      subject.mutable_user()->add_groups(entry->gr_gid);
  }
  Launch start = {.environment = file.environment, .scripts = file.exec_lines};
  const std::string home = subject.user().home();
  if (FindSetting(start.environment, "HOME") == nullptr)
    Set(start.environment, "HOME", home, "the user's entry");
  for (const char* name : {"USER", "LOGNAME"}) {
    if (FindSetting(start.environment, name) == nullptr)
      Set(start.environment, name, subject.user().name(), "the user's entry");
  }
  const std::string folder = file.working_directory == "~" ? home : file.working_directory;
  const bool is_made_by_systemd = Any(unit.isolation().made(), [&](const std::string& made) {
    return !folder.empty() && IsWithin(made, "/" + Join(Split(folder, "/"), "/"));
  });
  if (is_made_by_systemd || IsFolder(folder)) {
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
  subject.mutable_arguments()->Assign(launch.arguments.begin(), launch.arguments.end());
  if (launch.scripts != file.exec_lines) unit.set_has_preparation(true);
  if (launch.is_python) subject.set_python(launch.program);
  subject.set_opaque(launch.opaque);
  if (!launch.opaque.empty()) {
    *unit.mutable_cut_off() = launch.dropped_variables;
    subject.mutable_engine_command()->Assign(launch.engine_command.begin(),
                                             launch.engine_command.end());
  }
  const NamedPort named = PortInCommand(launch.opaque.empty() ? launch.arguments : Strings());
  unit.set_port(named.number);
  unit.set_has_health_check(named.has_health_check);
  if (!launch.fault.empty()) Set(*unit.mutable_faults(), "ExecStart", launch.fault, "");
  return subject;
}

bool UsesGpus(const UnitFile& file, const Subject& subject,
              const std::vector<RunningProcess>& members) {
  const bool runs_cuda = Any(members, [&](const RunningProcess& one) {
    return one.uses_cuda &&
           (subject.program().empty() || one.program == RealPath(subject.program()));
  });
  // A unit that cannot start may have lost its Python environment, so only its name and command are
  // left to go by.
  const std::string command =
      subject.unit().faults().empty() ? "" : Lower(file.name + Join(file.command));
  const bool names_gpu_server = StrContains(command, "sglang") || StrContains(command, "vllm") ||
                                StrContains(command, "torchrun");
  const bool has_gpu_container =
      Any(subject.containers(), [](auto& one) { return one.gets_gpus(); });
  return runs_cuda || names_gpu_server || has_gpu_container || LooksLikeGpuService(subject);
}

void AddRunningState(const facts::Job& job, const std::vector<RunningProcess>& members,
                     Subject& subject) {
  const auto state = SystemdIsRunning() && !job.foreign_root() ? QueryUnitState(subject.name())
                                                               : Unavailable("no systemd");
  if (state.ok()) {
    Subject::Unit& unit = *subject.mutable_unit();
    unit.set_active_state(state->active);
    unit.set_sub_state(state->sub);
    unit.set_result(state->result);
    unit.set_needs_reload(state->needs_reload);
    unit.set_invocation(state->invocation);
    unit.set_age_seconds(static_cast<uint32_t>(state->age / std::chrono::seconds(1)));
    unit.set_restarts(state->restarts);
    const auto is_active = [](auto& trigger) {
      return QueryUnitState(trigger).value_or(UnitState()).Runs();
    };
    unit.set_on_demand(state->oneshot || (!state->Runs() && Any(state->triggers, is_active)));
    if (state->restarts > 1) {
      unit.set_restart_interval_seconds(
          static_cast<uint32_t>(RestartInterval(subject.name()).count()));
    }
  }
  // The engine's client and conmon are not the server of a unit that has containers.
  if (members.empty() || !subject.containers().empty()) return;
  std::vector<uint32_t> pids;
  for (const RunningProcess& member : members) pids.push_back(member.pid);
  // Prefer the server to the shell of its wrapper script.
  const auto server = std::find_if(members.begin(), members.end(), [](auto& one) {
    return one.uses_cuda || BaseName(one.program).starts_with("python");
  });
  const Subject now = ReadProcess(server == members.end() ? pids[0] : server->pid, pids,
                                  {subject.unit().port(), subject.unit().has_health_check()});
  *subject.mutable_running() = now.running();
  // This job is about a unit that is being changed, and what runs now says nothing of what it will
  // run.
  if (job.kind() == facts::Job::UNIT) return;
  if (subject.opaque().empty() || server == members.end() || !now.opaque().empty() ||
      !now.root().empty())
    return;
  subject.clear_opaque();
  subject.set_program(now.program());
  subject.set_python(now.python());
  *subject.mutable_arguments() = now.arguments();
  subject.set_working_directory(now.working_directory());
  *subject.mutable_environment() = now.environment();
}

}  // namespace gpuform::agent
