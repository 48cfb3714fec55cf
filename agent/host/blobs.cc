#include "agent/host/blobs.h"

#include <chrono>
#include <mutex>

#include "agent/host/file_system.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough for the plans of one change. No longer, since a disk can rot under an inode.
constexpr std::chrono::hours kTrustedFor{1};

std::mutex mutex;
// By stamp.
std::map<uint64_t, Clock::time_point> hashed_at;

void Note(uint64_t stamp) {
  const std::scoped_lock lock(mutex);
  hashed_at[stamp] = Clock::now();
}

bool WasNoted(uint64_t stamp) {
  const std::scoped_lock lock(mutex);
  std::erase_if(hashed_at, [](const auto& one) { return one.second + kTrustedFor < Clock::now(); });
  return hashed_at.contains(stamp);
}

}  // namespace

bool IsIntactBlob(const std::string& path) {
  const uint64_t stamp = StampOf(path);
  if (stamp == 0) return false;
  if (WasNoted(stamp)) return true;
  if (Sha256OfFile(path).value_or("") != BaseName(path)) return false;
  Note(stamp);
  return true;
}

void DoubtBlobs() {
  const std::scoped_lock lock(mutex);
  hashed_at.clear();
}

void NoteIntactBlob(const std::string& path) { Note(StampOf(path)); }

}  // namespace gpuform::agent
