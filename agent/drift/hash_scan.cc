#include "agent/drift/hash_scan.h"

#include <chrono>
#include <thread>

#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "common/file.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

// What opening a file costs a disk, in bytes read.
constexpr size_t kOpeningBytes = 4096;

class SlowReader {
 public:
  explicit SlowReader(uint32_t mebibytes_per_second)
      : rate_(uint64_t{mebibytes_per_second} << 20) {}

  // Empty if it cannot be read.
  std::string Hash(const std::string& path) {
    Sha256 hash;
    Pay(kOpeningBytes);
    const Status read = StreamFile(path, [&](std::string_view data) {
      hash.Add(data);
      Pay(data.size());
      return OkStatus();
    });
    return read.ok() ? hash.Finish() : "";
  }

 private:
  void Pay(size_t bytes) {
    if (rate_ == 0) return;
    // Time that a slow disk took is not made up for.
    due_ = std::max(due_ + std::chrono::nanoseconds(bytes * 1'000'000'000 / rate_),
                    std::chrono::steady_clock::now());
    std::this_thread::sleep_until(due_);
  }

  const uint64_t rate_;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now();
};

bool HasSilentDamage(const stored::Tree& tree, SlowReader& reader) {
  for (const stored::Tree::Part& part : tree.parts()) {
    for (int i = 0; i < std::min(part.contents().files_size(), part.stamps_size()); ++i) {
      const v1::File& file = part.contents().files(i);
      const std::string path = tree.folder() + "/" + file.path();
      // A file with another stamp is hashed by every check.
      if (!file.link().empty() || StampOf(path) != part.stamps(i)) continue;
      if (reader.Hash(path) != file.sha256() && StampOf(path) == part.stamps(i)) return true;
    }
  }
  return false;
}

}  // namespace

bool FindSilentDamage(const Records& records, uint32_t mebibytes_per_second) {
  SlowReader reader(mebibytes_per_second);
  return Any(records.trees, [&](const stored::Tree& tree) {
    if (!Any(records.node.trees(), [&](auto& live) { return live.second == tree.folder(); }))
      return false;
    return HasSilentDamage(tree.has_environment() ? ListedTree(tree).value_or(tree) : tree, reader);
  });
}

}  // namespace gpuform
