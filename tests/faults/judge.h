// Says whether a node is wholly as it was before a scenario's command, or wholly as it is after.
#pragma once

#include <set>

#include "common/text.h"
#include "tests/faults/disk.h"
#include "tests/faults/scenarios.h"

namespace gpuform::agent::faults {

// What a state.db says, without its times, stamps and evidence.
struct Ledger {
  std::string text;
  bool has_journal = false;
  bool is_switching = false;
  bool changes_driver = false;
  bool awaits_boot = false;
};

const Ledger& LedgerOf(const Files& var, const std::string& database);

// Equal for two disks that differ only in the bytes of the agent's own files: they have the same
// files everywhere else, the same names in the state folder, and records that say the same.
size_t MeaningOf(const Disk& disk);

enum class Side { kOld, kNew, kEither };

class Judge {
 public:
  // Runs the scenario once, undisturbed, to learn its two sides.
  Judge(const Scenario& scenario, Drive& drive);

  const Disk& start() const { return start_; }
  // Each call that follows adds to these.
  Strings TakeComplaints() { return std::exchange(complaints_, {}); }

  // For a disk that no agent has yet recovered: a boot alone must be able to.
  void CheckBootUnit(const Disk& disk);
  // For the drive as recovery has left it. It may change the drive.
  Side CheckRecovered(const v1::Report& recovery);
  // The report of a command that met `error` must be true, and must name the cause.
  void CheckReport(const v1::Report& report, int error, const Disk& disk, Side side);
  void CheckSame(Side claimed, Side is, const std::string& witness);

 private:
  struct Picture {
    // Each path outside the state folder, each archive, and the records.
    std::map<std::string, size_t> facts;
    std::string health;
  };

  static Picture PictureOf(const Disk& disk);
  // How the node `now` differs from one of its two allowed ends.
  Strings Differences(const Picture& now, const Picture& side) const;
  Side SideOf(const Disk& disk);
  void CheckStateFolder(const Disk& disk);

  const Scenario& scenario_;
  Drive& drive_;
  Disk start_;
  Picture old_;
  Picture new_;
  std::set<std::string> usual_names_;
  std::set<size_t> verified_;
  Strings complaints_;
};

}  // namespace gpuform::agent::faults
