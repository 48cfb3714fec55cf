#include "agent/host/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "agent/host/identity.h"
#include "agent/host/isolation.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::minutes kDefaultProbeDeadline{5};

probe::Result UnknownResult(const std::string& evidence, v1::Check::Reason reason) {
  probe::Result result = ProbeResult(v1::Check::UNKNOWN, evidence);
  result.set_reason(reason);
  return result;
}

StatusOr<probe::Result> RunChild(const probe::Request& request, const std::string& home) {
  const std::chrono::seconds given(request.sandbox().deadline_seconds());
  Command command = {.arguments = {OwnProgram(), kProbeCommand},
                     .environment = CleanEnvironment(),
                     .input = request.SerializeAsString(),
                     .deadline = given.count() > 0 ? given : kDefaultProbeDeadline};
  command.environment.insert(command.environment.end(), {"HOME=" + home, "TMPDIR=" + home});
  const auto child = Run(command);
  if (absl::IsDeadlineExceeded(child.status())) {
    return Failed("it did not finish within {} s", command.deadline.count());
  }
  RETURN_IF_ERROR(child.status());
  const int signal = child->exit_status - 128;
  // SIGKILL and SIGTERM come from outside, such as the OOM killer, and say nothing about the probe.
  if (signal > 0 && signal < SIGRTMIN && signal != SIGKILL && signal != SIGTERM) {
    return ProbeResult(v1::Check::FAIL, Format("it crashed: {}", sigdescr_np(signal)));
  }
  probe::Result result;
  if (child->exit_status != 0 || !result.ParseFromString(child->output)) {
    return Failed("it ended with status {}: {}", child->exit_status, Trim(child->errors));
  }
  return result;
}

StatusOr<probe::Result> RunInScratchFolder(const probe::Request& request) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  // One level down, so that the child cannot swap the folder that root removes.
  const std::string home = scratch.path() + "/home";
  RETURN_IF_ERROR(MakeFolders(home, 0700));
  if (chmod(scratch.path().c_str(), 0711) != 0)
    return SystemError("cannot set the mode of the folder above {}", home);
  return RunChild(request, home);
}

Status ChangeRoot(const std::string& root) {
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(root, O_PATH | O_DIRECTORY));
  // Any user may call chroot inside a user namespace of their own.
  if (geteuid() != 0) unshare(CLONE_NEWUSER);
  if (fchdir(folder.get()) != 0 || chroot(".") != 0) return SystemError("cannot enter {}", root);
  return OkStatus();
}

// Executes the agent again with the probe's variables, since the loader reads LD_* only at startup.
Status ExecWithVariables(const probe::Sandbox& sandbox) {
  const std::string home = Environment("HOME");
  Strings variables = {"HOME=" + home, "TMPDIR=" + home, "LC_ALL=C",
                       Format("{}=1", kEnteredVariable)};
  for (const std::string& variable : sandbox.environment()) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    if (!Any(variables, [&](auto& one) { return one.starts_with(name); }))
      variables.push_back(variable);
  }
  std::vector<const char*> pointers;
  for (const std::string& variable : variables) pointers.push_back(variable.c_str());
  pointers.push_back(nullptr);
  lseek(STDIN_FILENO, 0, SEEK_SET);
  execle(OwnProgram().c_str(), "gpuform-agent", kProbeCommand, nullptr, pointers.data());
  return SystemError("cannot start gpuform-agent as the user {}", geteuid());
}

Status EnterSandbox(const probe::Request& request) {
  if (!Environment(kEnteredVariable).empty()) return OkStatus();
  const probe::Sandbox& sandbox = request.sandbox();
  if (!sandbox.root().empty()) RETURN_IF_ERROR(ChangeRoot(sandbox.root()));
  // If this fails, the checks that need those folders say that they cannot be read.
  if (!sandbox.private_folders().empty() && geteuid() == 0)
    ExposePrivateFolders(sandbox.private_folders()).IgnoreError();
  ASSIGN_OR_RETURN(Identity identity, ChooseIdentity(sandbox));
  // These probes run only the driver's code and gpuform's own kernel.
  const bool opens_gpus = request.has_nvml() || request.has_kernel() || request.has_peer_copies();
  if (opens_gpus && identity.groups.empty()) identity.groups = GpuDeviceGroups();
  if (sandbox.has_isolation())
    RETURN_IF_ERROR(Isolate(sandbox.isolation(), identity.uid, identity.gid));
  const std::string home = Environment("HOME");
  if (home != "/" && geteuid() == 0 && chown(home.c_str(), identity.uid, identity.gid) != 0) {
    return SystemError("cannot change the owner of {} to the user {}", home, identity.uid);
  }
  RETURN_IF_ERROR(DropPrivileges(identity));
  if (chdir(home.c_str()) != 0) return SystemError("cannot enter {}", home);
  const bool sets_loader_variables =
      Any(sandbox.environment(), [](auto& one) { return one.starts_with("LD_"); });
  // A probe that starts a program passes the variables on to that, and needs no restart.
  if (sets_loader_variables && !request.has_program() && !request.has_compile())
    return ExecWithVariables(sandbox);
  for (const std::string& variable : sandbox.environment()) {
    const size_t equals = variable.find('=');
    const std::string name = variable.substr(0, equals);
    setenv(name.c_str(), variable.c_str() + equals + 1, name == "PATH" ? 1 : 0);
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
  // A plan also queries NVML, and a plan must write nothing, not even a scratch folder.
  const bool writes =
      !request.nvml() && !request.sandbox().parses_only() && !request.sandbox().has_isolation();
  const auto result = writes ? RunInScratchFolder(request) : RunChild(request, "/");
  if (result.ok()) return *result;
  return UnknownResult("the probe gave no answer: " + MessageOf(result.status()),
                       v1::Check::NO_ANSWER);
}

int ServeProbe(const std::function<probe::Result(const probe::Request&)>& run) {
  probe::Request request;
  if (!request.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  const Status entered = EnterSandbox(request);
  // A library may print as it loads, so move the answer off standard output.
  const Fd answer(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const probe::Result result =
      entered.ok() ? run(request) : UnknownResult(MessageOf(entered), ReasonOf(entered));
  return result.SerializeToFileDescriptor(answer.get()) ? 0 : 1;
}

}  // namespace gpuform::agent
