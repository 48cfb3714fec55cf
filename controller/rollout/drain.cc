#include "controller/rollout/drain.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::controller {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kDrainedByAnother = 10;
constexpr std::chrono::seconds kGrace{5};
constexpr size_t kLongestLine = 500;

// A command whose output is passed on as it comes, and which can be stopped. Run can do neither.
class Hook {
 public:
  explicit Hook(const DrainCall& call) : call_(call) {}

  // Its exit status.
  StatusOr<int> Run(const Strings& words, std::chrono::seconds deadline) {
    RETURN_IF_ERROR(Start(words));
    if (Follow(Clock::now() + deadline, call_.stop)) return Wait(child_);
    kill(-child_, SIGTERM);
    Follow(Clock::now() + kGrace, {});
    kill(-child_, SIGKILL);
    std::thread(Wait, child_).detach();
    if (call_.stop.stop_requested()) return absl::CancelledError("it was stopped");
    return Refused("it did not finish within {} s{}", deadline.count(), LastWords());
  }

  std::string LastWords() const { return last_line_.empty() ? "" : ": " + last_line_; }

 private:
  Status Start(const Strings& words) {
    Command command = {.arguments = words, .environment = InheritedEnvironment()};
    std::erase_if(command.environment, [](const std::string& variable) {
      return variable.starts_with("GPUFORM_HOST=") || variable.starts_with("GPUFORM_ROLLOUT=");
    });
    command.environment.push_back("GPUFORM_HOST=" + call_.host);
    command.environment.push_back(Format("GPUFORM_ROLLOUT={}", call_.rollout));
    ASSIGN_OR_RETURN(const Fd nothing, OpenFile("/dev/null", O_RDONLY));
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
    output_ = Fd(ends[0]);
    const Fd far(ends[1]);
    ASSIGN_OR_RETURN(child_, Spawn(command, nothing.get(), far.get(), far.get()));
    return OkStatus();
  }

  // Whether it has ended. A daemon that it started may hold the pipe open for ever.
  bool Follow(Clock::time_point end, const std::stop_token& stop) {
    while (Clock::now() < end && !stop.stop_requested()) {
      siginfo_t info{};
      const bool ended =
          waitid(P_PID, child_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
      pollfd pipe = {output_.get(), POLLIN, 0};
      if (poll(&pipe, 1, ended ? 0 : output_.valid() ? 100 : 5) > 0) Read();
      if (!ended) continue;
      EndLine();
      return true;
    }
    return false;
  }

  // It takes all that a pipe holds.
  void Read() {
    std::string buffer(size_t{64} << 10, '\0');
    const ssize_t got = TEMP_FAILURE_RETRY(read(output_.get(), buffer.data(), buffer.size()));
    if (got <= 0) output_ = Fd();
    for (ssize_t i = 0; i < got; ++i) {
      if (buffer[i] == '\n') EndLine();
      if (buffer[i] != '\n' && line_.size() < kLongestLine) line_ += buffer[i];
    }
  }

  void EndLine() {
    const std::string line = Printable(Trim(line_));
    line_.clear();
    if (line.empty() || line == last_line_) return;
    last_line_ = line;
    if (call_.said) call_.said(line);
  }

  const DrainCall& call_;
  pid_t child_ = 0;
  Fd output_;
  std::string line_;
  std::string last_line_;
};

// Only the program is named, since an argument may be a token.
StatusOr<int> RunHook(const Strings& words, uint32_t seconds, const DrainCall& call,
                      int also_fine) {
  if (words.empty()) return 0;
  Hook hook(call);
  const StatusOr<int> status = hook.Run(words, std::chrono::seconds(seconds));
  if (!status.ok()) return Error(status.status()).In(BaseName(words[0]));
  if (*status == 0 || *status == also_fine) return *status;
  return Refused("{} exited with status {}{}", BaseName(words[0]), *status, hook.LastWords());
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
          .Id("drain.missing")
          .Fix("Install it on the controller, or correct `drain` in the inventory.");
    }
    program = RealPath(Parent(*found)).value_or(Parent(*found)) + "/" + BaseName(*found);
  }
  return OkStatus();
}

StatusOr<bool> DrainHost(const Drain& drain, const DrainCall& call) {
  const auto status = RunHook(drain.before, drain.timeout_seconds, call, kDrainedByAnother);
  if (status.ok()) return *status == 0;
  return Error(status.status())
      .In("it could not be drained")
      .Id("drain.failed")
      .Fix("It was not changed. Mend the command, or give `drain` a longer `timeout`.");
}

Status ReturnHost(const Drain& drain, const DrainCall& call) {
  const auto status = RunHook(drain.after, drain.timeout_seconds, call, 0);
  if (status.ok()) return OkStatus();
  return Error(status.status())
      .In("it is still drained, since returning it failed")
      .Id("drain.return")
      .Fix("Mend the command, and run `gpuform rollout resume {}`.", call.rollout);
}

}  // namespace gpuform::controller
