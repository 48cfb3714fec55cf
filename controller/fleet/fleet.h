// One command's work on many hosts at once. A host that fails drops out with a report that says
// why, and the others go on. Use it from one thread.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "controller/fleet/node_session.h"
#include "controller/sources/supply.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class Fleet {
 public:
  using Connector = std::function<StatusOr<std::unique_ptr<AgentClient>>(const Host&)>;
  struct Options {
    size_t hosts_at_once = 32;
    // As user@host.
    std::string actor;
    // The command will change hosts: it may undo an interrupted change, and gives outcomes.
    bool changing = false;
    // It waits for another change even if that one's caller is still there.
    bool wait = false;
    uint32_t package_wait_seconds = 0;
  };

  struct Member {
    // False once the host has dropped out.
    bool active() const { return agent != nullptr; }
    // Requires active().
    AgentClient& client() const { return *agent; }
    // It has a plan, and that would change something.
    bool Changes() const { return agent && !report.changes().empty(); }

    Host host;
    // Null once it has dropped out.
    std::unique_ptr<AgentClient> agent;
    v1::PlanRequest request;
    v1::Report report;
  };

  // Connects to every host.
  Fleet(const std::vector<Host>& hosts, Connector connect, Options options, Progress& progress);

  const Options& options() const { return options_; }
  const Connector& connector() const { return connect_; }
  // In the order of the hosts.
  std::vector<Member>& members() { return members_; }
  const std::vector<Member>& members() const { return members_; }

  // Runs `work` on the members that have not dropped out, in parallel. An error drops its member.
  void ForEach(const std::function<Status(Member&, Progress::Task&)>& work);
  // `error` may be OK, if the member's report says all.
  void Drop(Member& member, const Status& error) const;

  void Check(bool anew);
  void ListGenerations();
  void Doctor(const v1::DoctorRequest& request);

  // `stacks` has one for each host. `supply` must outlive the fleet.
  void Plan(const std::vector<StackSpec>& stacks, Supply& supply, bool replace);
  // One for each host. Nothing is downloaded: what a node lacks must be in `cache`.
  void Plan(const std::vector<v1::PlanRequest>& requests, const Cache& cache);
  // For a rollback or a collection.
  void Plan(const v1::PlanRequest& request);
  // Hosts that have a plan, and those of them that it would change.
  size_t Planned() const;
  size_t ToChange() const;

  // Hosts whose plan loses local packages or edits.
  Strings Losing() const;
  // The platforms of the hosts that answered.
  Platforms Kinds() const;

  // Gives an outcome to the hosts that have nothing to change, by verifying them.
  void VerifyUnchanged();
  // Gets what the plans need into the download cache, and reserves the hosts that they change.
  // A rollout does the rest.
  void Prepare(const std::string& reservation);
  // Carries out, all at once, plans that disturb nothing and need no artifact.
  void Apply();

  // Gives up the plans that lose local packages or edits.
  void DeclineLosses();
  // Gives up the plans that would change something, for `reason`.
  void Decline(const Status& reason);
  void Decline(Member& member, const Status& reason) const;

  std::vector<HostReport> Reports() const;

 private:
  // A mirror that does not answer must not read as a node that does not.
  static Status AsRefusal(const Status& error);
  static bool HasError(const v1::Report& report);
  Status AskForPlan(Member& member, Progress::Task& task) const;
  Status Attach(Member& member, Progress::Task& task) const;
  StatusOr<bool> AwaitOtherRollout(Member& member, Progress::Task& task) const;
  void CompleteExisting(const std::vector<StackSpec>& stacks);
  Status Change(Member& member, Progress::Task& task) const;
  std::set<std::string> Needed(
      const google::protobuf::RepeatedPtrField<std::string>& (v1::Plan::*list)() const) const;

  std::vector<Member> members_;
  Connector connect_;
  Options options_;
  Progress& progress_;
  Supply* supply_ = nullptr;
};

// The first protocol with Stage, Reserve and Report.last_change.
inline constexpr uint32_t kStagingProtocol = 3;
// The first with the DriftWatch service and PlanRequest.drift.
inline constexpr uint32_t kDriftProtocol = 4;

// For a host that will be drained first: jobs on its GPUs do not stand in the way of its plan.
void ExcuseBusyGpus(v1::Report& planned);

}  // namespace gpuform::controller
