// The faults of containers and of CDI specs. As in faults.h, each function is pure.
#pragma once

#include "agent/diagnose/finding_set.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// "Docker" or "Podman".
std::string EngineOf(const facts::Container& container);

// Finds container.cdi in the host's specs, whether or not a unit uses them.
void FindCdiFaults(const facts::Machine& machine, FindingSet& findings);

// Finds container.cdi in the devices that a container of `unit` names.
void FindCdiFaultsOf(const facts::Subject& unit, const facts::Container& container,
                     const probe::Gpus& gpus, FindingSet& findings);

// Finds what would keep a container of `unit` from starting, or from using the GPUs:
// container.image, .toolkit and .cdi, and driver.old. `inside` is what its server needs, where that
// was read. The playbook names a unit that `is_managed`, so its start must not depend on a
// download.
void FindContainerFaults(const facts::Subject& unit, const facts::Container& container,
                         const facts::Workload& inside, const probe::Gpus& gpus, bool is_managed,
                         FindingSet& findings);

// For what was found in a running container whose next start has other settings, which may be the
// very cure: makes warnings of the errors, and skips the checks that did not pass.
void TreatAsGuesses(FindingSet& findings);

// Adds container.loose for a running container that belongs to no unit.
void ReportLooseContainer(const facts::Container& container, FindingSet& findings);

}  // namespace gpuform::agent
