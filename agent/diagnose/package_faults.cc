// packages.state: the package manager's own.
#include "agent/diagnose/faults.h"

namespace gpuform::agent {

void FindPackageFaults(const facts::Machine& machine, FindingSet& notes) {
  if (machine.package_manager().empty()) return;
  const int mark = notes.size();
  const Strings broken(machine.broken_packages().begin(), machine.broken_packages().end());
  if (const std::string& holder = machine.package_lock_holder(); !holder.empty()) {
    notes.Add(kWarning, "packages.state", "the lock",
              Format("{} holds {}'s lock", holder, machine.package_manager()),
              "No package can be installed until it ends.",
              "Let it finish. Do not delete the lock's file.");
  }
  // While the lock is held, packages pass through those states.
  const bool at_rest = machine.package_lock_holder().empty();
  if (at_rest ? !broken.empty() || machine.dpkg_interrupted()
              : !broken.empty() && StrContains(broken[0], "(half-")) {
    notes.Add(
        kError, "packages.state", broken.empty() ? "dpkg" : Split(broken[0], " ").at(0),
        broken.empty() ? "dpkg was interrupted" : "dpkg has not finished with " + broken[0],
        Format("apt installs nothing until that is done.{}",
               broken.size() < 2
                   ? ""
                   : " Also unfinished: " + JoinSome({broken.begin() + 1, broken.end()}) + "."),
        "Run dpkg --configure -a, and mend the first error that it prints.");
  }
  notes.Conclude(mark, "packages.state", machine.package_manager(),
                 "read its database and its lock");
}

}  // namespace gpuform::agent
