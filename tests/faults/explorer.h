// Breaks a scenario at every one of its points, and has the judge look at what comes of each.
// A point is a call that changes a file, or syncs one, on any of the node's volumes.
#pragma once

#include <set>

#include "tests/faults/judge.h"

namespace gpuform::agent::faults {

class Explorer {
 public:
  Explorer(const Scenario& scenario, bool disk_lies)
      : scenario_(scenario), drive_(!disk_lies), judge_(scenario, drive_) {}

  // A kill and a power cut before each point of the command, and before each point of the
  // recoveries from those, until the node has gone down `crashes` times. It follows a seeded one
  // in `first_one_in` of the first crashes, and about one in `later_one_in` of those in a recovery.
  void Crash(int crashes, size_t first_one_in, size_t later_one_in);
  // A run for a seeded one in `one_in` of the points, in which that call fails. EIO and ENOSPC
  // choose different points, so with 2 each point fails in one way. After ENOSPC the disk stays
  // full until an archive is deleted. Each run is followed by a power cut, and by none.
  void Fail(int error, size_t one_in);

  const std::map<std::string, uint64_t>& counts() const { return counts_; }
  // Each complaint, with the first way to get it.
  const std::map<std::string, std::string>& complaints() const { return complaints_; }

 private:
  struct Wreck {
    Disk disk;
    std::string story;
  };

  // Runs `work` from the drive as it is. `wrecks` gets the disks for which `is_new` holds.
  v1::Report Trace(const std::function<v1::Report()>& work, const std::string& story,
                   const std::function<bool(const Disk&)>& is_new, std::vector<Wreck>& wrecks);
  // With `wrecks`, the recovery is traced.
  Side Recover(const Wreck& wreck, std::vector<Wreck>* wrecks = nullptr);
  // For a command that has ended: a power cut must not take back what it has reported.
  Side RecoverWithAndWithoutPower(const Wreck& wreck);
  // Keeps a seeded one in `one_in`, and at least one.
  static std::vector<Wreck> Sample(const std::vector<Wreck>& wrecks, size_t one_in);
  void Collect(const std::string& story);
  bool HasSeenEnough() const;

  const Scenario& scenario_;

  Drive drive_;
  Judge judge_;
  // By MeaningOf.
  std::map<size_t, Side> sides_;
  std::set<size_t> met_;
  std::map<std::string, uint64_t> counts_;
  std::map<std::string, std::string> complaints_;
};

}  // namespace gpuform::agent::faults
