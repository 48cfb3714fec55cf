// The daemon's log, on standard error. Safe to call from any thread.
#pragma once

#include <string_view>

namespace gpuform::agent {

// Until this is called nothing is logged: a controller that runs `stdio` reports for itself.
void StartLogging();
void LogInfo(std::string_view line);
void LogWarning(std::string_view line);

}  // namespace gpuform::agent
