#include "agent/engine/tolerated_faults.h"

#include "agent/diagnose/driver_checks.h"
#include "agent/resources/baselines.h"

namespace gpuform::agent {
namespace {

class Tolerance {
 public:
  Tolerance(const Draft& draft, const Verdict& verdict)
      : draft_(draft), is_driver_broken_(Any(verdict.checks, [](const v1::Check& check) {
          return IsDriverCheck(check) && check.result() == v1::Check::FAIL;
        })) {
    for (const ForeignPart& part : ForeignPartsOf(draft)) {
      if (!part.Differs()) continue;
      changed_.push_back(part.name);
      has_toolkit_changed_ |= part.kind == ForeignPart::Kind::kToolkit;
    }
  }

  bool Tolerates(const v1::Check& check) const {
    const std::string& id = check.id();
    if (id.starts_with("baseline.")) return !draft_.accepts_drift;
    if (!draft_.restores) return false;
    // A service that runs has the driver's library loaded, and could not start again.
    if (IsDriverCheck(check)) {
      return draft_.purpose == Draft::Purpose::kRollBack ||
             !Any(draft_.restarts, [&](const stored::Restart& one) {
               return one.was_running() &&
                      (one.service().unit() == check.subject() || !IsUnit(check.subject()));
             });
    }
    const std::string& subject = check.subject();
    if (id == "python.packages") return true;
    if (id == "python.import")
      return is_driver_broken_ || has_toolkit_changed_ || Contains(changed_, subject);
    if (id == "toolkit.components" || id == "toolkit.compile" || id == "toolkit.library")
      return Contains(changed_, subject.substr(0, subject.find('/')));
    if (id == "header.compile" || id == "library.load" || id == "nvrtc.compile")
      return has_toolkit_changed_;
    if (id == "service.environment") return Contains(changed_, subject);
    if (id == "service.start" || id == "service.ready" || id == "service.smoke")
      return (is_driver_broken_ || !changed_.empty()) && !IsStoppedByChange(subject);
    return false;
  }

 private:
  static bool IsUnit(const std::string& subject) { return subject.ends_with(".service"); }

  bool IsStoppedByChange(const std::string& unit) const {
    return Any(draft_.restarts, [&](const stored::Restart& one) {
      return one.was_running() && one.service().unit() == unit;
    });
  }

  const Draft& draft_;
  const bool is_driver_broken_;
  // The names of the parts that differ from their baselines.
  Strings changed_;
  bool has_toolkit_changed_ = false;
};

}  // namespace

Verdict WithoutToleratedFaults(const Draft& draft, const Verdict& verdict) {
  const Tolerance tolerance(draft, verdict);
  Verdict rest = {.checks = verdict.checks};
  std::erase_if(rest.checks, [&](const v1::Check& check) { return tolerance.Tolerates(check); });
  return rest;
}

}  // namespace gpuform::agent
