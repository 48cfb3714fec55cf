// Plans which packages a driver's change installs and removes.
#pragma once

#include "agent/driver/packager.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// What the stack's `driver` asks of this node's packages.
DriverWish WishOf(const NodePlan& plan, bool is_rpm, const InstalledPackages& installed);

// Each function fills in the packages of `change.to` and its prerequisites, and may add to those of
// `change.from`. It adds the plan's lines for them. Use the planner once.
class DriverPackagePlanner {
 public:
  DriverPackagePlanner(NodePlan& plan, const DriverPackager& packager,
                       const InstalledPackages& installed, stored::DriverSwitch& change)
      : plan_(plan), packager_(packager), installed_(installed), change_(change) {}

  // Fills in PlanNeeds::drivers, for a stack whose version is not locked yet.
  Status AskForVersion();
  // The stack's version, from the node's blobs if it has had it, and else from its repositories.
  Status PlanStackVersion();
  // `change.to` is a set that the node has had.
  Status PlanReturn();
  // `change.to` is what is installed.
  Status PlanOnlyModules();

 private:
  bool HasKeptSet() const;
  Status ChooseFromRepositories(const DriverWish& wish);
  Status PreviewReturn();
  void AddMissingHeaders();
  Status ResolveOrder();
  Status CheckEffects(const PackageEffects& effects) const;
  void TrackInstalled(const std::string& name);
  void AddIncoming(const std::string& name, const std::string& version);
  void PlanReinstall();
  Status Finish();

  NodePlan& plan_;
  const DriverPackager& packager_;
  const InstalledPackages& installed_;
  stored::DriverSwitch& change_;
  // What must come from the repositories.
  DriverOrder order_;
};

}  // namespace gpuform::agent
