#include "agent/host/service_control.h"

#include <thread>

#include "agent/host/http.h"
#include "agent/host/safe_path.h"
#include "agent/host/sandbox.h"
#include "agent/host/systemd.h"
#include "common/process.h"
#include "common/url.h"

namespace gpuform::agent {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

// How long a unit must stay up after its smoke request.
constexpr seconds kSettling{2};
constexpr seconds kUsualPatience{20 * 60};
constexpr seconds kBetweenReports{15};

// Of that run alone: an earlier one may have had secrets that the unit no longer knows.
std::string LastLines(UnitSecrets& secrets, const std::string& invocation, int count) {
  const auto program = FindProgram("journalctl");
  if (!program.ok()) return "";
  RunOrFail({.arguments = {*program, "--sync"},
             .environment = CleanEnvironment(),
             .deadline = seconds(5)})
      .IgnoreError();
  Command command = {.arguments = {*program, "--quiet", "--output=cat", "--lines",
                                   std::to_string(count), "_SYSTEMD_UNIT=" + secrets.unit()},
                     .environment = CleanEnvironment(),
                     .deadline = seconds(20)};
  if (!invocation.empty()) command.arguments.push_back("_SYSTEMD_INVOCATION_ID=" + invocation);
  Strings lines = Split(RunOrFail(command).value_or(""), "\n");
  for (std::string& line : lines) line = secrets.Hide(line).substr(0, 300);
  return Join(lines, "\n");
}

Error WithJournal(UnitSecrets& secrets, const std::string& invocation, const std::string& what) {
  const std::string lines = LastLines(secrets, invocation, 12);
  return Failed("{}{}", what, lines.empty() ? "" : ". Its last lines:\n" + lines);
}

// How that run of the unit has ended. Empty while it has not.
std::string Ending(const UnitState& now, const std::string& invocation) {
  const bool is_another = !invocation.empty() && now.invocation != invocation;
  if (now.sub.starts_with("auto-restart") || is_another)
    return "it ended, and systemd starts it again";
  if (now.active == "failed") return Format("it failed ({})", now.result);
  return now.active == "inactive" && !now.has_job ? "it ended" : "";
}

}  // namespace

Status StopService(const std::string& unit) {
  // The unit's own TimeoutStopSec is the real limit.
  return Systemctl({"stop", "--", unit}, std::chrono::hours(1)).status();
}

Status StartService(const std::string& unit) {
  // Earlier failures count against its start limit.
  Systemctl({"reset-failed", "--", unit}).IgnoreError();
  return Systemctl({"start", "--no-block", "--", unit}).status();
}

Status AwaitService(const std::string& unit, const v1::Service::Request& ready,
                    const ReadinessTest& test,
                    const std::function<void(const std::string&)>& progress) {
  const Clock::time_point start = Clock::now();
  const seconds patience =
      ready.timeout_seconds() == 0 ? kUsualPatience : seconds(ready.timeout_seconds());
  Clock::time_point reported = start;
  bool is_active = false;
  std::string invocation;
  std::string last = "it is still starting";
  UnitSecrets secrets(unit);
  secrets.AddRequest(ready);
  while (true) {
    const auto waited = std::chrono::duration_cast<seconds>(Clock::now() - start);
    // systemd may be too busy to answer, which says nothing about the unit.
    if (const auto now = AskUnitState(unit); now.ok()) {
      const bool is_job_done = now->oneshot && now->active == "inactive" && !now->has_job;
      if (is_job_done && ready.url().empty()) return OkStatus();
      if (const std::string ending = Ending(*now, invocation); !ending.empty()) {
        return WithJournal(secrets, invocation.empty() ? now->invocation : invocation,
                           Format("{} after {} s", ending, waited.count()));
      }
      secrets.AddProcess(now->main_pid);
      if (now->active != "inactive") invocation = now->invocation;
      is_active |= now->active == "active";
    }
    if (is_active) {
      Status tested = test(std::clamp(patience - waited, seconds(1), seconds(30)), secrets);
      if (tested.ok() || absl::IsInvalidArgument(tested)) return tested;
      last = MessageOf(tested);
    }
    if (waited >= patience)
      return WithJournal(secrets, invocation,
                         Format("it was not ready after {} s: {}", waited.count(), last));
    if (Clock::now() - reported >= kBetweenReports) {
      reported = Clock::now();
      const std::string said = invocation.empty() ? "" : LastLines(secrets, invocation, 1);
      progress(Format("waiting for {} ({} s of {}): {}", unit, waited.count(), patience.count(),
                      said.empty() ? last : said.substr(0, 100)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(waited < kBetweenReports ? 200 : 1000));
  }
}

StatusOr<std::string> AskService(const v1::Service::Request& request, seconds deadline,
                                 UnitSecrets& secrets) {
  HttpRequest http = {request.method().empty() ? "GET" : request.method(),
                      request.url(),
                      {},
                      request.body(),
                      deadline};
  if (!request.body().empty()) http.headers.emplace_back("Content-Type: application/json");
  if (!request.headers_file().empty()) {
    const auto text = ReadFileSafely(request.headers_file(), 64 << 10);
    if (!text.ok()) return Invalid("{}", MessageOf(text.status()));
    for (const std::string& line : Split(*text, "\r\n")) {
      if (Trim(line).empty() || line.starts_with('#')) continue;
      if (!StrContains(line, ":") || !IsWord(line.substr(0, line.find(':')), "-_"))
        return Invalid("{} has a line that is not `Name: value`", request.headers_file());
      http.headers.push_back(line);
    }
  }
  const std::string what = Format("{} {}", http.method, RedactUrl(request.url()));
  const auto response = Send(http);
  if (!response.ok()) return Error(response.status()).In(what);
  const uint32_t wanted = request.status() == 0 ? 200 : request.status();
  if (response->status == wanted && StrContains(response->body, request.contains())) {
    return Format("{} answered {}{}", what, wanted,
                  request.contains().empty() ? "" : Format(", with '{}'", request.contains()));
  }
  secrets.AddRequest(request);
  // On one line. Cut only afterwards, since half of a secret would not be found.
  const std::string start =
      Join(Split(secrets.Hide(response->body), " \t\r\n"), " ").substr(0, 300);
  if (response->status == wanted)
    return Failed("the answer to {} lacks '{}': {}", what, request.contains(), start);
  return Failed("{} answered {}, not {}{}", what, response->status, wanted,
                start.empty() ? "" : ": " + start);
}

probe::Result SendSmokeRequest(const v1::Service& service) {
  const UnitState before = AskUnitState(service.unit()).value_or(UnitState());
  const std::string& invocation = before.invocation;
  UnitSecrets secrets(service.unit());
  secrets.AddProcess(before.main_pid);
  secrets.AddRequest(service.ready());
  secrets.AddRequest(service.smoke());
  const auto answer = AskService(
      service.smoke(),
      seconds(service.smoke().timeout_seconds() == 0 ? 300 : service.smoke().timeout_seconds()),
      secrets);
  std::this_thread::sleep_for(kSettling);
  const auto now = AskUnitState(service.unit());
  if (!now.ok()) return ProbeResult(v1::Check::UNKNOWN, MessageOf(now.status()));
  const std::string ending =
      now->active == "deactivating" ? "it is ending" : Ending(*now, invocation);
  if (answer.ok() && ending.empty())
    return ProbeResult(v1::Check::PASS, *answer + ", and the unit is still up");
  const std::string what = answer.ok() ? *answer : MessageOf(answer.status());
  return ProbeResult(v1::Check::FAIL,
                     MessageOf(WithJournal(secrets, invocation,
                                           what + (ending.empty() ? "" : "; then " + ending))));
}

}  // namespace gpuform::agent
