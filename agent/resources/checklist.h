// The checks that the resources ask for, and the phases of a change in which they are run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/catalogue.h"
#include "common/findings.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The moments of a change at which checks are run. `status` runs the last two.
enum class VerifyPhase {
  // The new toolkits, where they were built.
  kStaged,
  // The environments and the units' settings, in a rehearsal: a sandbox that shows the node as it
  // will be after the switch.
  kRehearsed,
  // All of the live stack but the running services.
  kLive,
  // Whether the running services serve.
  kServices,
};

// A check that runs something, such as the compiler. Its pass is kept as evidence, and reused until
// one of its inputs changes.
struct Probe {
  CheckId id;
  std::string subject;
  probe::Request request;
  // A digest of the inputs that the probe cannot list by itself. Evidence is reused only while it
  // stays the same.
  std::string fingerprint;
  // Whether the check is skipped, rather than failed, if only the driver is missing.
  bool may_lack_driver = false;
  // If set, it is called in place of running `request` in a sandbox.
  std::function<probe::Result()> run;
};

// What the resources want verified in one phase.
struct Checklist {
  // Adds a check whose result the resource could tell without running anything.
  void Add(CheckId id, const std::string& subject, v1::Check::Result result,
           const std::string& evidence) {
    settled.push_back(MakeCheck(id, subject, result, evidence));
  }

  // The checks whose results are known already.
  std::vector<v1::Check> settled;
  std::vector<Probe> probes;
};

}  // namespace gpuform::agent
