#include "agent/host/blobs.h"

#include <chrono>
#include <mutex>

#include "agent/host/file_system.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough for the plans of one change. Not longer, since a failing disk changes no metadata.
constexpr std::chrono::hours kTrustedFor{1};

std::mutex hashed_at_mutex;
// When each blob was last found intact, by the stamp of its inode.
std::map<uint64_t, Clock::time_point> hashed_at;

void RememberHashed(uint64_t stamp) {
  const std::scoped_lock lock(hashed_at_mutex);
  hashed_at[stamp] = Clock::now();
}

bool WasHashedLately(uint64_t stamp) {
  const std::scoped_lock lock(hashed_at_mutex);
  std::erase_if(hashed_at, [](const auto& one) { return one.second + kTrustedFor < Clock::now(); });
  return hashed_at.contains(stamp);
}

}  // namespace

bool IsIntactBlob(const std::string& path) {
  const uint64_t stamp = StampOf(path);
  if (stamp == 0) return false;
  if (WasHashedLately(stamp)) return true;
  if (Sha256OfFile(path).value_or("") != BaseName(path)) return false;
  RememberHashed(stamp);
  return true;
}

void ForgetBlobHashes() {
  const std::scoped_lock lock(hashed_at_mutex);
  hashed_at.clear();
}

void RememberIntactBlob(const std::string& path) { RememberHashed(StampOf(path)); }

}  // namespace gpuform::agent
