// One command's work on many hosts at once. A host that fails drops out with a report that says
// why, and the others go on. Use it from one thread.
//
// A command that changes hosts calls Plan, asks the user, calls VerifyUnchanged and
// PrepareRollout, and hands the connections to a rollout.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "controller/fleet/node_session.h"
#include "controller/fleet/request_pool.h"
#include "controller/sources/artifact_provider.h"

namespace gpuform::controller {

class Fleet {
 public:
  // Opens a connection to a host's agent. It must be safe to call from many threads.
  using Connector = std::function<StatusOr<std::unique_ptr<AgentClient>>(const Host&)>;

  struct Options {
    size_t hosts_at_once = 32;
    // Who runs the command, as user@host.
    std::string actor;
    // The command will change hosts, so it may undo an interrupted change, and a host that drops
    // out has the outcome REFUSED.
    bool changing = false;
    // Waits for another change even if that one's caller is still connected.
    bool wait = false;
    uint32_t package_wait_seconds = 0;
  };

  // One host, and how far the command has got with it.
  struct Member {
    // False once the host has dropped out.
    bool active() const { return session.connected(); }
    // Requires active().
    AgentClient& client() const { return session.client(); }
    // Whether the host has a plan that would change something.
    bool Changes() const { return active() && !report.changes().empty(); }
    const v1::PlanRequest& request() const { return pooled_request->message; }

    Host host;
    NodeSession session;
    // What the node was asked to plan. Apply sends it again, with the plan's token.
    std::shared_ptr<const PooledRequest> pooled_request = std::make_shared<PooledRequest>();
    // The node's latest answer, or why the host dropped out.
    v1::Report report;
  };

  // Connects to every host. One that cannot be reached has dropped out.
  Fleet(const std::vector<Host>& hosts, Connector connect, Options options, Progress& progress);

  const Options& options() const { return options_; }
  const Connector& connector() const { return connect_; }
  // In the order of the hosts.
  std::vector<Member>& members() { return members_; }
  const std::vector<Member>& members() const { return members_; }
  size_t IndexOf(const Member& member) const { return &member - members_.data(); }

  // Runs `work` on the active members, in parallel. An error drops its member.
  void ForEach(const std::function<Status(Member&, Progress::Task&)>& work);
  // Disconnects the member, and adds `error` to its report. Pass OK if the report already says why.
  void Drop(Member& member, const Status& error) const;
  // Replaces the member's connection. It keeps the old one if no new one can be made.
  void Reconnect(Member& member) const;
  // How this command waits for a change that is running on the member's node, or is rebooting it.
  NodeSession::WaitOptions WaitOptionsFor(const Member& member) const;

  // Each of these leaves the nodes' answers in the members' reports.
  // With `verify`, the nodes hash every file and run every probe, reusing no evidence.
  void CheckStatus(bool verify);
  void ListGenerations();
  void Doctor(const v1::DoctorRequest& request);

  // Plans a playbook. `stacks` has one for each host, and `artifacts` must outlive the fleet. With
  // `replace`, a host may leave another playbook.
  void PlanStacks(const std::vector<StackSpec>& stacks, ArtifactProvider& artifacts, bool replace);
  // Plans a repair. `requests` has one for each host. Nothing is downloaded, so an archive that a
  // node lacks must be in `cache`.
  void PlanFromCache(const std::vector<v1::PlanRequest>& requests, const Cache& cache);
  // Plans a rollback or a garbage collection, which need no artifact.
  void PlanSameForAll(const v1::PlanRequest& request);

  size_t CountActive() const;
  size_t CountChanging() const;
  // The hosts whose plan would lose hand-installed packages or edits.
  Strings HostsWithLosses() const;
  Platforms ActivePlatforms() const;
  std::vector<HostReport> Reports() const;

  // Gives an outcome to the hosts that have nothing to change, by verifying them.
  void VerifyUnchanged();
  // Downloads what the plans need, and reserves the hosts that they change. A host that cannot get
  // either drops out.
  void PrepareRollout(const v1::ReserveRequest& reservation);
  // Applies all plans at once, with no rollout. Only for plans that restart nothing and need no
  // artifact, as a garbage collection's.
  void ApplyAtOnce();

  // Gives up the plans that would lose hand-installed packages or edits.
  void DeclineLosses();
  // Gives up every plan that would change something.
  void DeclineChanges(const Status& reason);
  // As Drop, but the report keeps its state, since nothing is wrong with the node.
  void Decline(Member& member, const Status& reason) const;

 private:
  // Plan::needs_blobs or Plan::needs_contents.
  using HashList = const google::protobuf::RepeatedPtrField<std::string>& (v1::Plan::*)() const;

  // Makes a failed download a refusal: a mirror that does not answer must not read as a node that
  // does not.
  static Status DownloadRefusal(const Status& error);
  // The SHA-256 hashes that any member's plan has in that list.
  std::set<std::string> HashesIn(HashList list) const;

  // Gets the node's plan for `member.request()` into `member.report`.
  Status AskForPlan(Member& member, Progress::Task& task) const;
  // The same, once `request` has become the member's.
  Status AskForPlan(Member& member, v1::PlanRequest request, Progress::Task& task);
  Status AskForPlanWhenIdle(Member& member, Progress::Task& task) const;
  void ReplanWithPinnedDrivers();
  void ReplanForWhatNodesHave(const std::vector<StackSpec>& stacks);
  void ReplanWithFileLists();
  Status ApplyPlan(Member& member, Progress::Task& task) const;

  std::vector<Member> members_;
  std::unique_ptr<RequestPool> requests_ = std::make_unique<RequestPool>();
  Connector connect_;
  Options options_;
  Progress& progress_;
  // Set by PlanStacks.
  ArtifactProvider* artifacts_ = nullptr;
};

// Shows a node's progress lines on `task`, which must outlive the result.
ProgressCallback ShowOn(Progress::Task& task);

// Lowers gpu.busy and driver.busy to notes. For a host that will be drained before its switch,
// since the jobs on its GPUs will have ended by then.
void ExcuseBusyGpus(v1::Report& planned);

// The error for a change to which the user said no.
Status DeclinedByUser();

}  // namespace gpuform::controller
