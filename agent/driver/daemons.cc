#include "agent/driver/daemons.h"

#include <array>

#include "agent/host/log.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"

namespace gpuform::agent {
namespace {

// In the order of starting. The driver's own packages bring the first three.
constexpr auto kDriverDaemons = std::to_array<const char*>(
    {kPersistenceDaemon, kFabricManagerUnit, "nvidia-imex.service", "nvidia-powerd.service",
     kMigManagerUnit, "nvidia-mps.service", "nvidia-dcgm.service", "dcgm.service",
     "nvidia-dcgm-exporter.service", "dcgm-exporter.service", "nvidia_gpu_exporter.service",
     "nvsm-core.service", "nvidia-cdi-refresh.path"});
constexpr size_t kOwnDaemons = 3;

// Fabric Manager trains the links of every NVSwitch before it counts as started.
constexpr std::chrono::minutes kDaemonStartDeadline{15};

Strings RunningDaemons() {
  if (!SystemdIsRunning()) return {};
  Strings running;
  for (const char* unit : kDriverDaemons) {
    if (QueryUnitState(unit).value_or(UnitState()).Runs()) running.emplace_back(unit);
  }
  return running;
}

// Such as "enabled", "disabled", "static" or "masked". Empty if there is no such unit.
std::string UnitFileStateOf(const std::string& unit) {
  return std::string(
      Trim(Systemctl({"show", "--property=UnitFileState", "--value", "--", unit}).value_or("")));
}

}  // namespace

bool IsDriverDaemon(const std::string& unit) { return Contains(kDriverDaemons, unit); }

bool IsUnitEnabled(const std::string& unit) {
  return SystemdIsRunning() && UnitFileStateOf(unit) == "enabled";
}

void RecordDriverDaemons(stored::DriverSet& set) {
  const Strings running = RunningDaemons();
  set.mutable_running_units()->Assign(running.begin(), running.end());
  set.clear_enabled_units();
  for (size_t i = 0; i < kOwnDaemons; ++i) {
    if (IsUnitEnabled(kDriverDaemons.at(i))) set.add_enabled_units(kDriverDaemons.at(i));
  }
}

Status StopDriverDaemons(const Strings& spared) {
  Strings running = RunningDaemons();
  std::erase_if(running, [&](auto& unit) { return Contains(spared, unit); });
  for (auto unit = running.rbegin(); unit != running.rend(); ++unit)
    RETURN_IF_ERROR(StopService(*unit));
  return OkStatus();
}

Status EnableDriverDaemons(const stored::DriverSet& set) {
  for (size_t i = 0; i < kOwnDaemons && SystemdIsRunning(); ++i) {
    const char* unit = kDriverDaemons.at(i);
    const bool is_wanted = Contains(set.enabled_units(), unit);
    if (UnitFileStateOf(unit) != (is_wanted ? "disabled" : "enabled")) continue;
    RETURN_IF_ERROR(
        Systemctl({is_wanted ? "enable" : "disable", "--no-reload", "--", unit}).status());
  }
  return OkStatus();
}

Status StartDriverDaemons(const stored::DriverSet& set, bool has_switches) {
  for (const char* unit : kDriverDaemons) {
    if (!Contains(set.running_units(), unit) || !SystemdIsRunning()) continue;
    // A set lists the daemons that it should have, and its packages may lack one.
    if (const std::string state = UnitFileStateOf(unit); state.empty() || state == "masked")
      continue;
    Systemctl({"reset-failed", "--", unit}).IgnoreError();
    const Status started = Systemctl({"start", "--", unit}, kDaemonStartDeadline).status();
    if (started.ok()) continue;
    if (std::string_view(unit) == kFabricManagerUnit && has_switches) {
      return Error(started)
          .In("Fabric Manager does not start")
          .Id(FindingId::kDriverStart)
          .Fix("Read /var/log/fabricmanager.log and `journalctl -u {}` on the node.", unit);
    }
    LogWarning(MessageOf(started));
  }
  return OkStatus();
}

}  // namespace gpuform::agent
