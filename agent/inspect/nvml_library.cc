#include "agent/inspect/nvml_library.h"

#include "common/findings.h"

namespace gpuform::agent {
namespace {

// Explains an nvmlReturn_t.
std::string DescribeNvmlError(int code) {
  switch (code) {
    case nvml::kNoPermission:
      return "no permission";
    case nvml::kDriverNotLoaded:
      return "the driver is not loaded";
    case nvml::kTimeout:
      return "it timed out";
    case nvml::kFunctionNotFound:
      return "the library has no such function";
    case nvml::kGpuIsLost:
      return "a GPU is lost";
    case nvml::kResetRequired:
      return "it must be reset";
    case nvml::kOperatingSystem:
      return "the system blocks it";
    case nvml::kLibRmVersionMismatch:
      return "the driver's library and kernel module differ in version";
    default:
      return Format("error {}", code);
  }
}

}  // namespace

Status NvmlLibrary::StatusOf(int code) {
  if (code == nvml::kSuccess) return OkStatus();
  const Status error = Refused("{}", DescribeNvmlError(code));
  if (code == nvml::kGpuIsLost) return WithReason(error, v1::Check::GPU_LOST);
  if (code == nvml::kTimeout) return WithReason(error, v1::Check::NO_ANSWER);
  // A cgroup that forbids the device gives the second of these.
  if (code == nvml::kNoPermission || code == nvml::kOperatingSystem)
    return WithReason(error, v1::Check::ACCESS_DENIED);
  if (code == nvml::kLibRmVersionMismatch)
    return WithReason(error, v1::Check::DRIVER_VERSIONS_DIFFER);
  return error;
}

bool NvmlLibrary::Note(probe::Gpus::Gpu& gpu, const char* name, int code) {
  if (code == nvml::kGpuIsLost) {
    gpu.set_trouble(DescribeNvmlError(code));
    gpu.set_trouble_reason(v1::Check::GPU_LOST);
  } else if (code == nvml::kResetRequired) {
    if (gpu.health().recovery() != v1::GpuHealth::REBOOT)
      gpu.mutable_health()->set_recovery(v1::GpuHealth::RESET);
  } else if (code != nvml::kSuccess && code != nvml::kNotSupported) {
    const std::string note = Format("{}: {}", name, DescribeNvmlError(code));
    if (!Contains(found_.unanswered(), note)) found_.add_unanswered(note);
    if (code == nvml::kNoPermission) found_.set_was_denied(true);
  }
  return code == nvml::kSuccess;
}

}  // namespace gpuform::agent
