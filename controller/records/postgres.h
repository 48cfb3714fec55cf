// Sql over a PostgreSQL server. No call waits for more than seconds on a server that is silent, and
// no state is kept in the session, so a pooler may stand in between.
#pragma once

#include "controller/records/sql.h"

namespace gpuform::controller {

// Connects, and leaves the schema alone. Most callers want OpenSharedDatabase in schema.h.
StatusOr<std::unique_ptr<Sql>> ConnectToPostgres(const std::string& url);

}  // namespace gpuform::controller
