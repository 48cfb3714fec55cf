#include "agent/drift/ledger.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>

#include "agent/drift/clock_mark.h"
#include "agent/host/log.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Event = v1::DriftEvent;

// The file is this, the version, a newline and a Ledger.
constexpr std::string_view kMark = "format ";
constexpr uint64_t kFormatVersion = 1;
constexpr int kMaxEvents = 100;

constexpr int64_t kMinute = 60'000;
constexpr int64_t kHour = 60 * kMinute;
// A drift is repaired this often at once. After that, the pause doubles from an hour to a day.
constexpr uint32_t kFreeRepairs = 3;
constexpr int64_t kLongestPause = 24 * kHour;

std::string FileOf(const Layout& layout) { return layout.state + "/" + kLedgerName; }

int64_t Doubled(int64_t first, uint32_t times, int64_t most) {
  return std::min(first << std::min(times, 16U), most);
}

void AddEvent(watch::Ledger& ledger, Event::Kind kind, const std::string& summary, int64_t at) {
  auto& events = *ledger.mutable_events();
  const uint64_t number = events.empty() ? 1 : events.rbegin()->number() + 1;
  Event& event = *events.Add();
  event.set_number(number);
  event.set_at(at);
  event.set_kind(kind);
  event.set_summary(summary);
  if (events.size() > kMaxEvents) events.erase(events.begin());
  const bool is_bad =
      kind == Event::DRIFTED || kind == Event::REPAIR_FAILED || kind == Event::BACKED_OFF;
  (is_bad ? LogWarning : LogInfo)(Format("{}: {}", Lower(Event::Kind_Name(kind)), summary));
}

void ForgetTrouble(watch::Ledger& ledger) {
  ledger.clear_retry_at();
  ledger.clear_trouble();
  ledger.clear_failures();
}

watch::Ledger::Streak* FindStreak(watch::Ledger& ledger, const v1::Drift& drift) {
  for (watch::Ledger::Streak& streak : *ledger.mutable_streaks()) {
    if (streak.id() == drift.id() && streak.subject() == drift.subject()) return &streak;
  }
  return nullptr;
}

// A hold and a pause last as long as they were meant to, whatever is done to the clock.
void FollowClock(watch::Ledger& ledger, int64_t step, int64_t now) {
  if (ledger.has_hold()) ledger.mutable_hold()->set_until(ledger.hold().until() + step);
  if (ledger.retry_at() != 0) ledger.set_retry_at(ledger.retry_at() + step);
  // The step is not known if it came with a boot.
  if (ledger.retry_at() > now + kLongestPause + kMinute) ledger.clear_retry_at();
  for (watch::Ledger::Streak& streak : *ledger.mutable_streaks()) {
    const int64_t last_at = streak.last_at() + step;
    streak.set_last_at(last_at > now + kMinute ? 0 : last_at);
  }
}

StatusOr<watch::Ledger> Parse(const Layout& layout, const StatusOr<std::string>& text) {
  watch::Ledger ledger;
  if (absl::IsNotFound(text.status())) return ledger;
  RETURN_IF_ERROR(text.status());
  const size_t end = text->find('\n');
  const auto version = text->starts_with(kMark) && end != std::string::npos
                           ? ParseNumber(text->substr(kMark.size(), end - kMark.size()))
                           : std::nullopt;
  if (version > kFormatVersion) {
    return Refused("{} has format {}, and this agent knows only up to {}; upgrade gpuform-agent",
                   FileOf(layout), *version, kFormatVersion);
  }
  if (!version || !ledger.ParseFromString(text->substr(end + 1))) {
    return Corrupt("{} is damaged; `gpuform hold HOST --release` starts it afresh", FileOf(layout));
  }
  FollowClock(ledger, ClockStepSince(layout, *text), WallClock());
  return ledger;
}

std::string TextOf(const watch::Ledger& ledger) {
  return Format("{}{}\n{}", kMark, kFormatVersion, ledger.SerializeAsString());
}

}  // namespace

int64_t WallClock() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

const v1::Drift* FindDrift(const Drifts& drifts, const v1::Drift& like) {
  for (const v1::Drift& drift : drifts) {
    if (drift.id() == like.id() && drift.subject() == like.subject()) return &drift;
  }
  return nullptr;
}

StatusOr<watch::Ledger> ReadLedger(const Layout& layout) {
  return Parse(layout, ReadFile(FileOf(layout)));
}

Status UpdateLedger(const Layout& layout, const std::function<void(watch::Ledger&)>& edit,
                    bool afresh) {
  // The folder's lock, since the file is replaced.
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(layout.state, O_RDONLY | O_DIRECTORY));
  if (TEMP_FAILURE_RETRY(flock(folder.get(), LOCK_EX)) != 0)
    return SystemError("cannot lock {}", layout.state);
  const auto stored = ReadFile(FileOf(layout));
  const auto old = Parse(layout, stored);
  if (!old.ok() && !(afresh && absl::IsDataLoss(old.status()))) return old.status();
  watch::Ledger ledger = old.value_or(watch::Ledger());
  if (ledger.has_hold() && !IsHeld(ledger, WallClock())) {
    AddEvent(ledger, Event::RELEASED, Format("the hold of {} ran out", ledger.hold().actor()),
             ledger.hold().until());
    ledger.clear_hold();
  }
  edit(ledger);
  const std::string text = TextOf(ledger);
  if (text != stored.value_or(TextOf({})))
    RETURN_IF_ERROR(WriteFileAtomically(FileOf(layout), text, 0600));
  if (ledger.has_hold() || ledger.retry_at() != 0 || !ledger.streaks().empty())
    MarkClock(layout, text);
  return OkStatus();
}

bool IsHeld(const watch::Ledger& ledger, int64_t now) { return ledger.hold().until() > now; }

void SetHold(watch::Ledger& ledger, const v1::HoldRequest& request, int64_t now) {
  if (request.seconds() == 0) {
    if (ledger.has_hold() || !ledger.trouble().empty()) {
      AddEvent(ledger, Event::RELEASED,
               Format("{} lifted the {}", request.actor(), ledger.has_hold() ? "hold" : "back-off"),
               now);
    }
    ledger.clear_hold();
    ledger.clear_streaks();
    return ForgetTrouble(ledger);
  }
  v1::Hold& hold = *ledger.mutable_hold();
  hold.set_until(now + int64_t{request.seconds()} * 1000);
  hold.set_actor(request.actor());
  hold.set_reason(request.reason());
  AddEvent(ledger, Event::HELD,
           Format("{} holds off repairs until {}{}", hold.actor(), Timestamp(hold.until() / 1000),
                  hold.reason().empty() ? "" : ": " + hold.reason()),
           now);
}

void RecordDrifts(watch::Ledger& ledger, const Drifts& found, int64_t began, int64_t now) {
  // One from the future shows only that the clock was set back.
  if (ledger.as_of() > began && ledger.as_of() <= now) return;
  bool differs = false;
  // A drift has come or gone, and has not only grown.
  bool others = false;
  for (const v1::Drift& old : ledger.drifts()) {
    if (FindDrift(found, old) != nullptr) continue;
    AddEvent(ledger, Event::CLEARED, old.summary(), now);
    differs = others = true;
  }
  for (const v1::Drift& drift : found) {
    const v1::Drift* old = FindDrift(ledger.drifts(), drift);
    if (old != nullptr && old->summary() == drift.summary()) continue;
    AddEvent(ledger, Event::DRIFTED,
             drift.summary() + (drift.consequence().empty() ? "" : "; " + drift.consequence()),
             now);
    differs = true;
    others |= old == nullptr;
  }
  if (!differs) return;
  ledger.set_as_of(began);
  *ledger.mutable_drifts() = found;
  for (v1::Drift& drift : *ledger.mutable_drifts()) drift.clear_edits();
  // What stood in a repair's way may be gone. A back-off stands until its drift is.
  const bool backs_off = ledger.failures() == 0 && Any(found, [&](const v1::Drift& one) {
                           const auto* streak = FindStreak(ledger, one);
                           return streak != nullptr && streak->repairs() >= kFreeRepairs;
                         });
  if (others && !backs_off) ForgetTrouble(ledger);
}

bool AdmitRepair(watch::Ledger& ledger, int64_t now) {
  auto& streaks = *ledger.mutable_streaks();
  const auto is_old = [&](auto& one) { return now - one.last_at() > 2 * kLongestPause; };
  streaks.erase(std::remove_if(streaks.begin(), streaks.end(), is_old), streaks.end());
  for (const v1::Drift& drift : ledger.drifts()) {
    const watch::Ledger::Streak* streak = FindStreak(ledger, drift);
    if (streak == nullptr || streak->repairs() < kFreeRepairs) continue;
    const int64_t until =
        streak->last_at() + Doubled(kHour, streak->repairs() - kFreeRepairs, kLongestPause);
    if (until <= now) continue;
    ledger.set_retry_at(until);
    ledger.set_trouble(Format(
        "something keeps undoing the repair of {}{}; it was repaired {} times", drift.subject(),
        drift.by().empty() ? "" : " (" + drift.by() + ")", streak->repairs()));
    AddEvent(ledger, Event::BACKED_OFF,
             Format("{}, and the next try is at {}", ledger.trouble(), Timestamp(until / 1000)),
             now);
    return false;
  }
  return true;
}

void RecordRepair(watch::Ledger& ledger, const std::string& note, int64_t now) {
  Drifts left;
  for (const v1::Drift& drift : ledger.drifts()) {
    if (!drift.repairable()) {
      *left.Add() = drift;
      continue;
    }
    AddEvent(ledger, Event::REPAIRED, drift.summary() + note, now);
    watch::Ledger::Streak* streak = FindStreak(ledger, drift);
    if (streak == nullptr) streak = ledger.add_streaks();
    streak->set_id(drift.id());
    streak->set_subject(drift.subject());
    streak->set_repairs(streak->repairs() + 1);
    streak->set_last_at(now);
  }
  *ledger.mutable_drifts() = left;
  ledger.set_as_of(now);
  ForgetTrouble(ledger);
}

void RecordFailedRepair(watch::Ledger& ledger, const std::string& why, int64_t now) {
  const std::string trouble = "the repair failed: " + why;
  if (trouble != ledger.trouble()) AddEvent(ledger, Event::REPAIR_FAILED, why, now);
  ledger.set_trouble(trouble);
  ledger.set_retry_at(now + Doubled(5 * kMinute, ledger.failures(), kLongestPause));
  ledger.set_failures(ledger.failures() + 1);
}

}  // namespace gpuform::agent
