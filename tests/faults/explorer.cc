#include "tests/faults/explorer.h"

#include <cstring>
#include <random>

#include "common/folder.h"
#include "tests/faults/must.h"

namespace gpuform::agent::faults {
namespace {

// Past this, more of them would be only the same fault again.
constexpr size_t kMaxComplaints = 12;

// Names the points of one run, so that they are the same in another whatever threads do.
class Points {
 public:
  std::string Next(const Call& call) {
    const std::string what = Format("{} {}", call.name, Steady(call.path));
    return Format("{} #{}", what, ++times_[what]);
  }

 private:
  std::map<std::string, int> times_;
};

size_t BytesOf(const Disk& disk) {
  size_t digest = 0;
  for (const auto& volume : disk)
    digest = Mix(Mix(digest, DigestOf(volume->files)), DigestOf(volume->worst));
  return digest;
}

}  // namespace

v1::Report Explorer::Trace(const std::function<v1::Report()>& work, const std::string& story,
                           const std::function<bool(const Disk&)>& is_new,
                           std::vector<Wreck>& wrecks) {
  const auto wreck = [&](const std::string& when) {
    const Disk disk = drive_.Capture();
    if (is_new(disk)) wrecks.push_back({disk, Format("{}killed {}", story, when)});
    for (const Disk& after : AfterPowerCut(disk)) {
      if (is_new(after)) wrecks.push_back({after, Format("{}power cut {}", story, when)});
    }
  };
  Points points;
  v1::Report report;
  Intercept([&] { report = work(); },
            [&](const Call& call) {
              if (!Drive::Holds(call.path)) return 0;
              if (Drive::IsPoint(call)) {
                ++counts_[story.empty() ? "points" : "points_in_recovery"];
                wreck("before " + points.Next(call));
              }
              drive_.Note(call);
              return 0;
            });
  wreck("at the end");
  const size_t followed = BytesOf(drive_.Capture());
  if (BytesOf(drive_.CaptureAll()) != followed) Must(Failed("a call has passed the filter unseen"));
  return report;
}

Side Explorer::Recover(const Wreck& wreck, std::vector<Wreck>* wrecks) {
  ++counts_["recoveries"];
  judge_.CheckBootUnit(wreck.disk);
  drive_.Restore(wreck.disk);
  const auto is_new = [&](const Disk& disk) { return met_.insert(MeaningOf(disk)).second; };
  const Side side = judge_.CheckRecovered(
      wrecks == nullptr ? scenario_.recovery()
                        : Trace(scenario_.recovery, wreck.story + ", then ", is_new, *wrecks));
  Collect(wreck.story);
  return side;
}

Side Explorer::RecoverWithAndWithoutPower(const Wreck& wreck) {
  const auto side_of = [&](const Wreck& one) {
    const auto [side, is_new] = sides_.try_emplace(MeaningOf(one.disk));
    if (is_new) side->second = Recover(one);
    return side->second;
  };
  const Side side = side_of(wreck);
  // A change that still awaits its boot has no outcome yet: a boot finishes it, and time undoes it.
  const bool has_ended = !LedgerOf(wreck.disk.back()->files, NodeLayout().Database()).awaits_boot;
  for (const Disk& after : AfterPowerCut(wreck.disk)) {
    const std::string story = wreck.story + ", then a power cut";
    const Side then = side_of({after, story});
    if (has_ended && (!scenario_.goes_only_forward || wreck.story.empty()))
      judge_.CheckSame(side, then, "what it was before the power cut");
    Collect(story);
  }
  return side;
}

void Explorer::Crash(int crashes, size_t first_one_in, size_t later_one_in) {
  std::vector<Wreck> wrecks;
  std::set<size_t> bytes;
  drive_.Restore(judge_.start());
  // The first crash is recovered from every disk that differs by a byte.
  Trace(
      scenario_.command, "", [&](const Disk& disk) { return bytes.insert(BytesOf(disk)).second; },
      wrecks);
  judge_.CheckSame(Side::kNew, RecoverWithAndWithoutPower({drive_.Capture(), ""}), "the report");
  Collect("no fault");
  for (const Wreck& wreck : wrecks) met_.insert(MeaningOf(wreck.disk));

  std::set<size_t> traced;
  // Tracing a recovery costs more than following a crash in it, so the recoveries are sampled too.
  const size_t traced_one_in = std::min<size_t>(later_one_in, 4);
  wrecks = Sample(wrecks, first_one_in);
  for (int crash = 1; !wrecks.empty(); ++crash) {
    counts_[crash == 1 ? "disks" : "disks_in_recovery"] += wrecks.size();
    std::vector<Wreck> next;
    for (const Wreck& wreck : wrecks) {
      if (HasSeenEnough()) return;
      const bool goes_on = crash < crashes && traced.insert(MeaningOf(wreck.disk)).second &&
                           (next.empty() || traced.size() % traced_one_in == 0);
      const Side side = Recover(wreck, goes_on ? &next : nullptr);
      if (crash == 1 && side != Side::kEither) ++counts_[side == Side::kOld ? "old" : "new"];
    }
    wrecks = Sample(next, later_one_in / traced_one_in);
  }
}

void Explorer::Fail(int error, size_t one_in) {
  const size_t chosen = (error == EIO ? 0 : 1) % one_in;
  // Each run fails the first point that no run has, until there is none.
  for (std::set<std::string> done; !HasSeenEnough();) {
    drive_.Restore(judge_.start());
    Points points;
    std::string failed;
    bool is_full = false;
    v1::Report report;
    const auto decide = [&](const Call& call) {
      if (!Drive::Holds(call.path)) return 0;
      if (!Drive::IsPoint(call)) {
        drive_.Note(call);
        return 0;
      }
      if (const std::string point = points.Next(call);
          failed.empty() && std::hash<std::string>()(point) % one_in == chosen &&
          done.insert(point).second) {
        failed = point;
        is_full = error == ENOSPC;
        return error;
      }
      if (is_full && (call.kind == Call::Kind::kWrite || call.kind == Call::Kind::kCreate))
        return ENOSPC;
      if (call.kind == Call::Kind::kRemove && Parent(call.path) == NodeLayout().Blobs())
        is_full = false;
      drive_.Note(call);
      return 0;
    };
    Intercept([&] { report = scenario_.command(); }, decide);
    if (failed.empty()) return;
    ++counts_[strerrorname_np(error)];
    const Wreck wreck = {drive_.Capture(), Format("{} from {}", strerrorname_np(error), failed)};
    judge_.CheckReport(report, error, wreck.disk, RecoverWithAndWithoutPower(wreck));
    Collect(wreck.story);
  }
}

std::vector<Explorer::Wreck> Explorer::Sample(const std::vector<Wreck>& wrecks, size_t one_in) {
  std::vector<Wreck> chosen;
  const auto count = static_cast<ptrdiff_t>((wrecks.size() + one_in - 1) / one_in);
  std::ranges::sample(wrecks, std::back_inserter(chosen), count, std::mt19937(1));
  return chosen;
}

void Explorer::Collect(const std::string& story) {
  for (const std::string& complaint : judge_.TakeComplaints())
    complaints_.emplace(complaint, story);
}

bool Explorer::HasSeenEnough() const { return complaints_.size() >= kMaxComplaints; }

}  // namespace gpuform::agent::faults
