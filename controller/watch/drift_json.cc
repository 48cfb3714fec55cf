#include "controller/watch/drift_json.h"

#include "common/report/json.h"

namespace gpuform::controller {
namespace {

Json OneDriftJson(const v1::Drift& drift) {
  return {{"id", drift.id()},
          {"subject", drift.subject()},
          {"summary", drift.summary()},
          {"from", OrNull(drift.from())},
          {"to", OrNull(drift.to())},
          {"changed_at", TimeJson(drift.changed_at())},
          {"noticed_at", TimeJson(drift.noticed_at())},
          {"by", OrNull(drift.by())},
          {"diagnosed", drift.diagnosed()},
          {"consequence", OrNull(drift.consequence())},
          {"breaks", drift.breaks()},
          {"affects", StringList(drift.affects())},
          {"repairable", drift.repairable()},
          {"paths", StringList(drift.paths())},
          {"path_count", drift.path_count()}};
}

Json EventJson(const v1::DriftEvent& event) {
  return {{"at", TimeJson(event.at())},
          {"kind", Lower(v1::DriftEvent::Kind_Name(event.kind()))},
          {"summary", event.summary()}};
}

Json HoldJson(const v1::Hold& hold) {
  return {{"until", TimeJson(hold.until())},
          {"actor", hold.actor()},
          {"reason", OrNull(hold.reason())}};
}

Json GpuJson(const v1::NodeState::Gpu& gpu) {
  return {{"model", gpu.model()}, {"capability", gpu.capability()}, {"bus_id", gpu.bus_id()}};
}

}  // namespace

Json TimeJson(int64_t milliseconds) {
  return milliseconds == 0 ? Json() : Json(Timestamp(milliseconds / 1000));
}

Json DriftJson(const std::string& host, const v1::NodeState& state) {
  Json json = RenderJson({{host, state.report()}})["hosts"][0];
  json["drifts"] = ListOf(state.drifts(), OneDriftJson);
  json["events"] = ListOf(state.events(), EventJson);
  json["policy"] = nullptr;
  if (state.report().state() != v1::Report::UNREACHABLE) {
    json["policy"] = {{"action", state.policy().repair() ? "repair" : "report"},
                      {"restart", state.policy().restart()}};
  }
  json["hold"] = state.has_hold() ? HoldJson(state.hold()) : Json();
  json["repair_trouble"] = OrNull(state.repair_trouble());
  json["watch_trouble"] = OrNull(state.watch_trouble());
  // Here `gpus` was released as the GPUs that work. Scripts may count it, so the report's list,
  // which has the lost ones too, gets another key.
  Json health = std::move(json["gpus"]);
  json["gpu_health"] = std::move(health);
  json["gpus"] = ListOf(state.gpus(), GpuJson);
  return json;
}

}  // namespace gpuform::controller
