// Named leases, each with one holder at a time, such as a rollout's controller. An object is one
// holder, and frees its leases when it is destroyed. Use it from the thread that uses its Sql.
//
// In a state folder a lease is a file lock, which the kernel frees when its holder dies. In
// PostgreSQL it is a row that a thread renews, and it lapses by the server's clock. A holder keeps
// a lapsed lease, and makes it live again, unless another has taken or revoked it.
#pragma once

#include <chrono>

#include "controller/records/sql.h"

namespace gpuform::controller {

struct LeaseName {
  auto operator<=>(const LeaseName&) const = default;

  // Such as "rollouts". In a state folder, the lock is on the byte `number` of KIND.lock.
  std::string kind;
  uint32_t number = 0;
};

// How a lease stands for anyone but the object that asks.
struct LeaseState {
  // Another object holds it, and has not let it lapse.
  bool live = false;
  // Changes with each renewal. 0 for a file lock, whose holder is sure to be alive.
  int64_t renewed_at = 0;
  // How long it stays live without another renewal.
  std::chrono::milliseconds remaining{0};
};

class Leases {
 public:
  virtual ~Leases() = default;

  // False if it is live for another. True if this object has it already.
  virtual StatusOr<bool> Take(const LeaseName& name) = 0;
  // Whether this object still holds it. Inside Sql::Atomically, that stays so until the commit.
  virtual StatusOr<bool> Holds(const LeaseName& name) = 0;
  // Whether this object has renewed it so lately that nobody can have taken it. It asks no server,
  // and is the one method that any thread may call.
  virtual bool SurelyHolds(const LeaseName& name) const = 0;
  // Not for use inside Sql::Consistently.
  virtual StatusOr<LeaseState> Inspect(const LeaseName& name) = 0;
  // Takes a lapsed lease from its holder, who can then never make it live again, and leaves it
  // free. False if it is live for another.
  virtual StatusOr<bool> Revoke(const LeaseName& name) = 0;
};

// With an empty `folder` no other process can see the records, and every lease is free.
std::unique_ptr<Leases> FileLeases(std::string folder);

inline constexpr std::chrono::milliseconds kLeaseTime{15000};
// `sql` is from OpenSharedDatabase(url), and must outlive the result. The renewals have a
// connection of their own. A lease lapses `lease_time` after its last renewal.
std::unique_ptr<Leases> SharedLeases(Sql& sql, std::string url,
                                     std::chrono::milliseconds lease_time = kLeaseTime);

}  // namespace gpuform::controller
