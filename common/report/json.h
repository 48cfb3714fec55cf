// Small pieces from which gpuform's JSON is built.
#pragma once

#include <nlohmann/json.hpp>

#include "common/report/reports.h"

namespace gpuform {

// A JSON array of `convert(item)` for each item. It is [] and never null when there are none.
template <typename Items, typename Convert>
Json ListOf(const Items& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

inline Json StringList(const google::protobuf::RepeatedPtrField<std::string>& texts) {
  return Strings(texts.begin(), texts.end());
}

// JSON's null for an empty string.
inline Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace gpuform
