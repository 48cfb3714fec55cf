// Works out drafts. It reads the node and writes nothing.
#pragma once

#include "agent/engine/store.h"
#include "agent/resources/draft.h"

namespace gpuform::agent {

struct Proposal {
  Draft draft;
  // Set when the change makes a new generation, as a repair or a rollback does not.
  std::optional<stored::Generation> generation;
  // The services that it does not restart get no request, and cannot fail it.
  bool spares_services = false;
};

// What it would take to satisfy `request`. If the plan has no token, it lists what it needs first.
// An error is a refusal, such as that of the node's policy.
StatusOr<Proposal> Propose(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                           const v1::PlanRequest& request);
// The same without asking whether the node allows it. It must pass Permit before it is made.
StatusOr<Proposal> Sketch(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                          const v1::PlanRequest& request,
                          Draft::Restarts may_restart = Draft::Restarts::kAllAffected);

// The active generation, to be verified.
StatusOr<Draft> Observe(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                        bool hash_all);

}  // namespace gpuform::agent
