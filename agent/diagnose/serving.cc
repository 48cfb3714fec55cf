#include "agent/diagnose/serving.h"

#include "common/text.h"

namespace gpuform::agent {
namespace {

constexpr uint32_t kDefaultUptimeSeconds = 30;
// Restarts that are further apart are no loop. A large model takes about this long to load.
constexpr uint32_t kMaxLoopIntervalSeconds = 20 * 60;

// A unit that answers is forgiven one more restart. A loop is over once a run has lasted twice as
// long as those before it did.
bool IsInRestartLoop(const facts::Subject::Unit& unit, bool is_ready) {
  if (unit.restarts() < (is_ready ? 3 : 2)) return false;
  const uint32_t interval = unit.restart_interval_seconds();
  if (interval == 0) return unit.age_seconds() < MinimumUptime().count();
  return interval <= kMaxLoopIntervalSeconds && unit.age_seconds() <= 2 * interval;
}

// A unit that leaves its container to the engine stays active when that ends. One that has no name
// cannot be looked for, and a job beside a server that runs is expected to end.
const facts::Container* ContainerThatIsGone(const facts::Subject& subject) {
  const bool some_run =
      Any(subject.containers(), [](auto& one) { return one.gets_gpus() && one.has_pid(); });
  for (const facts::Container& container : subject.containers()) {
    const bool is_gone = container.is_detached() && container.gets_gpus() && !container.has_pid() &&
                         !container.name().empty() && !container.has_why_unknown();
    if (is_gone && !(container.may_end() && some_run)) return &container;
  }
  return nullptr;
}

}  // namespace

std::chrono::seconds MinimumUptime() {
  return std::chrono::seconds(
      ParseNumber(Environment("GPUFORM_WATCH_SECONDS")).value_or(kDefaultUptimeSeconds));
}

ServingStatus ServingByUnitState(const facts::Subject& subject, bool is_ready) {
  using enum ServingStatus::State;
  const facts::Subject::Unit& unit = subject.unit();
  const std::string& state = unit.active_state();
  // There is no state for a plain process, or where systemd does not run.
  if (state.empty()) {
    if (!subject.has_running()) return {kUnknown, "no systemd can be asked"};
    return {kYes, Format("process {} is running", subject.running().pid())};
  }
  if (unit.sub_state().starts_with("auto-restart"))
    return {kDown, Format("it keeps ending ({}), and systemd starts it again", unit.result())};
  if (state == "failed") return {kDown, Format("it has failed ({})", unit.result())};
  if (state == "inactive")
    return {kStopped, unit.on_demand() ? "it runs only on demand" : "it is stopped"};
  if (state != "active" && state != "reloading") return {kSilent, "it is " + state};
  if (const facts::Container* gone = ContainerThatIsGone(subject); gone != nullptr && !is_ready)
    return {kDown, Format("its container {} does not run", gone->name())};
  if (IsInRestartLoop(unit, is_ready))
    return {kDown, "it keeps ending, and systemd starts it again"};
  if (unit.restarts() > 0 && !is_ready && unit.age_seconds() < MinimumUptime().count())
    return {kUnknown, "it has just ended, and systemd has started it again"};
  return {kYes, "systemd has it running"};
}

std::optional<ServingStatus> ServingByReadiness(const facts::Subject& subject,
                                                const ServiceReply& reply) {
  using enum ServingStatus::State;
  const facts::Subject::Running& running = subject.running();
  if (reply && reply->ok()) return ServingStatus{kYes, **reply};
  if (running.has_silent_port()) {
    return ServingStatus{
        kSilent, Format("nothing of it listens on port {}: it is still starting, or it hangs",
                        running.silent_port())};
  }
  if (reply) return ServingStatus{kDown, MessageOf(reply->status())};
  if (running.has_port())
    return ServingStatus{kYes, Format("it listens on port {}", running.port())};
  return std::nullopt;
}

ServingStatus ServingStatusOf(const facts::Subject& subject, const ServiceReply& reply) {
  using enum ServingStatus::State;
  const std::optional<ServingStatus> readiness = ServingByReadiness(subject, reply);
  ServingStatus run = ServingByUnitState(subject, readiness && readiness->state == kYes);
  if (readiness && (run.state == kYes || run.state == kUnknown)) return *readiness;
  return run;
}

}  // namespace gpuform::agent
