// What `lock` says of a playbook's Python environments.
#pragma once

#include "common/report/reports.h"
#include "controller/sources/python_locker.h"

namespace gpuform::controller {

// Appends a few lines for each to `text`, and returns the same in full. It fails if an environment
// mixes CUDA majors on a platform that is `needed` or, with none needed, on its first.
StatusOr<Json> SummarizePython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                               const Platforms& needed, const Cache& cache, std::string& text);

}  // namespace gpuform::controller
