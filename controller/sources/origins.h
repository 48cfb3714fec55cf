// Notes where a rollout's archives came from, and fetches them from there again on a machine that
// has neither the playbook nor the download cache of the one that began the rollout.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "controller/playbook/playbook.h"
#include "controller/sources/source.h"
#include "gpuform/internal/origins.pb.h"

namespace gpuform::controller {

// Use it from one thread. `lock` and `cache` must outlive it.
class OriginsBuilder {
 public:
  OriginsBuilder(const lock::File& lock, const Cache& cache) : lock_(lock), cache_(cache) {}

  // Adds all that the lock pins for a host with that stack and platform.
  void Add(const StackSpec& spec, const std::string& platform);
  // Whether an earlier Add has covered that archive.
  bool Has(const std::string& sha256) const { return known_.contains(sha256); }
  const origins::Origins& origins() const { return origins_; }

 private:
  template <typename Entry>
  void AddArchives(const Entry& entry, const std::string& platform, const std::string& source,
                   const std::string& mirror);
  void AddEnvironment(const PythonSpec& spec, const std::string& platform);

  const lock::File& lock_;
  const Cache& cache_;
  origins::Origins origins_;
  std::set<std::string> known_;
};

// Safe to call from many threads. `cache` must outlive it.
class OriginFetcher {
 public:
  // Does no I/O.
  OriginFetcher(const origins::Origins& origins, const Cache& cache);

  // Gets the archive into the cache, and checks its hash. It is tried once, however many hosts wait
  // for it. NotFound if no origin was noted for it.
  Status Fetch(const std::string& sha256);

 private:
  struct Download {
    std::function<StatusOr<uint64_t>()> fetch;
    std::once_flag once;
    Status result;
  };
  void AddEnvironment(const origins::Environment& environment);

  Sources sources_;
  std::map<std::string, Download> downloads_;
};

}  // namespace gpuform::controller
