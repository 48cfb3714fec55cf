// The daemon's log, on standard error. Safe to call from any thread.
#pragma once

#include <string_view>

namespace gpuform::agent {

// Nothing is logged until this is called. Under `stdio` it never is, since the controller shows the
// errors itself.
void StartLogging();
void LogInfo(std::string_view line);
void LogWarning(std::string_view line);

}  // namespace gpuform::agent
