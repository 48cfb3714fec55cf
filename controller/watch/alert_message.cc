#include "controller/watch/alert_message.h"

#include "common/report/json.h"
#include "common/sha256.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxHostsInText = 8;

Strings HostsOnlyIn(const Alert& one, const Alert& other) {
  Strings hosts = KeysOf(one.hosts);
  std::erase_if(hosts, [&](const std::string& host) { return other.hosts.contains(host); });
  return hosts;
}

std::string SummaryOf(const AlertCondition& condition) {
  if (condition.kind == kSilentAlert) return "the agent is silent";
  if (condition.kind == kRepairAlert) return "automatic repair has failed or backed off";
  return condition.kind == kFailedAlert ? "the stack does not verify" : condition.summary;
}

// In Slack these three characters make mentions and links, and the text quotes what nodes say.
std::string EscapeForSlack(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '&') {
      escaped += "&amp;";
    } else if (c == '<') {
      escaped += "&lt;";
    } else if (c == '>') {
      escaped += "&gt;";
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string HostListText(const Strings& hosts) {
  if (hosts.size() == 1) return hosts[0];
  return Format("{} ({})", Count(hosts.size(), "host"), JoinSome(hosts, kMaxHostsInText));
}

// A line with one host's detail. It names that host if the others' details differ.
std::string DetailLine(const Alert& alert) {
  const std::string& detail = alert.condition.detail;
  const auto differs = [&](const auto& host) { return host.second != detail; };
  const auto example = std::ranges::find_if_not(alert.hosts, differs);
  if (detail.empty() || example == alert.hosts.end()) return "";
  return "\n" + (Any(alert.hosts, differs) ? example->first + ": " : "") + detail;
}

std::string TextOf(const Alert& before, const Alert& after) {
  const std::string summary = SummaryOf(after.condition);
  if (after.hosts.empty()) {
    return Format("Resolved on {}: {}", HostListText(KeysOf(before.hosts)), summary);
  }
  std::string text = Format("{} on {}: {}{}", after.condition.is_error ? "Error" : "Drift",
                            HostListText(KeysOf(after.hosts)), summary, DetailLine(after));
  if (before.hosts.empty()) return text;
  const Strings added = HostsOnlyIn(after, before);
  const Strings resolved = HostsOnlyIn(before, after);
  if (!added.empty()) text += "\nNew on " + HostListText(added);
  if (!resolved.empty()) text += "\nResolved on " + HostListText(resolved);
  return text;
}

const char* StatusNameOf(const Alert& before, const Alert& after) {
  if (after.hosts.empty()) return "resolved";
  return before.hosts.empty() ? "firing" : "updated";
}

}  // namespace

std::string AlertMessage(const Alert& before, const Alert& after) {
  const AlertCondition& condition = after.condition;
  // The same for all of an alert's messages, and new if its cause comes back.
  const std::string id = Sha256Of(Format("{} {}", after.started_at, condition.Key())).substr(0, 16);
  const auto host_json = [](const auto& host) -> Json {
    return {{"host", host.first}, {"detail", OrNull(host.second)}};
  };
  const Json body = {{"schema", 1},
                     {"text", EscapeForSlack(TextOf(before, after))},
                     {"alert", id},
                     {"sequence", after.messages},
                     {"status", StatusNameOf(before, after)},
                     {"kind", condition.kind},
                     {"severity", condition.is_error ? "error" : "warning"},
                     {"id", OrNull(condition.id)},
                     {"subject", OrNull(condition.subject)},
                     {"summary", SummaryOf(condition)},
                     {"hosts", ListOf(after.hosts, host_json)},
                     {"added", HostsOnlyIn(after, before)},
                     {"resolved", HostsOnlyIn(before, after)},
                     {"started_at", Timestamp(after.started_at / 1000)},
                     {"at", Timestamp(after.sent_at / 1000)}};
  return body.dump();
}

std::string RepeatResolvedMessage(const Alert& alert, int64_t now) {
  Json json = Json::parse(
      AlertMessage(alert, {alert.condition, {}, alert.started_at, now, alert.messages + 1}));
  // The usual text would tell people that the fault is gone.
  json["text"] =
      EscapeForSlack(Format("Closed as a repeat of another alert on {}: {}",
                            HostListText(KeysOf(alert.hosts)), SummaryOf(alert.condition)));
  json["repeat"] = true;
  return json.dump();
}

std::string MarkedAsMayRepeat(const std::string& body) {
  Json json = Json::parse(body, nullptr, false);
  if (!json.is_object() || !json["text"].is_string()) return body;
  json["text"] =
      json["text"].get<std::string>() +
      "\ngpuform's database is out of reach or cannot be written, so this alert may come twice";
  json["may_repeat"] = true;
  return json.dump();
}

}  // namespace gpuform::controller
