#include "agent/planning/node_policy.h"

#include <fnmatch.h>
#include <yaml-cpp/emitfromevents.h>
#include <yaml-cpp/yaml.h>

#include <span>
#include <sstream>

#include "absl/strings/str_split.h"
#include "agent/host/identity.h"
#include "agent/host/safe_path.h"
#include "agent/host/systemd.h"
#include "common/folder.h"
#include "common/percent_decode.h"

namespace gpuform::agent {
namespace {

constexpr uint64_t kVersion = 1;
constexpr size_t kMaxPolicyBytes = 256 << 10;

Status InvalidPolicy(const std::string& why) {
  return Refused("the node's policy cannot be used, so nothing may change: {}", Printable(why))
      .Id(FindingId::kPolicyInvalid)
      .Fix("Correct that file on the node, as root. The agent needs no restart.");
}

// YAML::Load would silently drop the rules of a second document, and YAML::LoadAll loops forever on
// some invalid input.
bool HasSecondDocument(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  YAML::Emitter unused;
  YAML::EmitFromEvents sink(unused);
  parser.HandleNextDocument(sink);
  return parser.HandleNextDocument(sink);
}

// The pattern as it is written, and with the links in its fixed start resolved.
Strings Spellings(const std::string& pattern) {
  const size_t wildcard = pattern.find_first_of("*?[");
  const size_t end = wildcard == std::string::npos ? pattern.size() : pattern.rfind('/', wildcard);
  const std::string start = pattern.substr(0, end);
  Strings spellings = {pattern};
  if (start.empty()) return spellings;
  for (const auto& resolved : {ResolveParentSafely(start), ResolveSafely(start)}) {
    if (resolved.ok()) AddOnce(spellings, *resolved + pattern.substr(end));
  }
  return spellings;
}

bool AnyMatches(const Strings& patterns, const std::string& name) {
  // Without escapes: a unit's name may hold a backslash.
  return Any(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
  });
}

// Whether a URL's `path` is below `folder`, however either is escaped. Each name is decoded by
// itself, since to some servers an escaped slash is part of a name.
bool IsBelowUrlFolder(const std::string& path, const std::string& folder) {
  const Strings names = absl::StrSplit(path, '/');
  const Strings start = absl::StrSplit(folder, '/');
  if (names.size() <= start.size()) return false;
  for (size_t i = 0; i < start.size(); ++i) {
    const std::string name = PercentDecode(names[i]);
    if (name != PercentDecode(start[i]) || name == "..") return false;
  }
  // Servers differ in which spellings of ".." they resolve, so none passes. A proxy and the server
  // behind it may each decode once.
  return std::ranges::none_of(std::span(names).subspan(start.size()), [](const std::string& name) {
    return StrContains(PercentDecode(PercentDecode(name)), "..");
  });
}

// Whether `url` is on the server that an entry of `artifacts` names, and below its path.
bool IsAllowedSource(const std::string& entry, const WebUrl& url) {
  const auto allowed = WebUrl::Parse(entry);
  if (!allowed || url.scheme != allowed->scheme || url.port != allowed->port) return false;
  // The brackets of an IPv6 address would be a set of characters in a pattern.
  const bool host_matches = allowed->host.starts_with('[') ? url.host == allowed->host
                                                           : GlobMatches(allowed->host, url.host);
  return host_matches && (allowed->path.empty() || IsBelowUrlFolder(url.path, allowed->path));
}

}  // namespace

// Turns the parsed YAML into a NodePolicy, and stops at the first mistake.
class NodePolicy::Reader {
 public:
  explicit Reader(const std::string& file) { policy_.file_ = file; }

  StatusOr<NodePolicy> Read(const YAML::Node& top) && {
    // The version is checked first, since the unknown keys of a newer file are not mistakes.
    if (!top.IsMap() || !top["version"])
      return InvalidPolicy(Format("{}: it needs the line `version: {}`", policy_.file_, kVersion));
    const uint64_t version = ParseNumber(top["version"].Scalar()).value_or(0);
    if (version > kVersion) {
      return ErrorAt(top["version"],
                     Format("it has version {}, and this agent knows only {}", version, kVersion));
    }
    if (version == 0) return ErrorAt(top["version"], Format("`version` must be {}", kVersion));
    Strings seen;
    for (const auto& entry : top) {
      const std::string& key = entry.first.Scalar();
      if (Contains(seen, key)) return ErrorAt(entry.first, Format("`{}` is given twice", key));
      seen.push_back(key);
      RETURN_IF_ERROR(ReadEntry(entry.first, entry.second));
    }
    return std::move(policy_);
  }

 private:
  static int LineOf(const YAML::Node& node) { return node.Mark().line + 1; }

  Status ErrorAt(const YAML::Node& node, const std::string& what) const {
    return InvalidPolicy(Format("{}:{}: {}", policy_.file_, LineOf(node), what));
  }

  Status ReadEntry(const YAML::Node& key, const YAML::Node& value) {
    const std::string& name = key.Scalar();
    if (name == "version") return OkStatus();
    if (name == "units") return ReadRule(key, value, policy_.units_);
    if (name == "folders") return ReadRule(key, value, policy_.folders_);
    if (name == "packages") return ReadRule(key, value, policy_.packages_);
    if (name == "command_users") return ReadRule(key, value, policy_.command_users_);
    if (name == "artifacts") return ReadRule(key, value, policy_.artifacts_);
    if (name == "driver") return ReadDriverRule(key, value);
    if (name != "read_only") {
      return ErrorAt(
          key, Format("there is no key `{}`. {}", name,
                      SpellingHint(name, {"version", "read_only", "units", "folders", "packages",
                                          "command_users", "driver", "artifacts"})));
    }
    bool read_only = false;
    if (!YAML::convert<bool>::decode(value, read_only))
      return ErrorAt(key, "`read_only` must be true or false");
    if (read_only) policy_.read_only_line_ = LineOf(key);
    return OkStatus();
  }

  Status ReadDriverRule(const YAML::Node& key, const YAML::Node& value) {
    if (!Contains(Strings{"never", "reload", "reboot"}, value.Scalar()))
      return ErrorAt(key, "`driver` must be never, reload or reboot");
    policy_.driver_ = {LineOf(key), {value.Scalar()}};
    return OkStatus();
  }

  Status ReadRule(const YAML::Node& key, const YAML::Node& value, Rule& rule) const {
    rule.line = LineOf(key);
    if (value.IsScalar()) return ReadPattern(key, value, rule);
    if (!value.IsSequence())
      return ErrorAt(key, Format("`{}` must be a list. To allow none, write []", key.Scalar()));
    for (const auto& item : value) RETURN_IF_ERROR(ReadPattern(key, item, rule));
    return OkStatus();
  }

  Status ReadPattern(const YAML::Node& key, const YAML::Node& item, Rule& rule) const {
    std::string text = item.Scalar();
    if (text.empty() || Printable(text) != text)
      return ErrorAt(key, Format("each entry of `{}` must be plain text", key.Scalar()));
    if (key.Scalar() == "folders") {
      const Strings names = Split(text, "/");
      if (text[0] != '/' || Contains(names, "..") || Contains(names, "."))
        return ErrorAt(item, Format("'{}' is not an absolute path without '.' and '..'", text));
      // The root folder becomes "", which FNM_LEADING_DIR matches with every absolute path.
      text = names.empty() ? "" : "/" + Join(names, "/");
    } else if (key.Scalar() == "artifacts") {
      const auto url = WebUrl::Parse(text);
      if (!url || url->has_login || StrContains(text, "?") || StrContains(url->path, "*")) {
        return ErrorAt(item,
                       "each entry of `artifacts` must be an http:// or https:// URL with no login "
                       "or query, and with a * only in its host");
      }
      text = url->WithoutSecrets();
      text.resize(text.find_last_not_of('/') + 1);
    } else if (text.find_first_of(" ,/\n") != std::string::npos) {
      return ErrorAt(item, Format("'{}' is not one name. Write a list as [a, b]", text));
    } else if (key.Scalar() == "units" && !HasUnitType(text)) {
      text += ".service";
    }
    rule.patterns.push_back(text);
    return OkStatus();
  }

  NodePolicy policy_;
};

StatusOr<NodePolicy> NodePolicy::Load(const Layout& layout) {
  const std::string file = FileOf(layout);
  // A dangling link, such as one to an unmounted disk, must not count as having no policy.
  if (!Exists(file) && errno == ENOENT && (IsFolder(Parent(file)) || !Exists(Parent(file))))
    return NodePolicy();
  const auto text = ReadFile(file, kMaxPolicyBytes);
  if (!text.ok()) return InvalidPolicy(MessageOf(text.status()));
  if (const std::string writable = WritableByOthers(file); !writable.empty()) {
    return InvalidPolicy(Format("a user other than root can write {}{}", writable,
                                writable == file ? "" : ", and so replace " + file));
  }
  return Parse(file, *text);
}

StatusOr<NodePolicy> NodePolicy::Parse(const std::string& file, const std::string& text) {
  try {
    if (HasSecondDocument(text))
      return InvalidPolicy(file + ": it has more than one YAML document");
    return Reader(file).Read(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    return InvalidPolicy(
        Format("{}:{}: it is not valid YAML: {}", file, error.mark.line + 1, error.msg));
  }
}

Status NodePolicy::CheckWritable(const std::string& doing) const {
  if (!read_only_line_) return OkStatus();
  return Refused("the node's policy does not let gpuform {}: {}:{} has `read_only: true`", doing,
                 file_, *read_only_line_)
      .Id(FindingId::kPolicyDenied)
      .Fix("Only root on the node can lift that, by editing the file.");
}

Status NodePolicy::CheckUnit(const std::string& unit, const std::string& doing) const {
  if (!units_.line || AnyMatches(units_.patterns, unit)) return OkStatus();
  return Deny(units_, "units", doing);
}

Status NodePolicy::CheckCommand(const Strings& accounts, const std::string& place,
                                const std::string& doing) const {
  if (command_users_.line) {
    const auto is_allowed = [&](auto& name) { return AnyMatches(command_users_.patterns, name); };
    if (std::ranges::all_of(accounts, is_allowed)) return OkStatus();
    return Deny(command_users_, "command_users", doing);
  }
  if (!units_.line && CheckPlace(place, doing).ok()) return OkStatus();
  return Refused(
             "the node's policy does not let gpuform {}: {}:{} limits `{}`, and has no "
             "`command_users`",
             Printable(doing), file_, units_.line.value_or(folders_.line.value_or(0)),
             units_.line ? "units" : "folders")
      .Id(FindingId::kPolicyDenied)
      .Fix("Leave `command` out, or have root on the node add `command_users: [{}]` there.",
           Join(accounts));
}

Status NodePolicy::CheckPackage(const std::string& name, const std::string& doing) const {
  if (!packages_.line || AnyMatches(packages_.patterns, name)) return OkStatus();
  return Deny(packages_, "packages", doing);
}

Status NodePolicy::CheckDriver(const std::string& doing) const {
  const auto refuse = [&](int line, const std::string& why) {
    return Refused("the node's policy does not let gpuform {}: {}:{} {}", doing, file_, line, why)
        .Id(FindingId::kPolicyDenied)
        .Fix(
            "Leave `driver` out, or have root on the node set `driver: reload` or `driver: reboot` "
            "there.");
  };
  if (driver_.line)
    return driver_.patterns[0] == "never" ? refuse(*driver_.line, "has `driver: never`")
                                          : OkStatus();
  for (const auto& [key, rule] :
       {std::pair("packages", &packages_), {"units", &units_}, {"folders", &folders_}}) {
    if (rule->line) return refuse(*rule->line, Format("limits `{}`, and has no `driver`", key));
  }
  return OkStatus();
}

bool NodePolicy::AllowsReboot() const {
  return driver_.line ? driver_.patterns[0] == "reboot" : CheckDriver("").ok();
}

Status NodePolicy::CheckPlace(const std::string& place, const std::string& doing) const {
  const auto covers = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), place.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
  };
  if (!folders_.line || Any(folders_.patterns, covers) ||
      Any(folders_.patterns, [&](auto& pattern) { return Any(Spellings(pattern), covers); })) {
    return OkStatus();
  }
  return Deny(folders_, "folders", doing);
}

Status NodePolicy::CheckSource(const WebUrl& url, const std::string& doing) const {
  const auto allows = [&](const std::string& entry) { return IsAllowedSource(entry, url); };
  if (!artifacts_.line || Any(artifacts_.patterns, allows)) return OkStatus();
  return Deny(artifacts_, "artifacts", doing);
}

Status NodePolicy::Deny(const Rule& rule, const char* key, const std::string& doing) const {
  return Refused("the node's policy does not let gpuform {}: `{}` at {}:{} allows {}",
                 Printable(doing), key, file_, rule.line.value_or(0),
                 rule.patterns.empty() ? "none" : "only " + JoinSome(rule.patterns, 8))
      .Id(FindingId::kPolicyDenied)
      .Fix("Leave that out, or have root on the node add it to `{}` there.", key);
}

}  // namespace gpuform::agent
