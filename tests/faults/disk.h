// The room's files as values, with a model of which of them would survive a power cut.
//
// The model promises as little as POSIX does. A file's data, mode and owner last once the file is
// synced, and its name once its folder is. syncfs covers one volume.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/faults/calls.h"

namespace gpuform::agent::faults {

// Each is a file system of its own, as it may be on a real node.
inline constexpr std::array kVolumes = {"/run",     "/etc",       "/home", "/opt",
                                        "/usr/lib", "/usr/local", "/var"};
// The index of /run, which is in memory.
inline constexpr size_t kRun = 0;
// The harness runs from here when its agent is to be on the same volume as the store.
inline constexpr char kProgramInOpt[] = "/opt/agent";

struct File {
  // Stands for its inode, from one restoration to the next.
  uint64_t id = 0;
  mode_t mode = 0;
  uid_t owner = 0;
  uint64_t size = 0;
  // A link's target, or a file's data. Null for a folder, and for a copy of the program.
  std::shared_ptr<const std::string> content;
  // Of all but the id.
  size_t digest = 0;
};

// By path.
using Files = std::map<std::string, File>;

// What a volume was last told to keep.
struct Synced {
  std::map<uint64_t, File> inodes;
  // For each folder, by name.
  std::map<uint64_t, Files> listings;
};

struct Volume {
  // Everything in `files` is durable.
  static std::shared_ptr<const Volume> AtRest(Files files);

  Files files;
  Synced synced;
  // What a power cut leaves of `files` if it takes all that it may.
  Files worst;
};

using Disk = std::array<std::shared_ptr<const Volume>, kVolumes.size()>;

// Every disk that a power cut may leave. Each volume keeps what was not synced, or keeps only its
// names, or loses all of it, whatever the others do. /run is always lost.
std::vector<Disk> AfterPowerCut(const Disk& disk);
// For a path in /run: whether it is there at the start of each boot.
bool OutlastsPowerCut(const std::string& path);

// `path` without the random part of a temporary name.
std::string Steady(const std::string& path);
size_t DigestOf(const Files& files);
size_t Mix(size_t digest, size_t more);

// Follows the real volumes.
class Drive {
 public:
  // With `keeps_promises` false it lies: a sync does nothing.
  explicit Drive(bool keeps_promises) : keeps_promises_(keeps_promises) {}

  static bool Holds(const std::string& path);
  // Whether a call on a volume is one before which the node may crash, and which may fail.
  static bool IsPoint(const Call& call);
  void Restore(const Disk& disk);
  // For a call on a volume that is about to be made.
  void Note(const Call& call);
  // Reads again the volumes that those calls have touched.
  Disk Capture();
  // Reads them all.
  Disk CaptureAll();

 private:
  File Read(const std::string& path, bool with_data);
  void ReadBelow(const std::string& path, Files& files);

  const bool keeps_promises_;
  Disk last_;
  std::array<Synced, kVolumes.size()> synced_;
  std::array<bool, kVolumes.size()> touched_{};
  std::map<std::pair<dev_t, ino_t>, uint64_t> ids_;
  uint64_t next_id_ = 1;
};

}  // namespace gpuform::agent::faults
