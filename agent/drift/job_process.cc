#include "agent/drift/job_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "agent/drift/watch_job.h"
#include "common/process.h"

namespace gpuform::agent {

JobProcess::JobProcess(const watch::Job& job) : started_(Start(job)) {}

JobProcess::~JobProcess() {
  if (child_ == 0) return;
  kill(child_, SIGKILL);
  // A child that is stuck on a dead mount does not end even when killed, so do not wait here.
  std::thread(Wait, child_).detach();
}

Status JobProcess::Start(const watch::Job& job) {
  // The job goes through a memory file, since writing to a pipe could block this thread.
  const Fd input(memfd_create("job", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!input.valid() || pipe2(ends.data(), O_CLOEXEC) != 0)
    return SystemError("cannot make a pipe");
  Fd reader(ends[0]);
  const Fd writer(ends[1]);
  RETURN_IF_ERROR(WriteAll(input.get(), job.SerializeAsString(), "a job"));
  lseek(input.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(child_, Spawn({.arguments = {OwnProgram(), kWatchJobCommand},
                                  .environment = InheritedEnvironment()},
                                 input.get(), writer.get(), STDERR_FILENO));
  output_ = std::move(reader);
  return OkStatus();
}

std::optional<StatusOr<watch::Answer>> JobProcess::Collect(int milliseconds) {
  if (!started_.ok()) return started_;
  std::array<char, 16384> buffer{};
  pollfd output = {fd(), POLLIN, 0};
  while (poll(&output, 1, milliseconds) > 0) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd(), buffer.data(), buffer.size()));
    if (got > 0) {
      bytes_.append(buffer.data(), got);
      continue;
    }
    const int status = Wait(std::exchange(child_, 0));
    watch::Answer answer;
    if (status == 0 && answer.ParseFromString(bytes_)) return answer;
    return Status(Failed("the agent's child process ended with status {}", status));
  }
  return std::nullopt;
}

void JobSlot::Start(const watch::Job& job) {
  began = std::chrono::steady_clock::now();
  process.emplace(job);
}

std::optional<StatusOr<watch::Answer>> JobSlot::TakeAnswer() {
  if (!process) return std::nullopt;
  auto answer = process->Collect();
  if (!answer && time_limit && std::chrono::steady_clock::now() > began + *time_limit)
    answer = Status(Failed("it did not finish within {} minutes", time_limit->count()));
  if (answer) process.reset();
  return answer;
}

}  // namespace gpuform::agent
