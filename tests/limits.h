// For the tests of limits on input. Their suites' names start with InputLimits.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <functional>

#include "tests/support.h"

namespace gpuform {

// `pattern` so many times, with the number for {0}.
inline std::string Repeated(const std::string& pattern, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += Format(fmt::runtime(pattern), i, i + 1);
  return text;
}

// Runs `read` in a child that has `seconds` of processor time and 256 MiB of memory more than it
// starts with. The memory is measured from there because a sanitizer reserves terabytes.
inline void ExpectRefused(const std::function<std::string()>& read, const std::string& said,
                          rlim_t seconds = 10) {
  const auto child = [&] {
    const uint64_t pages = *ParseNumber(Split(Must(ReadFile("/proc/self/statm")), " ")[0]);
    const rlim_t bytes = pages * getpagesize() + (256 << 20);
    const rlimit memory = {bytes, bytes};
    const rlimit time = {seconds, seconds};
    if (setrlimit(RLIMIT_AS, &memory) != 0 || setrlimit(RLIMIT_CPU, &time) != 0) _exit(1);
    std::cerr << read().substr(0, 2000);
    _exit(0);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), said);
}

}  // namespace gpuform
