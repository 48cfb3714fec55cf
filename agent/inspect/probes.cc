#include "agent/inspect/probes.h"

#include "agent/host/sandbox.h"
#include "common/findings.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

probe::Result ProbeProgram(const probe::Program& request) {
  // The sandbox's own deadline applies, so this one only has to be longer.
  const auto done = Run({.arguments = {request.arguments().begin(), request.arguments().end()},
                         .environment = InheritedEnvironment(),
                         .deadline = std::chrono::hours(24),
                         .own_session = false});
  if (!done.ok()) return ResultFromError(v1::Check::FAIL, done.status());
  // A library may print as it loads, so only the last line is the program's answer.
  const Strings lines = Split(done->output, "\n");
  if (done->exit_status == 0)
    return ProbeResult(v1::Check::PASS, lines.empty() ? "" : lines.back());
  const std::string_view errors = Trim(done->errors);
  return ProbeResult(
      v1::Check::FAIL,
      Format("{}{}", errors.substr(errors.size() - std::min<size_t>(errors.size(), 1700)),
             done->exit_status == 1 ? "" : Format(" (exit status {})", done->exit_status)));
}

}  // namespace

probe::Result ResultFromError(v1::Check::Result outcome, const Status& error) {
  probe::Result result = ProbeResult(outcome, MessageOf(error));
  result.set_reason(ReasonOf(error));
  return result;
}

probe::Result RunProbe(const probe::Request& request) {
  switch (request.kind_case()) {
    case probe::Request::kCompile:
      return ProbeCompiler(request.compile());
    case probe::Request::kLoad:
      return ProbeLibrary(request.load());
    case probe::Request::kDriver:
      return ProbeDriver(request.driver());
    case probe::Request::kBaselineJob:
      return ProbeBaseline(request.baseline_job());
    case probe::Request::kNvml:
      return ProbeNvml(request.fabric_wait_seconds());
    case probe::Request::kKernel:
      return ProbeKernel(request.kernel());
    case probe::Request::kProgram:
      return ProbeProgram(request.program());
    case probe::Request::kPeerCopies:
      return ProbePeerCopies(request.peer_copies());
    case probe::Request::kJob:
    case probe::Request::KIND_NOT_SET:
      break;
  }
  return ProbeResult(v1::Check::UNKNOWN, "this agent has no such probe");
}

}  // namespace gpuform::agent
