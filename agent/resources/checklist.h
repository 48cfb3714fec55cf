// What the resources want verified, and when.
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
  // The environments and the units' settings, in a rehearsal of the switch.
  kRehearsed,
  // All of the live stack but the running services.
  kLive,
  kServices,
};

// A check that runs something, such as the compiler. Its pass is kept as evidence, and reused until
// one of its inputs changes.
struct Probe {
  CheckId id;
  std::string subject;
  probe::Request request;
  // Stands for inputs that the probe cannot list by itself.
  std::string fingerprint;
  // It is skipped, not failed, if all that it lacks is the driver.
  bool may_lack_driver = false;
  // If set, it is run in place of the request.
  std::function<probe::Result()> run;
};

struct Checklist {
  // Adds a check whose result the resource could tell without running anything.
  void Add(CheckId id, const std::string& subject, v1::Check::Result result,
           const std::string& evidence) {
    settled.push_back(MakeCheck(id, subject, result, evidence));
  }

  std::vector<v1::Check> settled;
  std::vector<Probe> probes;
};

}  // namespace gpuform::agent
