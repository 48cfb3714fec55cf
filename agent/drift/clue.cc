#include "agent/drift/clue.h"

#include <nlohmann/json.hpp>

#include "common/format.h"

namespace gpuform::agent {

void Clue::Say(const std::string& summary, const std::string& from, const std::string& to) {
  // Hundreds of links may have gone at once.
  constexpr size_t kEnough = 300;
  const auto add = [](std::string& text, const std::string& more) {
    if (!more.empty() && text.size() < kEnough)
      text += (text.empty() ? "" : "; ") + Printable(more);
  };
  add(*drift.mutable_summary(), summary);
  add(*drift.mutable_from(), from);
  add(*drift.mutable_to(), to);
}

void Clue::Edit(v1::Drift::Edit::Action action, const Strings& keys, const std::string& json) {
  v1::Drift::Edit& edit = *drift.add_edits();
  edit.set_action(action);
  for (const std::string& key : keys) edit.add_keys(Printable(key));
  edit.set_value(json);
}

void Clue::Waive(const std::string& id, const std::string& subject) {
  Edit(v1::Drift::Edit::ADD, {"accept"},
       Format(R"({{"id":"{}","subject":{},"reason":"accepted drift"}})", id, JsonString(subject)));
}

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace gpuform::agent
