#include "controller/rollout/drain.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "common/catalogue.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::controller {
namespace {

using Clock = std::chrono::steady_clock;

// The exit status with which a `before` command says that the host was drained already.
constexpr int kDrainedByAnother = 10;
// Between SIGTERM and SIGKILL.
constexpr std::chrono::seconds kTerminationGrace{5};
constexpr size_t kMaxLineLength = 500;

// A command whose output is passed on as it comes, and which can be stopped. The Run function of
// common/process.h can do neither.
class DrainProcess {
 public:
  explicit DrainProcess(const DrainCall& call) : call_(call) {}

  // Returns the command's exit status. At the deadline, or when asked to stop, it kills the
  // command's process group and returns an error.
  StatusOr<int> Run(const Strings& words, std::chrono::seconds deadline) {
    RETURN_IF_ERROR(Start(words));
    if (RelayUntilExit(Clock::now() + deadline, call_.stop)) return Wait(child_);
    kill(-child_, SIGTERM);
    RelayUntilExit(Clock::now() + kTerminationGrace, {});
    kill(-child_, SIGKILL);
    // A process that is stuck in the kernel must not hold up the rollout.
    std::thread(Wait, child_).detach();
    if (call_.stop.stop_requested()) return absl::CancelledError("it was stopped");
    return Refused("it did not finish within {} s{}", deadline.count(), LastLineSuffix());
  }

  // The last line of output, for the end of an error message.
  std::string LastLineSuffix() const { return last_line_.empty() ? "" : ": " + last_line_; }

 private:
  Status Start(const Strings& words) {
    Command command = {.arguments = words, .environment = InheritedEnvironment()};
    std::erase_if(command.environment, [](const std::string& variable) {
      return variable.starts_with("GPUFORM_HOST=") || variable.starts_with("GPUFORM_ROLLOUT=");
    });
    command.environment.push_back("GPUFORM_HOST=" + call_.host);
    command.environment.push_back(Format("GPUFORM_ROLLOUT={}", call_.rollout));
    // It is the operator's own program, and may run gpuform or psql.
    if (const std::string url = Environment("GPUFORM_DATABASE"); !url.empty()) {
      command.environment.push_back("GPUFORM_DATABASE=" + url);
      if (const std::string password = Environment("PGPASSWORD"); !password.empty())
        command.environment.push_back("PGPASSWORD=" + password);
    }
    ASSIGN_OR_RETURN(const Fd no_input, OpenFile("/dev/null", O_RDONLY));
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
    output_ = Fd(ends[0]);
    const Fd write_end(ends[1]);
    ASSIGN_OR_RETURN(child_, Spawn(command, no_input.get(), write_end.get(), write_end.get()));
    return OkStatus();
  }

  // Returns whether the command has exited. The end of its output cannot tell that, since a daemon
  // that it started may hold the pipe open for ever.
  bool RelayUntilExit(Clock::time_point end, const std::stop_token& stop) {
    while (Clock::now() < end && !stop.stop_requested()) {
      siginfo_t info{};
      const bool ended =
          waitid(P_PID, child_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
      pollfd pipe = {output_.get(), POLLIN, 0};
      // A command that has closed its output is probably about to exit.
      const int wait_ms = output_.valid() ? 100 : 5;
      if (poll(&pipe, 1, ended ? 0 : wait_ms) > 0) ReadOutput();
      if (!ended) continue;
      EndLine();
      return true;
    }
    return false;
  }

  // The buffer is as large as a pipe's, so one read after the exit gets the rest.
  void ReadOutput() {
    std::string buffer(size_t{64} << 10, '\0');
    const ssize_t got = TEMP_FAILURE_RETRY(read(output_.get(), buffer.data(), buffer.size()));
    if (got <= 0) output_ = Fd();
    for (ssize_t i = 0; i < got; ++i) {
      if (buffer[i] == '\n') EndLine();
      if (buffer[i] != '\n' && line_.size() < kMaxLineLength) line_ += buffer[i];
    }
  }

  void EndLine() {
    const std::string line = Printable(Trim(line_));
    line_.clear();
    if (line.empty() || line == last_line_) return;
    last_line_ = line;
    if (call_.on_line) call_.on_line(line);
  }

  const DrainCall& call_;
  pid_t child_ = 0;
  Fd output_;
  std::string line_;
  std::string last_line_;
};

// An error names only the program, since an argument may be a token.
StatusOr<int> RunDrainCommand(const Strings& words, uint32_t seconds, const DrainCall& call,
                              int other_success_status) {
  if (words.empty()) return 0;
  DrainProcess process(call);
  const StatusOr<int> status = process.Run(words, std::chrono::seconds(seconds));
  if (!status.ok()) return Error(status.status()).In(BaseName(words[0]));
  if (*status == 0 || *status == other_success_status) return *status;
  return Refused("{} exited with status {}{}", BaseName(words[0]), *status,
                 process.LastLineSuffix());
}

}  // namespace

Status FindDrainPrograms(Drain& drain, const std::string& folder) {
  RETURN_IF_ERROR(drain.problem);
  for (Strings* words : {&drain.before, &drain.after}) {
    if (words->empty()) continue;
    std::string& program = words->front();
    const bool bare = !StrContains(program, "/");
    const auto found = bare ? FindProgram(program, Environment("PATH") + ":" + folder)
                            : FindProgram(BaseName(program), Parent(program));
    if (!found.ok()) {
      return Refused("the drain command '{}' is not a program{}", program,
                     bare ? " on PATH or in " + folder : " that can be run")
          .Id(FindingId::kDrainMissing)
          .Fix("Install it on the controller, or correct `drain` in the inventory.");
    }
    program = RealPath(Parent(*found)).value_or(Parent(*found)) + "/" + BaseName(*found);
  }
  return OkStatus();
}

StatusOr<bool> DrainHost(const Drain& drain, const DrainCall& call) {
  const auto status = RunDrainCommand(drain.before, drain.timeout_seconds, call, kDrainedByAnother);
  if (status.ok()) return *status == 0;
  return Error(status.status())
      .In("it could not be drained")
      .Id(FindingId::kDrainFailed)
      .Fix("It was not changed. Fix the command, or give `drain` a longer `timeout`.");
}

Status ReturnHost(const Drain& drain, const DrainCall& call) {
  const auto status = RunDrainCommand(drain.after, drain.timeout_seconds, call, 0);
  if (status.ok()) return OkStatus();
  return Error(status.status())
      .In("it is still drained, since returning it failed")
      .Id(FindingId::kDrainReturn)
      .Fix("Fix the command, and run `gpuform rollout resume {}`.", call.rollout);
}

}  // namespace gpuform::controller
