// The faults that follow from facts alone (see facts.proto). Each function here is pure: it reads
// no file and runs nothing, and adds what it finds to `findings`. So a test of one is a table.
#pragma once

#include <optional>
#include <set>

#include "agent/diagnose/failed_checks.h"
#include "agent/diagnose/finding_set.h"
#include "agent/diagnose/serving.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// The subject of the driver.mismatch that is about Fabric Manager. A reboot does not cure that one.
inline constexpr char kFabricManagerSubject[] = "Fabric Manager";

// Finds the faults of the GPUs and their settings (see gpu_health.h), driver.mismatch,
// driver.reboot, and driver.old for the kernel modules.
// `required_gpus` is the playbook's constraint on their number, or "".
void FindGpuFaults(const facts::Machine& machine, const std::string& required_gpus,
                   FindingSet& findings);

// Finds packages.state.
void FindPackageFaults(const facts::Machine& machine, FindingSet& findings);

// Finds driver.old for `user`, a package or a toolkit that is built for CUDA `cuda`.
// `compat_driver` is the version of a forward-compatibility driver that it loads, or "".
void FindOldDriver(const facts::Machine& machine, const std::string& user, const std::string& cuda,
                   const std::string& compat_driver, Severity severity, FindingSet& findings);

// A toolkit's facts, and the results of the probes that used it. One that was not run is unset.
struct ProbedToolkit {
  // The names under which a finding about the toolkit can meet drift: its own, each link on the way
  // to it, and its real folder.
  Strings Paths() const;

  facts::Toolkit toolkit;
  // Its path under its versioned name, where it has one.
  std::string name;
  // Building a small kernel.
  std::optional<probe::Result> kernel;
  // Building it with the headers that the toolkit borrows, or that a package asks of it.
  std::optional<probe::Result> headers;
  std::optional<probe::Result> nvrtc;
};

// Whether the probe was run, and with that result.
inline bool Passed(const std::optional<probe::Result>& probe) {
  return probe && probe->result() == v1::Check::PASS;
}
inline bool HasFailed(const std::optional<probe::Result>& probe) {
  return probe && probe->result() == v1::Check::FAIL;
}
// Empty if the probe was not run.
inline std::string EvidenceOf(const std::optional<probe::Result>& probe) {
  return probe ? probe->evidence() : "";
}
// Records a probe's result as the check `id`.
void AddProbeCheck(CheckId id, const std::string& subject, const probe::Result& probe,
                   FindingSet& findings);

// Finds toolkit.link, .incomplete, .mismatch and .host, and header.bridge. No finding is worse than
// `max_severity`. `own_links` are the real paths of the header links that gpuform made.
void FindToolkitFaults(const ProbedToolkit& probed, const facts::Machine& machine,
                       Severity max_severity, const std::set<std::string>& own_links,
                       FindingSet& findings);
// The part of that which finds header.bridge.
void FindBridgeFaults(const ProbedToolkit& probed, const facts::Machine& machine,
                      Severity max_severity, const std::set<std::string>& own_links,
                      FindingSet& findings);
// Finds out whether the host's loader reaches the toolkit's libraries, and NVRTC its builtins.
void FindToolkitLoaderFaults(const ProbedToolkit& probed, bool is_default, FindingSet& findings);

// What a toolkit's nvcc must be able to compile for.
struct ArchNeed {
  // True also if `version` is empty, since a guess must not raise an alarm.
  bool IsMetBy(const std::string& version) const;

  // Compute capabilities, as 120 for 12.0.
  std::vector<uint32_t> gpus;
  // The package that asks for the family target sm_120f, if any does.
  std::string family_user;
};
ArchNeed ArchNeedOf(const facts::Workload& workload, const facts::Machine& machine);

// Adds toolkit.arch for `picked`, which does not meet `need`. `rule` says why a service picks it,
// or is "". `better` is an installed toolkit that meets the need, or null.
void ReportUnfitToolkit(const ArchNeed& need, const ProbedToolkit& picked, const std::string& rule,
                        const ProbedToolkit* better, Severity severity, FindingSet& findings);
// Adds toolkit.incomplete for `picked`, which has no nvcc. `workload` must have a compiler.
void ReportMissingNvcc(const facts::Workload& workload, const ProbedToolkit& picked,
                       const ProbedToolkit* better, Severity severity, FindingSet& findings);

// Finds what the packages that compile at run time need of a toolkit besides a working nvcc:
// headers, lib64 and a runtime that loads. `workload` must have a compiler. `others` may lend
// headers.
void FindUnmetNeeds(const facts::Workload& workload, const ProbedToolkit& probed,
                    const std::vector<ProbedToolkit>& others, const facts::Machine& machine,
                    FindingSet& findings);

// Finds cache.stale and cache.lock. `toolkit` is the one that the subject compiles with.
void FindCacheFaults(const std::vector<facts::Cache>& caches, const Strings& held_locks,
                     const facts::Toolkit& toolkit, FindingSet& findings);

// Finds service.environment and service.stale.
void FindServiceFaults(const facts::Subject& subject, const facts::Workload& workload,
                       const facts::Machine& machine, FindingSet& findings);
// The part of that which needs only the unit's own files.
void FindUnitFileFaults(const facts::Subject& subject, FindingSet& findings);

// Says whether a service serves, and whether it would survive a restart and a reboot. `host` has
// the machine's findings. `own` has the service's, and gains service.down if it does not serve.
// Waivers must have been applied to both.
v1::ServiceHealth AssessService(const facts::Subject& subject, const facts::Workload& workload,
                                const facts::Machine& machine, const ServiceReply& reply,
                                const FindingSet& host, FindingSet& own);

// Adds a finding for each unknown check, applies the waivers, puts root causes first, and sets the
// report's state.
void FinishReport(const Waivers& waivers, v1::Report& report);

}  // namespace gpuform::agent
