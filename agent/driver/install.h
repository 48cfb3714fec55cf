// Puts one driver on the disk in place of another, from the node's blobs. It loads no module, and
// starts and stops nothing. The rehearsal, the switch and the undo all go through it.
#pragma once

#include "agent/driver/packager.h"
#include "common/folder.h"

namespace gpuform::agent {

// The links through which the package manager reads blobs, since it goes by a file's name.
class PackageFiles {
 public:
  static StatusOr<PackageFiles> Create(const Layout& layout, const DriverPackager& packager);

  // Refuses, with the id driver.irreversible, if the package's blob is missing or damaged.
  StatusOr<std::string> PathOf(const DriverPackage& package) const;

 private:
  PackageFiles(Layout layout, ScratchFolder folder, std::string extension)
      : layout_(std::move(layout)), folder_(std::move(folder)), extension_(std::move(extension)) {}

  Layout layout_;
  ScratchFolder folder_;
  std::string extension_;
};

// The run of the package manager that takes the node from what is `installed` to `wanted`.
// Packages of `other` that `wanted` lacks are removed.
StatusOr<LocalOrder> OrderForSet(const stored::DriverSet& wanted, const stored::DriverSet& other,
                                 const InstalledPackages& installed, const PackageFiles& files,
                                 bool reinstalls);

// Whether an install has begun and not ended well, so that files of either driver may be half
// written, whatever the package manager's database says.
bool IsDriverHalfInstalled(const Layout& layout);

// Installs `change.to`. After a failure or a kill, RestoreDriverSet still works.
Status InstallDriverSet(const Layout& layout, const stored::DriverSwitch& change);
// Refuses unless the package manager can go back from what is installed now to `change.from`.
Status CheckRestoreResolves(const Layout& layout, const stored::DriverSwitch& change);
// Installs `change.from`, however far the other got. Safe to repeat.
Status RestoreDriverSet(const Layout& layout, const stored::DriverSwitch& change);

}  // namespace gpuform::agent
