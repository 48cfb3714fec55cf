// Faults in a service's settings (service.environment), and what a restart would change
// (service.stale).
#include "agent/diagnose/faults.h"
#include "agent/inspect/settings.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Subject;

// Where to set a variable of the subject. It does not suggest `systemctl edit`, whose reload of
// systemd can take the GPUs from running containers.
std::string WhereToSet(const Subject& subject) {
  return subject.has_unit() ? Format(
                                  "under the playbook's `services`, or in a drop-in of {} (then "
                                  "`gpuform-agent reload-systemd`)",
                                  subject.name())
                            : "before it starts";
}

bool IsSearchPath(const std::string& variable) {
  return variable == "PATH" || variable == "LD_LIBRARY_PATH";
}

// The CUDA folders that a line of a shell profile gives to a variable, and that the service lacks.
Strings FoldersOnlyInProfile(const facts::Setting& line, const Settings& environment) {
  const std::string& name = line.name();
  if (!IsSearchPath(name) && name != "CUDA_HOME" && name != "CUDA_PATH") return {};
  const std::string own = ValueOf(environment, name);
  // A service that names its own toolkit means to differ from the shell, though it may still lack a
  // library path altogether.
  const bool lacks_library_path = name == "LD_LIBRARY_PATH" && own.empty();
  if (!ValueOf(environment, "CUDA_HOME").empty() && !lacks_library_path) return {};
  Strings folders = Split(line.value(), ":");
  std::erase_if(folders, [&](const std::string& folder) {
    // Frameworks fall back on /usr/local/cuda, so it need not be on PATH.
    const bool is_fallback =
        name == "PATH" && (folder == "/usr/local/cuda" || folder == "/usr/local/cuda/bin");
    const bool is_unrelated = IsSearchPath(name) && !StrContains(folder, "cuda");
    return is_fallback || is_unrelated || Contains(Split(own, ":"), folder);
  });
  return folders;
}

// Finds what works in the user's shell and not as a service.
void CheckProfile(const Subject& subject, const facts::Workload& workload, FindingSet& findings) {
  Strings lines;
  Strings names;
  for (const facts::Setting& setting : subject.profile()) {
    const std::string& name = setting.name();
    // A library path matters to any service that was not seen to load without it. The other
    // variables matter only to one that compiles.
    const bool has_loaded = workload.was_tried() && !findings.HasError();
    if (name == "LD_LIBRARY_PATH" ? has_loaded : workload.compilers().empty()) continue;
    for (const std::string& folder : FoldersOnlyInProfile(setting, subject.environment())) {
      AddOnce(names, name);
      lines.push_back(Format("{} {} {}, at {}", name, IsSearchPath(name) ? "gets" : "is", folder,
                             setting.origin()));
    }
  }
  if (lines.empty()) return;
  v1::Finding& finding =
      findings.Add(kWarning, FindingId::kServiceEnvironment, subject.name(),
                   Format("{} is set for CUDA only in a shell profile", Join(names)),
                   Format("systemd reads no profile, so {} does not get what works in {}'s shell.",
                          subject.name(), subject.user().name()),
                   "Set it " + WhereToSet(subject) + ".");
  for (const std::string& line : lines) AddDetail(finding, "shell", line);
}

// Finds a proxy variable that would catch the service's requests to 127.0.0.1.
void CheckProxy(const Subject& subject, const facts::Workload& workload, FindingSet& findings) {
  const Settings& environment = subject.environment();
  const Strings exempt =
      Split(ValueOf(environment,
                    FindSetting(environment, "no_proxy") != nullptr ? "no_proxy" : "NO_PROXY"),
            ", ");
  if (Any(exempt, [](auto& host) { return host == "*" || host.starts_with("127."); })) return;
  for (const char* name : {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}) {
    if (ValueOf(environment, name).empty()) continue;
    // The proxy's address is not shown, since it may hold a password.
    findings.Add(ErrorIf(workload.server() == "sglang"), FindingId::kServiceEnvironment,
                 subject.name(),
                 Format("a proxy catches the calls of {} to itself", subject.name()),
                 Format("{} is set, and no_proxy does not have 127.0.0.1. SGLang sends itself a "
                        "request as it starts, and exits if that fails.",
                        NameAndOrigin(environment, name)),
                 Format("Add 127.0.0.1,localhost to no_proxy {}.", WhereToSet(subject)));
    return;
  }
}

// torch and FlashInfer run ninja from PATH, and a unit's PATH seldom has its venv's bin folder.
void CheckNinja(const Subject& subject, const facts::Workload& workload, FindingSet& findings) {
  const std::string& beside = workload.ninja_beside_python();
  // With --python, the caller may simply not have activated the environment.
  if (workload.ninja_on_path() || (subject.name().empty() && !beside.empty())) return;
  for (const facts::Workload::Compiler& compiler : workload.compilers()) {
    if (!compiler.needs_ninja()) continue;
    findings.Add(
        ErrorIf(compiler.essential()), FindingId::kServiceEnvironment,
        subject.name().empty() ? workload.python_prefix() : subject.name(),
        Format("{} will not find ninja", compiler.package()),
        Format("It runs ninja {}. {}", compiler.when(),
               beside.empty() ? "None is installed."
                              : Format("It is only at {}, and that folder is not on {}: "
                                       "running a venv's python does not activate it.",
                                       beside, NameAndOrigin(subject.environment(), "PATH"))),
        beside.empty() ? "Install ninja in the environment, and put its bin folder on PATH."
                       : Format("Put {} on PATH {}.", Parent(beside), WhereToSet(subject)));
    return;
  }
}

void CheckVisibleGpus(const Subject& subject, const facts::Machine& machine, FindingSet& findings) {
  for (const std::string& entry :
       Split(ValueOf(subject.environment(), "CUDA_VISIBLE_DEVICES"), ", ")) {
    const uint64_t count = machine.gpus().gpus_size();
    if (count == 0 || ParseNumber(entry).value_or(0) < count) continue;
    findings.Add(kWarning, FindingId::kServiceEnvironment, subject.name(),
                 Format("{} asks for GPU {}, and the host has {}", subject.name(), entry, count),
                 NameAndOrigin(subject.environment(), "CUDA_VISIBLE_DEVICES") +
                     " names it. CUDA ignores that entry and all after it.",
                 "Correct the list, or find the missing GPU.");
    return;
  }
}

// Adds a line for each CUDA or torch library that a new process would take from another file.
void AddLibraryChanges(const Subject::Running& running, const facts::Workload& workload,
                       Strings& changes) {
  constexpr size_t kMaxChanges = 4;
  for (const std::string& file : running.mapped()) {
    const std::string name = BaseName(file);
    const bool matters = IsCudaLibrary(name) || name == "libtorch_cpu.so";
    if (!matters || Contains(running.deleted(), file) || Contains(workload.loaded(), file))
      continue;
    const auto next = std::ranges::find_if(workload.loaded(), [&](auto& one) {
      return LibraryStem(BaseName(one)) == LibraryStem(name);
    });
    if (next != workload.loaded().end() && !Contains(running.mapped(), *next) &&
        changes.size() < kMaxChanges)
      changes.push_back(Format("{} in place of {}", *next, file));
  }
}

// Adds a line for each variable that the unit's files now give another value than the process has.
void AddVariableChanges(const Subject& subject, Strings& changes) {
  const Settings& running = subject.running().environment();
  // A process that has no PATH has overwritten its variables, as setproctitle does.
  if (FindSetting(running, "PATH") == nullptr) return;
  for (const char* name : {"CUDA_HOME", "LD_LIBRARY_PATH"}) {
    const facts::Setting* next = FindSetting(subject.environment(), name);
    // A script may compute another value than the one that was read from it.
    if (next == nullptr || !StrContains(next->origin(), "/systemd/")) continue;
    const std::string now = ValueOf(running, name);
    if (now != next->value())
      changes.push_back(
          Format("{}={} in place of {}", name, next->value(), now.empty() ? "none" : now));
  }
}

void CheckStale(const Subject& subject, const facts::Workload& workload, FindingSet& findings) {
  Strings changes;
  const Strings deleted(subject.running().deleted().begin(), subject.running().deleted().end());
  if (!deleted.empty()) {
    changes.push_back(
        Format("{} deleted or replaced on disk: {}",
               deleted.size() == 1 ? "a file was" : Format("{} files were", deleted.size()),
               JoinSome(deleted)));
  }
  AddLibraryChanges(subject.running(), workload, changes);
  AddVariableChanges(subject, changes);
  if (changes.empty()) return;
  v1::Finding& finding = findings.Add(
      kWarning, FindingId::kServiceStale, subject.name(),
      Format("{} is not running what is on disk", subject.name()),
      "It goes on with what it has loaded. A restart would take what is there now.",
      "Mend any other finding for it first. Then restart it at a time of your choosing.");
  for (const std::string& change : changes) AddDetail(finding, "change", change);
}

}  // namespace

void FindUnitFileFaults(const Subject& subject, FindingSet& findings) {
  for (const facts::Setting& fault : subject.unit().faults()) {
    v1::Finding& finding =
        findings.Add(kError, FindingId::kServiceEnvironment, subject.name(),
                     Format("{} cannot start: its {} is wrong", subject.name(), fault.name()),
                     (fault.origin().empty() ? "" : fault.origin() + ": ") + fault.value() + ".",
                     "Put it back, or correct that line.");
    // A path that is missing is named only in the fault itself.
    AddInvolved(finding, {fault.origin(), fault.value(), subject.program(), subject.python()});
  }
  // These lines do not stop the unit, but systemd does not read them as they were meant.
  for (const facts::Setting& slip : subject.unit().slips()) {
    findings.Add(kWarning, FindingId::kServiceEnvironment, subject.name(),
                 Format("{} does not get the {} that was meant", subject.name(), slip.name()),
                 Format("{}: {}.", slip.origin(), slip.value()),
                 Format("Write it as {}=VALUE, with the whole value spelled out.", slip.name()));
  }
  if (subject.unit().needs_reload()) {
    findings.Add(
        kWarning, FindingId::kServiceEnvironment, subject.name(),
        Format("the files of {} have changed since systemd read them", subject.name()),
        "They are judged here as they are on disk. A restart would still use the old settings.",
        "Run `gpuform-agent reload-systemd`. Where containers use the GPUs, a plain reload can "
        "take those from them, and this command checks first.");
  }
}

void FindServiceFaults(const Subject& subject, const facts::Workload& workload,
                       const facts::Machine& machine, FindingSet& findings) {
  CheckNinja(subject, workload, findings);
  // The other checks are for services and processes, and the caller has no name.
  if (subject.name().empty()) return;
  FindUnitFileFaults(subject, findings);
  if (subject.has_unit() && subject.opaque().empty()) CheckProfile(subject, workload, findings);
  CheckProxy(subject, workload, findings);
  CheckVisibleGpus(subject, machine, findings);
  if (subject.has_running()) CheckStale(subject, workload, findings);
  if (!subject.opaque().empty()) {
    findings.AddCheck(
        CheckId::kServiceRead, subject.name(), v1::Check::UNKNOWN,
        "its program is not known: " + subject.opaque(),
        subject.is_unreadable() ? v1::Check::ACCESS_DENIED : v1::Check::REASON_UNSPECIFIED);
  }
}

}  // namespace gpuform::agent
