#include "common/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "common/file.h"

namespace gpuform {
namespace {

// A call of MappedFile::Read that is in progress on this thread.
struct GuardedRead {
  std::string_view bytes;
  std::atomic<bool> is_whole = true;
};

thread_local std::atomic<GuardedRead*> guarded_read = nullptr;
struct sigaction earlier_bus_action;

// Handles SIGBUS inside a guarded mapping by mapping zeros over it. Any other SIGBUS is raised
// again for the earlier handler.
void OnBusError(int, siginfo_t* info, void*) {
  GuardedRead* read = guarded_read;
  if (read != nullptr && info->si_code > 0) {
    char* start = const_cast<char*>(read->bytes.data());
    const char* address = static_cast<const char*>(info->si_addr);
    // When the handler returns, the access that failed is retried.
    if (address >= start && address < start + read->bytes.size() &&
        mmap(start, read->bytes.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == start) {
      read->is_whole = false;
      return;
    }
  }
  sigaction(SIGBUS, &earlier_bus_action, nullptr);
  static_cast<void>(raise(SIGBUS));
}

}  // namespace

StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenRegularFile(path));
  MappedFile file;
  const off_t end = lseek(fd.get(), 0, SEEK_END);
  if (end <= 0) return file;
  const auto size = static_cast<size_t>(end);
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (start == MAP_FAILED) return SystemError("cannot map {}", path);
  file.mapping_.reset(start, [size](void* mapping) { munmap(mapping, size); });
  file.bytes_ = {static_cast<const char*>(start), size};
  return file;
}

bool MappedFile::Read(const std::function<void()>& read) const {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_bus_action);
  });
  GuardedRead guarded = {bytes_};
  GuardedRead* outer = guarded_read.exchange(&guarded);
  read();
  guarded_read = outer;
  return guarded.is_whole;
}

}  // namespace gpuform
