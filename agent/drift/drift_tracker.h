// What the watch knows about its node: the result of the last full scan, and the drifts that have
// been seen since and are not yet diagnosed. It reads no file. Use it from one thread.
#pragma once

#include <chrono>
#include <vector>

#include "agent/drift/drift_history.h"

namespace gpuform::agent {

using TimePoint = std::chrono::steady_clock::time_point;

class DriftTracker {
 public:
  // Reports the environment as drifted without a scan, because its packages are being written.
  // Returns true if it was not pending already.
  bool AddEnvironmentWrite(const std::string& environment, TimePoint now);
  // Adds those drifts that are new as pending. Returns true if they differ from the drifts of the
  // last full scan. A quick scan that began before that full scan is ignored.
  bool AddQuickScan(const Drifts& drifts, TimePoint began);
  // Replaces the state, and drops the pending drifts that were last seen before the scan began. An
  // error makes the node FAILED.
  void AddFullScan(const StatusOr<v1::NodeState>& state, TimePoint began);
  // Makes the node PENDING until the next full scan, because gpuform is changing it.
  void SetBusy(const Status& busy);

  // False until the first full scan.
  bool HasState() const { return last_scan_.has_report(); }
  // Whether any drift awaits its diagnosis; or one with that subject.
  bool HasPending() const { return !pending_.empty(); }
  bool IsPending(const std::string& subject) const;
  // Whether these are exactly the drifts that the last full scan found.
  bool MatchesLastScan(const Drifts& drifts) const;
  const v1::NodeState& last_scan() const { return last_scan_; }
  // The last full scan, with the pending drifts added.
  v1::NodeState State() const;

 private:
  struct PendingDrift {
    v1::Drift drift;
    TimePoint last_seen;
  };

  // Returns true if it was not pending already.
  bool AddPending(const v1::Drift& drift, TimePoint when);
  bool IsDiagnosed(const v1::Drift& drift) const;
  // Forgets all drifts and checks, and reports only `error`.
  void SetError(const Status& error);

  v1::NodeState last_scan_;
  TimePoint last_scan_began_;
  std::vector<PendingDrift> pending_;
};

}  // namespace gpuform::agent
