// Gives each node its stack from the lock, and gets the artifacts that nodes turn out to need,
// each at most once. Use it from one thread; its const methods are safe from many.
#pragma once

#include <map>
#include <set>

#include "controller/sources/locker.h"

namespace gpuform {

class Supply {
 public:
  // `lock` must fit every stack that is passed in later.
  Supply(lock::File lock, Sources& sources, const Cache& cache)
      : lock_(std::move(lock)), sources_(sources), cache_(cache) {}

  StatusOr<v1::Stack> StackFor(const StackSpec& spec, const std::string& platform);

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
    v1::Artifact artifact;
    lock::Artifact locked;
    Source* source = nullptr;
    // Unset until it was tried.
    std::optional<Status> fetched;
    uint64_t downloaded = 0;
    StatusOr<v1::Contents> contents = absl::UnknownError("it was not described");
  };
  Status FetchOnce(Item& item) const;
  void ForEach(const std::set<std::string>& hashes, const std::function<void(Item&)>& work);
  StatusOr<const Item*> Find(const std::string& sha256) const;

  lock::File lock_;
  Sources& sources_;
  const Cache& cache_;
  std::map<std::string, Item> items_;
};

}  // namespace gpuform
