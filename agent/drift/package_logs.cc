#include "agent/drift/package_logs.h"

#include <unistd.h>

#include "agent/host/service_control.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// How much of the end of each log is read.
constexpr off_t kTailBytes = 1 << 20;
constexpr size_t kMaxCommandLength = 200;

// One run of a package manager.
struct PackageRun {
  // Allows a second of slack: the logs have whole seconds, and file times lag the clock a little.
  bool Covers(std::time_t time) const {
    return !description.empty() && start <= time + 1 && time <= end;
  }

  std::time_t start = 0;
  std::time_t end = 0;
  std::string description;
};

// The last lines of the most recently rotated log, followed by those of the current one.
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

// Reads the time at the start of `text`, as local time unless it names a zone. 0 if there is none.
std::time_t ParseTime(const std::string& text) {
  std::tm parts{};
  if (strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S%z", &parts) != nullptr) {
    const std::time_t offset = parts.tm_gmtoff;
    return timegm(&parts) - offset;
  }
  parts = {.tm_isdst = -1};
  return strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &parts) == nullptr ? 0 : mktime(&parts);
}

// The command line without its options, which are long and may hold a proxy's password.
std::string CommandWithoutOptions(const std::string& line) {
  Strings words;
  bool is_value = false;
  for (const std::string& word : Split(line, " ")) {
    if (!is_value && !word.starts_with('-')) words.push_back(words.empty() ? BaseName(word) : word);
    is_value = Contains(Strings{"-o", "-c", "-t", "--option", "--setopt"}, word);
  }
  const std::string command = HideSecrets(Join(words, " "));
  return command.size() > kMaxCommandLength ? command.substr(0, kMaxCommandLength) + "..."
                                            : command;
}

// Each of the next three reads one log, and describes the last run that covers `time`.
std::string AptRunAt(const std::string& log, std::time_t time) {
  std::string found;
  PackageRun run;
  for (const std::string& line : LastLines(log)) {
    const std::string value(Trim(line.substr(line.find(':') + 1)));
    if (line.starts_with("Start-Date:")) run = {ParseTime(value), 0, "apt"};
    if (line.starts_with("Commandline:")) run.description = CommandWithoutOptions(value);
    if (line.starts_with("Requested-By:"))
      run.description += ", by " + value.substr(0, value.find(" ("));
    if (!line.starts_with("End-Date:")) continue;
    run.end = ParseTime(value);
    if (run.start != 0 && run.Covers(time)) found = run.description;
    run = {};
  }
  return found;
}

std::string DpkgRunAt(const std::string& log, std::time_t time) {
  std::string found;
  PackageRun run;
  Strings actions;
  for (const std::string& line : LastLines(log)) {
    const Strings words = Split(line, " ");
    if (words.size() < 4) continue;
    if (words[2] == "startup") {
      run = {ParseTime(line)};
      actions.clear();
    }
    // dpkg writes its database after the last line that it logs.
    run.end = ParseTime(line) + 2;
    if (Contains(Strings{"install", "upgrade", "remove", "purge"}, words[2])) {
      AddOnce(actions, words[2] + " " + words[3].substr(0, words[3].find(':')));
      run.description = "dpkg: " + JoinSome(actions);
    }
    if (run.start != 0 && run.Covers(time)) found = run.description;
  }
  return found;
}

std::string DnfRunAt(const std::string& log, std::time_t time) {
  constexpr std::string_view kCommand = " DDEBUG Command: ";
  std::string found;
  std::string command;
  PackageRun run;
  for (const std::string& line : LastLines(log)) {
    if (line.ends_with("--- logging initialized ---")) {
      run = {};
      command = "dnf";
    }
    if (const size_t at = line.find(kCommand); at != std::string::npos)
      command = CommandWithoutOptions(line.substr(at + kCommand.size()));
    run.end = std::max(run.end, ParseTime(line));
    // Most runs of dnf only read, so a run counts only from the start of its transaction.
    if (line.ends_with(" INFO Running transaction")) run = {run.end, run.end, command};
    if (run.Covers(time)) found = run.description;
  }
  return found;
}

}  // namespace

std::string DescribePackageRunAt(const Layout& layout, std::time_t time) {
  const std::string logs = layout.root + "/var/log";
  std::string run = AptRunAt(logs + "/apt/history.log", time);
  if (run.empty()) run = DnfRunAt(logs + "/dnf.log", time);
  if (run.empty()) run = DpkgRunAt(logs + "/dpkg.log", time);
  return Printable(run);
}

}  // namespace gpuform::agent
