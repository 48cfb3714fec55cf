#include "controller/watch/alerts.h"

#include "common/report/json.h"
#include "common/sha256.h"

namespace gpuform::controller {
namespace {

using Alert = Alerts::Alert;

// Hosts that keep coming and going hold an alert back for at most so many times `gather`.
constexpr int kLongestGathering = 6;
// A change may take long, so a host may be pending for so many times the grace of a silent one.
constexpr int kPendingGraces = 15;
constexpr char kPending[] = "node.pending";
constexpr size_t kHostsInText = 8;
// Nothing is resolved on a host that stays unsettled, so its alerts could pile up.
constexpr size_t kMaxAlertsOfAHost = 1000;

// A time in the future shows that the clock was set back, which must not hold an alert back as far.
int64_t Age(int64_t time, int64_t now) { return std::abs(now - time); }

void AddHost(Alert& alert, const std::string& host, const Trouble& trouble) {
  if (alert.hosts.empty() || (trouble.is_error && !alert.trouble.is_error)) alert.trouble = trouble;
  alert.hosts.emplace(host, trouble.detail);
}

Strings OnlyIn(const Alert& one, const Alert& other) {
  Strings hosts = KeysOf(one.hosts);
  std::erase_if(hosts, [&](const std::string& host) { return other.hosts.contains(host); });
  return hosts;
}

std::string SummaryOf(const Trouble& trouble) {
  if (trouble.kind == kSilentTrouble) return "the agent is silent";
  if (trouble.kind == kRepairTrouble) return "automatic repair has failed or backed off";
  return trouble.kind == kFailedTrouble ? "the stack does not verify" : trouble.summary;
}

// In Slack these three make mentions and links.
std::string ForSlack(const std::string& text) {
  std::string safe;
  for (const char c : text)
    safe += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return safe;
}

std::string Some(const Strings& hosts) {
  if (hosts.size() == 1) return hosts[0];
  return Format("{} ({})", Count(hosts.size(), "host"), JoinSome(hosts, kHostsInText));
}

std::string TextOf(const Alert& before, const Alert& now) {
  const Trouble& trouble = now.trouble;
  if (now.hosts.empty())
    return Format("Resolved on {}: {}", Some(KeysOf(before.hosts)), SummaryOf(trouble));
  std::string text = Format("{} on {}: {}", trouble.is_error ? "Error" : "Drift",
                            Some(KeysOf(now.hosts)), SummaryOf(trouble));
  const auto differs = [&](const auto& host) { return host.second != trouble.detail; };
  const auto example = std::find_if_not(now.hosts.begin(), now.hosts.end(), differs);
  if (!trouble.detail.empty() && example != now.hosts.end()) {
    const std::string where = Any(now.hosts, differs) ? example->first + ": " : "";
    text += "\n" + where + trouble.detail;
  }
  if (before.hosts.empty()) return text;
  if (const Strings added = OnlyIn(now, before); !added.empty()) text += "\nNew on " + Some(added);
  if (const Strings gone = OnlyIn(before, now); !gone.empty())
    text += "\nResolved on " + Some(gone);
  return text;
}

std::string BodyOf(const Alert& before, const Alert& now) {
  const Trouble& trouble = now.trouble;
  const std::string id = Sha256Of(Format("{} {}", now.started_at, trouble.Key())).substr(0, 16);
  const auto host = [](const auto& one) -> Json {
    return {{"host", one.first}, {"detail", OrNull(one.second)}};
  };
  const Json body = {{"schema", 1},
                     {"text", ForSlack(TextOf(before, now))},
                     {"alert", id},
                     {"sequence", now.messages},
                     {"status", now.hosts.empty()      ? "resolved"
                                : before.hosts.empty() ? "firing"
                                                       : "updated"},
                     {"kind", trouble.kind},
                     {"severity", trouble.is_error ? "error" : "warning"},
                     {"id", OrNull(trouble.id)},
                     {"subject", OrNull(trouble.subject)},
                     {"summary", SummaryOf(trouble)},
                     {"hosts", ListOf(now.hosts, host)},
                     {"added", OnlyIn(now, before)},
                     {"resolved", OnlyIn(before, now)},
                     {"started_at", Timestamp(now.started_at / 1000)},
                     {"at", Timestamp(now.sent_at / 1000)}};
  return body.dump();
}

}  // namespace

std::string Alerts::Text() const {
  const auto stored = [](const Table::value_type& entry) {
    const Alert& alert = entry.second;
    const Trouble& trouble = alert.trouble;
    return Json::array({trouble.kind, trouble.id, trouble.subject, trouble.summary, trouble.detail,
                        trouble.is_error, alert.hosts, alert.started_at, alert.sent_at,
                        alert.messages});
  };
  return Json({{"announced", ListOf(announced_, stored)}, {"unsent", unsent_}}).dump();
}

bool Alerts::Restore(const std::string& text) {
  try {
    const Json json = Json::parse(text);
    for (const Json& one : json.at("announced")) {
      const Trouble trouble = {one.at(0), one.at(1), one.at(2), one.at(3), one.at(4), one.at(5)};
      announced_[trouble.Key()] = {trouble, one.at(6), one.at(7), one.at(8), one.at(9)};
    }
    json.at("unsent").get_to(unsent_);
    return true;
  } catch (const Json::exception&) {
    return false;
  }
}

Alerts::Table Alerts::Observe(const Board& board, const std::set<std::string>& moving,
                              int64_t now) {
  for (const std::string& host : moving) excused_at_[host] = now;
  Table seen;
  std::set<std::string> watched;
  std::set<std::string> unheard;
  std::set<std::string> unsettled;
  std::map<std::string, size_t> counts;
  for (const auto& [key, alert] : announced_) {
    for (const auto& [host, detail] : alert.hosts) ++counts[host];
  }
  board.ForEach([&](const Host& host, const HostCondition& condition) {
    const HostStanding& standing = condition.standing;
    const auto add = [&](const Trouble& one) { AddHost(seen[one.Key()], host.name, one); };
    const bool lost = standing.state == v1::Report::UNREACHABLE;
    if (lost || standing.state == v1::Report::STATE_UNSPECIFIED) {
      unheard.insert(host.name);
    } else {
      if (!condition.settled) unsettled.insert(host.name);
      for (const Trouble& one : condition.troubles) {
        const auto known = announced_.find(one.Key());
        const bool is_old = known != announced_.end() && known->second.hosts.contains(host.name);
        if (is_old || ++counts[host.name] <= kMaxAlertsOfAHost) add(one);
      }
    }
    const int64_t lasted = std::min(Age(standing.since, now), Age(excused_at_[host.name], now));
    if (lost && lasted >= times_.grace) add({.kind = kSilentTrouble, .detail = standing.why});
    if (standing.state == v1::Report::PENDING && lasted >= kPendingGraces * times_.grace)
      add({.kind = kFailedTrouble, .id = kPending, .detail = standing.why});
    watched.insert(host.name);
  });
  // That a host is no longer watched resolves nothing.
  for (auto& [key, alert] : announced_)
    std::erase_if(alert.hosts, [&](const auto& host) { return !watched.contains(host.first); });
  std::erase_if(announced_, [](const auto& entry) { return entry.second.hosts.empty(); });
  // Nothing is resolved on a host that cannot say so.
  for (const auto& [key, alert] : announced_) {
    Trouble trouble = alert.trouble;
    for (const auto& [host, detail] : alert.hosts) {
      trouble.detail = detail;
      if (unheard.contains(host) || (unsettled.contains(host) && trouble.kind != kSilentTrouble))
        AddHost(seen[key], host, trouble);
    }
    seen.try_emplace(key, Alert{alert.trouble});
  }
  return seen;
}

bool Alerts::Update(const Board& board, const std::set<std::string>& moving, int64_t now) {
  const size_t had = unsent_.size();
  const auto earlier = std::exchange(differences_, {});
  for (auto& [key, alert] : Observe(board, moving, now)) {
    const auto found = announced_.find(key);
    const Alert before = found != announced_.end()
                             ? found->second
                             : Alert{.started_at = now,
                                     .sent_at = resolved_at_.contains(key) ? resolved_at_[key] : 0};
    const bool worse = alert.trouble.is_error && !before.trouble.is_error;
    Difference difference = {KeysOf(alert.hosts), now, now};
    if (!worse && difference.hosts == KeysOf(before.hosts)) continue;
    if (const auto old = earlier.find(key); old != earlier.end()) {
      difference.first_at = old->second.first_at;
      if (old->second.hosts == difference.hosts) difference.last_at = old->second.last_at;
    }
    const bool gathered = Age(difference.last_at, now) >= times_.gather ||
                          Age(difference.first_at, now) >= kLongestGathering * times_.gather;
    if (!gathered ||
        !(worse || alert.hosts.empty() || Age(before.sent_at, now) >= times_.interval)) {
      differences_[key] = std::move(difference);
      continue;
    }
    alert.started_at = before.started_at;
    alert.sent_at = now;
    alert.messages = before.messages + 1;
    unsent_.push_back(BodyOf(before, alert));
    announced_[key] = alert;
    if (!alert.hosts.empty()) continue;
    announced_.erase(key);
    resolved_at_[key] = now;
  }
  std::erase_if(resolved_at_,
                [&](const auto& one) { return Age(one.second, now) >= times_.interval; });
  return unsent_.size() != had;
}

}  // namespace gpuform::controller
