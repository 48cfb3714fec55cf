#include "agent/host/service_control.h"

#include <optional>
#include <thread>

#include "agent/host/answer_fields.h"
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
constexpr seconds kSmokeSettleTime{2};
constexpr seconds kDefaultReadyTimeout{20 * 60};
constexpr seconds kProgressInterval{15};

// The journal's last lines, of that run only: an earlier run may have printed secrets that the unit
// no longer has, and that so could not be hidden.
std::string LastJournalLines(UnitSecrets& secrets, const std::string& invocation, int count) {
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

Error ErrorWithJournal(UnitSecrets& secrets, const std::string& invocation,
                       const std::string& what) {
  const std::string lines = LastJournalLines(secrets, invocation, 12);
  return Failed("{}{}", what, lines.empty() ? "" : ". Its last lines:\n" + lines);
}

// Says how that run of the unit ended. Empty while it has not.
std::string DescribeEnding(const UnitState& now, const std::string& invocation) {
  const bool is_another_run = !invocation.empty() && now.invocation != invocation;
  if (now.sub.starts_with("auto-restart") || is_another_run)
    return "it ended, and systemd is restarting it";
  if (now.active == "failed") return Format("it failed ({})", now.result);
  return now.active == "inactive" && !now.has_job ? "it ended" : "";
}

// What an answer that passed was seen to hold, to follow its status.
std::string DescribeExpectations(const v1::Service::Request& request) {
  Strings seen;
  if (!request.contains().empty()) seen.push_back(Format("'{}'", request.contains()));
  Strings paths;
  for (const v1::Service::Field& field : request.fields()) paths.push_back(field.path());
  if (!paths.empty()) seen.push_back("the expected " + JoinSome(paths));
  return seen.empty() ? "" : ", with " + Join(seen, " and ");
}

// Follows one start of a unit until it is ready, ends or runs out of time.
class StartupWait {
 public:
  StartupWait(UnitSecrets secrets, const v1::Service::Request& ready)
      : unit_(secrets.unit()),
        has_ready_url_(!ready.url().empty()),
        timeout_(ready.timeout_seconds() == 0 ? kDefaultReadyTimeout
                                              : seconds(ready.timeout_seconds())),
        secrets_(std::move(secrets)) {
    secrets_.AddRequest(ready);
  }

  Status Run(const ReadinessTest& test, const std::function<void(const std::string&)>& progress) {
    const Clock::time_point start = Clock::now();
    Clock::time_point reported = start;
    while (true) {
      waited_ = std::chrono::duration_cast<seconds>(Clock::now() - start);
      if (std::optional<Status> result = Poll(test)) return *std::move(result);
      if (Clock::now() - reported >= kProgressInterval) {
        reported = Clock::now();
        progress(DescribeProgress());
      }
      std::this_thread::sleep_for(
          std::chrono::milliseconds(waited_ < kProgressInterval ? 200 : 1000));
    }
  }

 private:
  // These two return nothing while the wait should go on.
  std::optional<Status> Poll(const ReadinessTest& test) {
    // systemd may be too busy to answer, which says nothing about the unit.
    if (const auto state = QueryUnitState(unit_); state.ok()) {
      if (std::optional<Status> result = OnUnitState(*state)) return result;
    }
    if (was_active_) {
      Status tested = test(std::clamp(timeout_ - waited_, seconds(1), seconds(30)), secrets_);
      if (tested.ok() || absl::IsInvalidArgument(tested)) return tested;
      why_not_ready_ = MessageOf(tested);
    }
    if (waited_ < timeout_) return std::nullopt;
    return Status(ErrorWithJournal(
        secrets_, invocation_,
        Format("it was not ready after {} s: {}", waited_.count(), why_not_ready_)));
  }

  std::optional<Status> OnUnitState(const UnitState& state) {
    const bool oneshot_finished = state.oneshot && state.active == "inactive" && !state.has_job;
    if (oneshot_finished && !has_ready_url_) return OkStatus();
    if (const std::string ending = DescribeEnding(state, invocation_); !ending.empty()) {
      return Status(ErrorWithJournal(secrets_, invocation_.empty() ? state.invocation : invocation_,
                                     Format("{} after {} s", ending, waited_.count())));
    }
    secrets_.AddProcess(state.main_pid);
    if (state.active != "inactive") invocation_ = state.invocation;
    was_active_ |= state.active == "active";
    return std::nullopt;
  }

  std::string DescribeProgress() {
    const std::string line = invocation_.empty() ? "" : LastJournalLines(secrets_, invocation_, 1);
    return Format("waiting for {} ({} s of {}): {}", unit_, waited_.count(), timeout_.count(),
                  line.empty() ? why_not_ready_ : line.substr(0, 100));
  }

  const std::string unit_;
  const bool has_ready_url_;
  const seconds timeout_;
  UnitSecrets secrets_;
  seconds waited_{0};
  // The run that is being waited for. Empty until systemd has begun it.
  std::string invocation_;
  bool was_active_ = false;
  std::string why_not_ready_ = "it is still starting";
};

}  // namespace

Status StopService(const std::string& unit) {
  // The unit's own TimeoutStopSec is the real limit.
  return Systemctl({"stop", "--", unit}, std::chrono::hours(1)).status();
}

Status StartService(const std::string& unit) {
  // Otherwise earlier failures would count against the unit's start limit.
  Systemctl({"reset-failed", "--", unit}).IgnoreError();
  return Systemctl({"start", "--no-block", "--", unit}).status();
}

Status AwaitService(UnitSecrets secrets, const v1::Service::Request& ready,
                    const ReadinessTest& test,
                    const std::function<void(const std::string&)>& progress) {
  return StartupWait(std::move(secrets), ready).Run(test, progress);
}

StatusOr<std::string> SendServiceRequest(const v1::Service::Request& request, seconds deadline,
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
  const auto response = SendHttpRequest(http);
  if (!response.ok()) return Error(response.status()).In(what);
  const uint32_t wanted = request.status() == 0 ? 200 : request.status();
  secrets.AddRequest(request);
  if (response->status == wanted && StrContains(response->body, request.contains())) {
    const std::string wrong = DescribeWrongFields(request, response->body, secrets);
    if (!wrong.empty()) return Failed("the answer to {} {}", what, wrong);
    return Format("{} answered {}{}", what, wanted, DescribeExpectations(request));
  }
  // Hide secrets before cutting the text short, since half of a secret would not be recognised.
  const std::string start =
      Join(Split(secrets.Hide(response->body), " \t\r\n"), " ").substr(0, 300);
  if (response->status == wanted)
    return Failed("the answer to {} lacks '{}': {}", what, request.contains(), start);
  return Failed("{} answered {}, not {}{}", what, response->status, wanted,
                start.empty() ? "" : ": " + start);
}

probe::Result SendSmokeRequest(const v1::Service& service, UnitSecrets secrets) {
  const UnitState before = QueryUnitState(service.unit()).value_or(UnitState());
  const std::string& invocation = before.invocation;
  secrets.AddProcess(before.main_pid);
  secrets.AddRequest(service.ready());
  secrets.AddRequest(service.smoke());
  const auto answer = SendServiceRequest(
      service.smoke(),
      seconds(service.smoke().timeout_seconds() == 0 ? 300 : service.smoke().timeout_seconds()),
      secrets);
  std::this_thread::sleep_for(kSmokeSettleTime);
  const auto now = QueryUnitState(service.unit());
  if (!now.ok()) return ProbeResult(v1::Check::UNKNOWN, MessageOf(now.status()));
  const std::string ending =
      now->active == "deactivating" ? "it is ending" : DescribeEnding(*now, invocation);
  if (answer.ok() && ending.empty())
    return ProbeResult(v1::Check::PASS, *answer + ", and the unit is still up");
  const std::string what = answer.ok() ? *answer : MessageOf(answer.status());
  return ProbeResult(v1::Check::FAIL,
                     MessageOf(ErrorWithJournal(
                         secrets, invocation, what + (ending.empty() ? "" : "; then " + ending))));
}

}  // namespace gpuform::agent
