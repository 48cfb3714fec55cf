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

// What the controller needs to lock and fetch one toolkit.
struct ToolkitSpec {
  // Whether the controller sends archives. With `existing` the node finds the files, and so it does
  // with apt, except for cuDNN and NCCL.
  bool HasArchives() const;

  lock::Request request;
  // A URL or an absolute path. Empty for the source's default location.
  std::string mirror;
  // "file:line:column", for errors that only the source can find.
  std::string where;
};

// What the controller needs to lock and fetch the driver's forward-compatibility libraries.
struct DriverSpec {
  // As in ToolkitSpec.
  std::string mirror;
  std::string where;
};

// What a playbook asks of one host, before the lock is applied.
struct StackSpec {
  // Lacks what comes from the lock: the platform, the full version of a driver's branch, each
  // toolkit's release, artifacts and wheels.
  v1::Stack stack;
  DriverSpec driver;
  // One for each toolkit of `stack`, in its order.
  std::vector<ToolkitSpec> toolkits;
  // One for each environment of `stack`, in its order.
  std::vector<PythonSpec> python;
  std::vector<v1::Waiver> accept;
  v1::DriftPolicy drift;
  // "controller:path" of the playbook, for PlanRequest.origin. Empty if it has a `name`.
  std::string origin;
};

class Playbook {
 public:
  // Fails only if the file cannot be read as YAML. Stacks reports other problems, all at once.
  static StatusOr<Playbook> Load(const std::string& path);

  const std::string& name() const { return name_; }
  // Patterns for Inventory::Select.
  const Strings& hosts() const { return hosts_; }
  // The playbook's path, with .lock in place of its extension.
  std::string LockPath() const;

  const rollout::Policy& policy() const { return *policy_; }

  // Whether the stack names a variable, so that another inventory could make it differ.
  bool uses_variables() const { return !references_.empty(); }
  // The variables that it names and does not set, which an inventory must.
  Strings UnsetVariables() const;
  const Variables& variables() const { return variables_; }
  // Fails if the playbook uses a variable or a label that is unresolved for `host`.
  Status CheckVariables(const Host& host) const;

  // Returns a stack for each host, in order. Every host must pass CheckVariables. The error lists
  // every problem in the file.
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
