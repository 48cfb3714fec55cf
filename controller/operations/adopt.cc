#include "controller/operations/adopt.h"

#include <fcntl.h>
#include <sys/file.h>

#include "common/findings.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "controller/adopt/image.h"
#include "controller/adopt/playbook_text.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"

namespace gpuform::controller {
namespace {

Status DescribeHost(const Fleet::Connector& connect, const Host& host, v1::Report& report) {
  ASSIGN_OR_RETURN(const auto agent, connect(host));
  ASSIGN_OR_RETURN(report, agent->Describe({}));
  if (!report.has_stack() || report.playbook().empty() || report.playbook() == kRepairStack)
    return OkStatus();
  *report.add_findings() =
      MakeFinding(v1::Finding::INFO, FindingId::kAdoptManaged, report.playbook(),
                  Format("gpuform watches this stack already, as '{}'", report.playbook()), "",
                  "A playbook with another name is applied with --replace.");
  return OkStatus();
}

// Takes a shared lock on the folder where images are unpacked. An interrupted run leaves gigabytes
// there, so a run that finds itself alone first clears it.
StatusOr<Fd> LockImageFolder(const std::string& folder) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  ASSIGN_OR_RETURN(Fd lock, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
    for (const std::string& name : ListFolder(folder).value_or(Strings()))
      RemoveTree(folder + "/" + name).IgnoreError();
  }
  flock(lock.get(), LOCK_SH);
  return lock;
}

}  // namespace

StatusOr<FoundStacks> DescribeHosts(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Check the inventory's hosts.");
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, user));
  std::vector<HostReport> reports(hosts.size());
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    Progress::Task task(user.progress(), hosts[i].name);
    task.SetStatus("reading what it has");
    reports[i].host = hosts[i].name;
    const Status read = DescribeHost(connect, hosts[i], reports[i].report);
    if (!read.ok()) AddFailure(reports[i].report, read, FindingId::kNodeError);
    if (absl::IsUnavailable(read)) reports[i].report.set_state(v1::Report::UNREACHABLE);
  });
  return FoundStacks{reports,
                     "Written by `gpuform adopt` from what these hosts have. What is `as_found` is "
                     "checked and watched, but neither installed nor rebuilt."};
}

StatusOr<FoundStacks> DescribeImage(const AdoptOptions& given, UserInterface& user) {
  ASSIGN_OR_RETURN(const auto agent, AgentClient::AsChild());
  const std::string folder = CacheFolder() + "/images";
  ASSIGN_OR_RETURN(const Fd lock, LockImageFolder(folder));
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(folder));
  ASSIGN_OR_RETURN(const UnpackedImage image, UnpackImage(given.image, {given.tag, given.platform},
                                                          scratch.path(), user.progress()));
  v1::DescribeRequest request;
  request.set_root(image.root);
  request.mutable_environment()->Assign(image.environment.begin(), image.environment.end());
  ASSIGN_OR_RETURN(v1::Report report, agent->Describe(request));
  const bool read = !Any(report.findings(), Blocks);
  if (read) MakeStackBuildable(image.root, report);
  const std::string name = Printable(image.tag.empty() ? BaseName(given.image) : image.tag);
  if (read && report.stack().toolkits().empty() && report.stack().python().empty()) {
    return Refused("{} has no CUDA toolkit, and no Python environment for GPUs", name)
        .Id(FindingId::kImageEmpty)
        .Fix("Check that it is the image that you mean. No playbook was written.");
  }
  return FoundStacks{
      {{name, report}},
      Format("Written by `gpuform adopt` from the image {} ({}). It builds the image's "
             "versions on hosts.",
             name, image.platform)};
}

}  // namespace gpuform::controller
