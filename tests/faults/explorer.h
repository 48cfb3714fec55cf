// Breaks a scenario at every one of its points, and has the judge look at what comes of each.
// A point is a call that changes a file, or syncs one, on any of the node's volumes.
#pragma once

#include <set>

#include "tests/faults/judge.h"

namespace gpuform::agent::faults {

class Explorer {
 public:
  // Of the first faults it follows a seeded one in `first_one_in`.
  Explorer(const Scenario& scenario, bool disk_lies, size_t first_one_in)
      : scenario_(scenario),
        first_one_in_(first_one_in),
        drive_(!disk_lies),
        judge_(scenario, drive_) {}

  // A kill and a power cut before each point of the command, and before each point of the
  // recoveries from those, until the node has gone down `crashes` times. Of the crashes
  // during a recovery, it follows a seeded one in `one_in`, and at least one.
  void Crash(int crashes, size_t one_in);
  // A run for each point, in which that call fails. After ENOSPC the disk stays full until an
  // archive is deleted. Each run is followed by a power cut, and by none.
  void Fail(int error);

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
  const size_t first_one_in_;
  Drive drive_;
  Judge judge_;
  // By MeaningOf.
  std::map<size_t, Side> sides_;
  std::set<size_t> met_;
  std::map<std::string, uint64_t> counts_;
  std::map<std::string, std::string> complaints_;
};

}  // namespace gpuform::agent::faults
