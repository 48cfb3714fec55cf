#include "controller/watch/alerts.h"

#include "common/catalogue.h"
#include "common/report/json.h"

namespace gpuform::controller {
namespace {

// Hosts that keep coming and going hold an alert back for at most so many times `gather`.
constexpr int kMaxGatherPeriods = 6;
// A change may take long, so a host may be pending for so many times `grace`.
constexpr int kPendingGracePeriods = 15;
// Nothing is resolved on a host that stays unsettled, so its alerts could pile up.
constexpr size_t kMaxAlertsPerHost = 1000;
// One hour.
constexpr int64_t kRememberDepartedFor = 3600000;

// A time in the future shows that the clock was set back, which must not delay an alert by as much.
int64_t Age(int64_t time, int64_t now) { return std::abs(now - time); }

void AddHostToAlert(Alert& alert, const std::string& host, const AlertCondition& condition) {
  const bool is_worse = condition.is_error && !alert.condition.is_error;
  if (alert.hosts.empty() || is_worse) alert.condition = condition;
  alert.hosts.emplace(host, condition.detail);
}

Json StoredAlertJson(const Alert& alert) {
  const AlertCondition& condition = alert.condition;
  return Json::array({condition.kind, condition.id, condition.subject, condition.summary,
                      condition.detail, condition.is_error, alert.hosts, alert.started_at,
                      alert.sent_at, alert.messages});
}

// Throws if `row` has another form.
Alert StoredAlertFrom(const Json& row) {
  const AlertCondition condition = {row.at(0), row.at(1), row.at(2),
                                    row.at(3), row.at(4), row.at(5)};
  return {condition, row.at(6), row.at(7), row.at(8), row.at(9)};
}

}  // namespace

// What one pass over the fleet has found.
struct Alerts::Observation {
  void Add(const std::string& host, const AlertCondition& condition) {
    AddHostToAlert(alerts[condition.Key()], host, condition);
  }

  AlertMap alerts;
  // Hosts that answer, and that it is this process's job to alert about.
  std::set<std::string> heard;
  // Hosts that answer, but were not fully examined.
  std::set<std::string> unsettled;
  std::map<std::string, size_t> alerts_per_host;
};

std::string Alerts::Serialize() const {
  const auto announced = [](const auto& entry) { return StoredAlertJson(entry.second); };
  const auto departed = [](const auto& entry) {
    return Json::array({StoredAlertJson(entry.second.alert), entry.second.at});
  };
  return Json({{"announced", ListOf(announced_, announced)},
               {"unsent", unsent_},
               {"departed", ListOf(departed_, departed)},
               {"resolved", resolved_at_}})
      .dump();
}

bool Alerts::Restore(const std::string& text) {
  announced_.clear();
  departed_.clear();
  unsent_.clear();
  if (text.empty()) return true;
  try {
    const Json json = Json::parse(text);
    for (const Json& row : json.at("announced")) {
      const Alert alert = StoredAlertFrom(row);
      announced_[alert.condition.Key()] = alert;
    }
    for (const Json& row : json.value("departed", Json::array())) {
      const Alert alert = StoredAlertFrom(row.at(0));
      departed_[alert.condition.Key()] = {alert, row.at(1)};
    }
    json.at("unsent").get_to(unsent_);
    json.value("resolved", Json::object()).get_to(resolved_at_);
    return true;
  } catch (const Json::exception&) {
    return false;
  }
}

bool Alerts::Stands(const Alert& alert) const {
  const auto found = announced_.find(alert.condition.Key());
  return found != announced_.end() && found->second.started_at == alert.started_at;
}

bool Alerts::Redo(const Announcement& announcement) {
  const std::string key = announcement.alert.condition.Key();
  const bool fits =
      announcement.follows == 0
          ? !announced_.contains(key)
          : Stands(announcement.alert) && announced_.at(key).messages == announcement.follows;
  if (fits) RecordAnnounced(key, announcement.alert);
  return fits;
}

bool Alerts::FollowInventory(const std::function<bool(const std::string&)>& is_watched,
                             int64_t now) {
  bool moved = false;
  const auto without_hosts = [](Alert alert) {
    alert.hosts.clear();
    return alert;
  };
  for (auto& [key, departure] : departed_) {
    for (const std::string& host : KeysOf(departure.alert.hosts)) {
      if (!is_watched(host)) continue;
      if (!announced_.contains(key)) announced_[key] = without_hosts(departure.alert);
      announced_[key].hosts.insert(departure.alert.hosts.extract(host));
      moved = true;
    }
  }
  // A host that has left the inventory is dropped silently, since nothing was resolved on it.
  for (auto& [key, alert] : announced_) {
    for (const std::string& host : KeysOf(alert.hosts)) {
      if (is_watched(host)) continue;
      if (!departed_.contains(key)) departed_[key].alert = without_hosts(alert);
      departed_[key].alert.hosts.insert(alert.hosts.extract(host));
      departed_[key].at = now;
      moved = true;
    }
  }
  std::erase_if(announced_, [](const auto& entry) { return entry.second.hosts.empty(); });
  std::erase_if(departed_, [&](const auto& entry) {
    return entry.second.alert.hosts.empty() || Age(entry.second.at, now) >= kRememberDepartedFor;
  });
  return moved;
}

void Alerts::ObserveHost(const std::string& host, const HostAssessment& assessment, int64_t now,
                         Observation& seen) {
  const HostOverview& overview = assessment.overview;
  const bool unreachable = overview.state == v1::Report::UNREACHABLE;
  if (!unreachable && overview.state != v1::Report::STATE_UNSPECIFIED) {
    seen.heard.insert(host);
    if (!assessment.settled) seen.unsettled.insert(host);
    for (const AlertCondition& condition : assessment.conditions) {
      const auto known = announced_.find(condition.Key());
      const bool is_announced = known != announced_.end() && known->second.hosts.contains(host);
      if (is_announced || ++seen.alerts_per_host[host] <= kMaxAlertsPerHost) {
        seen.Add(host, condition);
      }
    }
  }
  int64_t lasted = Age(overview.since, now);
  if (const auto excused = excused_at_.find(host); excused != excused_at_.end())
    lasted = std::min(lasted, Age(excused->second, now));
  if (unreachable && lasted >= times_.grace) {
    seen.Add(host, {.kind = kSilentAlert, .detail = overview.why});
  }
  if (overview.state == v1::Report::PENDING && lasted >= kPendingGracePeriods * times_.grace) {
    seen.Add(host,
             {.kind = kFailedAlert, .id = Name(FindingId::kNodePending), .detail = overview.why});
  }
}

void Alerts::CarryOverAnnounced(Observation& seen) {
  // Nothing is resolved on a host that cannot say so. But any answer ends a silence.
  for (const auto& [key, alert] : announced_) {
    AlertCondition condition = alert.condition;
    for (const auto& [host, detail] : alert.hosts) {
      condition.detail = detail;
      const bool cannot_tell = !seen.heard.contains(host) ||
                               (seen.unsettled.contains(host) && condition.kind != kSilentAlert);
      if (cannot_tell) seen.Add(host, condition);
    }
    seen.alerts.try_emplace(key, Alert{alert.condition});
  }
}

Alerts::AlertMap Alerts::Observe(const FleetState& fleet, const SharedHosts& shared, int64_t now) {
  Observation seen;
  for (const auto& [key, alert] : announced_) {
    for (const auto& [host, detail] : alert.hosts) ++seen.alerts_per_host[host];
  }
  fleet.ForEach([&](const Host& host, const HostAssessment& assessment) {
    if (assessment.overview.state == v1::Report::UNREACHABLE && shared.heard_elsewhere(host.name)) {
      excused_at_[host.name] = now;
      return;
    }
    if (!shared.alerted_elsewhere(host.name)) ObserveHost(host.name, assessment, now, seen);
  });
  CarryOverAnnounced(seen);
  return std::move(seen.alerts);
}

Alert Alerts::LastAnnouncement(const std::string& key, int64_t now) const {
  if (const auto found = announced_.find(key); found != announced_.end()) return found->second;
  const auto resolved = resolved_at_.find(key);
  return {.started_at = now, .sent_at = resolved == resolved_at_.end() ? 0 : resolved->second};
}

void Alerts::Announce(const std::string& key, const Alert& before, Alert alert, int64_t now) {
  alert.started_at = before.started_at;
  alert.sent_at = now;
  alert.messages = before.messages + 1;
  unsent_.push_back(AlertMessage(before, alert));
  latest_.push_back({alert, before.messages, unsent_.back()});
  RecordAnnounced(key, std::move(alert));
}

void Alerts::RecordAnnounced(const std::string& key, Alert alert) {
  departed_.erase(key);
  if (alert.hosts.empty()) {
    announced_.erase(key);
    resolved_at_[key] = alert.sent_at;
  } else {
    announced_[key] = std::move(alert);
  }
}

bool Alerts::Update(const FleetState& fleet, const std::set<std::string>& moving, int64_t now,
                    const SharedHosts& shared) {
  for (const std::string& host : moving) excused_at_[host] = now;
  const auto is_watched = [&](const std::string& host) {
    return fleet.Watches(host) || shared.watched_elsewhere(host);
  };
  const bool hosts_moved = FollowInventory(is_watched, now);
  latest_.clear();
  const auto was_pending = std::exchange(pending_, {});
  for (auto& [key, alert] : Observe(fleet, shared, now)) {
    const Alert before = LastAnnouncement(key, now);
    const bool got_worse = alert.condition.is_error && !before.condition.is_error;
    PendingChange change = {KeysOf(alert.hosts), now, now};
    if (!got_worse && change.hosts == KeysOf(before.hosts)) continue;
    if (const auto old = was_pending.find(key); old != was_pending.end()) {
      change.first_at = old->second.first_at;
      if (old->second.hosts == change.hosts) change.last_at = old->second.last_at;
    }
    const bool gathered = Age(change.last_at, now) >= times_.gather ||
                          Age(change.first_at, now) >= kMaxGatherPeriods * times_.gather;
    const bool is_urgent = got_worse || alert.hosts.empty();
    if (gathered && (is_urgent || Age(before.sent_at, now) >= times_.interval)) {
      Announce(key, before, std::move(alert), now);
    } else {
      pending_[key] = std::move(change);
    }
  }
  std::erase_if(resolved_at_,
                [&](const auto& entry) { return Age(entry.second, now) >= times_.interval; });
  return hosts_moved || !latest_.empty();
}

}  // namespace gpuform::controller
