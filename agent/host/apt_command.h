// Calls apt and dpkg, and reads what apt says that it would do.
#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "agent/host/package_manager.h"
#include "common/folder.h"

namespace gpuform::agent {

// Returns the program's output. It is looked up on the system's PATH, and asks no questions.
// `variables` are added to its environment, and `folder` becomes its working directory.
StatusOr<std::string> CallApt(Strings arguments,
                              std::chrono::minutes deadline = std::chrono::minutes(5),
                              const Strings& variables = {}, const std::string& folder = "");

// Without these options, even a query rewrites apt's caches and logs.
Strings WithReadOnlyOptions(Strings arguments);

// Parses the output of `apt-get --simulate`. apt adds the architecture, as in libcuda1:i386, only
// to the name of a package that is not the host's own.
PackageEffects ReadAptSimulation(const std::string& script, bool keeps_architecture);

// The repositories' lists of packages. Use it from one thread.
class AptLists {
 public:
  explicit AptLists(const Layout& layout) : folder_(layout.root + "/var/lib/apt/lists") {}

  // Cloud and container images come without the lists.
  bool ArePresent() const { return !Glob(folder_ + "/*_Packages*").empty(); }
  // Arguments that let apt look packages up without changing the node. If the node has no lists,
  // they are fetched into a temporary folder, which lasts as long as this object.
  Strings QueryArguments(Strings arguments) const;
  // The versions that the repositories have of each of `names`. One that they lack is left out.
  StatusOr<std::map<std::string, Strings>> OfferedVersions(const Strings& names) const;

 private:
  void FetchOwnLists() const;

  std::string folder_;
  mutable std::optional<ScratchFolder> own_lists_;
};

}  // namespace gpuform::agent
