// The operations that resolve a playbook to artifacts without going to any host: `gpuform lock`,
// `gpuform plan --explain` and `gpuform bundle`.
#pragma once

#include "controller/bundle/bundle.h"
#include "controller/operations/loaded_playbook.h"

namespace gpuform::controller {

struct LockedPlaybook {
  LoadedPlaybook loaded;
  lock::File lock;
  // The platform of --fetch, or none.
  Platforms needed;
  // Why a standalone Python or a driver could not be pinned.
  Strings notes;
  // False if the lock's file was up to date.
  bool written = false;
};

// Brings the playbook's lock up to date. `review` sees it before anything is fetched or written,
// and can refuse it.
StatusOr<LockedPlaybook> LockPlaybook(const Options& options, const Cache& cache,
                                      const std::function<Status(const LockedPlaybook&)>& review);

// What the playbook, the inventory and the lock make of one host.
struct HostStack {
  Host host;
  std::string playbook;
  v1::Stack stack;
};

// For the host that `options.explain` names. Writes no lock.
StatusOr<HostStack> ResolveStack(const Options& options, const Cache& cache);

struct WrittenBundle {
  std::string path;
  Manifest manifest;
  std::string fingerprint;
};

// Locks the playbook, downloads all that it needs, and writes that into one file.
StatusOr<WrittenBundle> BundlePlaybook(const Options& options, const Cache& cache,
                                       Progress& progress);

}  // namespace gpuform::controller
