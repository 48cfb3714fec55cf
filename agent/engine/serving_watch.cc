#include "agent/engine/serving_watch.h"

#include "agent/host/file_system.h"
#include "agent/host/node_lock.h"
#include "agent/host/systemd.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::seconds kServingCheckInterval{15};

Strings WithoutOtherNames(Strings units) {
  std::erase_if(units, [](auto& unit) { return !IsUnitName(unit) || !unit.ends_with(".service"); });
  return units;
}

}  // namespace

ServingWatch::ServingWatch(const Engine& engine, Strings units)
    : engine_(engine), asked_units_(WithoutOtherNames(std::move(units))) {}

bool ServingWatch::HasNews() {
  bool news = false;
  if (std::chrono::steady_clock::now() >= check_at_) {
    const std::set<std::string> down = CheckUnits();
    news = std::exchange(down_units_, down) != down;
    check_at_ = std::chrono::steady_clock::now() + kServingCheckInterval;
  }
  const std::string stamp = QuickStamp();
  return std::exchange(quick_stamp_, stamp) != stamp || news;
}

std::string ServingWatch::QuickStamp() const {
  const Layout& layout = engine_.layout();
  std::string stamp = Format("{} {} {}", NodeLock::CheckFree(layout.LockFile()).ok(),
                             StampOf(layout.LockFile()), StampOf(layout.ReservationFile()));
  std::set<std::string> units = own_units_;
  units.insert(asked_units_.begin(), asked_units_.end());
  for (const std::string& unit : units) {
    stamp += " " + ReadLink(InvocationLink(layout.root, unit)).value_or("");
  }
  return stamp;
}

std::set<std::string> ServingWatch::CheckUnits() {
  const v1::Report status = engine_.Check(/*anew=*/false);
  if (status.plan().busy()) return down_units_;
  std::set<std::string> down;
  own_units_.clear();
  for (const v1::Check& check : status.checks()) {
    if (!InfoOf(check).shows_serving) continue;
    own_units_.insert(check.subject());
    if (check.result() != v1::Check::PASS) down.insert(check.subject());
  }
  v1::DoctorRequest others;
  others.set_read_only(true);
  for (const std::string& unit : asked_units_) {
    if (!own_units_.contains(unit)) others.add_units(unit);
  }
  if (others.units().empty()) return down;
  const v1::Report seen = engine_.Doctor({others}).value_or(v1::Report());
  for (const v1::ServiceHealth& service : seen.services()) {
    if (service.serving().word() == v1::ServiceHealth::Answer::NO) down.insert(service.name());
  }
  return down;
}

}  // namespace gpuform::agent
