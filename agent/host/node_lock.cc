#include "agent/host/node_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "common/text.h"

namespace gpuform::agent {
namespace {

Error BusyError(const std::string& path) {
  // The holder writes its name just after it gets the lock.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return Refused("the node is being changed by {}",
                 Printable(ReadFile(path).value_or("another command")))
      .Id(FindingId::kNodeBusy)
      .Fix("Wait for that change to end, then try again.");
}

}  // namespace

StatusOr<NodeLock> NodeLock::Acquire(const std::string& path, const std::string& holder) {
  ASSIGN_OR_RETURN(Fd fd, OpenFile(path, O_RDWR | O_CREAT, 0600));
  struct flock whole = {.l_type = F_WRLCK};
  if (fcntl(fd.get(), F_OFD_SETLK, &whole) != 0) {
    if (errno == EAGAIN || errno == EACCES) return BusyError(path);
    return SystemError("cannot lock {}", path);
  }
  // A full disk must not keep an undo from starting, and the name only serves messages.
  if (ftruncate(fd.get(), 0) == 0) {
    WriteAll(fd.get(), Format("{}, since {} (process {})", holder, Timestamp(), getpid()), path)
        .IgnoreError();
  }
  return NodeLock(std::move(fd));
}

Status NodeLock::CheckFree(const std::string& path) {
  const auto fd = OpenFile(path, O_RDONLY);
  if (!fd.ok()) return absl::IsNotFound(fd.status()) ? OkStatus() : fd.status();
  struct flock whole = {.l_type = F_RDLCK};
  if (fcntl(fd->get(), F_OFD_GETLK, &whole) != 0) return SystemError("cannot test {}", path);
  if (whole.l_type != F_UNLCK) return BusyError(path);
  return OkStatus();
}

}  // namespace gpuform::agent
