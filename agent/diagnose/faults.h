// The faults that follow from facts alone. Each function is pure, and adds to `notes`.
#pragma once

#include <optional>
#include <set>

#include "agent/diagnose/failed_checks.h"
#include "agent/diagnose/finding_set.h"
#include "agent/diagnose/serving.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// gpu.health, driver.mismatch, driver.reboot, and driver.old for the kernel modules.
// `required_gpus` is the playbook's constraint on their number, or "".
void FindGpuFaults(const facts::Machine& machine, const std::string& required_gpus,
                   FindingSet& notes);
void FindPackageFaults(const facts::Machine& machine, FindingSet& notes);
// driver.old for `who`, which is built for CUDA `cuda`. `compat` is a forward-compatibility
// driver that it loads, or "".
void FindOldDriver(const facts::Machine& machine, const std::string& who, const std::string& cuda,
                   const std::string& compat, Severity severity, FindingSet& notes);

// A toolkit, and what came of using it. A probe that was not run is unset.
struct ToolkitTrial {
  facts::Toolkit toolkit;
  // Its path under its versioned name, where it has one.
  std::string name;
  std::optional<probe::Result> kernel;
  // With the headers that are lent to it or asked of it.
  std::optional<probe::Result> headers;
  std::optional<probe::Result> nvrtc;
};

// toolkit.link, .incomplete, .mismatch and .host, and header.bridge. `own_links` are the real paths
// of the links that gpuform made.
void FindToolkitFaults(const ToolkitTrial& trial, const facts::Machine& machine, Severity severity,
                       const std::set<std::string>& own_links, FindingSet& notes);
// Whether the host's loader finds the toolkit's libraries, and NVRTC its builtins.
void FindToolkitLoaderFaults(const ToolkitTrial& trial, bool is_default, FindingSet& notes);

// The oldest release with which `compilers` work on these GPUs, and who asks for it.
struct ArchNeed {
  bool IsMetBy(const std::string& version) const;

  std::vector<uint32_t> gpus;
  // Empty unless some package asks for sm_120f.
  std::string family_user;
};
ArchNeed NeedOf(const facts::Workload& workload, const facts::Machine& machine);
// `better` is an installed toolkit that meets the need, or null.
void ReportArch(const ArchNeed& need, const ToolkitTrial& picked, const std::string& rule,
                const ToolkitTrial* better, Severity severity, FindingSet& notes);
void ReportNoCompiler(const facts::Workload& workload, const ToolkitTrial& picked,
                      const ToolkitTrial* better, Severity severity, FindingSet& notes);

// What a subject's compilers need of a toolkit beyond a working nvcc. `others` may lend headers.
void FindUnmetNeeds(const facts::Workload& workload, const ToolkitTrial& trial,
                    const std::vector<ToolkitTrial>& others, const facts::Machine& machine,
                    FindingSet& notes);

// cache.stale and cache.lock. `toolkit` is the one that the subject picks.
void FindCacheFaults(const std::vector<facts::Cache>& caches, const Strings& held_locks,
                     const facts::Toolkit& toolkit, FindingSet& notes);

// service.environment and service.stale.
void FindServiceFaults(const facts::Subject& subject, const facts::Workload& workload,
                       const facts::Machine& machine, FindingSet& notes);

// The three answers. `own` has the subject's notes, and gains service.down; `host` has the
// machine's.
v1::ServiceHealth JudgeService(const facts::Subject& subject, const facts::Machine& machine,
                               const ServiceReply& reply, const FindingSet& host, FindingSet& own);

// Adds a finding for what is unknown, applies the waivers, puts root causes first, and sets the
// state.
void Conclude(const Waivers& waivers, v1::Report& report);

}  // namespace gpuform::agent
