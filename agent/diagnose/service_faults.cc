// A service's settings, and what a restart would change.
#include "agent/diagnose/faults.h"
#include "agent/inspect/settings.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Subject;

// Not `systemctl edit`, which reloads systemd whatever that does to containers.
std::string WhereToSet(const Subject& subject) {
  return subject.has_unit() ? Format(
                                  "under the playbook's `services`, or in a drop-in of {} (then "
                                  "`gpuform-agent reload-systemd`)",
                                  subject.name())
                            : "before it starts";
}

void CheckUnit(const Subject& subject, FindingSet& notes) {
  for (const facts::Setting& fault : subject.unit().faults()) {
    notes.Add(kError, "service.environment", subject.name(),
              Format("{} cannot start: its {} is wrong", subject.name(), fault.name()),
              (fault.origin().empty() ? "" : fault.origin() + ": ") + fault.value() + ".",
              "Put it back, or correct that line.");
  }
  for (const facts::Setting& slip : subject.unit().slips()) {
    notes.Add(kWarning, "service.environment", subject.name(),
              Format("{} does not get the {} that was meant", subject.name(), slip.name()),
              Format("{}: {}.", slip.origin(), slip.value()),
              Format("Write it as {}=VALUE, with the whole value spelled out.", slip.name()));
  }
  if (subject.unit().needs_reload()) {
    notes.Add(
        kWarning, "service.environment", subject.name(),
        Format("the files of {} have changed since systemd read them", subject.name()),
        "They are judged here as they are on disk. A restart would still use the old settings.",
        "Run `gpuform-agent reload-systemd`. Where containers use the GPUs, a plain reload can "
        "take those from them, and this command checks first.");
  }
}

void CheckProfile(const Subject& subject, FindingSet& notes) {
  Strings lines;
  Strings names;
  for (const facts::Setting& setting : subject.profile()) {
    const std::string& name = setting.name();
    const bool is_list = name == "PATH" || name == "LD_LIBRARY_PATH";
    if (!is_list && name != "CUDA_HOME" && name != "CUDA_PATH") continue;
    const std::string has = ValueOf(subject.environment(), name);
    // A service that names its own toolkit means to differ from the shell.
    if (!ValueOf(subject.environment(), "CUDA_HOME").empty() &&
        (name != "LD_LIBRARY_PATH" || !has.empty()))
      continue;
    for (const std::string& folder : Split(setting.value(), ":")) {
      const bool is_default = name != "LD_LIBRARY_PATH" &&
                              (folder == "/usr/local/cuda" || folder == "/usr/local/cuda/bin");
      if ((is_list && !StrContains(folder, "cuda")) || Contains(Split(has, ":"), folder) ||
          (is_default && name == "PATH"))
        continue;
      AddOnce(names, name);
      lines.push_back(
          Format("{} {} {}, at {}", name, is_list ? "gets" : "is", folder, setting.origin()));
    }
  }
  if (lines.empty()) return;
  v1::Finding& finding =
      notes.Add(kWarning, "service.environment", subject.name(),
                Format("{} is set for CUDA only in a shell profile", Join(names)),
                Format("systemd reads no profile, so {} does not get what works in {}'s shell.",
                       subject.name(), subject.user().name()),
                "Set it " + WhereToSet(subject) + ".");
  for (const std::string& line : lines) AddDetail(finding, "shell", line);
}

void CheckProxy(const Subject& subject, const facts::Workload& workload, FindingSet& notes) {
  const Settings& environment = subject.environment();
  const Strings exempt =
      Split(ValueOf(environment,
                    FindSetting(environment, "no_proxy") != nullptr ? "no_proxy" : "NO_PROXY"),
            ", ");
  if (Any(exempt, [](auto& host) { return host == "*" || host.starts_with("127."); })) return;
  for (const char* name : {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}) {
    if (ValueOf(environment, name).empty()) continue;
    // Its value may hold a password.
    notes.Add(workload.server() == "sglang" ? kError : kWarning, "service.environment",
              subject.name(), Format("a proxy catches the calls of {} to itself", subject.name()),
              Format("{} is set, and no_proxy does not have 127.0.0.1. SGLang sends itself a "
                     "request as it starts, and exits if that fails.",
                     NameAndOrigin(environment, name)),
              Format("Add 127.0.0.1,localhost to no_proxy {}.", WhereToSet(subject)));
    return;
  }
}

void CheckNinja(const Subject& subject, const facts::Workload& workload, FindingSet& notes) {
  const std::string& beside = workload.ninja_beside_python();
  // A caller may only have named an environment that it has not activated.
  if (workload.ninja_on_path() || (subject.name().empty() && !beside.empty())) return;
  for (const facts::Workload::Compiler& compiler : workload.compilers()) {
    if (!compiler.needs_ninja()) continue;
    notes.Add(compiler.essential() ? kError : kWarning, "service.environment",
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

void CheckVisibleGpus(const Subject& subject, const facts::Machine& machine, FindingSet& notes) {
  for (const std::string& entry :
       Split(ValueOf(subject.environment(), "CUDA_VISIBLE_DEVICES"), ", ")) {
    const uint64_t count = machine.gpus().gpus_size();
    if (count == 0 || ParseNumber(entry).value_or(0) < count) continue;
    notes.Add(kWarning, "service.environment", subject.name(),
              Format("{} asks for GPU {}, and the host has {}", subject.name(), entry, count),
              NameAndOrigin(subject.environment(), "CUDA_VISIBLE_DEVICES") +
                  " names it. CUDA ignores that entry and all after it.",
              "Correct the list, or find the missing GPU.");
    return;
  }
}

void CheckStale(const Subject& subject, const facts::Workload& workload, FindingSet& notes) {
  const Subject::Running& running = subject.running();
  Strings changes;
  const Strings deleted(running.deleted().begin(), running.deleted().end());
  if (!deleted.empty())
    changes.push_back(
        Format("{} deleted or replaced on disk: {}",
               deleted.size() == 1 ? "a file was" : Format("{} files were", deleted.size()),
               JoinSome(deleted)));
  for (const std::string& file : running.mapped()) {
    const std::string name = BaseName(file);
    if ((!IsCudaLibrary(name) && name != "libtorch_cpu.so") || Contains(deleted, file) ||
        Contains(workload.loaded(), file))
      continue;
    const auto next =
        std::find_if(workload.loaded().begin(), workload.loaded().end(),
                     [&](auto& one) { return LibraryStem(BaseName(one)) == LibraryStem(name); });
    if (next != workload.loaded().end() && !Contains(running.mapped(), *next) && changes.size() < 4)
      changes.push_back(Format("{} in place of {}", *next, file));
  }
  for (const char* name : {"CUDA_HOME", "LD_LIBRARY_PATH"}) {
    const std::string now = ValueOf(running.environment(), name);
    const std::string next = ValueOf(subject.environment(), name);
    // A process can overwrite its variables, and a script can compute them.
    if (now == next || FindSetting(running.environment(), "PATH") == nullptr ||
        !StrContains(NameAndOrigin(subject.environment(), name), "/systemd/"))
      continue;
    changes.push_back(Format("{}={} in place of {}", name, next, now.empty() ? "none" : now));
  }
  if (changes.empty()) return;
  v1::Finding& finding =
      notes.Add(kWarning, "service.stale", subject.name(),
                Format("{} is not running what is on disk", subject.name()),
                "It goes on with what it has loaded. A restart would take what is there now.",
                "Mend any other finding for it first. Then restart it at a time of your choosing.");
  for (const std::string& change : changes) AddDetail(finding, "change", change);
}

}  // namespace

void FindServiceFaults(const Subject& subject, const facts::Workload& workload,
                       const facts::Machine& machine, FindingSet& notes) {
  CheckNinja(subject, workload, notes);
  if (subject.name().empty()) return;
  CheckUnit(subject, notes);
  if (subject.has_unit() && subject.opaque().empty()) CheckProfile(subject, notes);
  CheckProxy(subject, workload, notes);
  CheckVisibleGpus(subject, machine, notes);
  if (subject.has_running()) CheckStale(subject, workload, notes);
  if (!subject.opaque().empty())
    notes.Unknown("service.read", subject.name(), "its program is not known: " + subject.opaque());
}

}  // namespace gpuform::agent
