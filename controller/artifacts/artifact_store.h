// What one command has learnt about one artifact store, shared by all the hosts that use it. So an
// archive is looked for and uploaded once however many hosts wait for it, and a failure that one
// host has met costs the others no time. Safe to share between threads.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "controller/artifacts/object_store.h"

namespace gpuform::controller {

// An archive that a node lacks.
struct WantedArchive {
  std::string sha256;
  // As in "nvcc 13.0.88".
  std::string name;
  // Its place in the download cache, where it may be missing.
  std::string path;
  // 0 if it is not known.
  uint64_t size = 0;
  // The most that a node should accept for it.
  uint64_t max_size = 0;
};

class ArtifactStore {
 public:
  using Clock = std::chrono::steady_clock;

  // The store's copy of an archive, at the time when Ensure answered.
  struct Copy {
    // Tells it from a copy that has replaced it since.
    int version = 0;
    // OK if the controller saw or uploaded it. Otherwise why it could do neither. A node may still
    // get it, as from a mirror that only the nodes can reach.
    Status doubt;
    // This command has uploaded it, and no node has got it yet.
    bool is_new_upload = false;

    // Whether the controller has just done what it can, so that a node's failure calls for no more.
    bool IsLastResort() const { return is_new_upload || !doubt.ok(); }
  };

  // What has failed is tried again after `retry_after`, so that a long rollout returns to a store
  // that has recovered.
  explicit ArtifactStore(std::unique_ptr<ObjectStore> objects,
                         Clock::duration retry_after = std::chrono::minutes(5))
      : objects_(std::move(objects)), retry_after_(retry_after) {}

  const ObjectStore& objects() const { return *objects_; }

  // Uploads the archive unless the store has it, or waits for the host that is doing so. An error
  // means that no node need ask the store for it.
  StatusOr<Copy> Ensure(const WantedArchive& archive, const TransferControl& control);

  // A node has got the archive.
  void NoteFetched(const std::string& sha256);
  // A node has found `copy` missing or wrong. The next Ensure replaces it.
  void NoteBadCopy(const std::string& sha256, const Copy& copy, const Status& why);
  // A node was refused `copy`, which is also how S3 tells a caller who may not list the bucket that
  // an object has gone. The next Ensure looks for it again.
  void NoteRefused(const std::string& sha256, const Copy& copy);
  // `node` has failed on a copy that the controller will not replace. One node may only have a bad
  // proxy, but if two fail on a copy that none has got, Ensure fails for a while.
  void NoteLastCopyFailed(const std::string& node, const std::string& sha256, const Copy& copy,
                          const Status& why);

  // The store has sent a node something.
  void NoteNodeHeard();
  // A node has waited for the store in vain since `since`. If several have, while no other node
  // heard from it, Ensure fails for a while.
  void NoteNodeTimedOut(const std::string& node, Clock::time_point since, const Status& why);

 private:
  // An error that stands for a while.
  struct Setback {
    Status Current() const { return Clock::now() < until ? why : OkStatus(); }
    Status why;
    Clock::time_point until;
  };

  struct Entry {
    bool Offers(const Copy& one) const { return ready && copy.version == one.version; }

    // A host is looking for it or uploading it, without the mutex.
    bool busy = false;
    // `copy` can be handed out.
    bool ready = false;
    Copy copy;
    // When a copy that is the last resort is looked for again.
    Clock::time_point doubted_until;
    // What a node found wrong with the copy, until that is replaced.
    Status defect;
    // The nodes that have failed on `copy` while it was the last resort.
    std::set<std::string> failed_nodes;
    Setback unusable;
    // The download cache lacked it at the last try, so the next is due as soon as it is there.
    bool was_uncached = false;
  };

  // What came of looking for an archive, and of uploading it.
  struct Offer {
    bool uploaded = false;
    Status doubt;
  };

  // These three run without the mutex.
  StatusOr<Offer> FindOrUpload(const WantedArchive& archive, Status defect,
                               const TransferControl& control);
  StatusOr<uint64_t> Find(const std::string& sha256, const TransferControl& control);
  Status Upload(const WantedArchive& archive, const TransferControl& control);

  Setback SetbackOf(const Status& why) const { return {why, Clock::now() + retry_after_}; }
  // These two take the mutex.
  Status Check(const Setback& setback);
  void Record(Setback& setback, const Status& why);

  const std::unique_ptr<ObjectStore> objects_;
  const Clock::duration retry_after_;
  std::mutex mutex_;
  std::condition_variable_any entry_freed_;
  std::map<std::string, Entry> entries_;
  Setback unreachable_by_controller_;
  Setback unreachable_by_nodes_;
  Setback takes_no_uploads_;
  Clock::time_point node_heard_at_;
  // Since a node last heard from the store.
  std::set<std::string> timed_out_nodes_;
};

}  // namespace gpuform::controller
