// The tables of the records, and the versions of the shared database's schema.
#pragma once

#include "controller/records/sql.h"

namespace gpuform::controller {

// Connects to PostgreSQL, and creates or migrates its schema. Refuses a newer schema with
// state.newer. The error is records.unreachable if no server answers, and else records.unusable.
StatusOr<std::unique_ptr<Sql>> OpenSharedDatabase(const std::string& url);

// Creates the tables of rollouts and history in an SQLite file, as the shared database has them.
Status CreateRolloutTables(Sql& file);

// 32 hex digits that no other call returns.
std::string RandomId();

}  // namespace gpuform::controller
