// One command's work on many hosts at once. A host that fails drops out with a report that says
// why, and the others go on. Use it from one thread.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "controller/sources/supply.h"
#include "controller/transport/agent_client.h"

namespace gpuform {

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

  // Connects to every host.
  Fleet(const std::vector<Host>& hosts, const Connector& connect, Options options,
        Progress& progress);

  void Check(bool anew);
  void ListGenerations();
  void Doctor(const v1::DoctorRequest& request);

  // `stacks` has one for each host. `supply` must outlive the fleet.
  void Plan(const std::vector<StackSpec>& stacks, Supply& supply, bool replace);
  // For a rollback or a collection.
  void Plan(const v1::PlanRequest& request);
  // Hosts that have a plan, and those of them that it would change.
  size_t Planned() const;
  size_t ToChange() const;

  // Hosts whose plan loses local packages or edits.
  Strings Losing() const;
  // The platforms of the hosts that answered.
  Platforms Kinds() const;

  // Carries out the plans, losses and all. A host with nothing to change is verified. Of those that
  // restart a service, `max_unavailable` are changed at a time, and none after one has failed.
  void Apply(size_t max_unavailable = 1);
  // Gives up the plans that lose local packages or edits.
  void DeclineLosses();
  // Gives up the plans that would change something, for `reason`.
  void Decline(const Status& reason);

  std::vector<HostReport> Reports() const;

 private:
  struct Member {
    Host host;
    // Null once it has dropped out.
    std::unique_ptr<AgentClient> agent;
    v1::PlanRequest request;
    v1::Report report;
  };
  // A mirror that does not answer must not read as a node that does not.
  static Status AsRefusal(const Status& error);
  static bool HasError(const v1::Report& report);
  void ForEach(const std::function<Status(Member&, Progress::Task&)>& work);
  void Drop(Member& member, const Status& error) const;
  Status AskForPlan(Member& member, Progress::Task& task) const;
  Status Attach(Member& member, Progress::Task& task) const;
  void CompleteExisting(const std::vector<StackSpec>& stacks);
  Status Change(Member& member, Progress::Task& task) const;
  void ChangeInTurn(const std::vector<Member*>& members, size_t at_once);
  void Decline(Member& member, const Status& reason) const;
  Status SendBlobs(Member& member, Progress::Task& task) const;
  std::set<std::string> Needed(
      const google::protobuf::RepeatedPtrField<std::string>& (v1::Plan::*list)() const) const;

  std::vector<Member> members_;
  Options options_;
  Progress& progress_;
  Supply* supply_ = nullptr;
};

}  // namespace gpuform
