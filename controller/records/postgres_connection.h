// One connection to PostgreSQL, through libpq, with a deadline on every wait. Use it from one
// thread at a time. Its errors never quote a password.
#pragma once

#include <chrono>

#include "controller/records/libpq.h"
#include "controller/records/sql.h"

namespace gpuform::controller {

class PostgresConnection {
 public:
  // Keywords of libpq's, with their values.
  using Settings = std::vector<std::pair<const char*, const char*>>;

  // Checks the URL, and does not connect yet. A connection is not used again after `max_idle`,
  // since a firewall or a NAT may have dropped it in silence, as during a download or a question.
  static StatusOr<PostgresConnection> For(
      const std::string& url, std::chrono::milliseconds max_idle = std::chrono::seconds(30));

  // The server and the database.
  const std::string& name() const { return name_; }

  // Connects, unless there is a connection that has neither idled nor been closed. Not for use
  // within a transaction.
  Status Connect();
  // Ends the session, and with it any transaction.
  void Close() { connection_.reset(); }
  // False after an error within a transaction, and after the connection was lost.
  bool IsInSoundTransaction() const;

  // Runs one statement, whose parameters are $1, $2 and so on.
  Status Execute(const std::string& sql, const Sql::Values& values, const Sql::RowHandler& on_row);
  // Runs several statements in one round trip. Aborted if one of them timed out on a lock.
  Status ExecuteScript(const std::string& statements);

 private:
  using Result = std::unique_ptr<PGresult, void (*)(PGresult*)>;

  PostgresConnection(const Libpq& pq, std::string url, std::string name,
                     std::chrono::milliseconds max_idle)
      : pq_(&pq),
        url_(std::move(url)),
        name_(std::move(name)),
        max_idle_(max_idle),
        connection_(nullptr, pq.PQfinish) {}
  bool IsFitForReuse() const;
  bool LogIn(const Settings& overrides = {});
  // OK if a second try has worked.
  Status ExplainFailedLogin();
  Status AwaitSocket(short events);
  // Sends what is queued, and returns the last result.
  StatusOr<Result> AwaitResult();
  Status ReadRows(const PGresult* result, const Sql::RowHandler& on_row) const;
  Error StatementError(const PGresult* result);
  // Closes the connection, and returns records.unreachable.
  Error Lost(const std::string& why);
  std::string LastMessage() const;

  const Libpq* pq_;
  std::string url_;
  std::string name_;
  std::chrono::milliseconds max_idle_;
  // By the time of day, which goes on while a laptop sleeps.
  std::chrono::system_clock::time_point used_at_;
  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_;
  bool has_connected_ = false;
};

}  // namespace gpuform::controller
