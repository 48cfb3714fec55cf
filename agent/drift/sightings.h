// What a watch knows of its node: the last examination, and the drift that has been seen since.
#pragma once

#include <chrono>
#include <vector>

#include "agent/drift/ledger.h"

namespace gpuform::agent {

using Moment = std::chrono::steady_clock::time_point;

class Sightings {
 public:
  // Files of that environment are being written. True if that is news.
  bool Presume(const std::string& environment, Moment now);
  bool Presumes(const std::string& environment) const;
  // True if it saw other drift than the last examination did.
  bool TakeGlance(const Drifts& drifts, Moment began);
  // Drops what was last seen before it began. An error makes the node's state FAILED.
  void TakeLook(const StatusOr<v1::NodeState>& state, Moment began);
  // A change runs, so the node is PENDING until the next examination.
  void SetBusy(const Status& busy);

  bool HasState() const { return examined_.has_report(); }
  // Nothing waits for a diagnosis.
  bool IsSettled() const { return seen_.empty(); }
  // Whether these are the drifts that were diagnosed.
  bool Agrees(const Drifts& drifts) const;
  const v1::NodeState& examined() const { return examined_; }
  const Drifts& diagnosed() const { return examined_.drifts(); }
  v1::NodeState State() const;

 private:
  struct Sighting {
    v1::Drift drift;
    Moment last;
  };

  // True if it is new.
  bool See(const v1::Drift& drift, Moment when);
  bool IsDiagnosed(const v1::Drift& drift) const;
  void SetTrouble(const Status& trouble);

  v1::NodeState examined_;
  Moment examined_at_;
  std::vector<Sighting> seen_;
};

}  // namespace gpuform::agent
