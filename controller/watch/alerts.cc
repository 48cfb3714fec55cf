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

// A time in the future shows that the clock was set back, which must not delay an alert by as much.
int64_t Age(int64_t time, int64_t now) { return std::abs(now - time); }

void AddHostToAlert(Alert& alert, const std::string& host, const AlertCondition& condition) {
  const bool is_worse = condition.is_error && !alert.condition.is_error;
  if (alert.hosts.empty() || is_worse) alert.condition = condition;
  alert.hosts.emplace(host, condition.detail);
}

}  // namespace

// What one pass over the fleet has found.
struct Alerts::Observation {
  void Add(const std::string& host, const AlertCondition& condition) {
    AddHostToAlert(alerts[condition.Key()], host, condition);
  }

  AlertMap alerts;
  std::set<std::string> watched;
  // Hosts that do not answer, or have not been tried yet.
  std::set<std::string> unheard;
  // Hosts that answer, but were not fully examined.
  std::set<std::string> unsettled;
  std::map<std::string, size_t> alerts_per_host;
};

std::string Alerts::Serialize() const {
  const auto alert_json = [](const AlertMap::value_type& entry) {
    const Alert& alert = entry.second;
    const AlertCondition& condition = alert.condition;
    return Json::array({condition.kind, condition.id, condition.subject, condition.summary,
                        condition.detail, condition.is_error, alert.hosts, alert.started_at,
                        alert.sent_at, alert.messages});
  };
  return Json({{"announced", ListOf(announced_, alert_json)}, {"unsent", unsent_}}).dump();
}

bool Alerts::Restore(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    for (const Json& row : json.at("announced")) {
      const AlertCondition condition = {row.at(0), row.at(1), row.at(2),
                                        row.at(3), row.at(4), row.at(5)};
      announced_[condition.Key()] = {condition, row.at(6), row.at(7), row.at(8), row.at(9)};
    }
    json.at("unsent").get_to(unsent_);
    return true;
  } catch (const Json::exception&) {
    return false;
  }
}

void Alerts::ObserveHost(const std::string& host, const HostAssessment& assessment, int64_t now,
                         Observation& seen) {
  const HostOverview& overview = assessment.overview;
  const bool unreachable = overview.state == v1::Report::UNREACHABLE;
  seen.watched.insert(host);
  if (unreachable || overview.state == v1::Report::STATE_UNSPECIFIED) {
    seen.unheard.insert(host);
  } else {
    if (!assessment.settled) seen.unsettled.insert(host);
    for (const AlertCondition& condition : assessment.conditions) {
      const auto known = announced_.find(condition.Key());
      const bool is_announced = known != announced_.end() && known->second.hosts.contains(host);
      if (is_announced || ++seen.alerts_per_host[host] <= kMaxAlertsPerHost) {
        seen.Add(host, condition);
      }
    }
  }
  // Time that the host spent in a rollout's hands does not count.
  const int64_t lasted = std::min(Age(overview.since, now), Age(last_moving_at_[host], now));
  if (unreachable && lasted >= times_.grace) {
    seen.Add(host, {.kind = kSilentAlert, .detail = overview.why});
  }
  if (overview.state == v1::Report::PENDING && lasted >= kPendingGracePeriods * times_.grace) {
    seen.Add(host,
             {.kind = kFailedAlert, .id = Name(FindingId::kNodePending), .detail = overview.why});
  }
}

void Alerts::CarryOverAnnounced(Observation& seen) {
  // A host that has left the inventory is dropped silently, since nothing was resolved on it.
  for (auto& [key, alert] : announced_) {
    std::erase_if(alert.hosts, [&](auto& host) { return !seen.watched.contains(host.first); });
  }
  std::erase_if(announced_, [](const auto& entry) { return entry.second.hosts.empty(); });
  // Nothing is resolved on a host that cannot say so. But any answer ends a silence.
  for (const auto& [key, alert] : announced_) {
    AlertCondition condition = alert.condition;
    for (const auto& [host, detail] : alert.hosts) {
      condition.detail = detail;
      const bool cannot_tell = seen.unheard.contains(host) ||
                               (seen.unsettled.contains(host) && condition.kind != kSilentAlert);
      if (cannot_tell) seen.Add(host, condition);
    }
    seen.alerts.try_emplace(key, Alert{alert.condition});
  }
}

Alerts::AlertMap Alerts::Observe(const FleetState& fleet, int64_t now) {
  Observation seen;
  for (const auto& [key, alert] : announced_) {
    for (const auto& [host, detail] : alert.hosts) ++seen.alerts_per_host[host];
  }
  fleet.ForEach([&](const Host& host, const HostAssessment& assessment) {
    ObserveHost(host.name, assessment, now, seen);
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
  if (alert.hosts.empty()) {
    announced_.erase(key);
    resolved_at_[key] = now;
  } else {
    announced_[key] = std::move(alert);
  }
}

bool Alerts::Update(const FleetState& fleet, const std::set<std::string>& moving, int64_t now) {
  for (const std::string& host : moving) last_moving_at_[host] = now;
  const size_t unsent_before = unsent_.size();
  const auto was_pending = std::exchange(pending_, {});
  for (auto& [key, alert] : Observe(fleet, now)) {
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
  return unsent_.size() != unsent_before;
}

}  // namespace gpuform::controller
