#include "controller/transport/open_files.h"

#include <sys/resource.h>

#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr rlim_t kSpareFiles = 128;

}  // namespace

Status RaiseOpenFileLimit(size_t hosts) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < hosts + kSpareFiles) {
    return Refused("reaching {} needs {} open files, and the limit is {}", Count(hosts, "host"),
                   hosts + kSpareFiles, limit.rlim_max)
        .Fix("Raise it with `ulimit -n`, or with LimitNOFILE in the unit.");
  }
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) return SystemError("cannot allow more open files");
  return OkStatus();
}

}  // namespace gpuform::controller
