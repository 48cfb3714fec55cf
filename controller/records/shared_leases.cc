// Leases as rows of the shared database. A free lease has no row. Times are milliseconds since 1970
// by the server's clock, so the controllers' clocks do not matter.
//
// Nobody can renew a lease while the server is down, so each lease counts as renewed when the
// server is first seen to be back. `server_runs` has that moment for the server's present run. The
// table is unlogged, so PostgreSQL empties it after a crash or a failover too, which need not
// change the server's start time.
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "controller/records/leases.h"
#include "controller/records/postgres.h"
#include "controller/records/schema.h"

namespace gpuform::controller {
namespace {

constexpr char kServerTime[] = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
constexpr int kRenewalsInLeaseTime = 10;
// A holder that was last heard of this long before the server came back is not waited for.
constexpr std::chrono::milliseconds kLongestOutage = std::chrono::hours(1);

// Unlike the steady clock, this one also counts the time for which a laptop was asleep.
std::chrono::milliseconds TimeSinceBoot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::milliseconds(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

class LeaseRows : public Leases {
 public:
  LeaseRows(Sql& sql, std::string url, std::chrono::milliseconds lease_time)
      : sql_(sql), url_(std::move(url)), lease_time_(lease_time) {}
  LeaseRows(const LeaseRows&) = delete;
  LeaseRows& operator=(const LeaseRows&) = delete;

  ~LeaseRows() override {
    if (!renewer_.joinable()) return;
    renewer_.request_stop();
    // If this fails, the leases lapse.
    sql_.Execute("DELETE FROM leases WHERE holder = ?1", {holder_}).IgnoreError();
  }

  StatusOr<bool> Take(const LeaseName& name) override {
    bool is_free = false;
    RETURN_IF_ERROR(sql_.Atomically([&] {
      ASSIGN_OR_RETURN(is_free, Revoke(name));
      if (!is_free) return OkStatus();
      if (!renewer_.joinable())
        renewer_ = std::jthread([this](const std::stop_token& stop) { KeepRenewing(stop); });
      RETURN_IF_ERROR(NoteServerRun(sql_));
      RETURN_IF_ERROR(
          sql_.Execute("INSERT INTO leases VALUES (?1, ?2, ?3, 0) ON CONFLICT DO NOTHING",
                       {name.kind, name.number, holder_}));
      return Holds(name).status();
    }));
    return is_free;
  }

  // It renews too, so that what its caller goes on to store is never under a lapsed lease.
  StatusOr<bool> Holds(const LeaseName& name) override {
    ASSIGN_OR_RETURN(const size_t renewed, Renew(sql_, "holder = ?1 AND kind = ?2 AND number = ?3",
                                                 {holder_, name.kind, name.number}));
    if (renewed == 1) return true;
    const std::lock_guard lock(mutex_);
    renewed_at_.erase(name);
    return false;
  }

  // The margin allows for a renewal that was rolled back with its transaction.
  bool SurelyHolds(const LeaseName& name) const override {
    const std::lock_guard lock(mutex_);
    const auto found = renewed_at_.find(name);
    return found != renewed_at_.end() && TimeSinceBoot() < found->second + lease_time_ * 4 / 5;
  }

  StatusOr<LeaseState> Inspect(const LeaseName& name) override {
    ASSIGN_OR_RETURN(const auto state, ReadOthersLease(name, ""));
    return state.value_or(LeaseState());
  }

  StatusOr<bool> Revoke(const LeaseName& name) override {
    bool is_free = false;
    RETURN_IF_ERROR(sql_.Atomically([&] {
      // The row's lock keeps a renewal from coming between the test and the deletion.
      ASSIGN_OR_RETURN(const auto state, ReadOthersLease(name, "FOR UPDATE OF leases"));
      is_free = !state || !state->live;
      if (!state || state->live) return OkStatus();
      return sql_.Execute("DELETE FROM leases WHERE kind = ?1 AND number = ?2",
                          {name.kind, name.number});
    }));
    return is_free;
  }

 private:
  // Unset if the lease is free, or is this object's.
  StatusOr<std::optional<LeaseState>> ReadOthersLease(const LeaseName& name, const char* locking) {
    std::optional<LeaseState> state;
    const auto read = [&](const Sql::Row& row) {
      const int64_t renewed_at = ColumnNumber(row[0]);
      const int64_t now = ColumnNumber(row[1]);
      int64_t back_at = now;
      if (row[2].empty()) {
        RETURN_IF_ERROR(NoteServerRun(sql_));
      } else {
        back_at = ColumnNumber(row[2]);
      }
      const bool spans_outage =
          back_at > renewed_at && back_at - renewed_at < kLongestOutage.count();
      const int64_t remaining = (spans_outage ? back_at : renewed_at) + lease_time_.count() - now;
      state = {remaining > 0, renewed_at,
               std::chrono::milliseconds(std::max<int64_t>(remaining, 0))};
      return OkStatus();
    };
    RETURN_IF_ERROR(sql_.Execute(
        Format("SELECT renewed_at, {}, (SELECT first_seen FROM server_runs WHERE started = "
               "pg_postmaster_start_time()) FROM leases WHERE kind = ?1 AND number = ?2 AND "
               "holder <> ?3 {}",
               kServerTime, locking),
        {name.kind, name.number, holder_}, read));
    return state;
  }

  static Status NoteServerRun(Sql& sql) {
    return sql.Execute(Format(
        "INSERT INTO server_runs VALUES (pg_postmaster_start_time(), {}) ON CONFLICT DO NOTHING",
        kServerTime));
  }

  // Returns how many leases met the condition.
  StatusOr<size_t> Renew(Sql& sql, const char* condition, const Sql::Values& values) {
    const std::chrono::milliseconds asked_at = TimeSinceBoot();
    size_t count = 0;
    RETURN_IF_ERROR(sql.Execute(
        Format("UPDATE leases SET renewed_at = {} WHERE {} RETURNING kind, number", kServerTime,
               condition),
        values, [&](const Sql::Row& row) {
          ++count;
          const std::lock_guard lock(mutex_);
          renewed_at_[{std::string(row[0]), static_cast<uint32_t>(ColumnNumber(row[1]))}] =
              asked_at;
          return OkStatus();
        }));
    return count;
  }

  // Errors are ignored, since the next round tries again and Holds tells the holder of a loss.
  void KeepRenewing(const std::stop_token& stop) {
    std::unique_ptr<Sql> own;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    const auto stopped = [&] { return stop.stop_requested(); };
    while (!sleeper.wait_for(lock, stop, lease_time_ / kRenewalsInLeaseTime, stopped)) {
      if (!own) own = ConnectToPostgres(url_).value_or(nullptr);
      if (!own || !NoteServerRun(*own).ok()) continue;
      // A row that is locked is being renewed or taken by a transaction, which decides.
      Renew(*own,
            "(kind, number) IN "
            "(SELECT kind, number FROM leases WHERE holder = ?1 FOR UPDATE SKIP LOCKED)",
            {holder_})
          .IgnoreError();
    }
  }

  Sql& sql_;
  const std::string url_;
  const std::chrono::milliseconds lease_time_;
  const std::string holder_ = RandomId();
  mutable std::mutex mutex_;
  // By TimeSinceBoot.
  std::map<LeaseName, std::chrono::milliseconds> renewed_at_;
  // Last, so that it ends before the members that it reads.
  std::jthread renewer_;
};

}  // namespace

std::unique_ptr<Leases> SharedLeases(Sql& sql, std::string url,
                                     std::chrono::milliseconds lease_time) {
  return std::make_unique<LeaseRows>(sql, std::move(url), lease_time);
}

}  // namespace gpuform::controller
