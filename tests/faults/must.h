// For the harness's own steps, whose failure says nothing about the product.
#pragma once

#include <unistd.h>

#include <cstdio>

#include "common/status.h"

namespace gpuform::agent::faults {

inline void Must(const Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "the harness has failed: %s\n", MessageOf(status).c_str());
  _exit(2);
}

template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// For a system call that sets errno.
inline void Require(bool done, const std::string& doing) {
  if (!done) Must(SystemError("cannot {}", doing));
}

}  // namespace gpuform::agent::faults
