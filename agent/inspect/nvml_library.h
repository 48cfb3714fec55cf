// Calls into a loaded NVML, and keeps account of the questions that it did not answer.
#pragma once

#include <chrono>

#include "agent/inspect/nvml_abi.h"
#include "agent/inspect/probes.h"
#include "common/version.h"

namespace gpuform::agent {

// Only the sandboxed child may use it. Not thread-safe.
class NvmlLibrary {
 public:
  // `handle` is from dlopen. Unanswered questions are noted in `found`, which must outlive this.
  NvmlLibrary(void* handle, probe::Gpus& found) : handle_(handle), found_(found) {}

  // Returns the nvmlReturn_t, or nvml::kFunctionNotFound if this NVML is too old to have `name`.
  template <typename... Args>
  int Call(const char* name, Args... arguments) const {
    return CallByName(handle_, name, arguments...).value_or(nvml::kFunctionNotFound);
  }

  // For a call without which the caller cannot go on. The error has the reason of a check.
  template <typename... Args>
  Status Require(const char* name, Args... arguments) const {
    return StatusOf(Call(name, arguments...));
  }

  // Asks about `gpu`, and returns whether there is an answer. See Note for when there is none.
  template <typename... Args>
  bool Ask(probe::Gpus::Gpu& gpu, const char* name, Args... arguments) {
    return Note(gpu, name, Call(name, arguments...));
  }

  // Returns whether `code`, which the function `name` gave, is a success. A GPU that lacks the
  // feature is no fault. One that is lost or must be reset is marked so, and any other failure is
  // noted as unanswered.
  bool Note(probe::Gpus::Gpu& gpu, const char* name, int code);

  // Such as 580, once `found` has the driver's version.
  uint32_t DriverBranch() const { return Version::Of(found_.driver())[0]; }

 private:
  static Status StatusOf(int code);

  void* handle_;
  probe::Gpus& found_;
};

// Reads the GPU's `health`. `all` are the handles of all GPUs that could be opened. A GPU that is
// joining its fabric is waited for until `fabric_deadline`.
void ReadGpuHealth(NvmlLibrary& library, nvml::Device device, const std::vector<nvml::Device>& all,
                   std::chrono::steady_clock::time_point fabric_deadline, probe::Gpus::Gpu& gpu);

}  // namespace gpuform::agent
