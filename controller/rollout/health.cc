#include "controller/rollout/health.h"

#include <set>

#include "common/findings.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {
namespace {

bool IsServiceCheck(const v1::Check& check) {
  return check.id() == "service.active" || check.id() == "service.ready";
}

}  // namespace

bool ShowsServiceDown(const v1::Check& check) {
  // An older agent gives `unknown` for a unit that is stopped.
  return IsServiceCheck(check) &&
         (check.result() == v1::Check::FAIL || check.result() == v1::Check::UNKNOWN);
}

HostHealth JudgeHealth(const v1::Report& status, const rollout::Member& member,
                       AgentClient& agent) {
  if (status.plan().busy() || status.plan().needs_recovery())
    return {HostHealth::kBusy, FirstError(status)};
  std::set<std::string> judged;
  // Why each unit does not serve.
  std::map<std::string, std::string> down;
  for (const v1::Check& check : status.checks()) {
    if (IsServiceCheck(check)) judged.insert(check.subject());
    if (ShowsServiceDown(check)) down.emplace(check.subject(), check.evidence());
  }
  // The units of a host that is not being changed are a guess, so its own playbook's count instead.
  const bool needs_doctor = !member.request().empty() || judged.empty();
  v1::DoctorRequest unmanaged;
  unmanaged.set_read_only(true);
  for (const std::string& unit : member.units()) {
    if (needs_doctor && unit.ends_with(".service") && !judged.contains(unit))
      unmanaged.add_units(unit);
  }
  if (!unmanaged.units().empty()) {
    const v1::Report seen = agent.Doctor(unmanaged).value_or(v1::Report());
    for (const v1::ServiceHealth& service : seen.services()) {
      judged.insert(service.name());
      if (service.serving().word() == v1::ServiceHealth::Answer::NO)
        down.emplace(service.name(), service.serving().why());
    }
  }
  if (down.empty()) return {};
  return {down.size() < judged.size() ? HostHealth::kServesInPart : HostHealth::kDown,
          Format("{}: {}", down.begin()->first, down.begin()->second)};
}

HostHealth HealthAfterError(const Status& error) {
  return {absl::IsUnavailable(error) ? HostHealth::kDown : HostHealth::kUnknown, MessageOf(error)};
}

bool IsFitToServe(const v1::Report& status) {
  return status.state() == v1::Report::VERIFIED || status.state() == v1::Report::UNMANAGED ||
         OnlyAwaitsRestart(status);
}

}  // namespace gpuform::controller
