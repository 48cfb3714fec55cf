// The node's own package manager, with its own repositories.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

struct PackageOrder {
  enum class Verb { kInstall, kReinstall, kRemove };
  Verb verb = Verb::kInstall;
  // Name to version; empty for the manager's own choice.
  std::map<std::string, std::string> packages;
  // Installed packages to mark first as wanted for their own sake, so that no autoremove takes
  // them.
  Strings keeps;
};

// What an order would do, each as name to version.
struct PackageEffects {
  friend bool operator==(const PackageEffects&, const PackageEffects&) = default;

  std::map<std::string, std::string> installs;
  // Packages that are there, and get this version.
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

  // These write nothing that lasts.
  // Name to version.
  virtual StatusOr<std::map<std::string, std::string>> Installed() const = 0;
  // The versions that can be installed, for those of `names` that have any.
  virtual StatusOr<std::map<std::string, Strings>> Available(const Strings& names) const = 0;
  virtual StatusOr<PackageEffects> Simulate(const PackageOrder& order) const = 0;
  // The process that holds the manager's lock, or 0.
  virtual int LockHolder() const = 0;

  virtual Status Run(const PackageOrder& order) const = 0;
  // Completes what a Run that was killed left half done.
  virtual Status FinishInterrupted() const = 0;
};

std::unique_ptr<PackageManager> Apt(const Layout& layout);
std::unique_ptr<PackageManager> Dnf();
// From what dnf prints before it asks whether to go on.
PackageEffects ReadDnfTransaction(const std::string& output);

}  // namespace gpuform::agent
