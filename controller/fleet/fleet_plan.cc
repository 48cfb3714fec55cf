// Getting a plan from each host. A node may answer that it needs more to plan with: the full
// version of a driver, the components of a toolkit that it already has, a Python, or an archive's
// list of files. Then it is asked again.
#include "common/protocol.h"
#include "common/sha256.h"
#include "controller/fleet/fleet.h"

namespace gpuform::controller {
namespace {

// The playbook names packages, but their markers may exclude them all on this host.
Status CheckNoEnvironmentIsEmpty(const v1::Stack& stack) {
  for (const v1::Python& python : stack.python()) {
    if (python.as_found() || !python.wheels().empty() || !python.editable().empty()) continue;
    return Refused("the environment '{}' would be empty: none of its packages is for this host",
                   python.name())
        .Id(FindingId::kPythonEmpty)
        .Fix("Correct the markers of its requirements, or take it out of the playbook.");
  }
  return OkStatus();
}

// Resolves the playbook's stack to locked artifacts for the member's node.
StatusOr<v1::PlanRequest> PlanRequestFor(const StackSpec& spec, const Fleet::Member& member,
                                         ArtifactProvider& artifacts, bool replace) {
  v1::PlanRequest request;
  ASSIGN_OR_RETURN(*request.mutable_stack(),
                   artifacts.StackFor(spec, member.client().hello().platform(), member.host.name));
  RETURN_IF_ERROR(CheckNoEnvironmentIsEmpty(request.stack()));
  request.set_replace(replace);
  request.set_origin(spec.origin);
  // Set even if it is the default policy: a node takes a stack that comes without one for a repair.
  *request.mutable_drift() = spec.drift;
  request.mutable_accept()->Assign(spec.accept.begin(), spec.accept.end());
  return request;
}

// The list of an archive's files, without a download.
StatusOr<v1::Contents> CachedContents(const v1::Artifact& artifact, const Cache& cache) {
  const Status missing =
      Refused("neither the node nor the download cache has {}", Printable(artifact.file_name()))
          .Id(FindingId::kArtifactMissing)
          .Fix("Apply the playbook that names it: the controller then fetches it again.");
  // The hash came from a node, and is about to become part of a path.
  if (!IsSha256(artifact.sha256())) return missing;
  return cache.Contents(
      artifact, [&] { return Exists(cache.Path(artifact.sha256())) ? OkStatus() : missing; });
}

// Adds to `request` the lists of files that `plan` asks for.
Status AddCachedContents(const v1::Plan& plan, const Cache& cache, v1::PlanRequest& request) {
  for (const v1::Artifact& artifact : ArchivesOf(request.stack())) {
    if (!Contains(plan.needs_contents(), artifact.sha256())) continue;
    ASSIGN_OR_RETURN((*request.mutable_contents())[artifact.sha256()],
                     CachedContents(artifact, cache));
  }
  return OkStatus();
}

StatusOr<std::shared_ptr<const PooledRequest>> WithFileLists(v1::PlanRequest request,
                                                             const Strings& hashes,
                                                             ArtifactProvider& artifacts,
                                                             RequestPool& pool) {
  for (const std::string& sha256 : hashes) {
    ASSIGN_OR_RETURN((*request.mutable_contents())[sha256], artifacts.ContentsOf(sha256));
  }
  return pool.Add(std::move(request));
}

}  // namespace

void ExcuseBusyGpus(v1::Report& planned) {
  if (planned.plan().token().empty()) return;
  for (v1::Finding& finding : *planned.mutable_findings()) {
    if (finding.id() != FindingId::kGpuBusy && finding.id() != FindingId::kDriverBusy) continue;
    finding.set_severity(v1::Finding::INFO);
    planned.set_state(v1::Report::PENDING);
    finding.set_fix("The host is drained first, and is refused if its GPUs are still in use then.");
  }
}

Status Fleet::AskForPlanWhenIdle(Member& member, Progress::Task& task) const {
  const auto plan = [&](AgentClient& agent) { return agent.Plan(member.request()); };
  if (!options_.changing) {
    ASSIGN_OR_RETURN(member.report, member.session.Ask(plan));
    return OkStatus();
  }

  // A user whose rollback lost its connection runs it again. If the first one is still running,
  // its end is the result: planning again would go back a second generation.
  const bool goes_back_one =
      member.request().has_rollback() && !member.request().rollback().has_to();
  bool already_rolled_back = false;
  const auto on_change_ended = [&](const v1::Report& ended) {
    if (ended.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
      progress_.PrintLine(Format("{}: that change has ended: {}", member.host.name,
                                 Lower(v1::Report::Outcome_Name(ended.outcome()))));
    }
    already_rolled_back = goes_back_one && ended.rollback();
    return already_rolled_back;
  };
  NodeSession::WaitOptions wait = WaitOptionsFor(member);
  wait.recover = true;
  wait.on_change_ended = on_change_ended;
  ASSIGN_OR_RETURN(member.report, member.session.AskWhenIdle(plan, wait, ShowOn(task)));
  if (already_rolled_back) member.session.Disconnect();
  return OkStatus();
}

Status Fleet::AskForPlan(Member& member, Progress::Task& task) const {
  while (true) {
    RETURN_IF_ERROR(AskForPlanWhenIdle(member, task));
    if (!member.active()) return OkStatus();
    if (!member.host.drain.before.empty()) ExcuseBusyGpus(member.report);
    if (HasBlockingFinding(member.report)) Drop(member, OkStatus());

    // With --wait, also outwait another controller's rollout, which may then change the node.
    if (!options_.changing || !options_.wait || !member.Changes()) return OkStatus();
    ASSIGN_OR_RETURN(const bool waited, member.session.AwaitUnreserved(ShowOn(task)));
    if (!waited) return OkStatus();
  }
}

Status Fleet::AskForPlan(Member& member, v1::PlanRequest request, Progress::Task& task) {
  member.pooled_request = requests_->Add(std::move(request));
  return AskForPlan(member, task);
}

std::set<std::string> Fleet::HashesIn(HashList list) const {
  std::set<std::string> hashes;
  for (const Member& member : members_) {
    for (const std::string& sha256 : (member.report.plan().*list)()) hashes.insert(sha256);
  }
  return hashes;
}

void Fleet::PlanStacks(const std::vector<StackSpec>& stacks, ArtifactProvider& artifacts,
                       bool replace) {
  artifacts_ = &artifacts;
  for (Member& member : members_) {
    if (!member.active()) continue;
    auto request = PlanRequestFor(stacks[IndexOf(member)], member, artifacts, replace);
    if (request.ok()) {
      member.pooled_request = requests_->Add(*std::move(request));
    } else {
      Drop(member, request.status());
    }
  }
  ForEach([&](Member& member, Progress::Task& task) { return AskForPlan(member, task); });
  ReplanWithPinnedDrivers();
  ReplanForWhatNodesHave(stacks);
  ReplanWithFileLists();

  for (Member& member : members_) {
    if (!member.active()) continue;
    v1::Plan& plan = *member.report.mutable_plan();
    Status available;
    for (const std::string& sha256 : plan.needs_blobs()) {
      available.Update(artifacts.CheckCommit(sha256));
      plan.set_download_bytes(plan.download_bytes() + artifacts.DownloadBytes(sha256));
    }
    if (!available.ok()) Drop(member, available);
  }
}

// All the offers are gathered before any is taken, so that the hosts get one version if they can.
void Fleet::ReplanWithPinnedDrivers() {
  const auto has_asked = [](const Member& member) {
    return NamesPackagedBranch(member.request().stack()) &&
           !member.report.plan().needs_driver().empty();
  };
  // By the serialised request, since variables may give hosts different branches.
  std::map<std::string, std::pair<lock::DriverRequest, std::vector<DriverOffer>>> offers;
  for (const Member& member : members_) {
    if (!has_asked(member)) continue;
    const lock::DriverRequest request = DriverRequestOf(member.request().stack().driver());
    const auto& versions = member.report.plan().needs_driver();
    auto& group = offers[request.SerializeAsString()];
    group.first = request;
    group.second.push_back({member.host.name, {versions.begin(), versions.end()}});
  }
  if (offers.empty()) return;
  for (const auto& [unused, group] : offers) artifacts_->PinDriver(group.first, group.second);
  ForEach([&](Member& member, Progress::Task& task) -> Status {
    if (!has_asked(member)) return OkStatus();
    v1::PlanRequest request = member.request();
    v1::Stack& stack = *request.mutable_stack();
    artifacts_->UsePinnedDriver(member.host.name, stack);
    if (!NamesPackagedBranch(stack)) return AskForPlan(member, std::move(request), task);
    return Failed("the node has offered no full version of driver {}", stack.driver().wanted());
  });
}

// Components that are added to an existing toolkit must be of its release, which only the node
// knows. And only a node that lacks an environment's Python gets a standalone one.
void Fleet::ReplanForWhatNodesHave(const std::vector<StackSpec>& stacks) {
  const auto has_asked = [](const Member& member) {
    const v1::Plan& plan = member.report.plan();
    return !plan.needs_release().empty() || !plan.needs_interpreter().empty();
  };
  if (!Any(members_, has_asked)) return;
  for (Member& member : members_) {
    if (!has_asked(member)) continue;
    v1::PlanRequest request = member.request();
    Status completed;
    for (const v1::FoundRelease& found : member.report.plan().needs_release()) {
      completed.Update(artifacts_->UseInstalledRelease(stacks[IndexOf(member)], found,
                                                       *request.mutable_stack()));
    }
    for (const std::string& name : member.report.plan().needs_interpreter()) {
      const Status pinned = artifacts_->UseStandalonePython(stacks[IndexOf(member)], name, true,
                                                            *request.mutable_stack());
      if (!pinned.ok()) {
        completed.Update(Error(pinned)
                             .In(Format("the node lacks the Python of '{}'", Printable(name)))
                             .Id(FindingId::kPythonInterpreter));
      }
    }
    member.pooled_request = requests_->Add(std::move(request));
    if (!completed.ok()) Drop(member, completed);
  }
  ForEach([&](Member& member, Progress::Task& task) {
    return has_asked(member) ? AskForPlan(member, task) : OkStatus();
  });
}

// A node needs the list of files of each archive that it has never had. So one that has every
// archive costs no download and no second request.
void Fleet::ReplanWithFileLists() {
  const std::set<std::string> unknown = HashesIn(&v1::Plan::needs_contents);
  if (unknown.empty()) return;
  artifacts_->ReadContents(unknown);
  // The lists are long, so they are added once for all the hosts that have the same request and
  // need.
  std::map<std::string, StatusOr<std::shared_ptr<const PooledRequest>>> completed;
  for (Member& member : members_) {
    const auto& needed = member.report.plan().needs_contents();
    if (!member.active() || needed.empty()) continue;
    const Strings hashes(needed.begin(), needed.end());
    const auto [entry, is_new] =
        completed.try_emplace(member.pooled_request->sha256 + Join(hashes));
    if (is_new) entry->second = WithFileLists(member.request(), hashes, *artifacts_, *requests_);
    if (entry->second.ok()) {
      member.pooled_request = *entry->second;
    } else {
      Drop(member, DownloadRefusal(entry->second.status()));
    }
  }
  ForEach([&](Member& member, Progress::Task& task) {
    return member.report.plan().needs_contents().empty() ? OkStatus() : AskForPlan(member, task);
  });
}

void Fleet::PlanFromCache(const std::vector<v1::PlanRequest>& requests, const Cache& cache) {
  for (Member& member : members_) member.pooled_request = requests_->Add(requests[IndexOf(member)]);
  ForEach([&](Member& member, Progress::Task& task) {
    RETURN_IF_ERROR(AskForPlan(member, task));
    if (member.report.plan().needs_contents().empty()) return OkStatus();
    v1::PlanRequest request = member.request();
    RETURN_IF_ERROR(AddCachedContents(member.report.plan(), cache, request));
    return AskForPlan(member, std::move(request), task);
  });
}

void Fleet::PlanSameForAll(const v1::PlanRequest& request) {
  ForEach([&](Member& member, Progress::Task& task) { return AskForPlan(member, request, task); });
}

}  // namespace gpuform::controller
