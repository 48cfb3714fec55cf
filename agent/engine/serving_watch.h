// Notices when the node may have begun or ceased to serve, for a rollout that counts it in a
// budget. It only says when to ask again: the controller judges the node's status itself.
#pragma once

#include <chrono>
#include <set>

#include "agent/engine/engine.h"

namespace gpuform::agent {

class ServingWatch {
 public:
  // `engine` must outlive it. `units` are watched besides those of the node's own playbook.
  ServingWatch(const Engine& engine, Strings units);

  // Whether anything has happened since the last call. The first call returns true. It is cheap
  // enough to call several times a second, except when the checks are due.
  bool HasNews();

 private:
  // Changes when a unit starts or stops, a change begins or ends, or a rollout reserves the node.
  std::string QuickStamp() const;
  // The units that do not serve. Only this finds one that runs and has stopped answering.
  std::set<std::string> CheckUnits();

  const Engine& engine_;
  const Strings asked_units_;
  std::set<std::string> own_units_;
  std::string quick_stamp_;
  std::set<std::string> down_units_;
  std::chrono::steady_clock::time_point check_at_;
};

}  // namespace gpuform::agent
