#include "controller/web/api.h"

#include "common/redaction.h"
#include "common/report/json.h"
#include "common/report/version_table.h"
#include "common/sha256.h"
#include "controller/watch/drift_json.h"
#include "controller/web/causes.h"

namespace gpuform::controller {
namespace {

constexpr std::string_view kHostsPath = "/api/v1/hosts/";
constexpr size_t kDefaultEvents = 50;
constexpr size_t kMaxEvents = 1000;
// The fleet's answer is reused for so many times as long as it took to make. So a fleet that never
// stops changing costs the dashboard at most a fifth of a core.
constexpr int kReuseFactor = 4;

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
    if (!SuggestsSecret(name)) shown[name] = RedactUrlsIn(value);
  }
  return shown;
}

Json OverviewJson(const Host& host, const HostOverview& overview) {
  return {{"host", host.name},
          {"groups", host.groups},
          {"labels", WithoutSecrets(host.labels)},
          {"state", StateName(overview.state)},
          {"since", TimeJson(overview.since)},
          {"why", OrNull(overview.why)},
          {"playbook", OrNull(overview.playbook)},
          {"generation", overview.heard_at == 0 ? Json() : Json(overview.generation)},
          {"drifts", overview.drifts},
          {"breaks", overview.breaks},
          {"held", overview.held}};
}

// A host's last report may be months old, so it counts only while the host answers.
HostVersions CurrentVersions(const HostOverview& overview) {
  const bool answers =
      overview.state != v1::Report::UNREACHABLE && overview.state != v1::Report::STATE_UNSPECIFIED;
  return answers ? overview.versions : HostVersions();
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

WebResponse HostResponse(const FleetSource& fleet, const std::string& name) {
  Json json;
  fleet.ForEachHost([&](const Host& host, const HostOverview& overview) {
    if (host.name != name) return;
    json = OverviewJson(host, overview);
    json["heard_at"] = TimeJson(overview.heard_at);
  });
  if (json.is_null())
    return ErrorResponse(404, Format("the inventory has no host '{}'", Printable(name)));
  const auto state = fleet.StateOf(name);
  json["driver"] = OrNull(state ? state->report().kind().driver() : "");
  json["os"] = OrNull(state ? state->report().kind().os() : "");
  json["report"] = state ? DriftJson(name, *state) : Json();
  json["history"] = ListOf(fleet.History(name, kDefaultEvents), EventJson);
  return JsonResponse(json);
}

WebResponse HistoryResponse(const FleetSource& fleet, HttpFields query) {
  const std::optional<uint64_t> limit =
      query.contains("n") ? ParseNumber(query["n"]) : kDefaultEvents;
  if (!limit || *limit == 0 || *limit > kMaxEvents)
    return ErrorResponse(400, Format("n must be a number from 1 to {}", kMaxEvents));
  return JsonResponse({{"history", ListOf(fleet.History(query["host"], *limit), EventJson)}});
}

WebResponse RolloutResponse(const FleetSource& fleet) {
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
  if (path == "/api/v1/fleet") return FleetResponse();
  if (path == "/api/v1/history") return HistoryResponse(fleet_, request.query);
  if (path == "/api/v1/rollout") return RolloutResponse(fleet_);
  if (path.starts_with(kHostsPath)) return HostResponse(fleet_, path.substr(kHostsPath.size()));
  return ErrorResponse(404,
                       "no such page; there are /, /metrics, and under /api/v1/ fleet, "
                       "hosts/NAME, history and rollout");
}

WebResponse Api::FleetResponse() {
  const std::lock_guard lock(mutex_);
  const auto began = std::chrono::steady_clock::now();
  // The version is read first, so that a change during the loop below makes this answer stale.
  const uint64_t version = fleet_.Version();
  if (!cached_fleet_.body.empty() && (version == cached_version_ || began < reuse_until_))
    return cached_fleet_;
  Json hosts = Json::array();
  std::vector<NamedVersions> versions;
  fleet_.ForEachHost([&](const Host& host, const HostOverview& overview) {
    hosts.push_back(OverviewJson(host, overview));
    versions.push_back({host.name, CurrentVersions(overview)});
  });
  cached_fleet_ = JsonResponse({{"hosts", std::move(hosts)},
                                {"causes", ListOf(CausesOf(fleet_), CauseJson)},
                                {"table", VersionTableJson(GroupByVersions(versions))}});
  cached_version_ = version;
  const auto ended = std::chrono::steady_clock::now();
  reuse_until_ = ended + kReuseFactor * (ended - began);
  return cached_fleet_;
}

}  // namespace gpuform::controller
