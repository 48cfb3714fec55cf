#include "agent/diagnose/driver_checks.h"

#include "agent/inspect/driver_library.h"
#include "common/findings.h"

namespace gpuform::agent {

bool IsDriverCheck(const v1::Check& check) {
  return check.id() == CheckId::kDriverLoad || check.id() == CheckId::kDriverCopy;
}

v1::Finding ExplainDriverCheck(const v1::Check& check) {
  const CheckInfo& info = InfoOf(check);
  // The probe's evidence is its cause, and then a line with its fix. One that crashed has no fix.
  const std::string_view evidence = check.evidence();
  const size_t last_break = evidence.rfind('\n');
  const std::string_view fix =
      last_break == std::string::npos ? info.fix : evidence.substr(last_break + 1);
  // The subject is a unit, or the library itself for the host-wide check.
  const std::string who = check.subject() == kDriverLibrary ? "a new process" : check.subject();
  return MakeFinding(v1::Finding::ERROR, info.finding, check.subject(),
                     Format("{} {}", who, info.summary), evidence.substr(0, last_break), fix);
}

}  // namespace gpuform::agent
