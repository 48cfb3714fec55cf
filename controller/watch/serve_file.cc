#include "controller/watch/serve_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>

#include "common/catalogue.h"
#include "common/folder.h"
#include "common/newer_format.h"

namespace gpuform::controller {
namespace {

constexpr char kIfDamaged[] =
    "The hosts are not affected. Move that file away and start again; the history of drift is "
    "lost, and alerts that still stand are sent again.";

// `told` has each host's last message. It is apart from `hosts`, whose small rows are rewritten far
// more often.
constexpr std::array kSchema = {
    "TABLE hosts (name BLOB PRIMARY KEY, state INTEGER, since INTEGER, heard_at INTEGER)",
    "TABLE told (name BLOB PRIMARY KEY, record BLOB)",
    ("TABLE events (id INTEGER PRIMARY KEY, host BLOB, at INTEGER, number INTEGER, kind BLOB, "
     "summary BLOB, UNIQUE (host, at, number, kind))"),
    "INDEX events_by_time ON events (at)", "TABLE alerts (id INTEGER PRIMARY KEY, record BLOB)"};

Status PrepareSchema(Sql& database) {
  ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (version == kServeFileFormat) return OkStatus();
  if (version > kServeFileFormat)
    return NewerThanController(database.name(), version, kServeFileFormat);
  return database.Atomically([&] {
    for (const char* part : kSchema) RETURN_IF_ERROR(database.Execute(Format("CREATE {}", part)));
    return database.Execute(Format("PRAGMA user_version = {}", kServeFileFormat));
  });
}

}  // namespace

StatusOr<Fd> LockServeFolder(const std::string& folder) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  const std::string path = folder + "/serve.lock";
  ASSIGN_OR_RETURN(Fd lock, OpenFile(path, O_RDWR | O_CREAT, 0600));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("cannot lock {}", path);
    return Refused("another `gpuform serve`, process {}, is using {}", ReadTrimmed(path), folder)
        .Id(FindingId::kServeRunning)
        .Fix("Use that one, or stop it first. To run two, give them one GPUFORM_DATABASE.");
  }
  if (ftruncate(lock.get(), 0) != 0) return SystemError("cannot write {}", path);
  // The process id is only for the message above, so a full disk does not matter.
  WriteAll(lock.get(), Format("{}\n", getpid()), path).IgnoreError();
  return lock;
}

std::string ServeFilePath(const std::string& folder) { return folder + "/serve.db"; }

StatusOr<std::unique_ptr<Sql>> OpenServeFile(const std::string& folder) {
  const std::string path = ServeFilePath(folder);
  // Created here, so that the file is private before SQLite sees it.
  RETURN_IF_ERROR(OpenFile(path, O_RDWR | O_CREAT, 0600).status());
  ASSIGN_OR_RETURN(std::unique_ptr<Sql> sql, OpenSqlite(path, kIfDamaged));
  RETURN_IF_ERROR(PrepareSchema(*sql));
  return sql;
}

}  // namespace gpuform::controller
