// A child that does one of the watch's jobs. Dropping it kills the child. Use it from one thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "common/file.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

class JobProcess {
 public:
  explicit JobProcess(const watch::Job& job);
  JobProcess(const JobProcess&) = delete;
  JobProcess& operator=(const JobProcess&) = delete;
  ~JobProcess();

  // Readable when Collect has something to do. Negative if the child did not start.
  int fd() const { return output_.get(); }
  // Waits for at most that long. Unset while the child runs. Do not call it again after that.
  std::optional<StatusOr<watch::Answer>> Collect(int milliseconds = 0);

 private:
  Status Start(const watch::Job& job);

  pid_t child_ = 0;
  Fd output_;
  std::string bytes_;
  Status started_;
};

// Runs one job at a time.
struct JobSlot {
  void Start(const watch::Job& job);
  int fd() const { return process ? process->fd() : -1; }
  // Set once, when it has ended. With a deadline, one that hangs is ended too.
  std::optional<StatusOr<watch::Answer>> Take(bool has_deadline);

  std::optional<JobProcess> process;
  // When the last one did.
  std::chrono::steady_clock::time_point began;
};

}  // namespace gpuform::agent
