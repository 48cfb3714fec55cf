#include "agent/verifying/gate_rules.h"

#include <optional>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// What follows the link in `subject`, which may name it by its own path or by `target`. Unset if
// the subject does not go through the link.
std::optional<std::string> PathBehind(const MovedLink& link, const std::string& target,
                                      const std::string& subject) {
  for (const std::string& prefix : {target, link.path}) {
    if (!prefix.empty() && IsWithin(subject, prefix)) return subject.substr(prefix.size());
  }
  return std::nullopt;
}

// Whether both findings are about the same thing. A path through a link that the change moves
// counts as the same, although it leads to another file afterwards.
bool HaveSameSubject(const v1::Finding& old, const v1::Finding& now, const ChangeFacts& change) {
  if (old.subject() == now.subject()) return true;
  const Area area = InfoOf(now).area;
  const bool is_toolkit_fault = area == Area::kToolkit || area == Area::kHeaders;
  return Any(change.moved_links, [&](const MovedLink& link) {
    // A toolkit that lacks something is another fault than the same lack in the toolkit before it.
    if (is_toolkit_fault && !link.is_environment) return false;
    const std::optional<std::string> old_path = PathBehind(link, link.old_target, old.subject());
    return old_path && old_path == PathBehind(link, link.new_target, now.subject());
  });
}

// Whether `old` was the same error as `now`, in all the services that `now` affects.
bool WasSameError(const v1::Finding& old, const v1::Finding& now, const ChangeFacts& change) {
  const auto was_affected = [&](const std::string& name) { return Contains(old.affects(), name); };
  return old.severity() == v1::Finding::ERROR && old.id() == now.id() &&
         HaveSameSubject(old, now, change) && std::ranges::all_of(now.affects(), was_affected);
}

// Whether `error` shows only in services that were broken before by an error with a remedy.
bool AffectsOnlyRemediedServices(const v1::Finding& error, const v1::Report& before) {
  const auto was_broken = [&](const std::string& name) {
    return Any(before.findings(), [&](const v1::Finding& old) {
      return old.severity() == v1::Finding::ERROR && old.has_remedy() &&
             Contains(old.affects(), name);
    });
  };
  return !error.affects().empty() && std::ranges::all_of(error.affects(), was_broken);
}

// Whether the change must leave that unit or environment without errors, even old ones.
bool MustWork(const std::string& name, const ChangeFacts& change) {
  if (!Contains(change.guaranteed, name)) return false;
  // Putting files back makes an old fault no worse, unless it stops a service that still runs.
  return !change.restores_playbook || Contains(change.interrupted_units, name);
}

// Whether a service that runs through this error could not start again. It has the old driver's
// library loaded, is in the fabric already, or has started CUDA before one of the GPUs was lost.
bool StopsNewProcesses(const v1::Finding& error, const v1::Report& before) {
  if (error.id() == FindingId::kGpuHealth) {
    return Any(before.gpus(), [&](const v1::GpuHealth& gpu) {
      return gpu.bus_id() == error.subject() &&
             (gpu.lost() || gpu.recovery() == v1::GpuHealth::REBOOT);
    });
  }
  return error.id() == FindingId::kDriverMismatch || error.id() == FindingId::kGpuFabric ||
         error.id() == FindingId::kGpuXid;
}

}  // namespace

std::vector<v1::Finding> ErrorsToJudge(const v1::Report& after, const ChangeFacts& change) {
  const auto is_managed = [&](const std::string& unit) {
    return Contains(change.managed_units, unit);
  };
  std::vector<v1::Finding> errors;
  for (const v1::Finding& finding : after.findings()) {
    if (finding.severity() != v1::Finding::ERROR) continue;
    if (finding.id() == FindingId::kServiceDown && Any(finding.affects(), is_managed)) continue;
    errors.push_back(finding);
  }
  return errors;
}

ErrorOrigin OriginOf(const v1::Finding& error, const v1::Report& before,
                     const ChangeFacts& change) {
  const auto is_same = [&](const v1::Finding& old) { return WasSameError(old, error, change); };
  if (change.changes_nothing || Any(before.findings(), is_same)) return ErrorOrigin::kOld;
  if (InfoOf(error).is_transient) return ErrorOrigin::kTransient;
  if (change.applies_remedies && AffectsOnlyRemediedServices(error, before))
    return ErrorOrigin::kUncovered;
  return ErrorOrigin::kNew;
}

bool IsToleratedAsPreexisting(const v1::Finding& error, const v1::Report& before,
                              const ChangeFacts& change) {
  if (OriginOf(error, before, change) == ErrorOrigin::kNew) return false;
  if (StopsNewProcesses(error, before) && !change.interrupted_units.empty()) return false;
  return !Any(error.affects(), [&](const std::string& name) { return MustWork(name, change); });
}

bool DependsOnDriver(const v1::Finding& error) {
  return InfoOf(error).area == Area::kDriver || error.id() == FindingId::kGpuFabric ||
         error.id() == FindingId::kGpuCode || error.id() == FindingId::kContainerCdi ||
         (error.id() != FindingId::kLoaderStub &&
          (Involves(error, "libcuda.so") || Involves(error, "libnvidia-")));
}

std::vector<v1::Finding> FurtherCauses(const v1::Report& diagnosis,
                                       const std::vector<v1::Finding>& known) {
  std::vector<v1::Finding> causes;
  for (const v1::Finding& finding : diagnosis.findings()) {
    // The failed check has said already that the service is down.
    if (finding.id() == FindingId::kServiceDown || finding.severity() == v1::Finding::INFO)
      continue;
    const bool is_known = Any(known, [&](const v1::Finding& one) {
      return one.id() == finding.id() && one.subject() == finding.subject() &&
             one.severity() == finding.severity();
    });
    if (!is_known) causes.push_back(finding);
  }
  return causes;
}

}  // namespace gpuform::agent
