// A playbook, read into plain data. Its stack is read once for each host, with that host's
// variables.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "controller/playbook/inventory.h"
#include "controller/playbook/python_spec.h"
#include "controller/playbook/yaml.h"
#include "gpuform/internal/lock.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::rollout {
class Policy;
}  // namespace gpuform::rollout

namespace gpuform::controller {

struct ToolkitSpec {
  // These two sources leave the choice of files to the node.
  bool HasArchives() const { return request.source() != "apt" && request.source() != "existing"; }

  lock::Request request;
  // A URL or an absolute path. Empty for the source's usual place.
  std::string mirror;
  // "file:line:column", for errors that only the source can find.
  std::string where;
};

struct StackSpec {
  // Complete but for the platform, each toolkit's release and artifacts, and the wheels.
  v1::Stack stack;
  // One for each toolkit of `stack`, in its order.
  std::vector<ToolkitSpec> toolkits;
  // Likewise for each environment.
  std::vector<PythonSpec> python;
  std::vector<v1::Waiver> accept;
  v1::DriftPolicy drift;
  // PlanRequest.origin. Empty for a playbook that has a `name`.
  std::string origin;
};

class Playbook {
 public:
  // Fails only if the file is not YAML. Other problems wait for Stacks, so that all come at once.
  static StatusOr<Playbook> Load(const std::string& path);

  const std::string& name() const { return name_; }
  // Patterns for Inventory::Select.
  const Strings& hosts() const { return hosts_; }
  // The playbook's path, with .lock in place of its extension.
  std::string LockPath() const;

  const rollout::Policy& policy() const { return *policy_; }

  // Whether another inventory could give it other stacks.
  bool uses_variables() const { return !references_.empty(); }
  // Fails if the playbook uses a variable or a label that is unresolved for `host`.
  Status CheckVariables(const Host& host) const;

  // One for each host, all of which must pass CheckVariables. The error lists every problem in the
  // file.
  StatusOr<std::vector<StackSpec>> Stacks(const std::vector<Host>& hosts) const;

 private:
  std::unique_ptr<Problems> problems_;
  std::string name_;
  std::string origin_;
  Strings hosts_;
  Variables variables_;
  // The variables that its stack, waivers and drift policy name.
  Strings references_;
  std::shared_ptr<const rollout::Policy> policy_;
  Yaml stack_;
  Yaml accept_;
  Yaml drift_;
};

// Reads a playbook's `stack`. `folder` is where the playbook is.
StackSpec ReadStack(const Yaml& section, const std::string& folder);

}  // namespace gpuform::controller
