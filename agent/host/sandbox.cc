#include "agent/host/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "common/folder.h"
#include "common/process.h"

namespace gpuform {
namespace {

constexpr uid_t kNobody = 65534;
constexpr std::chrono::minutes kDeadline{5};

StatusOr<probe::Result> RunChild(const probe::Request& request, const std::string& home) {
  Command command = {.arguments = {OwnProgram(), kProbeCommand},
                     .environment = CleanEnvironment(),
                     .input = request.SerializeAsString(),
                     .deadline = request.nvml() ? std::chrono::minutes(1) : kDeadline};
  command.environment.insert(command.environment.end(), {"HOME=" + home, "TMPDIR=" + home});
  ASSIGN_OR_RETURN(const Completion child, Run(command));
  const int signal = child.exit_status - 128;
  if (signal > 0 && signal != SIGKILL && signal != SIGTERM) {
    return ProbeResult(v1::Check::FAIL, Format("it crashed: {}", sigdescr_np(signal)));
  }
  probe::Result result;
  if (child.exit_status != 0 || !result.ParseFromString(child.output)) {
    return Failed("it ended with status {}: {}", child.exit_status, Trim(child.errors));
  }
  return result;
}

StatusOr<probe::Result> RunInScratchFolder(const probe::Request& request) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  // One level down, so that the child cannot swap the folder that root removes.
  const std::string home = scratch.path() + "/home";
  RETURN_IF_ERROR(MakeFolders(home, 0700));
  if (chmod(scratch.path().c_str(), 0711) != 0 ||
      (geteuid() == 0 && chown(home.c_str(), kNobody, kNobody) != 0)) {
    return SystemError("cannot hand {} to the user nobody", home);
  }
  return RunChild(request, home);
}

Status GiveUpPrivileges() {
  if (geteuid() == 0 &&
      (setgroups(0, nullptr) != 0 || setgid(kNobody) != 0 || setuid(kNobody) != 0)) {
    return SystemError("cannot become the user nobody");
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || chdir(Environment("HOME").c_str()) != 0) {
    return SystemError("cannot enter the sandbox");
  }
  return OkStatus();
}

}  // namespace

probe::Result ProbeResult(v1::Check::Result result, const std::string& evidence) {
  probe::Result made;
  made.set_result(result);
  made.set_evidence(Printable(evidence));
  return made;
}

probe::Result RunInSandbox(const probe::Request& request) {
  // NVML is asked during a plan too, which may write nothing.
  const auto result = request.nvml() ? RunChild(request, "/") : RunInScratchFolder(request);
  if (result.ok()) return *result;
  return ProbeResult(v1::Check::UNKNOWN, "the probe did not run: " + MessageOf(result.status()));
}

int ServeProbe(const std::function<probe::Result(const probe::Request&)>& run) {
  // A library may print as it loads.
  const Fd answer(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  probe::Request request;
  if (!request.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  const Status dropped = GiveUpPrivileges();
  const probe::Result result =
      dropped.ok() ? run(request) : ProbeResult(v1::Check::UNKNOWN, MessageOf(dropped));
  return result.SerializeToFileDescriptor(answer.get()) ? 0 : 1;
}

}  // namespace gpuform
