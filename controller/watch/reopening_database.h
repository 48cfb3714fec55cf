// The shared database, for a process that runs for months. It is opened at its first use, and again
// after any error. So `gpuform serve` starts while the server is down, and goes on with a database
// that has been restored or made anew.
#pragma once

#include "controller/records/sql.h"

namespace gpuform::controller {

std::unique_ptr<Sql> ReopeningDatabase(std::string url);

}  // namespace gpuform::controller
