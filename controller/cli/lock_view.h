// What `gpuform lock` prints. Each function appends a summary to `text`, and returns the full JSON.
#pragma once

#include "common/report/reports.h"
#include "controller/sources/python_locker.h"

namespace gpuform::controller {

Json SummarizeDrivers(const lock::File& lock, std::string& text);
Json SummarizeToolkits(const lock::File& lock, std::string& text);

// Fails if an environment mixes CUDA majors on a platform that is `needed`. With none needed, that
// is the controller's own platform, or any platform if its own is not locked.
StatusOr<Json> SummarizePython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                               const Platforms& needed, const Cache& cache, std::string& text);

}  // namespace gpuform::controller
