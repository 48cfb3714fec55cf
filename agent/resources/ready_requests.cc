// Refuses to start a service whose new `ready` request another server answers. The service would
// pass for verified while it fails to open its port.
#include "agent/host/service_control.h"
#include "agent/inspect/processes.h"
#include "agent/resources/resource.h"
#include "agent/resources/units.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::seconds kOtherServerDeadline{5};

// Whether the answers on the port of `taker` come, directly or by a proxy, from a unit that the
// change stops, and that will not be back on that port.
bool IsFreedFor(const NodePlan& plan, const v1::Service& taker) {
  const uint32_t port = PortOfService(taker);
  return Any(plan.state.services, [&](const ServiceState& one) {
    const std::string& unit = one.spec.unit();
    const bool was_asked_there = Any(plan.snapshot().live_stack.services(), [&](auto& old) {
      return old.unit() == unit && PortOfService(old) == port;
    });
    const bool keeps_port = unit != taker.unit() && one.stays && PortOfService(one.spec) == port;
    return plan.Interrupts(unit) && !keeps_port &&
           (was_asked_there || Contains(one.subject.running().ports(), port));
  });
}

// The unit or the process that listens on `port`.
std::string DescribeListener(uint32_t port) {
  for (const RunningProcess& process : ListProcesses()) {
    facts::Subject::Running running;
    ReadPorts({process.pid}, {.number = port}, running);
    if (running.port() != port && !Contains(running.ports(), port)) continue;
    return process.unit.empty() ? Format("process {} ({})", process.pid, process.program)
                                : process.unit;
  }
  return "another server";
}

Status RequireOwnAnswers(NodePlan& plan) {
  if (plan.intent().Restores()) return OkStatus();
  for (const stored::Restart& restart : plan.state.restarts) {
    const v1::Service& spec = restart.service();
    if (!HasCommand(spec) || !spec.has_ready() || spec.ready().url() == restart.old_ready().url())
      continue;
    // The answer may be that of the unit's own last run, by a proxy.
    if (restart.was_running() && restart.old_ready().url().empty()) continue;
    const uint32_t port = PortOfService(spec);
    UnitSecrets secrets(spec.unit());
    if (IsFreedFor(plan, spec) ||
        !SendServiceRequest(spec.ready(), kOtherServerDeadline, secrets).ok())
      continue;
    return Refused(
               "{} already answers the `ready` request of {} on port {}, and would go on running",
               DescribeListener(port), spec.unit(), port)
        .Id(FindingId::kServiceUnit)
        .Fix("Stop it, or use another port. To replace a unit, give the service that unit's name.");
  }
  return OkStatus();
}

}  // namespace

Resource ReadyRequestsResource() {
  return {.plan_effects = RequireOwnAnswers, .recheck = RequireOwnAnswers};
}

}  // namespace gpuform::agent
