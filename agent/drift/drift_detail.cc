#include "agent/drift/drift_detail.h"

#include <nlohmann/json.hpp>

#include "common/format.h"

namespace gpuform::agent {
namespace {

// Hundreds of links may have gone at once, and nobody would read about each.
constexpr size_t kMaxFieldLength = 300;

void AppendToField(std::string& field, const std::string& text) {
  if (text.empty() || field.size() >= kMaxFieldLength) return;
  if (!field.empty()) field += "; ";
  field += Printable(text);
}

}  // namespace

void DriftDetail::AddSummary(const std::string& text) {
  AppendToField(*drift.mutable_summary(), text);
}

void DriftDetail::AddValues(const std::string& from, const std::string& to) {
  AppendToField(*drift.mutable_from(), from);
  AppendToField(*drift.mutable_to(), to);
}

void DriftDetail::AddEdit(v1::Drift::Edit::Action action, const Strings& keys,
                          const std::string& json) {
  v1::Drift::Edit& edit = *drift.add_edits();
  edit.set_action(action);
  for (const std::string& key : keys) edit.add_keys(Printable(key));
  edit.set_value(json);
}

void DriftDetail::AddWaiverEdit(FindingId id, const std::string& subject) {
  AddEdit(v1::Drift::Edit::ADD, {"accept"},
          Format(R"({{"id":"{}","subject":{},"reason":"accepted drift"}})", Name(id),
                 JsonString(subject)));
}

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace gpuform::agent
