#include "controller/rollout/schedule_editor.h"

namespace gpuform::controller {

void ScheduleEditor::Edit(size_t replica, const std::function<void()>& edit) {
  Originals before;
  for (const size_t index : census_.HostsOf(replica)) before.emplace(index, schedule_.hosts[index]);
  edit();
  std::erase_if(before, [&](const auto& one) { return schedule_.hosts[one.first] == one.second; });
  if (before.empty()) return;
  originals_.merge(before);
  Recount(replica);
}

void ScheduleEditor::Explain(HostProgress& host, WaitReason reason, const std::string& why,
                             int64_t now) {
  if (host.wait == reason && host.why == why) return;
  originals_.try_emplace(census_.IndexOf(host), host);
  host.Await(reason, why, now);
}

void ScheduleEditor::Recount(size_t replica) {
  census_.Recount(replica);
  changed_replicas_.insert(replica);
}

ScheduleEditor::Originals ScheduleEditor::TakeOriginals() { return std::exchange(originals_, {}); }

}  // namespace gpuform::controller
