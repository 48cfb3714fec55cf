#include <fcntl.h>
#include <sys/file.h>

#include <iostream>

#include "common/findings.h"
#include "common/parallel.h"
#include "common/report/json.h"
#include "common/report/page.h"
#include "controller/adopt/image.h"
#include "controller/adopt/playbook_text.h"
#include "controller/cli/commands.h"
#include "controller/cli/workspace.h"

namespace gpuform::controller {
namespace {

constexpr size_t kDifferencesShown = 8;

struct Adoption {
  std::vector<HostReport> reports;
  // For the top of each playbook.
  std::string about;
};

struct Draft {
  std::string path;
  std::string name;
  std::string text;
};

Status DescribeHost(const Fleet::Connector& connect, const Host& host, v1::Report& report) {
  ASSIGN_OR_RETURN(const auto agent, connect(host));
  ASSIGN_OR_RETURN(report, agent->Describe({}));
  if (!report.has_stack() || report.playbook().empty() || report.playbook() == kRepairStack)
    return OkStatus();
  *report.add_findings() =
      MakeFinding(v1::Finding::INFO, "adopt.managed", report.playbook(),
                  Format("gpuform watches this stack already, as '{}'", report.playbook()), "",
                  "A playbook with another name is applied with --replace.");
  return OkStatus();
}

StatusOr<Adoption> FromHosts(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Check the inventory's hosts.");
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, console));
  std::vector<HostReport> reports(hosts.size());
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    Progress::Task task(console.progress(), hosts[i].name);
    task.Doing("reading what it has");
    reports[i].host = hosts[i].name;
    const Status read = DescribeHost(connect, hosts[i], reports[i].report);
    if (!read.ok()) AddFailure(reports[i].report, read, "node.error");
    if (absl::IsUnavailable(read)) reports[i].report.set_state(v1::Report::UNREACHABLE);
  });
  return Adoption{reports,
                  "Written by `gpuform adopt` from what these hosts have. What is `as_found` is "
                  "checked and watched, but neither installed nor rebuilt."};
}

// An interrupted run leaves gigabytes, so a run that finds itself alone clears the folder.
StatusOr<Fd> EnterImageFolder(const std::string& folder) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  ASSIGN_OR_RETURN(Fd lock, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
    for (const std::string& name : ListFolder(folder).value_or(Strings()))
      RemoveTree(folder + "/" + name).IgnoreError();
  }
  flock(lock.get(), LOCK_SH);
  return lock;
}

StatusOr<Adoption> FromImage(const AdoptOptions& given, Console& console) {
  ASSIGN_OR_RETURN(const auto agent, AgentClient::AsChild());
  const std::string folder = CacheFolder() + "/images";
  ASSIGN_OR_RETURN(const Fd lock, EnterImageFolder(folder));
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(folder));
  ASSIGN_OR_RETURN(const UnpackedImage image, UnpackImage(given.image, {given.tag, given.platform},
                                                          scratch.path(), console.progress()));
  v1::DescribeRequest request;
  request.set_root(image.root);
  request.mutable_environment()->Assign(image.environment.begin(), image.environment.end());
  ASSIGN_OR_RETURN(v1::Report report, agent->Describe(request));
  const bool read = !Any(report.findings(), Blocks);
  if (read) RebuildOnHosts(image.root, report);
  const std::string name = Printable(image.tag.empty() ? BaseName(given.image) : image.tag);
  if (read && report.stack().toolkits().empty() && report.stack().python().empty()) {
    return Refused("{} has no CUDA toolkit, and no Python environment for GPUs", name)
        .Id("image.empty")
        .Fix("Check that it is the image that you mean. No playbook was written.");
  }
  return Adoption{{{name, report}},
                  Format("Written by `gpuform adopt` from the image {} ({}). It builds the image's "
                         "versions on hosts.",
                         name, image.platform)};
}

// The second group's playbook beside adopted.yaml is adopted-2.yaml.
Draft DraftOf(LookAlikes group, size_t number, const std::string& about, const Options& options) {
  const bool printed = options.adopt.output == "-";
  const std::string first = printed ? AdoptOptions().output : options.adopt.output;
  const size_t dot = BaseName(first).rfind('.');
  const size_t end = dot == std::string::npos || dot == 0 ? first.size() : first.rfind('.');
  const std::string stem = first.substr(0, end) + (number == 1 ? "" : Format("-{}", number));
  Draft draft = {.path = printed ? "-" : stem + first.substr(end)};
  for (const char c : BaseName(stem)) draft.name += IsWord({&c, 1}, "._") ? c : '-';
  if (options.local || !options.adopt.image.empty()) group.hosts.clear();
  draft.text = PlaybookText(draft.name, about, group);
  return draft;
}

Status Save(const std::vector<Draft>& drafts, const Console& console) {
  Strings differing;
  for (const Draft& draft : drafts) {
    if (!Exists(draft.path) || ReadFile(draft.path).value_or("") == draft.text) continue;
    if (!FileSize(draft.path)) return Invalid("{} is not a file", draft.path);
    differing.push_back(draft.path);
  }
  if (!differing.empty() &&
      !console.Confirm(Format("Replace {}?", Join(differing))).value_or(false)) {
    return Refused("{} would be replaced, so nothing was written", Join(differing))
        .Id("adopt.exists")
        .Fix("Name another file with -o, or add --yes to replace it.");
  }
  for (const Draft& draft : drafts)
    RETURN_IF_ERROR(WriteFileAtomically(RealPath(draft.path).value_or(draft.path), draft.text));
  return OkStatus();
}

std::string GroupText(const LookAlikes& group, const Draft& draft, const LookAlikes& largest,
                      bool color) {
  std::string text = JoinSome(group.hosts, 6);
  if (draft.path != "-") text += ": wrote " + draft.path;
  text += "\n";
  if (&group == &largest) {
    for (const std::string& line : Outline(group.stack)) text += Format("  {}\n", line);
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

}  // namespace

StatusOr<int> Adopt(const Options& options, Console& console) {
  const AdoptOptions& given = options.adopt;
  if (given.output.empty() || IsFolder(given.output) || !IsFolder(Parent(given.output))) {
    return Invalid("'{}' is not a file in a folder that exists", given.output)
        .Fix("Give -o the playbook's path, such as adopted.yaml.");
  }
  ASSIGN_OR_RETURN(const Adoption found,
                   given.image.empty() ? FromHosts(options, console) : FromImage(given, console));
  const std::vector<LookAlikes> groups = GroupHosts(found.reports);
  std::vector<Draft> drafts;
  drafts.reserve(groups.size());
  for (const LookAlikes& group : groups)
    drafts.push_back(DraftOf(group, drafts.size() + 1, found.about, options));
  const bool printed = given.output == "-";
  if (!printed) RETURN_IF_ERROR(Save(drafts, console));

  const bool color = UsesColor(printed ? STDERR_FILENO : STDOUT_FILENO);
  std::string text;
  Strings playbooks;
  Json json = {{"playbooks", Json::array()}};
  for (size_t i = 0; i < groups.size(); ++i) {
    text += GroupText(groups[i], drafts[i], groups[0], color);
    playbooks.push_back(drafts[i].text);
    json["playbooks"].push_back({{"path", printed ? Json() : Json(drafts[i].path)},
                                 {"name", drafts[i].name},
                                 {"hosts", groups[i].hosts},
                                 {"differences", groups[i].differences},
                                 {"text", drafts[i].text}});
  }
  std::vector<HostReport> unread;
  std::ranges::copy_if(found.reports, std::back_inserter(unread),
                       [](const HostReport& one) { return !one.report.has_stack(); });
  if (!unread.empty()) text += RenderText(unread, View::kStatus, color);
  if (!printed && !drafts.empty()) {
    text += Printable(given.image.empty()
                          ? Format("No host was changed. To start watching: gpuform apply {}{}\n",
                                   drafts[0].path, options.local ? " --local" : "")
                          : Format("Next: gpuform lock {}\n", drafts[0].path));
  }
  json.update(RenderJson(found.reports));
  if (printed) std::cerr << text;
  console.Print(printed ? Join(playbooks, "---\n") : text, json);
  return ExitStatus(unread, View::kStatus);
}

}  // namespace gpuform::controller
