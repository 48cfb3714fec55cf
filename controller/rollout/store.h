// The controller's rollouts and history, in rollouts.db in its state folder. Use it from one
// thread; other processes share the file. Every write survives a power cut.
#pragma once

#include <optional>

#include "common/database/database.h"
#include "common/file.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

class RolloutStore {
 public:
  static constexpr int kFormatVersion = 1;

  // A pause or an abort, which a command in another terminal leaves for the rollout's controller.
  struct ControlRequest {
    // The numbers are stored, so a new kind goes at the end.
    enum Kind { kNone, kPause, kAbort, kRollBack };
    Kind kind = kNone;
    std::string actor;
  };

  // Where the folder cannot be written, the store is in memory, and `unsaved` says why.
  static StatusOr<RolloutStore> Open(const std::string& folder);
  const Status& unsaved() const { return unsaved_; }

  // No other process writes while `body` runs, and all that it writes stands or falls together.
  Status Atomically(const std::function<Status()>& body) { return database_.Atomically(body); }

  // Stores a new rollout, gives it its id, and controls it.
  Status Create(Rollout& rollout);
  // Stores its schedule, and the members at those indexes. Deletes its requests, which may hold
  // secrets, once it is no longer open.
  Status Save(const Rollout& rollout, const std::vector<size_t>& members = {});
  // Invalid if there is no such rollout.
  StatusOr<Rollout> Load(uint32_t id);
  // The open rollouts, oldest first, without their requests.
  StatusOr<std::vector<Rollout>> LoadOpen(uint32_t except = 0);
  // 0 if there is none.
  StatusOr<uint32_t> LatestId();

  // Makes this object the rollout's one live controller, until it is destroyed or its process dies.
  // False if the rollout already has another.
  bool Control(uint32_t id);
  // Whether another object, in any process, controls it.
  bool IsLive(uint32_t id) const;

  // A rollout has one pending request at most. Its controller clears it when it has acted on it.
  Status SetControlRequest(uint32_t id, const ControlRequest& wish);
  StatusOr<ControlRequest> PendingControlRequest(uint32_t id);

  // Adds a line to the history. It replaces a line with the same `key`, and takes that one's place.
  Status Record(const std::string& key, const rollout::Entry& entry);
  // The newest `limit` entries of the hosts that are `wanted`, oldest first.
  StatusOr<std::vector<rollout::Entry>> History(
      const std::function<bool(const std::string&)>& wanted, size_t limit);

  // A playbook's `rollout` section is kept for `rollback` and `repair`, which read no playbook.
  // Saving the same policy again writes nothing.
  Status SavePolicy(const std::string& playbook, const rollout::Policy& policy);
  StatusOr<std::optional<rollout::Policy>> PolicyOf(const std::string& playbook);

 private:
  explicit RolloutStore(Database database) : database_(std::move(database)) {}
  Status PrepareSchema();
  Status Parse(std::string_view bytes, google::protobuf::Message& record) const;
  StatusOr<Schedule> ParseSchedule(std::string_view bytes) const;
  StatusOr<Rollout> LoadWithoutRequests(uint32_t id);

  Database database_;
  // rollouts.lock. A live controller locks the byte at its rollout's id.
  Fd locks_;
  Status unsaved_;
};

}  // namespace gpuform::controller
