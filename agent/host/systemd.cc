#include "agent/host/systemd.h"

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {

bool SystemdIsRunning() { return IsFolder("/run/systemd/system"); }

bool IsUnitName(const std::string& name) {
  return IsWord(name, ":-_.\\@") && !name.starts_with('-') && !name.starts_with('.') &&
         name.size() < 256;
}

std::string InvocationLink(const std::string& root, const std::string& unit) {
  return Format("{}/run/systemd/units/invocation:{}", root, unit);
}

bool HasUnitType(const std::string& name) {
  return Any(
      Split(".service .target .socket .timer .path .mount .automount .swap .scope .slice", " "),
      [&](auto& type) { return name.ends_with(type); });
}

StatusOr<std::string> Systemctl(const Strings& arguments, std::chrono::seconds deadline) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram("systemctl"));
  Command command = {.arguments = {program, "--no-ask-password"},
                     .environment = CleanEnvironment(),
                     .deadline = deadline};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return RunOrFail(command);
}

bool UnitState::StartedAfter(const timespec& time) const {
  return std::chrono::system_clock::now().time_since_epoch() - age >
         std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

StatusOr<UnitState> QueryUnitState(const std::string& unit) {
  ASSIGN_OR_RETURN(
      const std::string text,
      Systemctl({"show", "-p",
                 "ActiveState,SubState,Result,MainPID,NRestarts,NeedDaemonReload,InvocationID,Job",
                 "-p", "Type,ActiveEnterTimestampMonotonic,TriggeredBy,Transient,RefuseManualStart",
                 "--", unit}));
  std::map<std::string, std::string> values;
  for (const std::string& line : Split(text, "\n")) {
    values[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
  }
  const auto number = [&](const char* key) {
    return static_cast<uint32_t>(ParseNumber(values[key]).value_or(0));
  };
  using std::chrono::duration_cast;
  const std::chrono::microseconds since(
      ParseNumber(values["ActiveEnterTimestampMonotonic"]).value_or(0));
  const auto age = std::chrono::steady_clock::now().time_since_epoch() - since;
  return UnitState{
      .active = values["ActiveState"],
      .sub = values["SubState"],
      .result = values["Result"],
      .main_pid = number("MainPID"),
      .restarts = number("NRestarts"),
      .needs_reload = values["NeedDaemonReload"] == "yes",
      .invocation = values["InvocationID"],
      .has_job = number("Job") != 0,
      .oneshot = values["Type"] == "oneshot",
      .age = duration_cast<std::chrono::microseconds>(age),
      .triggers = Split(values["TriggeredBy"], " "),
      .cannot_restart = values["Transient"] == "yes" || values["RefuseManualStart"] == "yes" ||
                        (values["Type"] == "oneshot" && values["ActiveState"] == "activating")};
}

Strings UnitsStoppedWith(const std::string& unit) {
  const auto names =
      Systemctl({"show", "--value", "-p",
                 "RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo", "--", unit});
  // systemd lists them in hash order, and planning twice must give the same plan.
  Strings units = Split(names.value_or(""), " \n");
  std::ranges::sort(units);
  return units;
}

std::chrono::seconds RestartInterval(const std::string& unit) {
  constexpr char kRestartScheduled[] = "MESSAGE_ID=5eb03494b6584870a536b337290809b3";
  constexpr std::string_view kTime = "__MONOTONIC_TIMESTAMP=";
  const auto entries =
      RunOrFail({.arguments = {FindProgram("journalctl").value_or(""), "--boot", "--lines=3",
                               "--output=export", "_PID=1", "UNIT=" + unit, kRestartScheduled},
                 .environment = CleanEnvironment(),
                 .deadline = std::chrono::seconds(10)});
  uint64_t last = 0;
  uint64_t longest = 0;
  for (const std::string& line : Split(entries.value_or(""), "\n")) {
    if (!line.starts_with(kTime)) continue;
    const uint64_t at = ParseNumber(line.substr(kTime.size())).value_or(0);
    if (last != 0 && at > last) longest = std::max(longest, at - last);
    last = at;
  }
  return std::chrono::ceil<std::chrono::seconds>(std::chrono::microseconds(longest));
}

}  // namespace gpuform::agent
