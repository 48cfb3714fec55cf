// A place that publishes CUDA toolkits as components. Safe to call from many threads.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "common/components.h"
#include "common/version.h"
#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// One component of one release.
struct Offer {
  // By platform. The caller fills in `component`.
  std::map<std::string, lock::Artifact> artifacts;
  // Components that the source says it needs, beyond those in gpuform's table.
  Strings needs;
  // It is nvcc's package, but without nvcc in it.
  bool lacks_compiler = false;
};

class Source {
 public:
  virtual ~Source() = default;
  // The newest X.Y.Z that starts with `version`. InvalidArgument if there is none.
  virtual StatusOr<std::string> FindRelease(const Version& version) = 0;
  // With no artifacts where the release lacks the component.
  virtual StatusOr<Offer> Find(const std::string& release, const Component& component) = 0;
  virtual StatusOr<Address> Locate(const lock::Artifact& artifact) = 0;
};

// `mirror` is a URL or an absolute path, or empty for the usual place. Neither does any I/O yet.
std::unique_ptr<Source> NvidiaSource(const std::string& mirror);
std::unique_ptr<Source> PypiSource(const std::string& mirror, const Cache& cache);

// Keeps one Source for each place, so that no page is fetched twice. Use it from one thread.
class Sources {
 public:
  explicit Sources(const Cache& cache) : cache_(cache) {}

  Source& Get(const std::string& kind, const std::string& mirror) {
    std::unique_ptr<Source>& source = sources_[{kind, mirror}];
    if (!source) source = kind == "pypi" ? PypiSource(mirror, cache_) : NvidiaSource(mirror);
    return *source;
  }

  WheelFinder& Finder(const PackagePlaces& places) {
    return finders_.try_emplace(places, places).first->second;
  }

  const Cache& cache() const { return cache_; }

 private:
  const Cache& cache_;
  std::map<PackagePlaces, WheelFinder> finders_;
  std::map<std::pair<std::string, std::string>, std::unique_ptr<Source>> sources_;
};

}  // namespace gpuform::controller
