// Leases as locks on the bytes of files in the state folder.
#include <fcntl.h>

#include <map>
#include <mutex>
#include <set>

#include "common/file.h"
#include "controller/records/leases.h"

namespace gpuform::controller {
namespace {

class LockedBytes : public Leases {
 public:
  explicit LockedBytes(std::string folder) : folder_(std::move(folder)) {}

  StatusOr<bool> Take(const LeaseName& name) override {
    if (!folder_.empty()) {
      ASSIGN_OR_RETURN(const int file, FileOf(name));
      struct flock byte = ByteOf(name);
      if (fcntl(file, F_OFD_SETLK, &byte) != 0) {
        if (errno == EAGAIN || errno == EACCES) return false;
        return SystemError("cannot lock {}", PathOf(name));
      }
    }
    const std::lock_guard lock(mutex_);
    held_.insert(name);
    return true;
  }

  StatusOr<bool> Holds(const LeaseName& name) override { return SurelyHolds(name); }

  bool SurelyHolds(const LeaseName& name) const override {
    const std::lock_guard lock(mutex_);
    return held_.contains(name);
  }

  StatusOr<LeaseState> Inspect(const LeaseName& name) override {
    if (folder_.empty()) return LeaseState();
    ASSIGN_OR_RETURN(const int file, FileOf(name));
    struct flock byte = ByteOf(name);
    if (fcntl(file, F_OFD_GETLK, &byte) != 0) return SystemError("cannot test {}", PathOf(name));
    return LeaseState{.live = byte.l_type != F_UNLCK};
  }

  StatusOr<bool> Revoke(const LeaseName& name) override {
    ASSIGN_OR_RETURN(const LeaseState state, Inspect(name));
    return !state.live;
  }

 private:
  static struct flock ByteOf(const LeaseName& name) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = name.number, .l_len = 1};
  }

  std::string PathOf(const LeaseName& name) const {
    return Format("{}/{}.lock", folder_, name.kind);
  }

  StatusOr<int> FileOf(const LeaseName& name) {
    Fd& file = files_[name.kind];
    if (!file.valid()) {
      ASSIGN_OR_RETURN(file, OpenFile(PathOf(name), O_RDWR | O_CREAT, 0600));
    }
    return file.get();
  }

  std::string folder_;
  // By kind.
  std::map<std::string, Fd> files_;
  mutable std::mutex mutex_;
  std::set<LeaseName> held_;
};

}  // namespace

std::unique_ptr<Leases> FileLeases(std::string folder) {
  return std::make_unique<LockedBytes>(std::move(folder));
}

}  // namespace gpuform::controller
