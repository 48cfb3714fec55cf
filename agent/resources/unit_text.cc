#include "agent/resources/unit_text.h"

#include <absl/strings/str_replace.h>

#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Nodes have these in their units, so they must never change.
constexpr char kReplacedSection[] = "X-Gpuform-Replaced";
constexpr char kWasRunningKey[] = "WasRunning";
constexpr char kHadDropInKey[] = "HadDropIn";
constexpr char kOwnPathKey[] = "Path";
constexpr char kUidKey[] = "Uid";
constexpr char kProgramKey[] = "Program";
constexpr char kCacheKey[] = "Cache";

constexpr char kUnitSection[] = R"([Unit]
Description=%N, as gpuform's playbook runs it
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target
After=nvidia-persistenced.service nvidia-fabricmanager.service nvidia-imex.service
StartLimitIntervalSec=0
)";

constexpr char kServerSettings[] = R"(Environment=PYTHONUNBUFFERED=1
SyslogIdentifier=%N
# A server may exit with 0 when its engine has died.
Restart=always
RestartSec=5
TimeoutStartSec=30min
TimeoutStopSec=5min
# The server ends its own workers. Any that it leaves are killed, which frees the GPUs.
KillMode=mixed
LimitNOFILE=1048576
LimitMEMLOCK=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
)";

// systemd looks for a bare name only in the system's folders, and refuses a program whose path has
// a quote or a backslash. env takes any path, and searches the unit's own PATH.
std::string CommandLine(const v1::Service& spec) {
  Strings words;
  const std::string& program = spec.command(0);
  if (!program.starts_with('/') || !IsWord(program, "/._+-")) words.emplace_back("/usr/bin/env");
  for (const std::string& word : spec.command())
    words.push_back(QuoteForUnit(absl::StrReplaceAll(word, {{"$", "$$"}})));
  return Join(words, " ");
}

std::string WithoutSpecifiers(const std::string& text) {
  return absl::StrReplaceAll(text, {{"%", "%%"}});
}

std::string HomeLines(const std::string& home) {
  if (!IsWithin(home, kServiceHomes)) return "";
  return Format("StateDirectory={}/{}\nStateDirectoryMode=0700\nEnvironment={}\n",
                BaseName(kServiceHomes), BaseName(home), QuoteForUnit("HOME=" + home));
}

std::string ReplacedSection(const ReplacedUnit& unit) {
  std::string text =
      Format("\n# The unit that was set aside for this one.\n[{}]\nFormat=1\n", kReplacedSection);
  const auto add = [&](const char* key, const auto& value) {
    text += Format("{}={}\n", key, value);
  };
  add(kWasRunningKey, unit.was_running);
  add(kHadDropInKey, unit.had_drop_in);
  add(kOwnPathKey, QuoteForUnit(unit.own_path));
  add(kUidKey, unit.uid);
  add(kProgramKey, QuoteForUnit(unit.program));
  for (const auto& [folder, owner] : unit.caches)
    add(kCacheKey, QuoteForUnit(folder) + " " + QuoteForUnit(owner));
  return text;
}

}  // namespace

std::string UnitText(const v1::Service& spec, const std::string& home,
                     const std::optional<ReplacedUnit>& replaced) {
  std::string text = Format("{}{}\n[Service]\nType=exec\nExecStart={}\nUser={}\n",
                            kServiceFileHeading, kUnitSection, CommandLine(spec), spec.user());
  if (!spec.group().empty()) text += Format("Group={}\n", spec.group());
  // The "-" lets the server start without its home.
  const std::string& folder = spec.working_directory();
  text += Format("WorkingDirectory={}\n", WithoutSpecifiers(folder.empty() ? "-" + home : folder));
  text += HomeLines(home) + kServerSettings;
  return replaced ? text + ReplacedSection(*replaced) : text;
}

std::optional<ReplacedUnit> ReplacedUnitIn(const std::string& text) {
  const std::vector<Assignment> lines = ParseSection("", text, kReplacedSection);
  if (lines.empty()) return std::nullopt;
  ReplacedUnit replaced;
  for (const Assignment& line : lines) {
    if (line.key == kWasRunningKey) replaced.was_running = line.value == "true";
    if (line.key == kHadDropInKey) replaced.had_drop_in = line.value == "true";
    if (line.key == kUidKey)
      replaced.uid = static_cast<uint32_t>(ParseNumber(line.value).value_or(0));
    const Strings words = SplitWords(absl::StrReplaceAll(line.value, {{"%%", "%"}}));
    if (line.key == kOwnPathKey) replaced.own_path = Join(words);
    if (line.key == kProgramKey) replaced.program = Join(words);
    if (line.key == kCacheKey && words.size() == 2) replaced.caches[words[0]] = words[1];
  }
  return replaced;
}

bool OverridesCommand(const std::string& text) {
  const Strings keys =
      Split("ExecStart Type User Group DynamicUser WorkingDirectory RootDirectory RootImage", " ");
  return Any(ParseSection("", text, "Service"),
             [&](const Assignment& line) { return Contains(keys, line.key); });
}

std::string QuoteForUnit(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ' || byte == 0x7f) {
      quoted += Format("\\x{:02x}", byte);
      continue;
    }
    if (c == '%') quoted += '%';
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + "\"";
}

}  // namespace gpuform::agent
