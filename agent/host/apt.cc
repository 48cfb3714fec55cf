// The PackageManager of Debian and Ubuntu.
#include <fcntl.h>

#include "agent/host/apt_command.h"
#include "agent/host/package_manager.h"
#include "common/file.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

Strings AptGetArguments(const PackageOrder& order) {
  // Pattern-Only: a name with a dot or a plus is never a regular expression.
  Strings arguments = {"apt-get",
                       order.verb == Verb::kRemove ? "remove" : "install",
                       "--quiet",
                       "--no-install-recommends",
                       "-oAPT::Cmd::Pattern-Only=true",
                       "-oAPT::Get::AutomaticRemove=false"};
  if (order.verb == Verb::kReinstall) arguments.emplace_back("--reinstall");
  for (const auto& [name, version] : order.packages) {
    arguments.push_back(version.empty() ? name : name + "=" + version);
  }
  return arguments;
}

class AptManager final : public PackageManager {
 public:
  explicit AptManager(const Layout& layout)
      : dpkg_(layout.root + "/var/lib/dpkg"), lists_(layout) {}

  std::string name() const override { return "apt"; }

  // Reads dpkg's database directly, which is quick enough for every status check.
  StatusOr<std::map<std::string, std::string>> Installed() const override {
    ASSIGN_OR_RETURN(const std::string status, ReadFile(dpkg_ + "/status"));
    std::map<std::string, std::string> versions;
    std::string package;
    bool installed = false;
    for (const std::string& line : Split(status, "\n")) {
      if (line.starts_with("Package: ")) package = line.substr(9);
      if (line.starts_with("Status: "))
        installed = line.ends_with(" installed") || StrContains(line, " triggers-");
      if (line.starts_with("Version: ") && installed) versions[package] = line.substr(9);
    }
    return versions;
  }

  StatusOr<std::map<std::string, Strings>> Available(const Strings& names) const override {
    return lists_.OfferedVersions(names);
  }

  StatusOr<PackageEffects> Simulate(const PackageOrder& order) const override {
    Strings arguments = order.verb == Verb::kRemove ? WithReadOnlyOptions(AptGetArguments(order))
                                                    : lists_.QueryArguments(AptGetArguments(order));
    arguments.emplace_back("--simulate");
    ASSIGN_OR_RETURN(const std::string script, CallApt(arguments));
    return ReadAptSimulation(script, /*keeps_architecture=*/false);
  }

  int LockHolder() const override {
    for (const std::string& path : {dpkg_ + "/lock-frontend", dpkg_ + "/lock"}) {
      const auto fd = OpenFile(path, O_RDONLY);
      struct flock whole = {.l_type = F_WRLCK};
      if (fd.ok() && fcntl(fd->get(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK) {
        return whole.l_pid > 0 ? whole.l_pid : -1;
      }
    }
    return 0;
  }

  Status Run(const PackageOrder& order) const override {
    if (!order.keeps.empty()) {
      Strings mark = {"apt-mark", "manual"};
      mark.insert(mark.end(), order.keeps.begin(), order.keeps.end());
      RETURN_IF_ERROR(CallApt(mark).status());
    }
    // One repository that fails need not stop an install from another.
    if (order.verb != Verb::kRemove && !lists_.ArePresent())
      CallApt({"apt-get", "update", "--quiet"}).IgnoreError();
    Strings arguments = AptGetArguments(order);
    arguments.insert(arguments.end(),
                     {"--yes", "-oDPkg::Lock::Timeout=60", "-oDpkg::Use-Pty=0",
                      "-oDpkg::Options::=--force-confdef", "-oDpkg::Options::=--force-confold"});
    // An install must never resolve a conflict by removing a package that the plan did not list.
    if (order.verb != Verb::kRemove) arguments.emplace_back("--no-remove");
    return CallApt(arguments, std::chrono::hours(4)).status();
  }

  Status FinishInterrupted() const override {
    return CallApt({"dpkg", "--configure", "--pending", "--force-confold"},
                   std::chrono::minutes(30))
        .status();
  }

 private:
  std::string dpkg_;
  AptLists lists_;
};

}  // namespace

std::unique_ptr<PackageManager> MakeAptManager(const Layout& layout) {
  return std::make_unique<AptManager>(layout);
}

}  // namespace gpuform::agent
