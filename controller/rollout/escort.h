// Takes one host through the steps of a rollout. Each step can be run again after a kill at any
// point. Use it from one thread at a time.
#pragma once

#include <stop_token>

#include "controller/fleet/fleet.h"
#include "controller/rollout/drain.h"
#include "controller/rollout/events.h"
#include "controller/rollout/health.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

class Escort {
 public:
  // What all of a rollout's escorts share. It must outlive them.
  struct Means {
    Fleet::Connector connect;
    const Cache& cache;
    Progress& progress;
    // As user@host.
    std::string actor;
  };

  struct Job {
    // With the step to run.
    Turn turn;
    std::string change_id;
    // That switch had been begun before, so the node may have made it.
    bool again = false;
    // If it turns out that the node has not.
    bool wanted = true;
    // A drain may have run before this step.
    bool was_drained = false;
    std::stop_token stop;
  };

  // `agent` may be null; if not, it has reserved the node where that is needed.
  Escort(const Rollout& rollout, int index, std::unique_ptr<AgentClient> agent, const Means& means);

  StepResult Run(const Job& job);
  // Asks the node. No step may be running.
  HostHealth Health();
  // Keeps other controllers from the node.
  Status Reserve();

  // As the last step left it.
  const rollout::Member& member() const { return member_; }

 private:
  using Call = std::function<StatusOr<v1::Report>(AgentClient&)>;

  StatusOr<StepResult> Stage();
  StatusOr<StepResult> Drain();
  StatusOr<StepResult> Switch();
  StatusOr<StepResult> Return();
  StatusOr<StepResult> Probe();

  // For a call that may be made twice. It connects anew if the connection has died.
  StatusOr<v1::Report> Ask(const Call& call);
  // The same, but it first sees a running change to its end, or has an interrupted one undone.
  StatusOr<v1::Report> AskAtRest(const Call& call);
  bool HasProtocol3() const;

  // Leaves a plan that goes no further than the agreed one in `plan_`. False means that the node
  // has refused, and the member's report says why.
  StatusOr<bool> Plan();
  Status CheckGeneration(uint32_t generation) const;
  v1::ApplyRequest Request() const;
  Status SendBlobs();
  // The node's word on how the job's switch ended. Nothing if it never began.
  StatusOr<std::optional<v1::Report>> ReadBack();
  StatusOr<std::optional<v1::Report>> ReadBackPatiently();
  StepResult Judge(v1::Report report);

  // Empty if the node, which has given `status`, serves and is fit to.
  std::string WhyUnfit(const v1::Report& status);

  // Each ends a step that has failed, and leaves the reason in the member's report.
  StepResult Refusal(v1::Report report);
  StepResult Failure(const Status& error);

  void Doing(const std::string& note) const { task_->Doing(note); }
  DrainCall CallForDrain() const;

  const Means& means_;
  const uint32_t rollout_;
  const rollout::Order order_;
  const v1::PlanRequest& request_;
  // Others are changed too, so staging beside them saves time.
  const bool in_company_;
  rollout::Member member_;
  const Host host_;
  std::unique_ptr<AgentClient> agent_;
  bool reserved_;
  v1::Plan plan_;
  // The end of a change that AskAtRest has followed.
  v1::Report overheard_;
  // Set while a step runs.
  const Job* job_ = nullptr;
  Progress::Task* task_ = nullptr;
  bool drain_ran_ = false;
  // Its drain command has said that someone else had taken it out of service.
  bool drained_by_another_ = false;
};

// What a node's report of a switch means for its turn.
StepResult ResultOfSwitch(const v1::Report& report);
// `status` with the outcome and errors of its last change.
v1::Report WithLastChange(v1::Report status);

}  // namespace gpuform::controller
