// Refuses a service's `command` whose program or working directory will not be there after the
// switch. It looks as early as it can: in the plan, or else once the new trees are built.
#include <sys/stat.h>

#include "agent/inspect/local_files.h"
#include "agent/inspect/settings.h"
#include "agent/resources/resource.h"
#include "agent/resources/units.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// Where the file is now that `path` will lead to after the switch. Empty if there will be none.
std::string SourceAfterSwitch(const NodePlan& plan, std::string path) {
  // /usr/local/cuda leads to a toolkit's link, that to a tree, and a tree may be added to.
  constexpr int kMaxLinks = 4;
  for (int links = 0; links < kMaxLinks; ++links) {
    const auto step = std::ranges::find_if(plan.path_steps, [&](const stored::Step& one) {
      return IsWithin(path, one.path()) && !one.after().has_folder();
    });
    if (step == plan.path_steps.end()) break;
    const std::string& target =
        step->after().has_link() ? step->after().link() : step->after().kept_at();
    if (target.empty()) return "";
    path = (target.starts_with('/') ? "" : Parent(step->path()) + "/") + target +
           path.substr(step->path().size());
  }
  return path;
}

// Whether `path` is in a new tree, and the switch may bring a user's file there from the old one.
// The plan lists such files only once the tree is built.
bool WillBeCarried(const NodePlan& plan, const std::string& path) {
  return Any(plan.state.carries, [&](const stored::Carry& carry) {
    if (!IsWithin(path, carry.to())) return false;
    const auto old = std::ranges::find(plan.trees.all, carry.from(), &stored::Tree::folder);
    return Any(FindFilesToCarry(*old).value_or(Strings()),
               [&](const std::string& one) { return IsWithin(path, carry.to() + "/" + one); });
  });
}

// Whether there will be a folder or an executable file at `path`. What is still to be built may be
// either, and so may a link that someone has made into a path which the change creates.
bool MayExistAfterSwitch(const NodePlan& plan, const std::string& path, bool as_folder) {
  const std::string source = SourceAfterSwitch(plan, path);
  const auto is_unbuilt = [&](const std::string& tree) {
    return IsWithin(source, tree) && !IsFolder(tree);
  };
  if (Any(plan.trees.new_folders, is_unbuilt) || IsWithin(source, kServiceHomes)) return true;
  struct stat info{};
  // Root may be kept out of a user's folder on NFS.
  if (stat(source.c_str(), &info) != 0)
    return errno == EACCES || WillBeCarried(plan, source) ||
           (ReadLink(source) && !plan.path_steps.empty());
  return as_folder ? S_ISDIR(info.st_mode) : S_ISREG(info.st_mode) && (info.st_mode & 0111) != 0;
}

// Empty if the service's program and working directory may be there.
std::string DescribeMissingProgram(const NodePlan& plan, const ServiceState& service) {
  const facts::Subject subject = PlannedSubject(plan, service);
  const std::string& folder = service.spec.working_directory();
  if (!folder.empty() && !MayExistAfterSwitch(plan, folder, true))
    return Format("the working directory {} is no folder", folder);
  const std::string& program = service.spec.command(0);
  if (StrContains(program, "/")) {
    const std::string path =
        program.starts_with('/') ? program : subject.working_directory() + "/" + program;
    return MayExistAfterSwitch(plan, path, false) ? "" : path + " is no executable file";
  }
  const std::string own = ValueOf(subject.environment(), "PATH");
  const Strings folders = Split(own.empty() ? kSystemPath : own, ":");
  if (Any(folders,
          [&](auto& one) { return MayExistAfterSwitch(plan, one + "/" + program, false); }))
    return "";
  return Format("there is no program {} in {}", program, Join(folders, ":"));
}

Status RequirePrograms(const NodePlan& plan) {
  // The change is planned again once its packages are installed.
  if (plan.intent().Restores() || !plan.state.packages.installs.empty()) return OkStatus();
  std::map<std::string, Strings> units_by_fault;
  for (const ServiceState& service : plan.state.services) {
    if (!service.stays || !HasCommand(service.spec)) continue;
    if (const std::string fault = DescribeMissingProgram(plan, service); !fault.empty())
      units_by_fault[fault].push_back(service.spec.unit());
  }
  if (units_by_fault.empty()) return OkStatus();
  Strings faults;
  for (const auto& [fault, units] : units_by_fault)
    faults.push_back(Format("{} could not start: {}", JoinSome(units), fault));
  return Refused("{}", Join(faults, "; "))
      .Id(FindingId::kServiceUnit)
      .Fix("Correct the service's entry, or have the playbook install what it runs.");
}

}  // namespace

Resource UnitProgramsResource() {
  return {
      .plan_effects = [](NodePlan& plan) { return RequirePrograms(plan); },
      .build_late = [](NodePlan& plan, const ProgressCallback&) { return RequirePrograms(plan); }};
}

}  // namespace gpuform::agent
