#include "agent/resources/effects.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/entry.h"
#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

uint32_t CacheEpochOf(const v1::Stack& stack, const std::string& unit) {
  const auto service = std::ranges::find(stack.services(), unit, &v1::Service::unit);
  return service == stack.services().end() ? 0 : service->cache_epoch();
}

const std::string& LivePathOf(const stored::Step& step) {
  return step.after().has_alternative() ? step.after().alternative().link() : step.path();
}

void NoteHandovers(const NodePlan& plan, const Strings& mapped, Effect& effect) {
  for (const v1::Handover& handover : plan.state.loader.handovers) {
    const auto real = RealPath(handover.from());
    if (!real || !Contains(mapped, *real)) continue;
    AddOnce(effect.reasons, "libraries");
    effect.replaced[handover.soname()] = handover.from();
  }
}

// Whether the step only puts back what the unit began with, and someone changed afterwards.
bool RestoresWhatItHas(const NodePlan& plan, const stored::Step& step,
                       const facts::Subject& subject) {
  const stored::Owned* owned = plan.snapshot().Owned(step.path());
  if (owned == nullptr || !SameEntry(owned->entry(), step.after())) return false;
  struct stat info{};
  for (std::string path = step.path(); lstat(path.c_str(), &info) != 0;) path = Parent(path);
  const auto state = AskUnitState(subject.name());
  return state.ok() && !state->StartedAfter(info.st_ctim);
}

// Whether the step gives a toolkit a tree with the same bytes for all that is in `mapped`, as it
// does to add a component or to mend another file.
bool KeepsWhatIsMapped(const NodePlan& plan, const stored::Step& step, const Strings& mapped) {
  const auto now = std::ranges::find(plan.state.toolkits, step.path(), &ToolkitState::path);
  if (now == plan.state.toolkits.end()) return false;
  const bool same_release = Any(plan.snapshot().live_stack.toolkits(), [&](const v1::Toolkit& was) {
    return was.version() == now->spec.version() && was.release() == now->spec.release();
  });
  const std::string& old_tree = step.before().link();
  const auto scan = plan.trees.scans.find(old_tree);
  return same_release && scan != plan.trees.scans.end() &&
         !Any(scan->second.damage,
              [&](auto& one) { return Contains(mapped, old_tree + "/" + one.path); });
}

bool IsOfResource(const NodePlan& plan, const stored::Step& step, std::string_view resource) {
  const auto is_it = [&](auto& one) {
    return one.path() == step.path() && one.resource() == resource;
  };
  return Any(plan.snapshot().node.owned(), is_it) || Any(plan.next_node.owned(), is_it);
}

// Whether one of `files` is in `folder`, by either of its names.
bool HasOneIn(const Strings& files, const std::string& folder) {
  const std::string real = RealPath(folder).value_or(folder);
  return Any(files, [&](auto& file) { return IsWithin(file, folder) || IsWithin(file, real); });
}

// The unit that would run from `path` at its next start, and runs now or is to be started.
std::string ManagedUserOf(const NodePlan& plan, const std::string& path) {
  for (const ServiceState& service : plan.state.services) {
    const std::string& state = service.subject.unit().active_state();
    if (!service.stays && (state == "inactive" || state == "failed")) continue;
    const auto next = SurveyService(service.spec, PlannedDropIn(plan, service));
    if (next.ok() && HasOneIn({next->program()}, path)) return service.spec.unit();
  }
  return "";
}

}  // namespace

std::string DigestOf(const stored::Entry& entry) { return Sha256Of(entry.SerializeAsString()); }

Effect EffectOn(const NodePlan& plan, const ServiceState& service) {
  const v1::Service& spec = service.spec;
  const facts::Subject& subject = service.subject;
  const Strings mapped(subject.running().mapped().begin(), subject.running().mapped().end());
  const std::string home = ValueOf(subject.environment(), "CUDA_HOME");
  const std::string old_toolkit = home.empty() ? plan.layout().DefaultToolkit() : home;
  const std::string toolkit =
      spec.toolkit().empty() ? old_toolkit : ToolkitPath(plan, spec.toolkit());
  // What /usr/local/cuda leads to counts too.
  const std::string behind = toolkit == plan.layout().DefaultToolkit()
                                 ? ToolkitPath(plan, plan.stack().default_toolkit())
                                 : toolkit;
  const v1::Python* python = EnvironmentOf(plan.stack(), spec);
  Effect effect;
  for (const stored::Step& step : plan.path_steps) {
    const std::string& path = LivePathOf(step);
    const bool is_settings = path == DropInOf(plan.layout().etc, spec.unit()) ||
                             path == VariablesFileOf(plan.layout().etc, spec.unit());
    const bool is_environment =
        (python != nullptr && python->path() == path) ||
        (IsOfResource(plan, step, kPythonResource) && HasOneIn({subject.python()}, path));
    if (is_settings && !service.only_migrates) {
      AddOnce(effect.reasons, "settings");
      effect.outdates_caches |= !service.stays || toolkit != old_toolkit;
    } else if (is_environment || path == toolkit || path == behind) {
      AddOnce(effect.reasons, is_environment ? "environment" : "toolkit");
      effect.outdates_caches = true;
    } else {
      // So a header or a library that is added to a toolkit changes nothing that runs.
      continue;
    }
    if (!RestoresWhatItHas(plan, step, subject) && !KeepsWhatIsMapped(plan, step, mapped))
      effect.replaced[step.path()] = DigestOf(step.before());
  }
  NoteHandovers(plan, mapped, effect);
  const uint32_t was = CacheEpochOf(plan.snapshot().live_stack, spec.unit());
  const uint32_t will_be = CacheEpochOf(plan.stack(), spec.unit());
  if (plan.intent().IsRollback() ? will_be != was : will_be > was) {
    AddOnce(effect.reasons, "caches");
    effect.outdates_caches = true;
  }
  return effect;
}

std::vector<OtherUser> FindOtherUsers(const NodePlan& plan) {
  std::vector<OtherUser> users;
  if (plan.path_steps.empty()) return users;
  Strings known = {"", UnitOfProcess(getpid())};
  for (const ServiceState& service : plan.state.services) known.push_back(service.spec.unit());
  for (const RunningProcess& process : ListProcesses()) {
    if (Contains(known, process.unit)) continue;
    const Strings files = FilesRunBy(process.pid);
    Effect effect;
    for (const stored::Step& step : plan.path_steps) {
      const bool is_environment = IsOfResource(plan, step, kPythonResource);
      // A new default leaves the old toolkit where it is.
      const bool is_toolkit = step.path().starts_with(plan.layout().Toolkit("")) &&
                              Parent(step.path()) == plan.layout().prefix &&
                              !KeepsWhatIsMapped(plan, step, files);
      if ((!is_environment && !is_toolkit) || !HasOneIn(files, step.path())) continue;
      AddOnce(effect.reasons, is_environment ? "environment" : "toolkit");
      effect.replaced[step.path()] = DigestOf(step.before());
    }
    NoteHandovers(plan, files, effect);
    if (effect.reasons.empty()) continue;
    known.push_back(process.unit);
    users.push_back({process.unit, process.pid, std::move(effect)});
  }
  return users;
}

Status CheckEnvironmentsStay(const NodePlan& plan, const std::vector<OtherUser>& others) {
  for (const stored::Step& step : plan.path_steps) {
    if (!IsAbsent(step.after()) || !IsOfResource(plan, step, kPythonResource)) continue;
    const std::string& path = step.path();
    std::string user = ManagedUserOf(plan, path);
    for (const OtherUser& other : others) {
      if (user.empty() && other.effect.replaced.contains(path)) user = other.unit;
    }
    const bool is_named = Any(plan.stack().python(), [&](auto& one) { return one.path() == path; });
    if (user.empty() && !is_named) continue;
    const std::string& kept = plan.snapshot().Owned(path)->original().kept_at();
    if (!kept.empty()) {
      return Refused("{} needs the environment that was at {}, and {} is gone",
                     user.empty() ? "that generation" : user, path, kept)
          .Id(FindingId::kPythonInUse)
          .Fix("Put it back there, or keep an environment at {} in the playbook.", path);
    }
    return Refused("{} runs from {}, which this change would remove", user, path)
        .Id(FindingId::kPythonInUse)
        .Fix(
            "Keep the environment. Or first move that unit to another one, or stop it and take it "
            "out of `services`.");
  }
  return OkStatus();
}

}  // namespace gpuform::agent
