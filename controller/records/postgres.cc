#include "controller/records/postgres.h"

#include <algorithm>

#include "controller/records/postgres_connection.h"

namespace gpuform::controller {
namespace {

// The server ends the transaction of a client that is frozen or cut off, which frees the write
// lock.
constexpr char kLimitStalls[] =
    "SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL tcp_user_timeout = '15s'; ";

// Each statement after the lock sees all that earlier writers committed. The wait for the lock is
// cut into tries, so that a busy server can be told from a silent one. The lock's number is
// "gpuform" in ASCII.
constexpr char kBeginWriting[] = "BEGIN ISOLATION LEVEL READ COMMITTED; ";
constexpr char kTakeWriteLock[] =
    "SET LOCAL lock_timeout = '5s'; "
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'; "
    "SELECT pg_advisory_xact_lock(29115572133261933)";
constexpr int kWriteLockTries = 6;

constexpr char kBeginReading[] = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; ";

class PostgresDatabase : public Sql {
 public:
  explicit PostgresDatabase(PostgresConnection connection) : connection_(std::move(connection)) {}

  const std::string& name() const override { return connection_.name(); }

  Error Damaged(const std::string& what) const override {
    return Corrupt("the database {} is damaged: {}", name(), what)
        .Id(FindingId::kStateCorrupt)
        .Fix("The hosts are not affected. Restore the database from a backup, or begin a new one.");
  }

  Status Atomically(const std::function<Status()>& body) override {
    return InTransaction(std::string(kBeginWriting) + kLimitStalls + kTakeWriteLock, body);
  }

  Status Consistently(const std::function<Status()>& body) override {
    return InTransaction(std::string(kBeginReading) + kLimitStalls, body);
  }

 private:
  Status Run(const std::string& sql, const Values& values, const RowHandler& on_row) override {
    if (!in_transaction_) RETURN_IF_ERROR(connection_.Connect());
    std::string text = sql;
    std::ranges::replace(text, '?', '$');
    return ExplainLockTimeout(connection_.Execute(text, values, on_row));
  }

  Status InTransaction(const std::string& begin, const std::function<Status()>& body) {
    if (in_transaction_) return body();
    RETURN_IF_ERROR(Begin(begin));
    in_transaction_ = true;
    Status result = body();
    in_transaction_ = false;
    // PostgreSQL answers the COMMIT of a failed transaction with a rollback, and no error.
    if (result.ok() && !connection_.IsInSoundTransaction())
      result = Busy("a transaction was cut short");
    if (result.ok()) return connection_.ExecuteScript("COMMIT");
    RollBack();
    return result;
  }

  Status Begin(const std::string& script) {
    RETURN_IF_ERROR(connection_.Connect());
    for (int tries = 1;; ++tries) {
      const Status begun = connection_.ExecuteScript(script);
      if (begun.ok()) return OkStatus();
      RollBack();
      if (!absl::IsAborted(begun) || tries == kWriteLockTries) return ExplainLockTimeout(begun);
    }
  }

  void RollBack() {
    if (!connection_.ExecuteScript("ROLLBACK").ok()) connection_.Close();
  }

  Status ExplainLockTimeout(const Status& status) const {
    return absl::IsAborted(status) ? Busy("another client keeps it locked") : status;
  }

  Status Busy(const char* why) const {
    return Unavailable("the database {} is out of reach: {}", name(), why)
        .Id(FindingId::kRecordsUnreachable)
        .Fix("Run the command again. The server's pg_stat_activity shows its clients.");
  }

  PostgresConnection connection_;
  bool in_transaction_ = false;
};

}  // namespace

StatusOr<std::unique_ptr<Sql>> ConnectToPostgres(const std::string& url) {
  ASSIGN_OR_RETURN(PostgresConnection connection, PostgresConnection::For(url));
  RETURN_IF_ERROR(connection.Connect());
  return std::unique_ptr<Sql>(std::make_unique<PostgresDatabase>(std::move(connection)));
}

}  // namespace gpuform::controller
