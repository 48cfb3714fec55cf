#include "controller/fleet/fleet.h"

#include <atomic>

#include "common/findings.h"
#include "common/parallel.h"

namespace gpuform::controller {

Status Fleet::AsRefusal(const Status& error) {
  return Refused("{}", MessageOf(error))
      .Id(IdOf(error).empty() ? "artifact.unusable" : IdOf(error))
      .Fix("{}", FixOf(error));
}

bool Fleet::HasError(const v1::Report& report) {
  return std::any_of(report.findings().begin(), report.findings().end(), Blocks);
}

Fleet::Fleet(const std::vector<Host>& hosts, Connector connect, Options options, Progress& progress)
    : members_(hosts.size()),
      connect_(std::move(connect)),
      options_(std::move(options)),
      progress_(progress) {
  InParallel(hosts.size(), options_.hosts_at_once, [&](size_t i) {
    members_[i].host = hosts[i];
    auto agent = connect_(hosts[i]);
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

size_t Fleet::Planned() const {
  return std::count_if(members_.begin(), members_.end(),
                       [](const Member& member) { return member.agent != nullptr; });
}

size_t Fleet::ToChange() const {
  return std::count_if(members_.begin(), members_.end(),
                       [](const Member& member) { return member.Changes(); });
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

}  // namespace gpuform::controller
