// The PackageManager of Red Hat and its relatives.
#include "agent/host/dnf_command.h"
#include "agent/host/dnf_keys.h"
#include "agent/host/package_manager.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using Verb = PackageOrder::Verb;

const char* DnfVerb(Verb verb) {
  if (verb == Verb::kInstall) return "install";
  return verb == Verb::kRemove ? "remove" : "reinstall";
}

Strings DnfArguments(const PackageOrder& order, const char* answer) {
  Strings arguments = {"dnf", DnfVerb(order.verb), answer, "--setopt=install_weak_deps=False",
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
    ASSIGN_OR_RETURN(const ProcessResult done, CallDnf({"rpm", "--query", "--all", "--queryformat",
                                                        "%{NAME} %{VERSION}-%{RELEASE}\n"},
                                                       std::chrono::minutes(5)));
    if (done.exit_status != 0) return DnfError(done);
    std::map<std::string, std::string> versions;
    for (const std::string& line : Split(done.output, "\n")) {
      if (const Strings words = Split(line, " "); words.size() == 2) versions[words[0]] = words[1];
    }
    return versions;
  }

  StatusOr<std::map<std::string, Strings>> Available(const Strings& names) const override {
    Strings arguments = {"dnf", "repoquery", "--assumeno", "--queryformat",
                         "%{name} %{version}-%{release}\n"};
    arguments.insert(arguments.end(), names.begin(), names.end());
    ASSIGN_OR_RETURN(const ProcessResult done, QueryDnf(arguments));
    if (done.exit_status != 0) return DnfError(done);
    std::map<std::string, Strings> versions;
    for (const std::string& line : Split(done.output, "\n")) {
      if (const Strings words = Split(line, " "); words.size() == 2)
        versions[words[0]].push_back(words[1]);
    }
    // A package that seems missing may be in a repository that dnf skipped for its signature.
    if (versions.empty() && !ReadSignatureFailures(done.errors).empty()) return DnfError(done);
    return versions;
  }

  StatusOr<PackageEffects> Simulate(const PackageOrder& order) const override {
    ASSIGN_OR_RETURN(const ProcessResult done, QueryDnf(DnfArguments(order, "--assumeno")));
    // dnf exits with an error when the answer is no.
    if (done.exit_status != 0 && !StrContains(done.errors + done.output, "Operation aborted"))
      return DnfError(done);
    return ReadDnfTransaction(done.output);
  }

  int LockHolder() const override {
    for (const char* path : {"/var/lib/dnf/rpmdb_lock.pid", "/var/cache/dnf/download_lock.pid"}) {
      const auto pid = ParseNumber(ReadTrimmed(path));
      if (pid && Exists(Format("/proc/{}", *pid))) return static_cast<int>(*pid);
    }
    return 0;
  }

  Status Run(const PackageOrder& order) const override {
    if (!order.keeps.empty()) {
      Strings mark = {"dnf", "mark", "install"};
      mark.insert(mark.end(), order.keeps.begin(), order.keeps.end());
      ASSIGN_OR_RETURN(const ProcessResult marked, CallDnf(mark, std::chrono::minutes(15)));
      if (marked.exit_status != 0) return DnfError(marked);
    }
    ASSIGN_OR_RETURN(const ProcessResult done,
                     CallDnf(DnfArguments(order, "--assumeyes"), std::chrono::hours(4)));
    if (done.exit_status != 0) return DnfError(done);
    return OkStatus();
  }

  // rpm has no half-configured state: a package that did not finish is installed again.
  Status FinishInterrupted() const override { return OkStatus(); }
};

// The list that the rows under one of the table's headings belong in. Null for any other line.
std::map<std::string, std::string>* SectionFor(const std::string& heading,
                                               PackageEffects& effects) {
  if (heading.starts_with("Installing")) return &effects.installs;
  if (heading.starts_with("Removing")) return &effects.removes;
  const bool replaces = heading.starts_with("Upgrading") || heading.starts_with("Downgrading") ||
                        heading.starts_with("Reinstalling");
  return replaces ? &effects.replaces : nullptr;
}

}  // namespace

// dnf's table: a heading for each verb, then rows of name, architecture, version and repository.
PackageEffects ReadDnfTransaction(const std::string& output) {
  PackageEffects effects;
  std::map<std::string, std::string>* section = nullptr;
  Strings row;
  for (const std::string& line : Split(output, "\n")) {
    if (line[0] != ' ') {
      section = SectionFor(line, effects);
      continue;
    }
    const Strings words = Split(line, " ");
    if (section == nullptr || words.empty()) continue;
    // A package that obsoletes one of another name removes it.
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

std::unique_ptr<PackageManager> MakeDnfManager() { return std::make_unique<DnfManager>(); }

}  // namespace gpuform::agent
