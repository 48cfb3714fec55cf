#include "controller/records/postgres_connection.h"

#include <poll.h>

#include <array>
#include <chrono>
#include <map>

#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::seconds kConnectTimeout{5};
// How long a server may be silent during a statement.
constexpr std::chrono::milliseconds kAnswerTimeout{10000};

// From pg_type.dat, where they never change.
constexpr Oid kByteaOid = 17;
constexpr Oid kInt8Oid = 20;
constexpr Oid kInt2Oid = 21;
constexpr Oid kInt4Oid = 23;
constexpr int kBinaryFormat = 1;

// The URL is never quoted, since nothing says which part of a malformed one is the password.
Error BadDatabaseUrl(const char* problem) {
  return Invalid("GPUFORM_DATABASE {}", problem)
      .Id(FindingId::kRecordsUnusable)
      .Fix(
          "Write it as postgresql://USER@HOST:PORT/DATABASE. In a password, write @ as %40, / as "
          "%2F and % as %25; or put the password in ~/.pgpass.");
}

std::string DatabaseName(const std::string& host, const std::string& port,
                         const std::string& database) {
  return Printable(Format("postgresql://{}{}{}/{}", host, port.empty() ? "" : ":", port, database));
}

// A number in PostgreSQL's binary form, which is signed and has its high byte first.
int64_t FromNetworkOrder(std::string_view bytes) {
  uint64_t bits = static_cast<signed char>(bytes[0]) < 0 ? ~uint64_t{0} : 0;
  for (const char byte : bytes) bits = bits << 8 | static_cast<unsigned char>(byte);
  return static_cast<int64_t>(bits);
}

// The two lists that libpq takes for a login. A later setting overrides an earlier one.
class LoginArguments {
 public:
  // `url` must outlive it.
  LoginArguments(const std::string& url, const PostgresConnection::Settings& overrides) {
    if (Environment("PGCONNECT_TIMEOUT").empty()) Add("connect_timeout", timeout_.c_str());
    Add("fallback_application_name", "gpuform");
    Add("dbname", url.c_str());
    for (const auto& [key, value] : overrides) Add(key, value);
    Add(nullptr, nullptr);
  }

  const char* const* keys() const { return keys_.data(); }
  const char* const* values() const { return values_.data(); }

 private:
  void Add(const char* key, const char* value) {
    keys_.push_back(key);
    values_.push_back(value);
  }

  const std::string timeout_ = std::to_string(kConnectTimeout.count());
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
};

}  // namespace

StatusOr<PostgresConnection> PostgresConnection::For(const std::string& url,
                                                     std::chrono::milliseconds max_idle) {
  ASSIGN_OR_RETURN(const Libpq* pq, Libpq::Load());
  // libpq would take "mysql://a:b@c/d?e=f" for a list of settings.
  const bool is_url = url.starts_with("postgresql://") || url.starts_with("postgres://");
  if (!is_url && !IsWord(Trim(url.substr(0, url.find('='))), "_"))
    return BadDatabaseUrl("is not a PostgreSQL URL");
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(
      pq->PQconninfoParse(url.c_str(), nullptr), pq->PQconninfoFree);
  if (!options) return BadDatabaseUrl("is malformed, or has a parameter that libpq does not know");
  std::map<std::string, std::string> given;
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr) given[option->keyword] = option->val;
  }
  // An @ or a / in a password makes libpq take the rest of it for one of these, which errors quote.
  if (is_url && StrContains(given["host"] + given["dbname"], "@"))
    return BadDatabaseUrl("has an @ in its host or its database's name");
  if (given["port"].find_first_not_of("0123456789,") != std::string::npos)
    return BadDatabaseUrl("has a port that is not a number");
  return PostgresConnection(*pq, url, DatabaseName(given["host"], given["port"], given["dbname"]),
                            max_idle);
}

bool PostgresConnection::IsFitForReuse() const {
  if (!connection_ || std::chrono::system_clock::now() - used_at_ > max_idle_) return false;
  // A server sends an idle client nothing but its reason for hanging up.
  pollfd idle = {.fd = pq_->PQsocket(connection_.get()), .events = POLLIN};
  return poll(&idle, 1, 0) == 0;
}

bool PostgresConnection::LogIn(const Settings& overrides) {
  const LoginArguments arguments(url_, overrides);
  connection_.reset(pq_->PQconnectdbParams(arguments.keys(), arguments.values(), 1));
  used_at_ = std::chrono::system_clock::now();
  return pq_->PQstatus(connection_.get()) == CONNECTION_OK;
}

// libpq gives no code for a failed connection, so further tries tell a refusal from an outage.
Status PostgresConnection::ExplainFailedLogin() {
  const std::string why = LastMessage();
  const auto ping = [&](const Settings& overrides) {
    const LoginArguments arguments(url_, overrides);
    return pq_->PQpingParams(arguments.keys(), arguments.values(), 1);
  };
  PGPing answer = ping({});
  // A server that fails the client's own TLS checks looks silent. It is not trusted with the
  // password.
  if (answer == PQPING_NO_RESPONSE &&
      ping({{"sslmode", "prefer"}, {"sslrootcert", "/dev/null/none"}, {"password", "none"}}) ==
          PQPING_OK) {
    answer = PQPING_OK;
  }
  if (answer == PQPING_REJECT || answer == PQPING_NO_RESPONSE) return Lost(why);
  // The server may have come up meanwhile.
  if (LogIn()) return OkStatus();
  const std::string refusal = LastMessage();
  // The login is good, but only a standby answers.
  if (LogIn({{"target_session_attrs", "any"}})) return Lost(refusal);
  Close();
  return Refused("cannot log in to the database {}: {}", name_, refusal)
      .Id(FindingId::kRecordsUnusable)
      .Fix("Check GPUFORM_DATABASE and the password. `psql \"$GPUFORM_DATABASE\"` must work.");
}

Status PostgresConnection::Connect() {
  if (IsFitForReuse()) return OkStatus();
  const auto began = std::chrono::steady_clock::now();
  if (!LogIn()) {
    // A login that has worked before is refused only for a while, as by a server with too many
    // clients.
    const bool timed_out = std::chrono::steady_clock::now() - began > kConnectTimeout / 2;
    if (has_connected_ || timed_out) return Lost(LastMessage());
    RETURN_IF_ERROR(ExplainFailedLogin());
  }
  PGconn* connection = connection_.get();
  // libpq would print the server's notices.
  pq_->PQsetNoticeProcessor(connection, [](void*, const char*) {}, nullptr);
  if (pq_->PQsetnonblocking(connection, 1) != 0) return Lost(LastMessage());
  name_ = DatabaseName(pq_->PQhost(connection), pq_->PQport(connection), pq_->PQdb(connection));
  has_connected_ = true;
  return OkStatus();
}

bool PostgresConnection::IsInSoundTransaction() const {
  return connection_ && pq_->PQtransactionStatus(connection_.get()) == PQTRANS_INTRANS;
}

Status PostgresConnection::Execute(const std::string& sql, const Sql::Values& values,
                                   const Sql::RowHandler& on_row) {
  if (!connection_) return Lost("the connection was lost");
  Strings numbers(values.size());
  std::vector<Oid> types;
  std::vector<const char*> data;
  std::vector<int> lengths;
  std::vector<int> formats;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto* bytes = std::get_if<std::string_view>(&values[i]);
    if (bytes == nullptr) numbers[i] = std::to_string(std::get<int64_t>(values[i]));
    const std::string_view value = bytes == nullptr ? numbers[i] : *bytes;
    types.push_back(bytes == nullptr ? kInt8Oid : kByteaOid);
    formats.push_back(bytes == nullptr ? 0 : kBinaryFormat);
    // A null pointer would mean NULL.
    data.push_back(value.empty() ? "" : value.data());
    lengths.push_back(static_cast<int>(value.size()));
  }
  if (pq_->PQsendQueryParams(connection_.get(), sql.c_str(), static_cast<int>(values.size()),
                             types.data(), data.data(), lengths.data(), formats.data(),
                             kBinaryFormat) == 0) {
    return Lost(LastMessage());
  }
  ASSIGN_OR_RETURN(const Result result, AwaitResult());
  return on_row ? ReadRows(result.get(), on_row) : OkStatus();
}

Status PostgresConnection::ExecuteScript(const std::string& statements) {
  if (!connection_) return Lost("the connection was lost");
  if (pq_->PQsendQuery(connection_.get(), statements.c_str()) == 0) return Lost(LastMessage());
  return AwaitResult().status();
}

Status PostgresConnection::AwaitSocket(short events) {
  pollfd socket = {.fd = pq_->PQsocket(connection_.get()), .events = events};
  int ready = 0;
  do {
    ready = poll(&socket, 1, kAnswerTimeout.count());
  } while (ready < 0 && errno == EINTR);
  if (ready <= 0) return Lost(Format("it gave no answer for {} s", kAnswerTimeout.count() / 1000));
  if (pq_->PQconsumeInput(connection_.get()) == 0) return Lost(LastMessage());
  return OkStatus();
}

StatusOr<PostgresConnection::Result> PostgresConnection::AwaitResult() {
  for (int unsent = 0; (unsent = pq_->PQflush(connection_.get())) != 0;) {
    if (unsent < 0) return Lost(LastMessage());
    RETURN_IF_ERROR(AwaitSocket(POLLIN | POLLOUT));
  }
  Result last(nullptr, pq_->PQclear);
  while (true) {
    while (pq_->PQisBusy(connection_.get()) != 0) RETURN_IF_ERROR(AwaitSocket(POLLIN));
    PGresult* next = pq_->PQgetResult(connection_.get());
    if (next == nullptr) break;
    last.reset(next);
  }
  used_at_ = std::chrono::system_clock::now();
  const ExecStatusType status = pq_->PQresultStatus(last.get());
  if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) return last;
  return StatementError(last.get());
}

Status PostgresConnection::ReadRows(const PGresult* result, const Sql::RowHandler& on_row) const {
  const int columns = pq_->PQnfields(result);
  Sql::Row row(columns);
  Strings numbers(columns);
  for (int line = 0; line < pq_->PQntuples(result); ++line) {
    for (int column = 0; column < columns; ++column) {
      row[column] = {pq_->PQgetvalue(result, line, column),
                     static_cast<size_t>(pq_->PQgetlength(result, line, column))};
      const Oid type = pq_->PQftype(result, column);
      if (row[column].empty() || !Contains(std::array{kInt2Oid, kInt4Oid, kInt8Oid}, type))
        continue;
      numbers[column] = std::to_string(FromNetworkOrder(row[column]));
      row[column] = numbers[column];
    }
    RETURN_IF_ERROR(on_row(row));
  }
  return OkStatus();
}

// The codes are those of "PostgreSQL Error Codes" in its manual.
Error PostgresConnection::StatementError(const PGresult* result) {
  const char* state = pq_->PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const char* primary = pq_->PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  if (state == nullptr || primary == nullptr) return Lost(LastMessage());
  const std::string_view code = state;
  const std::string why = Printable(primary);
  if (code == "55P03") return {absl::StatusCode::kAborted, why};
  // These pass: a broken connection, a deadlock, a full disk, a shutdown, a session that idled for
  // too long, and a primary that has become a standby.
  const auto has_prefix = [&](std::string_view prefix) { return code.starts_with(prefix); };
  if (Any(std::array{"08", "40", "53", "57", "58", "25P03", "25006"}, has_prefix)) return Lost(why);
  Error error =
      Refused("cannot use the database {}: {}", name_, why).Id(FindingId::kRecordsUnusable);
  if (code == "42501" || code == "3F000")
    return std::move(error).Fix("Log in as the database's owner, or as a member of that role.");
  if (code == "42P07")
    return std::move(error).Fix("Give gpuform a database, or a schema, of its own.");
  return error;
}

Error PostgresConnection::Lost(const std::string& why) {
  Close();
  return Unavailable("the database {} is out of reach: {}", name_, why)
      .Id(FindingId::kRecordsUnreachable)
      .Fix("Check the server, the network and GPUFORM_DATABASE, and run the command again.");
}

std::string PostgresConnection::LastMessage() const {
  // Each server that was tried has a line. Indented lines are only general advice.
  Strings lines = Split(pq_->PQerrorMessage(connection_.get()), "\n");
  std::erase_if(lines, [](const std::string& line) { return line.starts_with('\t'); });
  return lines.empty() ? "the connection was lost" : Printable(Join(lines, "; "));
}

}  // namespace gpuform::controller
