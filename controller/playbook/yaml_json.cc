// Yaml::AsJson, which turns a YAML value into the body of a smoke request.
#include <yaml-cpp/yaml.h>

#include "controller/playbook/limits.h"
#include "controller/playbook/yaml.h"

namespace gpuform::controller {
namespace {

constexpr int kMaxJsonDepth = 32;

std::string JsonString(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const auto byte = static_cast<uint8_t>(c);
    quoted += byte < ' ' || byte == 0x7f ? Format("\\u{:04x}", byte) : std::string(1, c);
  }
  return quoted + "\"";
}

// Returns a YAML number in JSON's syntax, such as 0.5 for .5. Empty if the text is not a number.
std::string JsonNumber(std::string_view rest) {
  const auto take = [&](std::string_view among, size_t most = std::string_view::npos) {
    const std::string taken(rest.substr(0, std::min(most, rest.find_first_not_of(among))));
    rest.remove_prefix(taken.size());
    return taken;
  };
  constexpr std::string_view kDigits = "0123456789";
  std::string number = take("+-", 1) == "-" ? "-" : "";
  const std::string whole = take(kDigits);
  const bool dot = !take(".", 1).empty();
  const std::string fraction = take(kDigits);
  // 007 is more likely a name than a number.
  if ((whole + fraction).empty() || (whole.size() > 1 && whole[0] == '0')) return "";
  number += whole.empty() ? "0" : whole;
  if (dot) number += "." + (fraction.empty() ? "0" : fraction);
  if (!take("eE", 1).empty()) {
    number += "e" + take("+-", 1);
    const std::string exponent = take(kDigits);
    if (exponent.empty()) return "";
    number += exponent;
  }
  return rest.empty() ? number : "";
}

std::string ScalarAsJson(const Yaml& value, bool unquoted) {
  const std::string text = value.Text().value_or("");
  if (!unquoted) return JsonString(text);
  std::string lower = Lower(text);
  if (lower == "true" || lower == "false") return lower;
  // YAML 1.1 reads these as flags, and YAML 1.2 as text.
  if (Contains(Strings{"yes", "no", "on", "off"}, lower)) {
    value.AddError(
        Format("in a request, {0} could be a flag or text. Write true, false or \"{0}\".", text));
  }
  const std::string number = JsonNumber(text);
  return number.empty() ? JsonString(text) : number;
}

}  // namespace

void Yaml::AppendJson(int depth, std::string& json) const {
  if (depth > kMaxJsonDepth || json.size() > limits::kValueBytes) {
    // AsJson reports any result of this size as too large or too deep.
    json.resize(limits::kValueBytes + 1);
  } else if (!present()) {
    json += "null";
  } else if (is_scalar()) {
    json += ScalarAsJson(*this, /*unquoted=*/node_->Tag() == "?");
  } else if (is_map()) {
    json += '{';
    for (const auto& [key, value] : Pairs()) {
      json += (json.back() == '{' ? "" : ",") + JsonString(key.Text().value_or("")) + ":";
      value.AppendJson(depth + 1, json);
    }
    json += '}';
  } else {
    json += '[';
    for (const YAML::Node& item : *node_) {
      if (json.back() != '[') json += ',';
      Child(item).AppendJson(depth + 1, json);
    }
    json += ']';
  }
}

std::string Yaml::AsJson() const {
  std::string json;
  AppendJson(0, json);
  if (json.size() > limits::kValueBytes) {
    AddError("this is too large or too deep to send.");
  } else if (Printable(json) != json) {
    AddError("this text is not UTF-8.");
  }
  return json;
}

}  // namespace gpuform::controller
