// The parent's side of a child process that does one of the watch's jobs. Use these types from one
// thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "common/file.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// Starts the child when it is constructed, and kills it if it is destroyed before the answer came.
class JobProcess {
 public:
  explicit JobProcess(const watch::Job& job);
  JobProcess(const JobProcess&) = delete;
  JobProcess& operator=(const JobProcess&) = delete;
  ~JobProcess();

  // Becomes readable when Collect has something to do. Negative if the child did not start.
  int fd() const { return output_.get(); }
  // Waits up to that long for output. Returns nothing while the child runs, and then its answer or
  // why there is none. Do not call it again after that.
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
  bool IsRunning() const { return process.has_value(); }
  int fd() const { return process ? process->fd() : -1; }
  // Does not wait. Returns the job's result once, when it has ended, and frees the slot.
  std::optional<StatusOr<watch::Answer>> TakeAnswer();

  // If set, a job that runs longer is killed, and its result is an error.
  std::optional<std::chrono::minutes> time_limit;
  std::optional<JobProcess> process;
  // When the latest job was started.
  std::chrono::steady_clock::time_point began;
};

}  // namespace gpuform::agent
