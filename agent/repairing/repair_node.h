// All that planning a repair asks of the node: the doctor, the planner, the rehearsal, the toolkits
// on disk and systemd. The rest of the repair planner is pure, so tests can run it on a fake node.
#pragma once

#include <functional>
#include <string>

#include "agent/host/layout.h"
#include "agent/host/systemd.h"
#include "agent/state/store.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

using FindingList = google::protobuf::RepeatedPtrField<v1::Finding>;

// What applying a stack would do.
struct StackPreview {
  // The plan lists a change, even if only to the node's records.
  bool has_changes = false;
  // It changes more than the node's records.
  bool changes_files = false;
  // It replaces a link or a file at a live path.
  bool replaces_paths = false;
  // Returns what the doctor finds in a rehearsal of the change. Fails where there can be none.
  std::function<StatusOr<FindingList>()> rehearse;
};

// A toolkit that gpuform did not install, and that a remedy may use.
struct UsableToolkit {
  // Its entry for a stack, with `as_found`.
  v1::Toolkit spec;
  // The real path of its folder.
  std::string root;
};

// No method writes anything. Use it from one thread.
class RepairNode {
 public:
  virtual ~RepairNode() = default;

  // The doctor's report on the node as it is.
  virtual StatusOr<v1::Report> DiagnoseLiveStack() const = 0;
  // An error is the reason why the node would refuse `stack`.
  virtual StatusOr<StackPreview> Preview(const v1::Stack& stack) const = 0;
  // An error says why it is not safe to build on the toolkit in `folder`.
  virtual StatusOr<UsableToolkit> ReadToolkit(const std::string& folder) const = 0;
  // The real path of a stack's toolkit. Empty if it is not there.
  virtual std::string RootOfToolkit(const v1::Toolkit& toolkit) const = 0;
  // An empty state if systemd does not answer.
  virtual UnitState StateOfUnit(const std::string& unit) const = 0;
};

// The node that this agent runs on. The arguments must outlive it.
class LocalRepairNode final : public RepairNode {
 public:
  LocalRepairNode(const Layout& layout, const probe::Gpus& gpus, const Records& records)
      : layout_(layout), gpus_(gpus), records_(records) {}

  StatusOr<v1::Report> DiagnoseLiveStack() const override;
  StatusOr<StackPreview> Preview(const v1::Stack& stack) const override;
  StatusOr<UsableToolkit> ReadToolkit(const std::string& folder) const override;
  std::string RootOfToolkit(const v1::Toolkit& toolkit) const override;
  UnitState StateOfUnit(const std::string& unit) const override;

 private:
  const Layout& layout_;
  const probe::Gpus& gpus_;
  const Records& records_;
};

}  // namespace gpuform::agent
