// Fills in each node's stack from the lock, and fetches the artifacts that nodes turn out to need,
// each at most once. Use it from one thread; its const methods are safe to call from many.
#pragma once

#include <map>
#include <set>

#include "controller/sources/driver_pins.h"
#include "controller/sources/locked_wheels.h"
#include "controller/sources/locker.h"
#include "controller/sources/python_locker.h"

namespace gpuform::controller {

class ArtifactProvider {
 public:
  // `lock` must have entries for every stack that is passed in later. Unless it is `frozen`,
  // PinDriver, UseInstalledRelease and UseStandalonePython may add to it.
  ArtifactProvider(lock::File lock, bool frozen, Sources& sources, const Cache& cache)
      : lock_(std::move(lock)), frozen_(frozen), sources_(sources), cache_(cache) {}

  const lock::File& lock() const { return lock_; }

  // Returns the stack with the releases, archives and wheels that the lock has for `platform`.
  // The version of a driver's branch is the one for `host`, and stays empty if none is pinned.
  StatusOr<v1::Stack> StackFor(const StackSpec& spec, const std::string& platform,
                               const std::string& host = "");
  // Pins a driver's branch from the versions that nodes have offered. Does nothing if it is frozen.
  void PinDriver(const lock::DriverRequest& request, const std::vector<DriverOffer>& offers);
  // Gives the driver of `stack` the version that the lock has for `host`, if it has one.
  void UsePinnedDriver(const std::string& host, v1::Stack& stack) const;
  // Switches a toolkit of `stack` to the archives of the update that its host has already.
  Status UseInstalledRelease(const StackSpec& spec, const v1::FoundRelease& found,
                             v1::Stack& stack);

  // Gives the environment `name` of `stack` a standalone Python, which it pins if the lock has
  // none. Unless it is `needed`, a download that fails is not tried again.
  Status UseStandalonePython(const StackSpec& spec, const std::string& name, bool needed,
                             v1::Stack& stack);
  // As StackFor, with the standalone Python of each environment for which the lock has one.
  StatusOr<v1::Stack> FullStackFor(const StackSpec& spec, const std::string& platform);
  // Builds the wheel if it comes from a repository and is not in the cache, since the commit may be
  // gone by now. Does nothing for another artifact.
  Status CheckCommit(const std::string& sha256);

  // These take hashes from the stacks that StackFor returned, and work in parallel. The first lists
  // each archive's files, downloading it if need be; the second only downloads. A failure is kept
  // with its artifact, so that it stops only the nodes that need that one.
  void ReadContents(const std::set<std::string>& hashes);
  void Fetch(const std::set<std::string>& hashes);

  // The results of ReadContents and of Fetch for one artifact.
  StatusOr<v1::Contents> ContentsOf(const std::string& sha256) const;
  StatusOr<std::string> PathOf(const std::string& sha256) const;
  // The component or package and its version, for messages.
  std::string NameOf(const std::string& sha256) const;
  // How many bytes of the artifact this run has downloaded, or would have to.
  uint64_t DownloadBytes(const std::string& sha256) const;

 private:
  struct Item {
    // For a Python package, only the name, version and file name are set.
    v1::Artifact artifact;
    // The archive's size, or 0 if the lock has none.
    uint64_t size = 0;
    // Gets the artifact into the cache, and returns how many bytes that downloaded.
    std::function<StatusOr<uint64_t>()> fetch;
    // Unset until a fetch has been tried.
    std::optional<Status> fetched;
    uint64_t downloaded = 0;
    StatusOr<v1::Contents> contents = absl::UnknownError("its contents were not read");
    bool from_git = false;
  };
  Status FillToolkit(const ToolkitSpec& wanted, const lock::Toolkit& entry,
                     const std::string& platform, v1::Toolkit& toolkit);
  Status FillCompat(const DriverSpec& wanted, const std::string& platform, v1::Driver& driver);
  // Registers an archive, and returns it as a stack names it.
  v1::Artifact AddArchive(const lock::Artifact& pin,
                          const std::function<StatusOr<Address>()>& locate);
  Status FillEnvironment(const StackSpec& spec, const PythonSpec& wanted,
                         const std::string& platform, v1::Python& python);
  // Registers a wheel or a Python, unless a toolkit's entry for the same file serves both.
  template <typename Pin>
  Item& AddPythonItem(const std::string& name, const Pin& pin, std::shared_ptr<LockedWheels> files);
  Status FetchOnce(Item& item) const;
  void ForEach(const std::set<std::string>& hashes, const std::function<void(Item&)>& work);
  StatusOr<const Item*> Find(const std::string& sha256) const;

  lock::File lock_;
  bool frozen_;
  Sources& sources_;
  const Cache& cache_;
  std::map<std::string, Item> items_;
  std::map<const lock::PythonPlatform*, Status> interpreter_failures_;
};

}  // namespace gpuform::controller
