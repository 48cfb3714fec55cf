#include "agent/inspect/probes.h"

#include "agent/host/sandbox.h"

namespace gpuform {

probe::Result RunProbe(const probe::Request& request) {
  switch (request.kind_case()) {
    case probe::Request::kCompile:
      return ProbeCompiler(request.compile());
    case probe::Request::kLoad:
      return ProbeLibrary(request.load());
    case probe::Request::kNvml:
      return ProbeNvml();
    case probe::Request::KIND_NOT_SET:
      break;
  }
  return ProbeResult(v1::Check::UNKNOWN, "this agent has no such probe");
}

}  // namespace gpuform
