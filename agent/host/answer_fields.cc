#include "agent/host/answer_fields.h"

#include <nlohmann/json.hpp>

#include "common/field_path.h"
#include "common/json_limits.h"

namespace gpuform::agent {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxQuotedBytes = 200;
// SendHttpRequest reads a mebibyte, with the headers.
constexpr size_t kNearlyCutBytes = 1000 << 10;

std::string JsonText(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Secrets must be hidden before this, since half of one would not be recognised.
std::string CutShort(const std::string& text) {
  const std::string line = Join(Split(text, "\t\r\n"), " ");
  return Printable(line.substr(0, kMaxQuotedBytes)) + (line.size() > kMaxQuotedBytes ? "..." : "");
}

// `key` is the value's own, which may tell that it is a secret.
std::string QuoteValue(const std::string& key, const Json& value, UnitSecrets& secrets) {
  if (value.is_string()) {
    const std::string labelled = key + ": value";
    if (HideSecrets(labelled) != labelled) return "(hidden)";
    // JSON's escapes would disguise a secret, so it is hidden in the plain text.
    return CutShort(JsonText(secrets.Hide(value.get<std::string>())));
  }
  return CutShort(secrets.Hide(JsonText(value)));
}

// Null if `parent` has no such key or index. A negative index counts from the end.
const Json* ChildOf(const Json& parent, const std::string& step) {
  if (parent.is_object()) return parent.contains(step) ? &parent.at(step) : nullptr;
  const bool is_from_end = step.starts_with('-');
  const auto number = ParseNumber(step.substr(is_from_end ? 1 : 0));
  if (!parent.is_array() || !number || *number > parent.size()) return nullptr;
  const size_t index = is_from_end ? parent.size() - *number : *number;
  return index < parent.size() ? &parent.at(index) : nullptr;
}

bool ValueContains(const Json& value, const std::string& part) {
  if (value.is_string()) return StrContains(value.get_ref<const std::string&>(), part);
  return !value.is_null() && StrContains(JsonText(value), part);
}

// Empty if the field holds.
std::string DescribeWrongField(const v1::Service::Field& field, const Json& answer,
                               UnitSecrets& secrets) {
  const Json* value = &answer;
  std::string key;
  for (const std::string& step : ParseFieldPath(field.path()).value_or(Strings())) {
    const Json* child = ChildOf(*value, step);
    if (child == nullptr) {
      return Format("lacks the field {}: there is no '{}' in {}", field.path(), step,
                    QuoteValue(key, *value, secrets));
    }
    value = child;
    key = step;
  }
  if (!field.equals().empty()) {
    const Json wanted = Json::parse(field.equals(), nullptr, false);
    if (*value != wanted) {
      return Format("has {} = {}, not {}", field.path(), QuoteValue(key, *value, secrets),
                    QuoteValue(key, wanted, secrets));
    }
  }
  if (field.contains().empty() || ValueContains(*value, field.contains())) return "";
  return Format("has {} = {}, which lacks {}", field.path(), QuoteValue(key, *value, secrets),
                QuoteValue(key, field.contains(), secrets));
}

}  // namespace

std::string DescribeWrongFields(const v1::Service::Request& request, const std::string& body,
                                UnitSecrets& secrets) {
  if (request.fields().empty()) return "";
  if (const Status limits = CheckJsonLimits(body); !limits.ok())
    return "cannot be read as JSON: " + MessageOf(limits);
  const Json answer = Json::parse(body, nullptr, false);
  if (answer.is_discarded()) {
    if (body.empty()) return "is not JSON: it is empty";
    if (body.size() > kNearlyCutBytes)
      return "is not JSON, or is longer than the 1 MiB that is read";
    return "is not JSON: " + CutShort(secrets.Hide(body));
  }
  Strings faults;
  for (const v1::Service::Field& field : request.fields()) {
    if (std::string fault = DescribeWrongField(field, answer, secrets); !fault.empty())
      faults.push_back(std::move(fault));
  }
  return Join(faults, "; and ");
}

bool IsValidField(const v1::Service::Field& field) {
  const std::string& wanted = field.equals();
  return ParseFieldPath(field.path()) &&
         (wanted.empty() || (CheckJsonLimits(wanted).ok() && Json::accept(wanted)));
}

}  // namespace gpuform::agent
