#include "agent/host/apt_command.h"

#include <sys/stat.h>

#include "common/process.h"
#include "common/redaction.h"

namespace gpuform::agent {

StatusOr<std::string> CallApt(Strings arguments, std::chrono::minutes deadline,
                              const Strings& variables, const std::string& folder) {
  ASSIGN_OR_RETURN(arguments[0], FindProgram(arguments[0]));
  Command command = {
      .arguments = arguments, .environment = CleanEnvironment(), .deadline = deadline};
  if (!folder.empty()) {
    ASSIGN_OR_RETURN(const std::string env, FindProgram("env"));
    command.arguments.insert(command.arguments.begin(), {env, "--chdir=" + folder});
  }
  // needrestart would otherwise restart services.
  command.environment.insert(command.environment.end(),
                             {"DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1"});
  command.environment.insert(command.environment.end(), variables.begin(), variables.end());
  ASSIGN_OR_RETURN(ProcessResult done, Run(command));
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

Strings WithReadOnlyOptions(Strings arguments) {
  arguments.insert(
      arguments.end(),
      {"-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=", "-oDir::Log::Planner="});
  return arguments;
}

PackageEffects ReadAptSimulation(const std::string& script, bool keeps_architecture) {
  PackageEffects effects;
  // "Inst name [old] (new origin)" and "Remv name [old]".
  for (const std::string& line : Split(script, "\n")) {
    const Strings words = Split(line, " []()");
    if (words.size() < 3) continue;
    const std::string package =
        keeps_architecture ? words[1] : words[1].substr(0, words[1].find(':'));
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

Strings AptLists::QueryArguments(Strings arguments) const {
  if (!ArePresent()) {
    if (!own_lists_) FetchOwnLists();
    if (own_lists_) arguments.push_back("-oDir::State::Lists=" + own_lists_->path() + "/lists");
  }
  return WithReadOnlyOptions(std::move(arguments));
}

StatusOr<std::map<std::string, Strings>> AptLists::OfferedVersions(const Strings& names) const {
  Strings arguments = QueryArguments({"apt-cache", "madison", "-oAPT::Cmd::Pattern-Only=true"});
  arguments.insert(arguments.end(), names.begin(), names.end());
  ASSIGN_OR_RETURN(const std::string table, CallApt(arguments));
  std::map<std::string, Strings> versions;
  for (const std::string& line : Split(table, "\n")) {
    const Strings cells = Split(line, " |");
    if (cells.size() > 2 && cells.back() == "Packages") AddOnce(versions[cells[0]], cells[1]);
  }
  return versions;
}

// The hooks that would tell others of an update are left out.
void AptLists::FetchOwnLists() const {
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
  CallApt(
      WithReadOnlyOptions({"apt-get", "update", "--quiet", "--config-file",
                           folder + "/no-hooks.conf", "-oDir::State::Lists=" + folder + "/lists"}))
      .IgnoreError();
}

}  // namespace gpuform::agent
