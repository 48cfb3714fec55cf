// `state: absent`: takes a toolkit away, whoever installed it, once nothing uses it.

#include "agent/host/alternatives.h"
#include "agent/inspect/toolkit_users.h"
#include "agent/resources/packages.h"
#include "agent/resources/resource.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Where /usr/local/cuda leads once gpuform has given it back.
std::string UnmanagedDefaultToolkit(const NodePlan& plan) {
  std::string link = plan.layout().DefaultToolkit();
  const std::string record = AlternativesRecordOf(plan.layout(), link);
  const std::string& path = record.empty() ? link : record;
  if (!plan.snapshot().IsAsWritten(path)) return link;
  const stored::Entry& original = plan.snapshot().Owned(path)->original();
  const std::string target = original.link() + original.alternative().target();
  return target.empty() || target.starts_with('/') ? target : Parent(link) + "/" + target;
}

// Only /usr/local/cuda-X.Y is retired. Refuses or warns if the toolkit's files are elsewhere, so
// that no one thinks that they were removed.
Status CheckOtherLocations(NodePlan& plan, const std::string& version) {
  const std::string path = plan.layout().Toolkit(version);
  const std::string link = plan.layout().DefaultToolkit();
  if (IsFolder(link) && !ReadLink(link)) {
    ASSIGN_OR_RETURN(const ExistingToolkit found,
                     ReadExistingToolkit(link, [](const auto&) { return false; }));
    if (found.version == version) {
      return Refused("CUDA {} is the folder {} itself, which cannot be retired there", version,
                     link)
          .Id(FindingId::kToolkitLink)
          .Fix("Move that folder to {}, make {} a link to it, and apply again.", path, link);
    }
  }
  const auto real = ReadLink(path) ? RealPath(path) : std::nullopt;
  if (real && !IsWithin(*real, plan.layout().store)) {
    plan.AddFinding(v1::Finding::WARNING, FindingId::kToolkitLink, "cuda-" + version,
                    Format("only the link {} is retired: its files stay in {}", path, *real),
                    "Remove them with whatever installed them.");
  }
  return OkStatus();
}

// Refuses to retire a toolkit that anything still uses, and lists the users.
Status RequireUnused(NodePlan& plan, const std::string& version) {
  const std::string path = plan.layout().Toolkit(version);
  const std::string link = plan.layout().DefaultToolkit();
  Strings users = plan.state.headers.borrowers[version];
  if (plan.stack().default_toolkit().empty() &&
      RealPath(UnmanagedDefaultToolkit(plan)) == RealPath(path)) {
    users.push_back(Format("{} leads to it, and the playbook has no other default_toolkit", link));
  }
  ASSIGN_OR_RETURN(const Strings others,
                   FindToolkitUsers(plan.layout(), version, [&](const auto& one) {
                     return plan.snapshot().IsAsWritten(one);
                   }));
  users.insert(users.end(), others.begin(), others.end());
  if (users.empty()) return OkStatus();
  constexpr size_t kShown = 25;
  if (users.size() > kShown) {
    users[kShown] = Format("and {}{} more", others.size() == kMaxToolkitUsers ? "at least " : "",
                           users.size() - kShown);
    users.resize(kShown + 1);
  }
  return Refused("CUDA {} cannot be retired while it is in use:\n{}", version, Join(users, "\n"))
      .Id(FindingId::kToolkitInUse)
      .Fix(
          "Move each of these to another toolkit, or stop it, and apply again. A bridge goes once "
          "its component is installed (via: install).");
}

// Packages are removed. Any other toolkit is set aside, and stays so until gc or until a stack
// wants it again.
Status PlanRetirements(NodePlan& plan) {
  for (const std::string& version : plan.stack().retired()) {
    const std::string path = plan.layout().Toolkit(version);
    RETURN_IF_ERROR(CheckOtherLocations(plan, version));
    if (IsFolder(path)) RETURN_IF_ERROR(RequireUnused(plan, version));
    ASSIGN_OR_RETURN(const Strings packages, InstalledToolkitPackages(plan, version));
    if (!packages.empty()) {
      RETURN_IF_ERROR(PlanRemoval(plan, version, packages));
      continue;
    }
    // ComparePaths removes gpuform's own link, as it does any path that is no longer wanted.
    if (!Exists(path) || (plan.snapshot().IsAsWritten(path) && IsFolder(path))) continue;
    DesiredPaths desired = {
        .resource = kToolkitResource,
        .what = "the retired CUDA " + version,
        .summary = Format("retire CUDA {}, until `gpuform gc --discard-local` deletes it", version),
        .entries = {{path, {}}},
        .retires = version};
    for (const std::string& conf : Glob(Parent(plan.layout().LoaderConf()) + "/[a-z]*.conf")) {
      if (IsNvidiaLoaderConf(conf, version)) desired.entries.push_back({conf, {}});
    }
    plan.desired_paths.push_back(desired);
  }
  return OkStatus();
}

void CheckRetirements(const NodePlan& plan, Checklist& list) {
  for (const std::string& version : plan.stack().retired()) {
    const std::string path = plan.layout().Toolkit(version);
    list.Add(CheckId::kToolkitRetired, "cuda-" + version,
             Exists(path) ? v1::Check::FAIL : v1::Check::PASS,
             Format("{} {}", path, Exists(path) ? "exists" : "is gone"));
  }
}

}  // namespace

Resource RetirementsResource() {
  return {.plan = PlanRetirements,
          .check = InAnyPhase<CheckRetirements>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
