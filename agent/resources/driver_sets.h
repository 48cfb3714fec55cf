// Reads the driver that a node has as a DriverSet, and keeps track of the ones that it has had.
#pragma once

#include "agent/driver/packager.h"
#include "agent/resources/node_snapshot.h"

namespace gpuform::agent {

Strings PackageNamesOf(const stored::DriverSet& set);
// Adds the entry, or replaces the one of its name.
void PutPackage(const DriverPackage& package, stored::DriverSet& set);
void DropPackage(const std::string& name, stored::DriverSet& set);

// The driver as it is now. Its packages have the blobs that the node's records know; a runfile's
// has none yet. Refuses a driver that could not be put back.
StatusOr<stored::DriverSet> ReadDriverSet(const NodeSnapshot& snapshot,
                                          const InstalledPackages& installed);

// Whether every GPU that has a persistence mode is known to have it on.
bool HasPersistenceMode(const probe::Gpus& gpus);

// The packages of `set` that belong to its version and are not installed as it has them.
Strings FindChangedPackages(const stored::DriverSet& set, const InstalledPackages& installed);

// Names the package's blob, if the node's records know one and it is still there.
void FindKeptBlob(const Layout& layout, const stored::Node& node, DriverPackage& package);

// The driver that a generation had, if a later change has replaced it. Otherwise null.
const stored::DriverSet* EarlierDriverOf(const stored::Node& node, uint32_t generation);

// Records in `next` that `change` has replaced the driver of `now`. Pure.
void RecordDriverSwitch(const stored::Node& now, const stored::DriverSwitch& change,
                        stored::Node& next);

// `earlier`, with the monitors and the further modules that the host has `now` in place of its own.
// gpuform did not choose those, so a rollback must leave them as they are. Pure.
stored::DriverSet WithPresentCompany(stored::DriverSet earlier, const stored::DriverSet& now);

Strings BlobsOfDriver(const stored::DriverSet& set);

}  // namespace gpuform::agent
