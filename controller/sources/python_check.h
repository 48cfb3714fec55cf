// What a resolution must meet before any of it is sent. Pure.
#pragma once

#include <vector>

#include "controller/playbook/python_spec.h"
#include "gpuform/internal/lock.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::controller {

// Null if it has none of that name.
const lock::Wheel* FindWheel(const lock::PythonPlatform& platform, const std::string& name);

// The major that `cuda:` gives, else torch's. 0 if neither says.
uint32_t ExpectedMajor(const PythonSpec& spec, const lock::Wheel* torch);

// Refuses wheels that are built for another CUDA major. Returns a line for each that it lets pass,
// since it is waived or is known to be harmless.
StatusOr<Strings> CheckCuda(const PythonSpec& spec, const lock::PythonPlatform& platform,
                            const std::vector<v1::Waiver>& accept);

// Refuses a torch other than the one that the playbook names. `kept` is the one that the lock had
// for the same line of the playbook, or null.
Status CheckTorch(const PythonSpec& spec, const lock::PythonPlatform& platform,
                  const lock::Wheel* kept);

// Refuses a file that has none of the hashes which its requirement lists.
Status CheckHashes(const PythonSpec& spec, const lock::PythonPlatform& platform);

}  // namespace gpuform::controller
