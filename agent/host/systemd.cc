#include "agent/host/systemd.h"

#include "common/folder.h"
#include "common/process.h"

namespace gpuform {

bool SystemdIsRunning() { return IsFolder("/run/systemd/system"); }

bool IsUnitName(const std::string& name) {
  return IsWord(name, ":-_.\\@") && !name.starts_with('-') && !name.starts_with('.') &&
         name.size() < 256;
}

StatusOr<std::string> Systemctl(const Strings& arguments, std::chrono::seconds deadline) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram("systemctl"));
  Command command = {.arguments = {program, "--no-ask-password"},
                     .environment = CleanEnvironment(),
                     .deadline = deadline};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return RunOrFail(command);
}

StatusOr<UnitState> AskUnitState(const std::string& unit) {
  ASSIGN_OR_RETURN(
      const std::string text,
      Systemctl({"show", "-p",
                 "ActiveState,SubState,Result,MainPID,NRestarts,NeedDaemonReload,InvocationID,Job",
                 "-p", "Type", "--", unit}));
  std::map<std::string, std::string> values;
  for (const std::string& line : Split(text, "\n")) {
    values[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
  }
  const auto number = [&](const char* key) {
    return static_cast<uint32_t>(ParseNumber(values[key]).value_or(0));
  };
  return UnitState{values["ActiveState"],  values["SubState"],  values["Result"],
                   number("MainPID"),      number("NRestarts"), values["NeedDaemonReload"] == "yes",
                   values["InvocationID"], number("Job") != 0,  values["Type"] == "oneshot"};
}

}  // namespace gpuform
