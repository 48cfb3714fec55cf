// Kinds of step. A step is the only way in which a change touches the live node. Its record is in
// the journal before it is taken, and that record alone is enough to undo it, in another process or
// after a reboot. agent/applying/step_runner.h runs steps.
#pragma once

#include <functional>
#include <string>

#include "agent/resources/node_plan.h"
#include "agent/state/journal.h"

namespace gpuform::agent {

// Steps are taken in this order, and within one value in the order of the resources' table.
enum class StepOrder {
  // Stops what must not run on a half-made change. Taken before and again after the other steps,
  // in a switch and in an undo alike, and undone last of all.
  kStop,
  // These make the change, and are undone in reverse.
  kCaches,
  kUserFiles,
  kPaths,
  kSettings,
  kDriver,
  // These have the system read what the other steps wrote, so they come after them in an undo too.
  kRefresh,
  kLoad,
};

struct StepContext {
  const Layout& layout;
  const ProgressCallback& progress;
  // False once the host has been rebooted for this switch, or for this undo.
  bool may_reboot = true;
};

// Whether a step's error only says that it can be finished after a reboot.
inline bool NeedsReboot(const Status& status) { return IdOf(status) == FindingId::kRebootNeeded; }

// A kind of step as the journal's runner sees it, with the record still serialized.
struct StepKind {
  std::string_view name;
  StepOrder order;
  std::function<Status(const StepContext&, const std::string& record)> take;
  std::function<Status(const StepContext&, const std::string& record)> undo;
  std::function<Strings(const Layout&, const std::string& record)> folders;
  std::function<bool(const std::string& record)> must_wait_for_boot;
};

// A kind of step as a resource defines it. `Record` is a protobuf message.
template <typename Record>
struct StepDefinition {
  // A step of this kind, for NodePlan::steps.
  stored::Action With(const Record& record) const { return MakeAction(name, record); }
  // For Resource::step. The definition must be a constant at namespace scope.
  StepKind Kind() const;

  // Stored in the journal, so it must never change.
  std::string_view name;
  StepOrder order;
  Status (*take)(const StepContext&, const Record&);
  // Must work whether the step was taken, half taken or never begun, and be safe to repeat.
  Status (*undo)(const StepContext&, const Record&);
  // The folders whose entries the step changes and does not sync itself. May be null.
  Strings (*folders)(const Layout&, const Record&) = nullptr;
  // Whether the undo cannot run early in a boot, as when its disk is not mounted yet. May be null.
  bool (*must_wait_for_boot)(const Record&) = nullptr;
};

template <typename Record>
StepKind StepDefinition<Record>::Kind() const {
  const auto parsing_for = [this](Status (*hook)(const StepContext&, const Record&)) {
    return [this, hook](const StepContext& context, const std::string& bytes) -> Status {
      Record record;
      if (!record.ParseFromString(bytes))
        return Corrupt("the journal's record of a '{}' step is damaged", name);
      return hook(context, record);
    };
  };
  // A damaged record is reported by `take` and `undo`.
  const auto folders_of = [this](const Layout& layout, const std::string& bytes) {
    Record record;
    return folders != nullptr && record.ParseFromString(bytes) ? folders(layout, record)
                                                               : Strings();
  };
  const auto must_wait = [this](const std::string& bytes) {
    Record record;
    return must_wait_for_boot != nullptr && record.ParseFromString(bytes) &&
           must_wait_for_boot(record);
  };
  return {name, order, parsing_for(take), parsing_for(undo), folders_of, must_wait};
}

}  // namespace gpuform::agent
