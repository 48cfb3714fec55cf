// Faults of the OS's package manager: a held lock, and packages that dpkg left unfinished.
#include "agent/diagnose/faults.h"

namespace gpuform::agent {

void FindPackageFaults(const facts::Machine& machine, FindingSet& findings) {
  if (machine.package_manager().empty()) return;
  const int mark = findings.Mark();
  const Strings broken(machine.broken_packages().begin(), machine.broken_packages().end());
  if (const std::string& holder = machine.package_lock_holder(); !holder.empty()) {
    findings.Add(kWarning, FindingId::kPackagesState, "the lock",
                 Format("{} holds {}'s lock", holder, machine.package_manager()),
                 "No package can be installed until it ends.",
                 "Let it finish. Do not delete the lock's file.");
  }
  // While the lock is held, healthy packages pass through unfinished states too. Only one of dpkg's
  // "half-" states then shows a failure.
  const bool is_unfinished = machine.package_lock_holder().empty()
                                 ? !broken.empty() || machine.dpkg_interrupted()
                                 : !broken.empty() && StrContains(broken[0], "(half-");
  if (is_unfinished) {
    std::string cause = "apt installs nothing until that is done.";
    if (broken.size() > 1)
      cause += Format(" Also unfinished: {}.", JoinSome({broken.begin() + 1, broken.end()}));
    findings.Add(
        kError, FindingId::kPackagesState, broken.empty() ? "dpkg" : Split(broken[0], " ").at(0),
        broken.empty() ? "dpkg was interrupted" : "dpkg has not finished with " + broken[0], cause,
        "Run dpkg --configure -a, and mend the first error that it prints.");
  }
  findings.AddSummaryCheck(mark, CheckId::kPackagesState, machine.package_manager(),
                           "read its database and its lock");
}

}  // namespace gpuform::agent
