#include "agent/applying/undo.h"

#include "agent/applying/disposal.h"
#include "agent/applying/step_runner.h"
#include "agent/host/log.h"

namespace gpuform::agent {

Status Undo(Store& store, const Layout& layout, const stored::Journal& journal) {
  // The journal's writer may have died before it synced it, and it must outlast what is done here.
  Status result = store.Sync();
  const Progress silent = [](const std::string&) {};
  result.Update(UndoSteps(journal, {layout, silent}));
  const StatusOr<Strings> left = result.ok() ? Discard(store, layout, journal) : result;
  if (!left.ok()) {
    return Error(left.status())
        .In("cannot undo the change")
        .Id(FindingId::kChangeUndo)
        .Fix("Remove the cause. The next apply or rollback finishes the undo first.");
  }
  for (const std::string& reason : *left) LogWarning(reason + "; it is left to `gpuform gc`");
  return OkStatus();
}

}  // namespace gpuform::agent
