#include "agent/host/reservation.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "common/text.h"

namespace gpuform::agent {
namespace {

// Two byte-range locks: an exclusive one guards the file's text, and a shared one is held by every
// holder of the reservation.
constexpr off_t kTextByte = 0;
constexpr off_t kHeldByte = 1;
// A holder whose connection has just closed takes a moment to release the lock.
constexpr int kMaxTries = 20;
constexpr std::chrono::milliseconds kRetryPause{50};

Status LockByte(const Fd& fd, int16_t type, off_t byte) {
  struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
  if (TEMP_FAILURE_RETRY(fcntl(fd.get(), F_OFD_SETLKW, &range)) == 0) return OkStatus();
  return SystemError("cannot lock the node's reservation");
}

// Succeeds if the node is free, or reserved under `id`. The file's text is then locked.
Status WaitUntilAvailable(const Fd& fd, const std::string& path, const std::string& id) {
  for (int tries = 1;; ++tries) {
    RETURN_IF_ERROR(LockByte(fd, F_WRLCK, kTextByte));
    struct flock held = {.l_type = F_WRLCK, .l_start = kHeldByte, .l_len = 1};
    if (fcntl(fd.get(), F_OFD_GETLK, &held) != 0) return SystemError("cannot test {}", path);
    if (held.l_type == F_UNLCK) return OkStatus();
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    if (!id.empty() && text.starts_with(id + "\n")) return OkStatus();
    if (tries == kMaxTries) {
      return Refused("the node is held by rollout {}", Printable(Join(Split(text, "\n"))))
          .Id(FindingId::kNodeBusy)
          .Fix("Wait for that rollout, or pause or abort it on its controller.");
    }
    RETURN_IF_ERROR(LockByte(fd, F_UNLCK, kTextByte));
    std::this_thread::sleep_for(kRetryPause);
  }
}

}  // namespace

StatusOr<Reservation> Reservation::Take(const std::string& path, const std::string& id,
                                        const std::string& actor,
                                        const std::function<Status()>& admit) {
  if (id.empty() || id.size() > 200 || Contains(id, '\n'))
    return Invalid("a reservation needs an id of one short line");
  ASSIGN_OR_RETURN(Fd fd, OpenFile(path, O_RDWR | O_CREAT, 0600));
  RETURN_IF_ERROR(WaitUntilAvailable(fd, path, id));
  RETURN_IF_ERROR(admit());
  // Overwritten in place, so that a full disk cannot keep a rollback from starting.
  const std::string text = Format("{}\nof {}\nsince {}\n", id, actor, Timestamp());
  RETURN_IF_ERROR(WriteAll(fd.get(), text, path));
  if (ftruncate(fd.get(), std::ssize(text)) != 0) return SystemError("cannot write {}", path);
  RETURN_IF_ERROR(LockByte(fd, F_RDLCK, kHeldByte));
  RETURN_IF_ERROR(LockByte(fd, F_UNLCK, kTextByte));
  return Reservation(std::move(fd));
}

bool Reservation::IsHeld(const std::string& path, const std::string& id) {
  const auto fd = OpenFile(path, O_RDONLY);
  if (!fd.ok() || !LockByte(*fd, F_RDLCK, kTextByte).ok()) return false;
  struct flock held = {.l_type = F_WRLCK, .l_start = kHeldByte, .l_len = 1};
  if (fcntl(fd->get(), F_OFD_GETLK, &held) != 0 || held.l_type == F_UNLCK) return false;
  return ReadFile(path).value_or("").starts_with(id + "\n");
}

Status Reservation::Admit(const std::string& path, const std::string& id) {
  const auto fd = OpenFile(path, O_RDWR);
  if (!fd.ok()) return absl::IsNotFound(fd.status()) ? OkStatus() : fd.status();
  return WaitUntilAvailable(*fd, path, id);
}

}  // namespace gpuform::agent
