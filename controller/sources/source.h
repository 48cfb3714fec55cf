// The interface of a publisher of CUDA toolkits, and the sources that one command uses.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "common/components.h"
#include "common/version.h"
#include "controller/sources/cache.h"
#include "controller/sources/wheel_finder.h"
#include "gpuform/internal/lock.pb.h"

namespace gpuform::controller {

// What a source has of one component in one release.
struct ComponentOffer {
  // The archive for each platform that has one. The caller fills in `component`.
  std::map<std::string, lock::Artifact> artifacts;
  // Components that the source says it needs, beyond those in gpuform's table.
  Strings needs;
  // True for the nvcc wheel before CUDA 13, which has headers and ptxas but no nvcc.
  bool lacks_compiler = false;
};

// Publishes CUDA toolkits as components. Safe to call from many threads.
class Source {
 public:
  virtual ~Source() = default;
  // The newest X.Y.Z that starts with `version`. InvalidArgument if there is none.
  virtual StatusOr<std::string> FindRelease(const Version& version) = 0;
  // Looks up one component. The result has no artifacts if the release lacks it.
  virtual StatusOr<ComponentOffer> Find(const std::string& release, const Component& component) = 0;
  // Looks up the newest version of an add-on that starts with `wanted`, for the major of `cuda`.
  // InvalidArgument, with the versions that there are, if there is none.
  virtual StatusOr<ComponentOffer> FindAddOn(const Component& add_on, const Version& wanted,
                                             const Version& cuda) = 0;
  // Returns where to download an archive that was listed, in this run or an earlier one.
  virtual StatusOr<Address> Locate(const lock::Artifact& artifact) = 0;
};

// The error of FindAddOn. `offered` are the versions that `place` has for that CUDA major.
inline Error NoSuchAddOn(const std::string& place, const Component& add_on, const Version& wanted,
                         const Version& cuda, const std::set<Version>& offered) {
  Strings versions;
  for (const Version& version : offered) versions.push_back(version.Text(version.size()));
  const std::string version = wanted.size() == 0 ? "" : " " + wanted.Text(wanted.size());
  return Invalid("{} has no {}{} for CUDA {}", place, add_on.name, version, cuda[0])
      .Fix("{}", versions.empty()
                     ? "It has no version of it for that CUDA. Use another `source` or `mirror`."
                     : Format("For CUDA {} it has {}.", cuda[0], Join(versions)));
}

// `mirror` is a URL or an absolute path, or empty for the default. Neither function does any I/O.
std::unique_ptr<Source> NvidiaSource(const std::string& mirror, const Cache& cache);
std::unique_ptr<Source> PypiSource(const std::string& mirror, const Cache& cache);

// Keeps one Source for each mirror, so that no page is fetched twice. Use it from one thread.
class Sources {
 public:
  explicit Sources(const Cache& cache) : cache_(cache) {}

  Source& Get(const std::string& kind, const std::string& mirror) {
    std::unique_ptr<Source>& source = sources_[{kind, mirror}];
    if (!source)
      source = kind == "pypi" ? PypiSource(mirror, cache_) : NvidiaSource(mirror, cache_);
    return *source;
  }

  WheelFinder& Finder(const PackageLocations& places) {
    return finders_.try_emplace(places, places).first->second;
  }

  const Cache& cache() const { return cache_; }

 private:
  const Cache& cache_;
  std::map<PackageLocations, WheelFinder> finders_;
  std::map<std::pair<std::string, std::string>, std::unique_ptr<Source>> sources_;
};

}  // namespace gpuform::controller
