#include "controller/fleet/fleet.h"

#include <atomic>

#include "controller/progress/parallel.h"

namespace gpuform {
namespace {

// The first in which a stack may have environments and services. An older agent would ignore them.
constexpr uint32_t kPythonProtocol = 2;

Status CheckProtocol(const v1::Stack& stack, const v1::HelloResponse& agent) {
  if (agent.protocol() >= kPythonProtocol || (stack.python().empty() && stack.services().empty())) {
    return OkStatus();
  }
  return Refused("agent {} cannot manage Python environments or services",
                 Printable(agent.version()))
      .Id("agent.version")
      .Fix("Upgrade gpuform-agent on that node.");
}

}  // namespace

Status Fleet::AsRefusal(const Status& error) {
  return Refused("{}", MessageOf(error))
      .Id(IdOf(error).empty() ? "artifact.unusable" : IdOf(error))
      .Fix("{}", FixOf(error));
}

bool Fleet::HasError(const v1::Report& report) {
  return std::any_of(report.findings().begin(), report.findings().end(), Blocks);
}

Fleet::Fleet(const std::vector<Host>& hosts, const Connector& connect, Options options,
             Progress& progress)
    : members_(hosts.size()), options_(std::move(options)), progress_(progress) {
  InParallel(hosts.size(), options_.hosts_at_once, [&](size_t i) {
    members_[i].host = hosts[i];
    auto agent = connect(hosts[i]);
    if (!agent.ok()) return Drop(members_[i], agent.status());
    members_[i].agent = *std::move(agent);
  });
}

void Fleet::Drop(Member& member, const Status& error) const {
  member.agent.reset();
  v1::Report& report = member.report;
  report.clear_plan();
  report.clear_toolkits();
  report.clear_bridges();
  if (!error.ok()) AddFailure(report, error, "node.error");
  if (absl::IsUnavailable(error)) {
    report.set_state(v1::Report::UNREACHABLE);
  } else if (options_.changing && report.outcome() == v1::Report::OUTCOME_UNSPECIFIED) {
    report.set_outcome(v1::Report::REFUSED);
  }
}

void Fleet::ForEach(const std::function<Status(Member&, Progress::Task&)>& work) {
  Progress::Task all(progress_, "hosts", Progress::Unit::kHosts);
  all.Advance(0, members_.size());
  std::atomic<size_t> done = 0;
  InParallel(members_.size(), options_.hosts_at_once, [&](size_t i) {
    if (Member& member = members_[i]; member.agent) {
      Progress::Task task(progress_, member.host.name);
      if (const Status result = work(member, task); !result.ok()) Drop(member, result);
    }
    all.Advance(++done, members_.size());
  });
}

void Fleet::Check(bool anew) {
  ForEach([&](Member& member, Progress::Task& task) {
    if (anew) task.Doing("hashing every file and running every probe");
    ASSIGN_OR_RETURN(member.report, member.agent->Check(anew));
    return OkStatus();
  });
}

void Fleet::ListGenerations() {
  ForEach([&](Member& member, Progress::Task&) {
    ASSIGN_OR_RETURN(member.report, member.agent->Generations());
    return OkStatus();
  });
}

void Fleet::Doctor(const v1::DoctorRequest& request) {
  ForEach([&](Member& member, Progress::Task& task) {
    task.Doing("diagnosing");
    ASSIGN_OR_RETURN(member.report, member.agent->Doctor(request));
    return OkStatus();
  });
}

Status Fleet::Attach(Member& member, Progress::Task& task) const {
  for (const v1::Finding& busy : member.report.findings())
    task.Doing("attaching, since " + busy.summary());
  ASSIGN_OR_RETURN(member.report,
                   member.agent->Attach([&](const auto& doing) { task.Doing(doing); }));
  if (member.report.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
    progress_.Say(Format("{}: that change has ended: {}", member.host.name,
                         Lower(v1::Report::Outcome_Name(member.report.outcome()))));
  }
  return OkStatus();
}

Status Fleet::AskForPlan(Member& member, Progress::Task& task) const {
  ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
  while (options_.changing && member.report.plan().busy() &&
         (options_.wait || member.report.plan().unattended())) {
    RETURN_IF_ERROR(Attach(member, task));
    // Repeating a rollback that lost its connection must not go back a second generation.
    if (member.report.rollback() && member.request.has_rollback() &&
        !member.request.rollback().has_to()) {
      member.agent.reset();
      return OkStatus();
    }
    ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
  }
  if (member.report.plan().needs_recovery() && options_.changing) {
    task.Doing("undoing a change that was interrupted");
    ASSIGN_OR_RETURN(member.report, member.agent->Recover(options_.actor));
    if (!HasError(member.report)) {
      ASSIGN_OR_RETURN(member.report, member.agent->Plan(member.request));
    }
  }
  if (HasError(member.report)) Drop(member, OkStatus());
  return OkStatus();
}

std::set<std::string> Fleet::Needed(
    const google::protobuf::RepeatedPtrField<std::string>& (v1::Plan::*list)() const) const {
  std::set<std::string> hashes;
  for (const Member& member : members_) {
    for (const std::string& sha256 : (member.report.plan().*list)()) hashes.insert(sha256);
  }
  return hashes;
}

void Fleet::Plan(const std::vector<StackSpec>& stacks, Supply& supply, bool replace) {
  supply_ = &supply;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    if (!member.agent) continue;
    const Status understood = CheckProtocol(stacks[i].stack, member.agent->hello());
    const auto stack =
        understood.ok() ? supply.StackFor(stacks[i], member.agent->hello().platform()) : understood;
    if (!stack.ok()) Drop(member, stack.status());
    if (stack.ok()) *member.request.mutable_stack() = *stack;
    member.request.set_replace(replace);
    member.request.mutable_accept()->Assign(stacks[i].accept.begin(), stacks[i].accept.end());
  }
  ForEach([&](Member& member, Progress::Task& task) { return AskForPlan(member, task); });

  CompleteExisting(stacks);

  // A node that has every artifact already costs no download and no second question.
  if (const auto unknown = Needed(&v1::Plan::needs_contents); !unknown.empty()) {
    supply.Describe(unknown);
    ForEach([&](Member& member, Progress::Task& task) {
      if (member.report.plan().needs_contents().empty()) return OkStatus();
      for (const std::string& sha256 : member.report.plan().needs_contents()) {
        const auto contents = supply.ContentsOf(sha256);
        if (!contents.ok()) return AsRefusal(contents.status());
        (*member.request.mutable_contents())[sha256] = *contents;
      }
      return AskForPlan(member, task);
    });
  }
  for (Member& member : members_) {
    if (!member.agent) continue;
    v1::Plan& plan = *member.report.mutable_plan();
    for (const std::string& sha256 : plan.needs_blobs()) {
      plan.set_download_bytes(plan.download_bytes() + supply.DownloadBytes(sha256));
    }
  }
}

void Fleet::CompleteExisting(const std::vector<StackSpec>& stacks) {
  bool any = false;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    Status completed;
    for (const v1::FoundRelease& found : member.report.plan().needs_release()) {
      completed.Update(supply_->Complete(stacks[i], found, *member.request.mutable_stack()));
      any = true;
    }
    if (!completed.ok()) Drop(member, completed);
  }
  if (!any) return;
  ForEach([&](Member& member, Progress::Task& task) {
    return member.report.plan().needs_release().empty() ? OkStatus() : AskForPlan(member, task);
  });
}

void Fleet::Plan(const v1::PlanRequest& request) {
  ForEach([&](Member& member, Progress::Task& task) {
    member.request = request;
    return AskForPlan(member, task);
  });
}

size_t Fleet::Planned() const {
  return std::count_if(members_.begin(), members_.end(),
                       [](const Member& member) { return member.agent != nullptr; });
}

size_t Fleet::ToChange() const {
  return std::count_if(members_.begin(), members_.end(), [](const Member& member) {
    return member.agent && !member.report.changes().empty();
  });
}

Platforms Fleet::Kinds() const {
  Platforms platforms;
  for (const Member& member : members_) {
    if (member.agent && Contains(kPlatforms, member.agent->hello().platform()))
      platforms.insert(member.agent->hello().platform());
  }
  return platforms;
}

std::vector<HostReport> Fleet::Reports() const {
  std::vector<HostReport> reports;
  for (const Member& member : members_) reports.push_back({member.host.name, member.report});
  return reports;
}

}  // namespace gpuform
