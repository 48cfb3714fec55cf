// What a plan is to achieve, and the rules that follow from who asks for it.
#pragma once

#include <optional>

#include "agent/resources/node_snapshot.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Which of the services that a change affects it may restart.
enum class RestartLimit {
  kAllAffected,
  // For a node that repairs itself: it has no rollout to limit the downtime, so it stops nothing
  // that is serving.
  kOnlyIfDown,
  kNone,
};

// The files in each archive, by the archive's SHA-256.
using ContentsByHash = google::protobuf::Map<std::string, v1::Contents>;

struct Intent {
  enum class Kind {
    // An operator applies a playbook.
    kPlaybook,
    // A new stack that comes without a drift policy, such as one that `adopt` tries out.
    kOtherStack,
    // The active stack is put back, or the doctor's remedies are applied.
    kRepair,
    kRollback,
    // Nothing is to change: the active stack is compared with the node, damaged or not.
    kObserve,
  };

  // The intent to compare the node with its active stack.
  static Intent Observe(const NodeSnapshot& snapshot, bool hash_all = false);

  // Only an operator's playbook accepts what differs from the baselines.
  bool AcceptsDrift() const { return kind == Kind::kPlaybook; }
  // A change that restores an earlier state is not refused for faults that gpuform cannot fix.
  bool Restores() const { return kind == Kind::kRepair || kind == Kind::kRollback; }
  // A rollback must always be possible, so most reasons to refuse a change do not apply to it.
  bool IsRollback() const { return kind == Kind::kRollback; }
  bool OnlyObserves() const { return kind == Kind::kObserve; }
  // Whether verification sends no request to the services that the change does not restart, so that
  // they cannot fail it.
  bool SparesOtherServices() const { return may_restart != RestartLimit::kAllAffected; }

  Kind kind = Kind::kPlaybook;
  v1::Stack stack;
  // The number of the generation that is active afterwards, with its waivers and its drift policy.
  uint32_t generation = 0;
  google::protobuf::RepeatedPtrField<v1::Waiver> waivers;
  v1::DriftPolicy drift_policy;
  // Set if that generation is a new one.
  std::optional<stored::Generation> new_generation;
  // The lists of files that the controller has sent for archives that the node has never had.
  ContentsByHash offered_contents;
  // Units to restart even if nothing of theirs changes.
  Strings must_restart;
  RestartLimit may_restart = RestartLimit::kAllAffected;
  // Whether OS packages may be installed that would only be of use, and are not sure to be needed.
  bool wants_useful_packages = false;
  // Whether the node's policy lets a driver's change reboot the host.
  bool may_reboot = false;
  // Hash every file, even those whose inodes are unchanged.
  bool hash_all = false;
};

inline Intent Intent::Observe(const NodeSnapshot& snapshot, bool hash_all) {
  return {.kind = Kind::kObserve,
          .stack = snapshot.live_stack,
          .generation = snapshot.node.generation(),
          .waivers = snapshot.node.accept(),
          .drift_policy = snapshot.node.drift(),
          .hash_all = hash_all};
}

}  // namespace gpuform::agent
