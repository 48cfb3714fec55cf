// The PackageManager of Debian and Ubuntu.
#include <fcntl.h>
#include <sys/stat.h>

#include "agent/host/package_manager.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/redaction.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

// Without these options, even a query rewrites apt's caches and logs.
Strings WithReadOnlyOptions(Strings arguments) {
  arguments.insert(
      arguments.end(),
      {"-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=", "-oDir::Log::Planner="});
  return arguments;
}

StatusOr<std::string> CallApt(Strings arguments,
                              std::chrono::minutes deadline = std::chrono::minutes(5)) {
  ASSIGN_OR_RETURN(arguments[0], FindProgram(arguments[0]));
  Command command = {
      .arguments = arguments, .environment = CleanEnvironment(), .deadline = deadline};
  // needrestart would otherwise restart services.
  command.environment.insert(command.environment.end(),
                             {"DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"});
  ASSIGN_OR_RETURN(ProcessResult done, gpuform::Run(command));
  if (done.exit_status == 0) return std::move(done.output);
  // Unmet dependencies and a failed script are explained on standard output.
  const size_t detail =
      std::min(done.output.find("unmet dependencies"), done.output.find("dpkg: error"));
  const std::string explanation =
      (detail == std::string::npos ? "" : done.output.substr(detail, 800)) +
      RedactUrlsIn(done.errors).substr(0, 1200);
  return Refused("{} failed: {}", BaseName(arguments[0]), Trim(explanation))
      .Id(FindingId::kPackagesState)
      .Fix("Fix that with apt on the node (often `apt-get update` or `dpkg --configure -a`).");
}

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
      : dpkg_(layout.root + "/var/lib/dpkg"), lists_(layout.root + "/var/lib/apt/lists") {}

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
    Strings arguments = QueryArguments({"apt-cache", "madison", "-oAPT::Cmd::Pattern-Only=true"});
    arguments.insert(arguments.end(), names.begin(), names.end());
    ASSIGN_OR_RETURN(const std::string table, CallApt(arguments));
    std::map<std::string, Strings> versions;
    for (const std::string& line : Split(table, "\n")) {
      const Strings cells = Split(line, " |");
      if (cells.size() > 2 && cells.back() == "Packages") versions[cells[0]].push_back(cells[1]);
    }
    return versions;
  }

  StatusOr<PackageEffects> Simulate(const PackageOrder& order) const override {
    Strings arguments = order.verb == Verb::kRemove ? WithReadOnlyOptions(AptGetArguments(order))
                                                    : QueryArguments(AptGetArguments(order));
    arguments.emplace_back("--simulate");
    ASSIGN_OR_RETURN(const std::string script, CallApt(arguments));
    PackageEffects effects;
    // "Inst name [old] (new origin)" and "Remv name [old]".
    for (const std::string& line : Split(script, "\n")) {
      const Strings words = Split(line, " []()");
      if (words.size() < 3) continue;
      const std::string package = words[1].substr(0, words[1].find(':'));
      const bool has_old_version = line.find('[') < line.find('(') && words.size() > 3;
      if (words[0] == "Remv" || words[0] == "Purg") {
        effects.removes[package] = words[2];
      } else if (words[0] == "Inst" && has_old_version) {
        effects.replaces[package] = words[3];
      } else if (words[0] == "Inst") {
        effects.installs[package] = words[2];
      }
    }
    return effects;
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
    if (order.verb != Verb::kRemove && !HasLists())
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
  // Cloud and container images come without the repositories' lists of packages.
  bool HasLists() const { return !Glob(lists_ + "/*_Packages*").empty(); }

  // Fetches the lists into a temporary folder, without the hooks that would tell others of an
  // update.
  void FetchOwnLists() const {
    auto scratch = ScratchFolder::Create("/tmp");
    if (!scratch.ok()) return;
    const std::string& folder = own_lists_.emplace(*std::move(scratch)).path();
    // apt downloads as a user of its own.
    chmod(folder.c_str(), 0755);
    Status ready = MakeFolders(folder + "/lists/partial");
    ready.Update(
        WriteFileAtomically(folder + "/no-hooks.conf",
                            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
                            "#clear APT::Update::Post-Invoke-Success;\n"));
    if (!ready.ok()) return;
    CallApt(WithReadOnlyOptions({"apt-get", "update", "--quiet", "--config-file",
                                 folder + "/no-hooks.conf",
                                 "-oDir::State::Lists=" + folder + "/lists"}))
        .IgnoreError();
  }

  // Arguments that let apt look packages up without changing the node.
  Strings QueryArguments(Strings arguments) const {
    if (!HasLists()) {
      if (!own_lists_) FetchOwnLists();
      if (own_lists_) arguments.push_back("-oDir::State::Lists=" + own_lists_->path() + "/lists");
    }
    return WithReadOnlyOptions(std::move(arguments));
  }

  std::string dpkg_;
  std::string lists_;
  mutable std::optional<ScratchFolder> own_lists_;
};

}  // namespace

std::unique_ptr<PackageManager> MakeAptManager(const Layout& layout) {
  return std::make_unique<AptManager>(layout);
}

}  // namespace gpuform::agent
