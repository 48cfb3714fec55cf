// The checks that a resolved environment must pass before any of it is sent. They do no I/O.
#pragma once

#include <vector>

#include "controller/playbook/python_spec.h"
#include "gpuform/internal/lock.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::controller {

// Returns the wheel of the project `name`, or null.
const lock::Wheel* FindWheel(const lock::PythonPlatform& platform, const std::string& name);

// The environment's CUDA major: that of `cuda:`, else that of `torch`, which may be null. 0 if
// neither gives exactly one.
uint32_t ExpectedMajor(const PythonSpec& spec, const lock::Wheel* torch);

// Refuses wheels that are built for another CUDA major. Returns a note for each mismatch that is
// allowed, because it is waived or known to be harmless.
StatusOr<Strings> CheckCuda(const PythonSpec& spec, const lock::PythonPlatform& platform,
                            const std::vector<v1::Waiver>& accept);

// Refuses a torch other than the one that the playbook names. `kept` is the one that the lock had
// for the same line of the playbook, or null.
Status CheckTorch(const PythonSpec& spec, const lock::PythonPlatform& platform,
                  const lock::Wheel* kept);

// Refuses a file that has none of the hashes which its requirement lists.
Status CheckHashes(const PythonSpec& spec, const lock::PythonPlatform& platform);

}  // namespace gpuform::controller
