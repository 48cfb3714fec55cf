// A YAML value as the body of a request.
#include <yaml-cpp/yaml.h>

#include "controller/playbook/limits.h"
#include "controller/playbook/yaml.h"

namespace gpuform::controller {
namespace {

constexpr int kDeepest = 32;

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const auto byte = static_cast<uint8_t>(c);
    quoted += byte < ' ' || byte == 0x7f ? Format("\\u{:04x}", byte) : std::string(1, c);
  }
  return quoted + "\"";
}

// As JSON spells a number, such as 0.5 for .5. Empty for anything else.
std::string AsNumber(std::string_view rest) {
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

}  // namespace

void Yaml::AppendJson(int depth, std::string& json) const {
  if (depth > kDeepest || json.size() > limits::kValueBytes) {
    json.resize(limits::kValueBytes + 1);
  } else if (!present()) {
    json += "null";
  } else if (is_scalar()) {
    const std::string text = Text().value_or("");
    const bool plain = node_->Tag() == "?";
    const bool flag = Lower(text) == "true" || Lower(text) == "false";
    const std::string typed = !plain ? "" : flag ? Lower(text) : AsNumber(text);
    // YAML 1.1 reads these as flags, and YAML 1.2 as text.
    if (plain && Contains(Strings{"yes", "no", "on", "off"}, Lower(text))) {
      Complain(
          Format("in a request, {0} could be a flag or text. Write true, false or \"{0}\".", text));
    }
    json += typed.empty() ? Quoted(text) : typed;
  } else if (is_map()) {
    json += '{';
    for (const auto& [key, value] : Pairs()) {
      json += (json.back() == '{' ? "" : ",") + Quoted(*key.Text()) + ":";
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
    Complain("this is too large or too deep to send.");
  } else if (Printable(json) != json) {
    Complain("this text is not UTF-8.");
  }
  return json;
}

}  // namespace gpuform::controller
