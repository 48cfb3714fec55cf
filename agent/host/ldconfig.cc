#include "agent/host/ldconfig.h"

#include "common/process.h"

namespace gpuform::agent {

Status RunLdconfig() {
  ASSIGN_OR_RETURN(const std::string ldconfig, FindProgram("ldconfig"));
  return RunOrFail({.arguments = {ldconfig},
                    .environment = CleanEnvironment(),
                    .deadline = std::chrono::minutes(5)})
      .status();
}

}  // namespace gpuform::agent
