#include "agent/inspect/probes.h"

#include "agent/host/sandbox.h"
#include "common/process.h"

namespace gpuform {
namespace {

probe::Result ProbeProgram(const probe::Program& request) {
  // The sandbox's deadline ends it.
  const auto output =
      RunOrFail({.arguments = {request.arguments().begin(), request.arguments().end()},
                 .environment = InheritedEnvironment(),
                 .deadline = std::chrono::hours(24),
                 .own_session = false});
  if (output.ok()) return ProbeResult(v1::Check::PASS, *output);
  return ProbeResult(v1::Check::FAIL, MessageOf(output.status()));
}

}  // namespace

probe::Result RunProbe(const probe::Request& request) {
  switch (request.kind_case()) {
    case probe::Request::kCompile:
      return ProbeCompiler(request.compile());
    case probe::Request::kLoad:
      return ProbeLibrary(request.load());
    case probe::Request::kNvml:
      return ProbeNvml();
    case probe::Request::kKernel:
      return ProbeKernel(request.kernel());
    case probe::Request::kProgram:
      return ProbeProgram(request.program());
    case probe::Request::kJob:
    case probe::Request::KIND_NOT_SET:
      break;
  }
  return ProbeResult(v1::Check::UNKNOWN, "this agent has no such probe");
}

}  // namespace gpuform
