// The operations on a stored rollout, and on the history. One controller at a time runs a rollout,
// which is then "live". Another one leaves it a request in the store, or takes over if it is gone.
//
// Each works on the rollout that `options.rollout.id` names, or else on the only unfinished one.
#pragma once

#include "controller/operations/roll_out.h"

namespace gpuform::controller {

struct RolloutStatus {
  // Unset if there has been no rollout.
  std::optional<Rollout> rollout;
  bool live = false;
  // The numbers of the other rollouts that are open.
  std::vector<uint32_t> others;
};

// With no number given, this takes a live rollout, or else the latest.
StatusOr<RolloutStatus> ReadRolloutStatus(const Options& options);

// Has the rollout begin no more hosts.
StatusOr<RolloutStatus> PauseRollout(const Options& options, UserInterface& user);

// Runs a paused or interrupted rollout in this process. Fails if it is running already.
StatusOr<Rollout> ResumeRollout(const Options& options, UserInterface& user);

// Ends the rollout and, with --rollback and the user's consent, returns the hosts that it changed.
StatusOr<Rollout> AbortRollout(const Options& options, UserInterface& user);

// The latest changes that this controller has made to the selected hosts.
StatusOr<std::vector<rollout::Entry>> ReadHistory(const Options& options);

}  // namespace gpuform::controller
