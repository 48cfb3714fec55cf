// Which services a change restarts, and who stands in its way.
#include "agent/host/machine.h"
#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"

namespace gpuform {
namespace {

struct Effect {
  // In words.
  Strings reasons;
  bool outdates_caches = false;
};

uint32_t CacheEpochOf(const v1::Stack& stack, const std::string& unit) {
  for (const v1::Service& service : stack.services()) {
    if (service.unit() == unit) return service.cache_epoch();
  }
  return 0;
}

Effect EffectOn(const Draft& draft, const ServiceDraft& service) {
  const v1::Service& spec = service.spec;
  const facts::Subject& subject = service.subject;
  const std::string home = ValueOf(subject.environment(), "CUDA_HOME");
  const std::string old_toolkit = home.empty() ? draft.layout.DefaultToolkit() : home;
  const std::string toolkit =
      spec.toolkit().empty() ? old_toolkit : ToolkitPath(draft, spec.toolkit());
  // What /usr/local/cuda leads to counts too.
  const std::string behind = toolkit == draft.layout.DefaultToolkit()
                                 ? ToolkitPath(draft, draft.stack.default_toolkit())
                                 : toolkit;
  const std::string python = subject.python().empty() ? "" : Parent(Parent(subject.python()));
  Effect effect;
  const auto note = [&](const char* what, bool outdates) {
    AddOnce(effect.reasons, what);
    effect.outdates_caches |= outdates;
  };
  for (const stored::Step& step : draft.steps) {
    const std::string& path =
        step.after().has_alternative() ? step.after().alternative().link() : step.path();
    const auto is_its = [&](const v1::Python& one) {
      return one.path() == path && one.name() == spec.python();
    };
    if (path == DropInOf(draft.layout.etc, spec.unit()))
      note("settings", !service.stays || toolkit != old_toolkit);
    if (path == python || Any(draft.stack.python(), is_its)) note("environment", true);
    // A header or a library that is added to a toolkit changes nothing that runs.
    if (path == toolkit || path == behind) note("toolkit", true);
  }
  for (const v1::Handover& handover : draft.report.plan().sonames()) {
    const auto real = RealPath(handover.from());
    if (real && Contains(subject.running().mapped(), *real)) note("libraries", false);
  }
  const uint32_t was = CacheEpochOf(draft.live_stack, spec.unit());
  const uint32_t will_be = CacheEpochOf(draft.stack, spec.unit());
  if (draft.purpose == Draft::Purpose::kRollBack ? will_be != was : will_be > was)
    note("caches", true);
  return effect;
}

// Stopping a unit stops those that require it, and starting it does not bring them back.
void AddDependents(Draft& draft) {
  for (size_t i = 0; i < draft.restarts.size(); ++i) {
    const std::string unit = draft.restarts[i].service().unit();
    const auto names =
        Systemctl({"show", "--value", "-p", "RequiredBy,BoundBy,ConsistsOf", "--", unit});
    for (const std::string& other : Split(names.value_or(""), " \n")) {
      if (!other.ends_with(".service") || Contains(draft.report.plan().restarts(), other) ||
          AskUnitState(other).value_or(UnitState()).active != "active") {
        continue;
      }
      stored::Restart& restart = draft.restarts.emplace_back();
      restart.mutable_service()->set_unit(other);
      restart.mutable_service()->set_ignore_other_gpu_processes(true);
      restart.set_was_running(true);
      draft.report.mutable_plan()->add_restarts(other);
      draft.AddChange("service", Format("restart {}, which systemd stops with {}", other, unit));
    }
  }
}

// Those that the caller asked for, and that nothing else restarts.
Status AddRequested(Draft& draft) {
  for (const std::string& unit : draft.must_restart) {
    if (Contains(draft.report.plan().restarts(), unit)) continue;
    ASSIGN_OR_RETURN(const UnitState state, AskUnitState(unit));
    stored::Restart& restart = draft.restarts.emplace_back();
    v1::Service& spec = *restart.mutable_service();
    spec.set_unit(unit);
    spec.set_as_found(true);
    for (const v1::Service& managed : draft.stack.services()) {
      if (managed.unit() == unit) spec = managed;
    }
    // It was down already, so who else uses the GPUs is no reason to leave it so.
    spec.set_ignore_other_gpu_processes(true);
    restart.set_was_running(state.active != "inactive" && state.active != "failed");
    draft.report.mutable_plan()->add_restarts(unit);
    draft.AddChange("service", Format("{} {}, which does not serve",
                                      restart.was_running() ? "restart" : "start", unit));
  }
  return OkStatus();
}

// Whether the process has loaded files of an environment that the draft replaces.
bool LosesItsEnvironment(const Draft& draft, uint32_t pid) {
  const std::string maps = ReadFile(Format("/proc/{}/maps", pid)).value_or("");
  return Any(draft.environments, [&](const EnvironmentDraft& one) {
    const auto real = RealPath(one.spec.path());
    return real && !one.spec.as_found() && ReadLink(one.spec.path()) != one.tree.folder() &&
           Mentions(maps, " " + *real + "/");
  });
}

}  // namespace

Status PlanRestarts(Draft& draft) {
  *draft.next_node.mutable_cache_folders() = draft.node.cache_folders();
  for (const ServiceDraft& service : draft.services) {
    const std::string& unit = service.spec.unit();
    const Effect effect = EffectOn(draft, service);
    if (effect.reasons.empty()) continue;
    draft.reloads_systemd |= Contains(effect.reasons, "settings");
    const std::string& state = service.subject.unit().active_state();
    const bool runs = state != "inactive" && state != "failed";
    // Taking a service out of the playbook is no reason to restart it, but taking its stack away
    // is.
    const bool only_leaves = !service.stays && draft.purpose == Draft::Purpose::kApply &&
                             effect.reasons == Strings{"settings"};
    if (effect.outdates_caches && !only_leaves) PlanCaches(draft, service);
    if (service.spec.never_restart() || only_leaves) {
      if (!runs) continue;
      draft.AddFinding(
          v1::Finding::WARNING, "service.stale", unit,
          Format("{} is not restarted, so it goes on with its old {}", unit, Join(effect.reasons)),
          "Restart it when you can.");
      continue;
    }
    if (!runs && !service.stays) continue;
    stored::Restart& restart = draft.restarts.emplace_back();
    *restart.mutable_service() = service.spec;
    restart.set_was_running(runs);
    *restart.mutable_old_ready() = service.spec.ready();
    for (const v1::Service& old : draft.live_stack.services()) {
      if (old.unit() == unit) *restart.mutable_old_ready() = old.ready();
    }
    draft.report.mutable_plan()->add_restarts(unit);
    draft.AddChange("service", Format("{} {}, for its new {}", runs ? "restart" : "start", unit,
                                      Join(effect.reasons)));
  }
  RETURN_IF_ERROR(AddRequested(draft));
  AddDependents(draft);
  return OkStatus();
}

Status CheckBystanders(const Draft& draft, const probe::Gpus& gpus) {
  const bool minds =
      Any(draft.restarts, [](auto& one) { return !one.service().ignore_other_gpu_processes(); });
  Strings others;
  Strings contained;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    for (const uint32_t pid : gpu.processes()) {
      const std::string unit = UnitOfProcess(pid);
      const std::string group = ReadFile(Format("/proc/{}/cgroup", pid)).value_or("");
      if (Mentions(group, "docker") || Mentions(group, "kubepods") || Mentions(group, "libpod"))
        AddOnce(contained, ProcessName(pid));
      if (Any(draft.services, [&](auto& one) { return one.spec.unit() == unit; }) ||
          Contains(draft.must_restart, unit)) {
        continue;
      }
      if (!minds && (!draft.restarts.empty() || !LosesItsEnvironment(draft, pid))) continue;
      AddOnce(others, ProcessName(pid) + (unit.empty() ? "" : " of " + unit));
    }
  }
  // 195 is the major number of NVIDIA's devices.
  if (draft.reloads_systemd && !contained.empty() && Glob("/dev/char/195:*").empty()) {
    return Refused(
               "reloading systemd would take the GPUs from {}, in a container, since /dev/char has "
               "no links for them",
               JoinSome(contained))
        .Id("service.reload")
        .Fix("Run `nvidia-ctk system create-dev-char-symlinks --create-all` on the node first.");
  }
  if (others.empty() || draft.purpose == Draft::Purpose::kRollBack) return OkStatus();
  return Refused("the GPUs are in use by {}, which the playbook does not manage", JoinSome(others))
      .Id("gpu.busy")
      .Fix(
          "It was left alone. Let it finish, or set `other_gpu_processes: ignore` on the service.");
}

}  // namespace gpuform
