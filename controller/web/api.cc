#include "controller/web/api.h"

#include "common/logins.h"
#include "common/report/json.h"
#include "common/sha256.h"
#include "controller/watch/drift_json.h"
#include "controller/web/causes.h"

namespace gpuform::controller {
namespace {

constexpr std::string_view kHostsPath = "/api/v1/hosts/";
constexpr size_t kUsualEvents = 50;
constexpr size_t kMaxEvents = 1000;
// A fleet that never stops changing costs the dashboard at most a fifth of a core.
constexpr int kRestPerWork = 4;

WebResponse JsonResponse(const Json& json) {
  Json whole = {{"schema", 1}};
  whole.update(json);
  std::string body = whole.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  return {.headers = {{"Content-Type", "application/json"},
                      {"ETag", Format("\"{}\"", Sha256Of(body).substr(0, 32))}},
          .body = std::move(body)};
}

std::string StateName(v1::Report::State state) {
  return state == v1::Report::STATE_UNSPECIFIED ? "connecting"
                                                : Lower(v1::Report::State_Name(state));
}

// Each of an Ansible inventory's variables is a label, and any local user may be reading.
Variables WithoutSecrets(const Variables& labels) {
  Variables shown;
  for (const auto& [name, value] : labels) {
    if (!SuggestsSecret(name)) shown[name] = HideLogins(value);
  }
  return shown;
}

Json StandingJson(const Host& host, const HostStanding& standing) {
  return {{"host", host.name},
          {"groups", host.groups},
          {"labels", WithoutSecrets(host.labels)},
          {"state", StateName(standing.state)},
          {"since", TimeJson(standing.since)},
          {"why", OrNull(standing.why)},
          {"playbook", OrNull(standing.playbook)},
          {"generation", standing.heard_at == 0 ? Json() : Json(standing.generation)},
          {"drifts", standing.drifts},
          {"breaks", standing.breaks},
          {"held", standing.held}};
}

Json CauseJson(const Cause& cause) {
  return {{"state", StateName(cause.state)},
          {"breaks", cause.breaks},
          {"summary", cause.summary},
          {"consequence", OrNull(cause.consequence)},
          {"hosts", cause.hosts}};
}

Json EventJson(const HostEvent& event) {
  return {{"at", TimeJson(event.at)},
          {"host", event.host},
          {"kind", event.kind},
          {"summary", event.summary}};
}

WebResponse OneHost(const FleetSource& fleet, const std::string& name) {
  Json json;
  fleet.ForEachHost([&](const Host& host, const HostStanding& standing) {
    if (host.name != name) return;
    json = StandingJson(host, standing);
    json["heard_at"] = TimeJson(standing.heard_at);
  });
  if (json.is_null())
    return ErrorResponse(404, Format("the inventory has no host '{}'", Printable(name)));
  const auto state = fleet.StateOf(name);
  json["driver"] = OrNull(state ? state->report().kind().driver() : "");
  json["os"] = OrNull(state ? state->report().kind().os() : "");
  json["report"] = state ? DriftJson(name, *state) : Json();
  json["history"] = ListOf(fleet.History(name, kUsualEvents), EventJson);
  return JsonResponse(json);
}

WebResponse History(const FleetSource& fleet, HttpFields query) {
  const std::optional<uint64_t> most = query.contains("n") ? ParseNumber(query["n"]) : kUsualEvents;
  if (!most || *most == 0 || *most > kMaxEvents)
    return ErrorResponse(400, Format("n must be a number from 1 to {}", kMaxEvents));
  return JsonResponse({{"history", ListOf(fleet.History(query["host"], *most), EventJson)}});
}

WebResponse Rollout(const FleetSource& fleet) {
  const Json rollout = Json::parse(fleet.RolloutJson(), nullptr, false);
  if (rollout.is_discarded()) return ErrorResponse(500, "the rollout cannot be read");
  return JsonResponse({{"rollout", rollout}});
}

}  // namespace

WebResponse ErrorResponse(unsigned status, const std::string& message) {
  WebResponse response = JsonResponse({{"error", message}});
  response.status = status;
  response.headers.erase("ETag");
  return response;
}

WebResponse Api::Answer(const WebRequest& request) {
  const std::string& path = request.path;
  if (path == "/api/v1/fleet") return WholeFleet();
  if (path == "/api/v1/history") return History(fleet_, request.query);
  if (path == "/api/v1/rollout") return Rollout(fleet_);
  if (path.starts_with(kHostsPath)) return OneHost(fleet_, path.substr(kHostsPath.size()));
  return ErrorResponse(404,
                       "no such page; there are /, /metrics, and under /api/v1/ fleet, "
                       "hosts/NAME, history and rollout");
}

WebResponse Api::WholeFleet() {
  const std::lock_guard lock(mutex_);
  const auto began = std::chrono::steady_clock::now();
  // Read first, so that a change during the walk is not taken for one that it saw.
  const uint64_t version = fleet_.Version();
  if (!whole_.body.empty() && (version == version_ || began < fresh_until_)) return whole_;
  Json hosts = Json::array();
  fleet_.ForEachHost([&](const Host& host, const HostStanding& standing) {
    hosts.push_back(StandingJson(host, standing));
  });
  whole_ =
      JsonResponse({{"hosts", std::move(hosts)}, {"causes", ListOf(CausesOf(fleet_), CauseJson)}});
  version_ = version;
  const auto ended = std::chrono::steady_clock::now();
  fresh_until_ = ended + kRestPerWork * (ended - began);
  return whole_;
}

}  // namespace gpuform::controller
