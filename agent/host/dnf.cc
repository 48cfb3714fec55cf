#include "agent/host/package_manager.h"
#include "common/folder.h"
#include "common/logins.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

StatusOr<Completion> CallDnf(Strings arguments, std::chrono::minutes deadline) {
  ASSIGN_OR_RETURN(arguments[0], FindProgram(arguments[0]));
  return Run({.arguments = arguments, .environment = CleanEnvironment(), .deadline = deadline});
}

// With the logs and metadata that dnf insists on writing in a scratch folder.
StatusOr<Completion> Ask(Strings arguments) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  for (const char* option : {"logdir", "cachedir"}) {
    arguments.push_back(Format("--setopt={}={}", option, scratch.path()));
  }
  return CallDnf(arguments, std::chrono::minutes(15));
}

Error Failure(const Completion& done) {
  return Refused("dnf failed: {}", Trim(HideLogins(done.errors).substr(0, 2000)))
      .Id("packages.state")
      .Fix("Mend that with dnf on the node.");
}

Strings Arguments(const PackageOrder& order, const char* answer) {
  Strings arguments = {"dnf",
                       order.verb == Verb::kInstall  ? "install"
                       : order.verb == Verb::kRemove ? "remove"
                                                     : "reinstall",
                       answer, "--setopt=install_weak_deps=False",
                       "--setopt=clean_requirements_on_remove=False"};
  for (const auto& [name, version] : order.packages) {
    arguments.push_back(version.empty() ? name : name + "-" + version);
  }
  return arguments;
}

class DnfManager final : public PackageManager {
 public:
  std::string name() const override { return "dnf"; }

  StatusOr<std::map<std::string, std::string>> Installed() const override {
    ASSIGN_OR_RETURN(const Completion done, CallDnf({"rpm", "--query", "--all", "--queryformat",
                                                     "%{NAME} %{VERSION}-%{RELEASE}\n"},
                                                    std::chrono::minutes(5)));
    if (done.exit_status != 0) return Failure(done);
    std::map<std::string, std::string> versions;
    for (const std::string& line : Split(done.output, "\n")) {
      if (const Strings words = Split(line, " "); words.size() == 2) versions[words[0]] = words[1];
    }
    return versions;
  }

  StatusOr<std::map<std::string, Strings>> Available(const Strings& names) const override {
    Strings arguments = {"dnf",         "repoquery",     "--quiet",
                         "--assumeyes", "--queryformat", "%{name} %{version}-%{release}\n"};
    arguments.insert(arguments.end(), names.begin(), names.end());
    ASSIGN_OR_RETURN(const Completion done, Ask(arguments));
    if (done.exit_status != 0) return Failure(done);
    std::map<std::string, Strings> versions;
    for (const std::string& line : Split(done.output, "\n")) {
      if (const Strings words = Split(line, " "); words.size() == 2)
        versions[words[0]].push_back(words[1]);
    }
    return versions;
  }

  StatusOr<PackageEffects> Simulate(const PackageOrder& order) const override {
    ASSIGN_OR_RETURN(const Completion done, Ask(Arguments(order, "--assumeno")));
    // Answering no is an error to dnf.
    if (done.exit_status != 0 && !StrContains(done.errors + done.output, "Operation aborted"))
      return Failure(done);
    return ReadDnfTransaction(done.output);
  }

  int LockHolder() const override {
    for (const char* path : {"/var/lib/dnf/rpmdb_lock.pid", "/var/cache/dnf/download_lock.pid"}) {
      const auto pid = ParseNumber(ReadValue(path));
      if (pid && Exists(Format("/proc/{}", *pid))) return static_cast<int>(*pid);
    }
    return 0;
  }

  Status Run(const PackageOrder& order) const override {
    if (!order.keeps.empty()) {
      Strings mark = {"dnf", "mark", "install"};
      mark.insert(mark.end(), order.keeps.begin(), order.keeps.end());
      ASSIGN_OR_RETURN(const Completion marked, CallDnf(mark, std::chrono::minutes(15)));
      if (marked.exit_status != 0) return Failure(marked);
    }
    ASSIGN_OR_RETURN(const Completion done,
                     CallDnf(Arguments(order, "--assumeyes"), std::chrono::hours(4)));
    if (done.exit_status != 0) return Failure(done);
    return OkStatus();
  }

  // rpm has no half-configured state: a package that did not finish is installed again.
  Status FinishInterrupted() const override { return OkStatus(); }
};

}  // namespace

// dnf's table: a heading for each verb, then rows of name, architecture, version and repository.
PackageEffects ReadDnfTransaction(const std::string& output) {
  PackageEffects effects;
  std::map<std::string, std::string>* section = nullptr;
  Strings row;
  for (const std::string& line : Split(output, "\n")) {
    if (line[0] != ' ') {
      const bool replaces = line.starts_with("Upgrading") || line.starts_with("Downgrading") ||
                            line.starts_with("Reinstalling");
      section = line.starts_with("Installing") ? &effects.installs
                : line.starts_with("Removing") ? &effects.removes
                : replaces                     ? &effects.replaces
                                               : nullptr;
      continue;
    }
    const Strings words = Split(line, " ");
    if (section == nullptr || words.empty()) continue;
    if (words[0] == "replacing" && words.size() > 2) {
      const std::string old = words[1].substr(0, words[1].rfind('.'));
      if (!section->contains(old) && !section->contains(words[1])) effects.removes[old] = words[2];
      continue;
    }
    // A long cell pushes the rest of its row onto the next line.
    if (line.size() > 1 && line[1] != ' ') row.clear();
    row.insert(row.end(), words.begin(), words.end());
    if (row.size() > 2) (*section)[row[0]] = row[2];
  }
  return effects;
}

std::unique_ptr<PackageManager> Dnf() { return std::make_unique<DnfManager>(); }

}  // namespace gpuform::agent
