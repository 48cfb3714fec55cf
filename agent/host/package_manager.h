// The node's own package manager, apt or dnf, with the repositories that the node already has.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// One call to the package manager.
struct PackageOrder {
  enum class Verb { kInstall, kReinstall, kRemove };
  Verb verb = Verb::kInstall;
  // The version for each name. An empty version leaves the choice to the package manager.
  std::map<std::string, std::string> packages;
  // Packages that are first marked as manually installed, so that no autoremove takes them.
  Strings keeps;
};

// What such a call would do. Each map gives a version for a package's name.
struct PackageEffects {
  friend bool operator==(const PackageEffects&, const PackageEffects&) = default;

  std::map<std::string, std::string> installs;
  // Packages that are installed already, and would get this version.
  std::map<std::string, std::string> replaces;
  std::map<std::string, std::string> removes;
};

class PackageManager {
 public:
  // Null if the node has neither apt nor dnf.
  static std::unique_ptr<PackageManager> Detect(const Layout& layout);
  virtual ~PackageManager() = default;

  // "apt" or "dnf".
  virtual std::string name() const = 0;

  // The next four change nothing on the node.

  // The version of each installed package, by name.
  virtual StatusOr<std::map<std::string, std::string>> Installed() const = 0;
  // The versions that can be installed, for those of `names` that have any.
  virtual StatusOr<std::map<std::string, Strings>> Available(const Strings& names) const = 0;
  virtual StatusOr<PackageEffects> Simulate(const PackageOrder& order) const = 0;
  // The pid of the process that holds the package manager's lock; -1 if that is not known, and 0
  // if the lock is free.
  virtual int LockHolder() const = 0;

  // Waits up to `timeout` for that lock to be free, and returns its holder then. `on_holder` is
  // told of each process that is waited for.
  int AwaitLock(std::chrono::seconds timeout, const std::function<void(int)>& on_holder) const;

  // This cannot be undone, and after a failure it may be partly done.
  virtual Status Run(const PackageOrder& order) const = 0;
  // Completes what a Run that was killed left half done.
  virtual Status FinishInterrupted() const = 0;
};

std::unique_ptr<PackageManager> MakeAptManager(const Layout& layout);
std::unique_ptr<PackageManager> MakeDnfManager();
// Parses the table that dnf prints before it asks whether to go on.
PackageEffects ReadDnfTransaction(const std::string& output);

}  // namespace gpuform::agent
