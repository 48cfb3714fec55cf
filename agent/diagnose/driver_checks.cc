#include "agent/diagnose/driver_checks.h"

#include "agent/inspect/driver_library.h"
#include "common/findings.h"

namespace gpuform::agent {

bool IsDriverCheck(const v1::Check& check) {
  return check.id() == kDriverLoadCheck || check.id() == kDriverCopyCheck;
}

v1::Finding ExplainDriverCheck(const v1::Check& check) {
  const std::string& evidence = check.evidence();
  const size_t end = evidence.rfind('\n');
  // A probe that crashed has given no fix.
  const std::string fix = end == std::string::npos
                              ? "`gpuform doctor` shows what is loaded. If that is the driver's "
                                "own file, install the driver's libraries again."
                              : evidence.substr(end + 1);
  const std::string who = check.subject() == kDriverLibrary ? "a new process" : check.subject();
  const bool is_copy = check.id() == kDriverCopyCheck;
  return MakeFinding(v1::Finding::ERROR, is_copy ? "loader.stub" : "loader.missing",
                     check.subject(),
                     is_copy ? Format("{} would not get the driver's own {}", who, kDriverLibrary)
                             : Format("{} cannot load the driver's {}", who, kDriverLibrary),
                     evidence.substr(0, end), fix);
}

}  // namespace gpuform::agent
