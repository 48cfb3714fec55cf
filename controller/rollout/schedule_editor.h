// The way in which a decision changes a schedule's hosts. It keeps their census up to date, and
// remembers how they stood, so that the changes can be stored, or taken back.
#pragma once

#include "controller/rollout/census.h"

namespace gpuform::controller {

class ScheduleEditor {
 public:
  // Hosts as they were, by their index.
  using Originals = std::map<size_t, HostProgress>;

  // `schedule` must outlive the editor.
  explicit ScheduleEditor(Schedule& schedule) : schedule_(schedule), census_(schedule) {}

  const Schedule& schedule() const { return schedule_; }
  const Census& census() const { return census_; }

  // Runs `edit`, which may change the hosts of that replica and no others.
  void Edit(size_t replica, const std::function<void()>& edit);
  // HostProgress::Await, which changes nothing that is counted.
  void Explain(HostProgress& host, WaitReason reason, const std::string& why, int64_t now);
  // Call it for a replica that has changed in any other way.
  void Recount(size_t replica);

  // Each of these returns what has changed since it was last called.
  Originals TakeOriginals();
  std::set<size_t> TakeChangedReplicas() { return std::exchange(changed_replicas_, {}); }
  const std::set<size_t>& changed_replicas() const { return changed_replicas_; }

 private:
  Schedule& schedule_;
  Census census_;
  Originals originals_;
  std::set<size_t> changed_replicas_;
};

}  // namespace gpuform::controller
