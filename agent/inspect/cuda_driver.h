// Calls into the driver's libcuda, for the probes that use GPUs.
#pragma once

#include "agent/inspect/probes.h"
#include "common/text.h"

namespace gpuform::agent {

// Only the sandboxed child may use it, and only once: the driver reads its variables as it starts.
class CudaDriver {
 public:
  // Loads and initialises the driver, with just these GPUs visible, in this order.
  static StatusOr<CudaDriver> Start(const Strings& uuids);

  // The error is Unavailable if the call's failure shows no fault of the GPU or the driver.
  template <typename... Args>
  Status Call(const char* name, Args... arguments) const {
    return StatusOf(name, CallByName(handle_, name, arguments...));
  }

  // Makes the primary context of a visible GPU current on this thread, and returns it.
  StatusOr<void*> Enter(int ordinal) const;

 private:
  explicit CudaDriver(void* handle) : handle_(handle) {}
  static Status StatusOf(const char* name, const StatusOr<int>& code);

  void* handle_;
};

// PASS with the evidence; UNKNOWN for an error that is Unavailable; FAIL for any other.
probe::Result ResultOfGpuTest(const StatusOr<std::string>& evidence);

}  // namespace gpuform::agent
