// What a driver's change needs of apt or dnf. Unlike PackageManager, it installs from files that
// the node keeps, so that it can go both ways without a network.
#pragma once

#include <memory>

#include "agent/driver/naming.h"
#include "agent/host/package_manager.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

using DriverPackage = stored::DriverSet::Package;

// The set's entry for a package. Null if it has none.
const DriverPackage* FindPackage(const stored::DriverSet& set, const std::string& name);

struct InstalledPackages {
  // The version of each of `whole`.
  std::map<std::string, std::string> Versions() const;

  // By name, with their marks and without blobs.
  std::map<std::string, DriverPackage> whole;
  // Those that an interrupted run has left half installed.
  Strings broken;
};

// A run that needs no repository.
struct LocalOrder {
  Strings files;
  Strings removals;
  // The removed packages' configuration goes too.
  bool purges = false;
};

// Use it from one thread.
class DriverPackager {
 public:
  // Null if the node has neither apt nor dnf, and below another root folder.
  static std::unique_ptr<DriverPackager> Detect(const Layout& layout);
  virtual ~DriverPackager() = default;

  virtual bool is_rpm() const = 0;
  // ".deb" or ".rpm", which a package's file must end in.
  std::string Extension() const { return is_rpm() ? ".rpm" : ".deb"; }
  // The name by which to ask for that kernel's headers.
  virtual std::string HeadersOf(const std::string& kernel) const = 0;
  // The package that must be installed before a hold has any effect. Empty if none is missing.
  virtual std::string MissingForHolds() const = 0;

  // These change nothing on the node.

  virtual StatusOr<InstalledPackages> Installed() const = 0;
  // Holds, pins and module streams hide nothing from it.
  virtual StatusOr<OfferedPackages> Offered(const Strings& names) const = 0;
  // What the order would do, if each dependency that has the driver's `version` came at that one.
  virtual StatusOr<PackageEffects> Resolve(const DriverOrder& order,
                                           const std::string& version) const = 0;
  virtual StatusOr<PackageEffects> Preview(const LocalOrder& order) const = 0;
  // The files of those packages whose content is not the package's.
  virtual Strings EditedFiles(const Strings& names) const = 0;
  // The name and the version of the package in a file.
  virtual StatusOr<DriverPackage> Identify(const std::string& file) const = 0;
  // Downloads packages, given as name and version, and checks their signatures.
  virtual Status Fetch(const std::map<std::string, std::string>& packages,
                       const std::string& folder) const = 0;
  // Writes a file for each of these installed packages that it can get or make one for.
  virtual Status Save(const std::map<std::string, std::string>& packages,
                      const std::string& folder) const = 0;

  // These start and stop no service.

  // Takes out packages that may be half installed, whatever depends on them.
  virtual Status ForceOut(const Strings& names) const = 0;
  // A file whose package is installed is installed again.
  virtual Status Install(const LocalOrder& order) const = 0;
  // Gives installed packages these marks, and drops the holds of those in `released`.
  virtual Status Mark(const std::vector<DriverPackage>& packages,
                      const Strings& released) const = 0;
};

// The files whose digests differ, in the output of `dpkg --verify` or `rpm --verify`.
Strings FilesWithOtherDigests(const std::string& report);

std::unique_ptr<DriverPackager> MakeAptPackager(const Layout& layout);
std::unique_ptr<DriverPackager> MakeDnfPackager();

}  // namespace gpuform::agent
