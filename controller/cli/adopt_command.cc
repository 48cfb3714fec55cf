// `gpuform adopt`: writes a playbook for each group of hosts whose stacks are alike.

#include <iostream>

#include "common/folder.h"
#include "common/report/json.h"
#include "common/report/text_layout.h"
#include "controller/adopt/playbook_text.h"
#include "controller/cli/commands.h"
#include "controller/operations/adopt.h"

namespace gpuform::controller {
namespace {

constexpr size_t kDifferencesShown = 8;

struct PlaybookFile {
  // "-" for standard output.
  std::string path;
  std::string name;
  std::string text;
};

// The second group's playbook beside adopted.yaml is adopted-2.yaml.
PlaybookFile PlaybookFileFor(HostGroup group, size_t number, const std::string& about,
                             const Options& options) {
  const bool printed = options.adopt.output == "-";
  const std::string first = printed ? AdoptOptions().output : options.adopt.output;
  const size_t dot = BaseName(first).rfind('.');
  const size_t end = dot == std::string::npos || dot == 0 ? first.size() : first.rfind('.');
  const std::string stem = first.substr(0, end) + (number == 1 ? "" : Format("-{}", number));
  PlaybookFile file = {.path = printed ? "-" : stem + first.substr(end)};
  for (const char c : BaseName(stem)) file.name += IsWord({&c, 1}, "._") ? c : '-';
  if (options.local || !options.adopt.image.empty()) group.hosts.clear();
  file.text = PlaybookText(file.name, about, group);
  return file;
}

// Asks before it replaces a file that differs. On a no, it writes none.
Status SavePlaybooks(const std::vector<PlaybookFile>& files, Console& console) {
  Strings differing;
  for (const PlaybookFile& file : files) {
    if (!Exists(file.path) || ReadFile(file.path).value_or("") == file.text) continue;
    if (!FileSize(file.path)) return Invalid("{} is not a file", file.path);
    differing.push_back(file.path);
  }
  if (!differing.empty() &&
      !console.Confirm(Format("Replace {}?", Join(differing))).value_or(false)) {
    return Refused("{} would be replaced, so nothing was written", Join(differing))
        .Id(FindingId::kAdoptExists)
        .Fix("Name another file with -o, or add --yes to replace it.");
  }
  for (const PlaybookFile& file : files)
    RETURN_IF_ERROR(WriteFileAtomically(RealPath(file.path).value_or(file.path), file.text));
  return OkStatus();
}

std::string GroupText(const HostGroup& group, const PlaybookFile& file, const HostGroup& largest,
                      bool color) {
  std::string text = JoinSome(group.hosts, 6);
  if (file.path != "-") text += ": wrote " + file.path;
  text += "\n";
  if (&group == &largest) {
    for (const std::string& line : SummarizeStack(group.stack)) text += Format("  {}\n", line);
  } else {
    text += Format("  unlike {}:\n", JoinSome(largest.hosts, 2));
  }
  const Strings& lines = group.differences;
  for (size_t i = 0; i < std::min(lines.size(), kDifferencesShown); ++i)
    text += Format("    {}\n", lines[i]);
  if (lines.size() > kDifferencesShown)
    text += Format("    and {} more, which --json lists\n", lines.size() - kDifferencesShown);
  v1::Report flags;
  flags.mutable_findings()->Assign(group.findings.begin(), group.findings.end());
  return Printable(text) + Join(FindingBlocks(flags, color), "") + "\n";
}

std::string NextStepAfterAdopt(const std::string& playbook, const Options& options) {
  if (!options.adopt.image.empty()) return Format("Next: gpuform lock {}\n", playbook);
  return Format("No host was changed. To start watching: gpuform apply {}{}\n", playbook,
                options.local ? " --local" : "");
}

}  // namespace

StatusOr<int> RunAdopt(const Options& options, Console& console) {
  const AdoptOptions& given = options.adopt;
  if (given.output.empty() || IsFolder(given.output) || !IsFolder(Parent(given.output))) {
    return Invalid("'{}' is not a file in a folder that exists", given.output)
        .Fix("Give -o the playbook's path, such as adopted.yaml.");
  }
  ASSIGN_OR_RETURN(const FoundStacks found, given.image.empty() ? DescribeHosts(options, console)
                                                                : DescribeImage(given, console));
  const std::vector<HostGroup> groups = GroupHosts(found.reports);
  std::vector<PlaybookFile> files;
  files.reserve(groups.size());
  for (const HostGroup& group : groups)
    files.push_back(PlaybookFileFor(group, files.size() + 1, found.about, options));
  const bool printed = given.output == "-";
  if (!printed) RETURN_IF_ERROR(SavePlaybooks(files, console));

  const bool color = UsesColor(printed ? STDERR_FILENO : STDOUT_FILENO);
  std::string text;
  Strings playbooks;
  Json json = {{"playbooks", Json::array()}};
  for (size_t i = 0; i < groups.size(); ++i) {
    text += GroupText(groups[i], files[i], groups[0], color);
    playbooks.push_back(files[i].text);
    json["playbooks"].push_back({{"path", printed ? Json() : Json(files[i].path)},
                                 {"name", files[i].name},
                                 {"hosts", groups[i].hosts},
                                 {"differences", groups[i].differences},
                                 {"text", files[i].text}});
  }
  std::vector<HostReport> unread;
  std::ranges::copy_if(found.reports, std::back_inserter(unread),
                       [](const HostReport& one) { return !one.report.has_stack(); });
  if (!unread.empty()) text += RenderText(unread, View::kStatus, color);
  if (!printed && !files.empty()) text += Printable(NextStepAfterAdopt(files[0].path, options));
  json.update(RenderJson(found.reports));
  if (printed) std::cerr << text;
  console.Print(printed ? Join(playbooks, "---\n") : text, json);
  return ExitStatus(unread, View::kStatus);
}

}  // namespace gpuform::controller
