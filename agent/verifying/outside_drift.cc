#include "agent/verifying/outside_drift.h"

#include <sys/stat.h>

#include "agent/diagnose/failed_checks.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/releases.h"
#include "agent/resources/driver_state.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool ChangedAfter(const std::string& path, const std::string& timestamp) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0 && Timestamp(info.st_ctime) > timestamp;
}

// Adds `drift` once, ahead of the findings that are not drift.
void AddDrift(const v1::Finding& drift, v1::Report& report) {
  auto& findings = *report.mutable_findings();
  report.set_state(v1::Report::DRIFTED);
  if (Any(findings,
          [&](auto& one) { return one.id() == drift.id() && one.subject() == drift.subject(); }))
    return;
  *findings.Add() = drift;
  std::stable_partition(findings.begin(), findings.end(), [](auto& one) { return IsDrift(one); });
}

// Adds drift of the kind `drift_id` as the cause of the `fault_id` finding that `check` gave. The
// check passed when the stack was applied, so someone has changed what it reads.
void AddDriftAsCause(const v1::Check& check, FindingId fault_id, FindingId drift_id,
                     const char* summary, v1::Report& report) {
  std::optional<v1::Finding> drift;
  for (const v1::Finding& fault : report.findings()) {
    if (fault.id() != fault_id || fault.subject() != check.subject() || !fault.waived().empty())
      continue;
    drift = MakeFinding(v1::Finding::ERROR, drift_id, check.subject(),
                        Format("{} {}", check.subject(), summary), fault.cause(), fault.fix());
  }
  if (!drift) return;
  for (v1::Finding& fault : *report.mutable_findings()) {
    if (fault.id() == fault_id && !Contains(fault.caused_by(), drift_id))
      fault.add_caused_by(Name(drift_id));
  }
  AddDrift(*drift, report);
}

}  // namespace

std::optional<DriverChange> FindDriverChange(const Layout& layout, const Records& records) {
  const stored::Generation* live = records.Generation(records.node.generation());
  if (live == nullptr || live->stack().from_repair()) return std::nullopt;
  // NVML is one of the libraries in question, so only the kernel is asked.
  DriverChange change = {.module = LoadedDriver(layout)};
  if (change.module.empty()) return std::nullopt;
  const LoaderCache cache = ReadLoaderCache(layout.LoaderCache()).value_or(LoaderCache());
  for (const std::string soname : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
    if (!cache.contains(soname)) continue;
    const std::string file = RealPath(cache.at(soname)).value_or("");
    const std::string version = ReleaseInName(file, 2);
    if (version.empty() || version == change.module || StrContains(file, "/compat")) continue;
    // An older mismatch was reported by the apply, as a fault of the host.
    if (!ChangedAfter(file, live->created_at()) &&
        !ChangedAfter(cache.at(soname), live->created_at()))
      continue;
    change.libraries = version;
    change.files.push_back(file);
  }
  if (change.files.empty()) return std::nullopt;
  return change;
}

void AddOutsideDrift(const Layout& layout, const Records& records, v1::Report& report) {
  for (const v1::Check& check : report.checks()) {
    if (check.result() != v1::Check::FAIL) continue;
    if (check.id() == CheckId::kLoaderCache)
      AddDriftAsCause(check, FindingId::kLoaderShadowed, FindingId::kDriftLoader,
                      "is not as gpuform left it", report);
    if (check.id() == CheckId::kServiceEnvironment)
      AddDriftAsCause(check, FindingId::kServiceEnvironment, FindingId::kDriftService,
                      "is not as it was verified", report);
  }
  const auto change = FindDriverChange(layout, records);
  if (!change) return;
  v1::Finding finding = MakeFinding(
      v1::Finding::ERROR, FindingId::kDriverMismatch, kDriverSubject,
      Format("the driver's libraries became {} under the loaded module {}", change->libraries,
             change->module),
      "Running processes keep working, but a restarted service will not come back.",
      ManagesDriver(records.LiveStack())
          ? "Run `gpuform repair`, which puts the stack's driver back."
          : "Drain the host and reboot it, or apply the playbook with `driver: {version: " +
                change->libraries + "}`, which also holds the packages against upgrades.");
  // Drift cannot be waived, so the waivers are tried on the fault first.
  ApplyWaivers(records.node.accept(), finding);
  if (!finding.waived().empty()) {
    *report.add_findings() = finding;
    return;
  }
  finding.set_id(Name(FindingId::kDriftDriver));
  AddDrift(finding, report);
}

}  // namespace gpuform::agent
