// The faults of the GPUs themselves. Like those of faults.h, these functions are pure. The doctor,
// a status and a change all judge the GPUs through them.
#pragma once

#include <optional>

#include "agent/diagnose/finding_set.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// The subject of what concerns all GPUs.
inline constexpr char kAllGpus[] = "the GPUs";

// Finds gpu.health and gpu.fabric in NVML's answer, and gpu.xid in the kernel's log. It adds their
// checks, and the report's `gpus` and `xids`. The check gpu.health also fails for errors that were
// added since `mark`.
void FindHealthFaults(const probe::Gpus& gpus, int mark, FindingSet& findings);

// The part of that which finds gpu.xid. An Xid that asks for a reboot is an error. One that asks
// for less may have been dealt with since, which the log does not tell.
void FindXids(const probe::Gpus& gpus, FindingSet& findings);
// The finding for one Xid.
v1::Finding ExplainXid(const v1::Xid& xid, Severity severity, const probe::Gpus& gpus);

// Judges the GPUs by how they were `before`. An error that they had then is marked as preexisting.
// What they have lost since is an error, and so is each new Xid that is not harmless or a
// program's.
FindingSet CompareGpus(const probe::Gpus& before, const probe::Gpus& now);

// Finds gpu.settings.
void FindSettingFaults(const probe::Gpus& gpus, FindingSet& findings);
// Says which of the host's settings could break copies between the GPUs, or "".
std::string SettingsAgainstPeers(const probe::Gpus& gpus);

// Finds driver.old for the kernel modules, driver.mismatch, driver.reboot, and gpu.fabric where
// NVML does not know the fabric. `module_fault` is from FindKernelModuleFault.
void FindDriverFaults(const facts::Machine& machine, const std::optional<std::string>& module_fault,
                      FindingSet& findings);

// Returns `fix`. In a container, whose driver is its host's, it also says where to apply it.
std::string FixOnHost(bool is_in_container, const std::string& fix);

// Whether NVML has said that some GPU is behind an NVSwitch.
bool NvmlKnowsFabric(const probe::Gpus& gpus);

}  // namespace gpuform::agent
