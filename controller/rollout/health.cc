#include "controller/rollout/health.h"

#include <set>

#include "common/findings.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {
bool ShowsServiceDown(const v1::Check& check) {
  return InfoOf(check).shows_serving &&
         (check.result() == v1::Check::FAIL || check.result() == v1::Check::UNKNOWN);
}

HostHealth HealthFromStatus(const v1::Report& status, const rollout::Member& member,
                            AgentClient& agent) {
  if (status.plan().busy() || status.plan().needs_recovery())
    return {Health::kPresumedDown, FirstError(status)};
  std::set<std::string> checked_units;
  // The units that do not serve, each with the reason.
  std::map<std::string, std::string> down_units;
  for (const v1::Check& check : status.checks()) {
    if (InfoOf(check).shows_serving) checked_units.insert(check.subject());
    if (ShowsServiceDown(check)) down_units.emplace(check.subject(), check.evidence());
  }
  // A bystander's units are only a guess, so they are used only if its own playbook has none.
  const bool needs_doctor = !member.request().empty() || checked_units.empty();
  v1::DoctorRequest unmanaged;
  unmanaged.set_read_only(true);
  for (const std::string& unit : member.units()) {
    if (needs_doctor && unit.ends_with(".service") && !checked_units.contains(unit))
      unmanaged.add_units(unit);
  }
  if (!unmanaged.units().empty()) {
    const v1::Report seen = agent.Doctor(unmanaged).value_or(v1::Report());
    for (const v1::ServiceHealth& service : seen.services()) {
      checked_units.insert(service.name());
      if (service.serving().word() == v1::ServiceHealth::Answer::NO)
        down_units.emplace(service.name(), service.serving().why());
    }
  }
  if (down_units.empty()) return {};
  return {down_units.size() < checked_units.size() ? Health::kPartlyServing : Health::kDown,
          Format("{}: {}", down_units.begin()->first, down_units.begin()->second)};
}

std::optional<HostHealth> ReservedElsewhere(const v1::Report& status, const v1::RecordsMark& own) {
  const v1::RecordsMark& theirs = status.records();
  // A copy of a state folder has the id of the original, but none of its later rollouts.
  const bool is_own = theirs.id() == own.id() && (own.shared() || theirs.place() == own.place());
  if (!status.reserved() || is_own) return std::nullopt;
  return HostHealth{Health::kPresumedDown,
                    Format("a rollout that is recorded in {} has it", Printable(theirs.place()))};
}

HostHealth HealthFromError(const Status& error) {
  // An agent that is too old cannot be asked, and its host may be down.
  if (IdOf(error) == FindingId::kAgentVersion) return {Health::kPresumedDown, MessageOf(error)};
  return {absl::IsUnavailable(error) ? Health::kDown : Health::kUnknown, MessageOf(error)};
}

bool IsFitToServe(const v1::Report& status) {
  return status.state() == v1::Report::VERIFIED || status.state() == v1::Report::UNMANAGED ||
         OnlyAwaitsRestart(status);
}

}  // namespace gpuform::controller
