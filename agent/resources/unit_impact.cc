#include "agent/resources/unit_impact.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/entry.h"
#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"
#include "agent/inspect/unit_file.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "agent/resources/units.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

uint32_t CacheEpochOf(const v1::Stack& stack, const std::string& unit) {
  const v1::Service* service = FindService(stack, unit);
  return service == nullptr ? 0 : service->cache_epoch();
}

// The path that programs use. For update-alternatives the step's own path is only its record.
const std::string& LivePathOf(const stored::Step& step) {
  return step.after().has_alternative() ? step.after().alternative().link() : step.path();
}

// Adds each library in `mapped` whose soname will lead to another file.
void AddLibraryImpact(const NodePlan& plan, const Strings& mapped, UnitImpact& impact) {
  for (const v1::Handover& handover : plan.state.loader.handovers) {
    const auto real = RealPath(handover.from());
    if (!real || !Contains(mapped, *real)) continue;
    AddOnce(impact.reasons, kNewLibraries);
    impact.replaced[handover.soname()] = handover.from();
  }
}

// Whether the step only puts back what the unit started with, and what someone changed after that
// start.
bool RestoresStartingState(const NodePlan& plan, const stored::Step& step,
                           const std::string& unit) {
  const stored::Owned* owned = plan.snapshot().Owned(step.path());
  const bool masks_drop_in = step.after().link() == kMask && !IsAbsent(step.before());
  if (owned == nullptr ? !masks_drop_in : !SameEntry(owned->entry(), step.after())) return false;
  struct stat info{};
  for (std::string path = step.path(); lstat(path.c_str(), &info) != 0;) path = Parent(path);
  const auto state = QueryUnitState(unit);
  return state.ok() && !state->StartedAfter(info.st_ctim);
}

// Whether the step gives a toolkit a tree with the same bytes for all that is in `mapped`, as it
// does to add a component or to repair another file.
bool KeepsMappedFiles(const NodePlan& plan, const stored::Step& step, const Strings& mapped) {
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
  const auto matches = [&](auto& one) {
    return one.path() == step.path() && one.resource() == resource;
  };
  return Any(plan.snapshot().node.owned(), matches) || Any(plan.next_node.owned(), matches);
}

// Whether one of `files` is in `folder`, by its given name or by its real one.
bool AnyIsWithin(const Strings& files, const std::string& folder) {
  const std::string real = RealPath(folder).value_or(folder);
  return Any(files, [&](auto& file) { return IsWithin(file, folder) || IsWithin(file, real); });
}

// A managed unit whose program would be in `path` at its next start, or "". A stopped unit that
// leaves the stack does not count.
std::string ManagedUserOf(const NodePlan& plan, const std::string& path) {
  for (const ServiceState& service : plan.state.services) {
    const std::string& state = service.subject.unit().active_state();
    const std::string& unit = service.spec.unit();
    // Its files do not show its next program if the change writes or removes them.
    if (GivesUpUnit(plan, unit)) {
      const std::string program = ReplacedUnitOf(plan, unit).value_or(ReplacedUnit()).program;
      if (!StopsForGood(plan, unit) && AnyIsWithin({program}, path)) return unit;
    } else if (service.stays ? !HasCommand(service.spec)
                             : state != "inactive" && state != "failed") {
      const auto next = SurveyService(service.spec, PlannedDropIn(plan, service));
      if (next.ok() && AnyIsWithin({next->program()}, path)) return unit;
    }
  }
  return "";
}

// The toolkit that a service compiles with.
struct ServiceToolkit {
  std::string before;
  std::string after;
  // What `after` leads to if it is /usr/local/cuda, and otherwise the same.
  std::string resolved;
};

ServiceToolkit ToolkitOfService(const NodePlan& plan, const ServiceState& service) {
  const std::string default_link = plan.layout().DefaultToolkit();
  const std::string home = ValueOf(service.subject.environment(), "CUDA_HOME");
  const std::string before = home.empty() ? default_link : home;
  const std::string& version = service.spec.toolkit();
  const std::string after = version.empty() ? before : ToolkitPath(plan, version);
  return {before, after,
          after == default_link ? ToolkitPath(plan, plan.stack().default_toolkit()) : after};
}

bool IsMountedInContainer(const facts::Subject& subject, const std::string& path) {
  return Any(subject.containers(), [&](const facts::Container& container) {
    return AnyIsWithin({container.volumes().begin(), container.volumes().end()}, path);
  });
}

// A container has a toolkit of its own, unless the playbook names one or the host's is mounted.
bool ChangesToolkit(const NodePlan& plan, const std::string& path, const ServiceToolkit& toolkit,
                    const ServiceState& service) {
  if (service.subject.containers().empty() || !service.spec.toolkit().empty())
    return path == toolkit.after || path == toolkit.resolved;
  return path.starts_with(plan.layout().DefaultToolkit()) && Parent(path) == plan.layout().prefix &&
         IsMountedInContainer(service.subject, path);
}

bool ChangesSettings(const NodePlan& plan, const stored::Step& step, const ServiceState& service) {
  const std::string& path = LivePathOf(step);
  const std::string& unit = service.spec.unit();
  return !service.only_migrates && (IsUnitDefinition(plan.layout(), unit, path) ||
                                    path == VariablesFileOf(plan.layout().etc, unit));
}

// The environment that the playbook gives the service counts, and so does the one that it runs.
bool ChangesEnvironment(const NodePlan& plan, const stored::Step& step,
                        const ServiceState& service) {
  const std::string& path = LivePathOf(step);
  const v1::Python* python = EnvironmentOf(plan.stack(), service.spec);
  return (python != nullptr && python->path() == path) ||
         (IsOfResource(plan, step, kPythonResource) &&
          (AnyIsWithin({service.subject.python()}, path) ||
           IsMountedInContainer(service.subject, path)));
}

// A repair raises a service's cache epoch to discard its JIT caches. Only a rollback goes back to
// the caches of a lower one.
bool ChangesCacheEpoch(const NodePlan& plan, const std::string& unit) {
  const uint32_t before = CacheEpochOf(plan.snapshot().live_stack, unit);
  const uint32_t after = CacheEpochOf(plan.stack(), unit);
  return plan.intent().IsRollback() ? after != before : after > before;
}

// The impact on a process that has `files` loaded.
UnitImpact ImpactOnProcess(const NodePlan& plan, const Strings& files) {
  UnitImpact impact;
  for (const stored::Step& step : plan.path_steps) {
    const bool is_environment = IsOfResource(plan, step, kPythonResource);
    // /usr/local/cuda does not count, since a new default leaves the old toolkit where it is.
    const bool is_toolkit = step.path().starts_with(plan.layout().Toolkit("")) &&
                            Parent(step.path()) == plan.layout().prefix &&
                            !KeepsMappedFiles(plan, step, files);
    if ((!is_environment && !is_toolkit) || !AnyIsWithin(files, step.path())) continue;
    AddOnce(impact.reasons, is_environment ? kNewEnvironment : kNewToolkit);
    impact.replaced[step.path()] = DigestOfEntry(step.before());
  }
  AddLibraryImpact(plan, files, impact);
  return impact;
}

}  // namespace

std::string DigestOfEntry(const stored::Entry& entry) {
  return Sha256Of(entry.SerializeAsString());
}

UnitImpact ImpactOn(const NodePlan& plan, const ServiceState& service) {
  const facts::Subject& subject = service.subject;
  const Strings mapped(subject.running().mapped().begin(), subject.running().mapped().end());
  const ServiceToolkit toolkit = ToolkitOfService(plan, service);
  UnitImpact impact;
  for (const stored::Step& step : plan.path_steps) {
    const std::string& path = LivePathOf(step);
    if (ChangesSettings(plan, step, service)) {
      AddOnce(impact.reasons, kNewSettings);
      impact.outdates_caches |= !service.stays || toolkit.after != toolkit.before ||
                                TakesOverUnit(plan, service.spec.unit());
    } else if (ChangesEnvironment(plan, step, service)) {
      AddOnce(impact.reasons, kNewEnvironment);
      impact.outdates_caches = true;
    } else if (ChangesToolkit(plan, path, toolkit, service)) {
      AddOnce(impact.reasons, kNewToolkit);
      impact.outdates_caches = true;
    } else {
      // A header or a library that is added to an existing toolkit changes nothing that runs.
      continue;
    }
    if (!RestoresStartingState(plan, step, service.spec.unit()) &&
        !KeepsMappedFiles(plan, step, mapped))
      impact.replaced[step.path()] = DigestOfEntry(step.before());
  }
  AddLibraryImpact(plan, mapped, impact);
  if (plan.state.driver.Reloads() && !service.spec.never_restart())
    AddOnce(impact.reasons, kNewDriver);
  if (ChangesCacheEpoch(plan, service.spec.unit())) {
    AddOnce(impact.reasons, kNewCaches);
    impact.outdates_caches = true;
  }
  return impact;
}

std::vector<UnmanagedUnit> FindAffectedUnmanagedUnits(const NodePlan& plan) {
  std::vector<UnmanagedUnit> affected;
  if (plan.path_steps.empty()) return affected;
  // A process outside any unit cannot be tracked, and the agent's own unit need not be.
  Strings skipped = {"", UnitOfProcess(getpid())};
  for (const ServiceState& service : plan.state.services) skipped.push_back(service.spec.unit());
  for (const RunningProcess& process : ListProcesses()) {
    if (Contains(skipped, process.unit)) continue;
    UnitImpact impact = ImpactOnProcess(plan, FilesLoadedBy(process.pid));
    if (impact.reasons.empty()) continue;
    skipped.push_back(process.unit);
    affected.push_back({process.unit, process.pid, std::move(impact)});
  }
  return affected;
}

Status CheckEnvironmentsStay(const NodePlan& plan, const std::vector<UnmanagedUnit>& others) {
  for (const stored::Step& step : plan.path_steps) {
    if (!IsAbsent(step.after()) || !IsOfResource(plan, step, kPythonResource)) continue;
    const std::string& path = step.path();
    std::string user = ManagedUserOf(plan, path);
    for (const UnmanagedUnit& other : others) {
      if (user.empty() && other.impact.replaced.contains(path)) user = other.unit;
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
