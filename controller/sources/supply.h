// Gives each node its stack from the lock, and gets the artifacts that nodes turn out to need,
// each at most once. Use it from one thread; its const methods are safe from many.
#pragma once

#include <map>
#include <set>

#include "controller/sources/locker.h"
#include "controller/sources/python_locker.h"

namespace gpuform::controller {

class Supply {
 public:
  // `lock` must fit every stack that is passed in later.
  // Unless it is `frozen`, it grows by what Complete needs.
  Supply(lock::File lock, bool frozen, Sources& sources, const Cache& cache)
      : lock_(std::move(lock)), frozen_(frozen), sources_(sources), cache_(cache) {}

  const lock::File& lock() const { return lock_; }

  StatusOr<v1::Stack> StackFor(const StackSpec& spec, const std::string& platform);
  // Gives a toolkit of `stack` the archives of the release that its host has already.
  Status Complete(const StackSpec& spec, const v1::FoundRelease& found, v1::Stack& stack);

  // These take hashes from stacks that StackFor gave, and work in parallel. A failure is kept with
  // its artifact, so that it stops only the nodes that need that one.
  void Describe(const std::set<std::string>& hashes);
  void Fetch(const std::set<std::string>& hashes);

  StatusOr<v1::Contents> ContentsOf(const std::string& sha256) const;
  StatusOr<std::string> PathOf(const std::string& sha256) const;
  std::string NameOf(const std::string& sha256) const;
  // What this run has downloaded of it, or would have to.
  uint64_t DownloadBytes(const std::string& sha256) const;

 private:
  struct Item {
    // For a Python package, only its name, version and file.
    v1::Artifact artifact;
    // 0 if it is not known.
    uint64_t size = 0;
    // Gets it into the cache, and returns how many bytes that downloaded.
    std::function<StatusOr<uint64_t>()> fetch;
    // Unset until it was tried.
    std::optional<Status> fetched;
    uint64_t downloaded = 0;
    StatusOr<v1::Contents> contents = absl::UnknownError("it was not described");
  };
  Status Fill(const ToolkitSpec& wanted, const lock::Toolkit& answer, const std::string& platform,
              v1::Toolkit& toolkit);
  Status Fill(const StackSpec& spec, const PythonSpec& wanted, const std::string& platform,
              v1::Python& python);
  Status FetchOnce(Item& item) const;
  void ForEach(const std::set<std::string>& hashes, const std::function<void(Item&)>& work);
  StatusOr<const Item*> Find(const std::string& sha256) const;

  lock::File lock_;
  bool frozen_;
  Sources& sources_;
  const Cache& cache_;
  std::map<std::string, Item> items_;
};

}  // namespace gpuform::controller
