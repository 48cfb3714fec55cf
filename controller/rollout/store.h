// The controller's rollouts and history, in its state folder. Use it from one thread; other
// processes share the file. Every write survives a power cut.
#pragma once

#include <optional>

#include "common/database/database.h"
#include "common/file.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

class RolloutStore {
 public:
  static constexpr int kFormatVersion = 1;

  // What another terminal asks of a live controller.
  struct Wish {
    enum Kind { kNone, kPause, kAbort, kRollBack };
    Kind kind = kNone;
    std::string actor;
  };

  // Where the folder cannot be written, the store is in memory, and `unsaved` says why.
  static StatusOr<RolloutStore> Open(const std::string& folder);
  const Status& unsaved() const { return unsaved_; }

  // No other process writes while `body` runs, and all that it writes stands or falls together.
  Status Atomically(const std::function<Status()>& body) { return database_.Atomically(body); }

  // Gives it its id, and controls it.
  Status Create(Rollout& rollout);
  // Stores its schedule and those of its members. Its requests go once it is no longer open.
  Status Save(const Rollout& rollout, const std::vector<int>& members = {});
  StatusOr<Rollout> Load(uint32_t id);
  // These leave out the requests. The oldest comes first.
  StatusOr<std::vector<Rollout>> LoadOpen(uint32_t except = 0);
  // 0 if there is none.
  StatusOr<uint32_t> LatestId();

  // Makes this object the rollout's live controller until it goes, unless there is another.
  bool Control(uint32_t id);
  // Whether another object, in any process, controls it.
  bool IsLive(uint32_t id) const;

  Status SetWish(uint32_t id, const Wish& wish);
  StatusOr<Wish> WishFor(uint32_t id);

  // It replaces the entry with the same `key`, which keeps its place.
  Status Record(const std::string& key, const rollout::Entry& entry);
  // The newest `most` entries of the hosts that are `wanted`, oldest first.
  StatusOr<std::vector<rollout::Entry>> History(
      const std::function<bool(const std::string&)>& wanted, size_t most);

  // It writes only what is new.
  Status KeepPolicy(const std::string& playbook, const rollout::Policy& policy);
  StatusOr<std::optional<rollout::Policy>> PolicyOf(const std::string& playbook);

 private:
  explicit RolloutStore(Database database) : database_(std::move(database)) {}
  Status Prepare();
  Status Parse(std::string_view bytes, google::protobuf::Message& record) const;
  StatusOr<Rollout> LoadWithoutRequests(uint32_t id);

  Database database_;
  // A live controller locks the byte at its rollout's id.
  Fd locks_;
  Status unsaved_;
};

}  // namespace gpuform::controller
