#include "agent/drift/package_logs.h"

#include <unistd.h>

#include "agent/host/service_control.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr off_t kTailBytes = 1 << 20;
constexpr size_t kLongestCommand = 200;

struct Work {
  // The logs have whole seconds, and a file's clock lags a little.
  bool Covers(std::time_t time) const { return !what.empty() && start <= time + 1 && time <= end; }

  std::time_t start = 0;
  std::time_t end = 0;
  std::string what;
};

// The end of the log, after that of the one that was last rotated.
Strings LastLines(const std::string& log) {
  std::string text;
  for (const std::string& path : {log + ".1", log}) {
    const auto file = OpenRegularFile(path);
    if (!file.ok()) continue;
    lseek(file->get(), std::max<off_t>(lseek(file->get(), 0, SEEK_END) - kTailBytes, 0), SEEK_SET);
    text += ReadAll(file->get(), path, 2 * kTailBytes).value_or("") + "\n";
  }
  return Split(text, "\n");
}

// 0 if `text` does not start with one. It is local, unless it names its zone.
std::time_t ParseTime(const std::string& text) {
  std::tm parts{};
  if (strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S%z", &parts) != nullptr) {
    const std::time_t offset = parts.tm_gmtoff;
    return timegm(&parts) - offset;
  }
  parts = {.tm_isdst = -1};
  return strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &parts) == nullptr ? 0 : mktime(&parts);
}

// Without its options, which are long and may hold a proxy's password.
std::string LoggedCommand(const std::string& line) {
  Strings words;
  bool is_value = false;
  for (const std::string& word : Split(line, " ")) {
    if (!is_value && !word.starts_with('-')) words.push_back(words.empty() ? BaseName(word) : word);
    is_value = Contains(Strings{"-o", "-c", "-t", "--option", "--setopt"}, word);
  }
  const std::string command = HideSecrets(Join(words, " "));
  return command.size() > kLongestCommand ? command.substr(0, kLongestCommand) + "..." : command;
}

std::string AptAt(const std::string& log, std::time_t time) {
  std::string found;
  Work work;
  for (const std::string& line : LastLines(log)) {
    const std::string value(Trim(line.substr(line.find(':') + 1)));
    if (line.starts_with("Start-Date:")) work = {ParseTime(value), 0, "apt"};
    if (line.starts_with("Commandline:")) work.what = LoggedCommand(value);
    if (line.starts_with("Requested-By:")) work.what += ", by " + value.substr(0, value.find(" ("));
    if (!line.starts_with("End-Date:")) continue;
    work.end = ParseTime(value);
    if (work.start != 0 && work.Covers(time)) found = work.what;
    work = {};
  }
  return found;
}

std::string DpkgAt(const std::string& log, std::time_t time) {
  std::string found;
  Work work;
  Strings deeds;
  for (const std::string& line : LastLines(log)) {
    const Strings words = Split(line, " ");
    if (words.size() < 4) continue;
    if (words[2] == "startup") {
      work = {ParseTime(line)};
      deeds.clear();
    }
    // It writes its database after its last line.
    work.end = ParseTime(line) + 2;
    if (Contains(Strings{"install", "upgrade", "remove", "purge"}, words[2])) {
      AddOnce(deeds, words[2] + " " + words[3].substr(0, words[3].find(':')));
      work.what = "dpkg: " + JoinSome(deeds);
    }
    if (work.start != 0 && work.Covers(time)) found = work.what;
  }
  return found;
}

std::string DnfAt(const std::string& log, std::time_t time) {
  constexpr std::string_view kCommand = " DDEBUG Command: ";
  std::string found;
  std::string command;
  Work work;
  for (const std::string& line : LastLines(log)) {
    if (line.ends_with("--- logging initialized ---")) {
      work = {};
      command = "dnf";
    }
    if (const size_t at = line.find(kCommand); at != std::string::npos)
      command = LoggedCommand(line.substr(at + kCommand.size()));
    work.end = std::max(work.end, ParseTime(line));
    // Most of its runs only read.
    if (line.ends_with(" INFO Running transaction")) work = {work.end, work.end, command};
    if (work.Covers(time)) found = work.what;
  }
  return found;
}

}  // namespace

std::string PackageWorkAt(const Layout& layout, std::time_t time) {
  const std::string logs = layout.root + "/var/log";
  std::string work = AptAt(logs + "/apt/history.log", time);
  if (work.empty()) work = DnfAt(logs + "/dnf.log", time);
  if (work.empty()) work = DpkgAt(logs + "/dpkg.log", time);
  return Printable(work);
}

}  // namespace gpuform::agent
