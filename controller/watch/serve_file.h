// serve.db and serve.lock, in the state folder: where `gpuform serve` stores what it has seen when
// there is no shared database.
#pragma once

#include "common/file.h"
#include "controller/records/sql.h"

namespace gpuform::controller {

inline constexpr int kServeFileFormat = 1;

// The lock lasts as long as the result. Refused if another process has it.
StatusOr<Fd> LockServeFolder(const std::string& folder);

std::string ServeFilePath(const std::string& folder);
// Creates the file if it is missing. Refuses a newer format.
StatusOr<std::unique_ptr<Sql>> OpenServeFile(const std::string& folder);

}  // namespace gpuform::controller
