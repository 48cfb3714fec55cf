#include "agent/drift/drift_history.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>

#include "agent/drift/clock_step.h"
#include "agent/host/log.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

using Event = v1::DriftEvent;

// The file holds this prefix, the format's version, a newline and the serialised message.
constexpr std::string_view kFormatPrefix = "format ";
constexpr uint64_t kFormatVersion = 1;
constexpr int kMaxEvents = 100;

constexpr int64_t kMinute = 60'000;
constexpr int64_t kHour = 60 * kMinute;
// A drift is repaired this many times without a pause. Then something must be undoing the repairs,
// so the node backs off: for an hour at first, and twice as long each time.
constexpr uint32_t kRepairsBeforeBackOff = 3;
constexpr int64_t kMaxPause = 24 * kHour;

std::string HistoryFile(const Layout& layout) { return layout.state + "/" + kDriftHistoryFile; }

int64_t ExponentialPause(int64_t first, uint32_t doublings) {
  return std::min(first << std::min(doublings, 16U), kMaxPause);
}

void AddEvent(DriftHistory& history, Event::Kind kind, const std::string& summary, int64_t at) {
  auto& events = *history.mutable_events();
  const uint64_t number = events.empty() ? 1 : events.rbegin()->number() + 1;
  Event& event = *events.Add();
  event.set_number(number);
  event.set_at(at);
  event.set_kind(kind);
  event.set_summary(summary);
  if (events.size() > kMaxEvents) events.erase(events.begin());
  const bool is_warning =
      kind == Event::DRIFTED || kind == Event::REPAIR_FAILED || kind == Event::BACKED_OFF;
  (is_warning ? LogWarning : LogInfo)(Format("{}: {}", Lower(Event::Kind_Name(kind)), summary));
}

void ClearRetryPause(DriftHistory& history) {
  history.clear_retry_at();
  history.clear_trouble();
  history.clear_failures();
}

// The count of automatic repairs of that drift. Null if there has been none lately.
DriftHistory::Streak* FindStreak(DriftHistory& history, const v1::Drift& drift) {
  for (DriftHistory::Streak& streak : *history.mutable_streaks()) {
    if (streak.id() == drift.id() && streak.subject() == drift.subject()) return &streak;
  }
  return nullptr;
}

// Moves the deadlines with the clock, so that a hold or a pause lasts as long as it was meant to.
void ShiftDeadlines(DriftHistory& history, int64_t step, int64_t now) {
  if (history.has_hold()) history.mutable_hold()->set_until(history.hold().until() + step);
  if (history.retry_at() != 0) history.set_retry_at(history.retry_at() + step);
  // A step across a reboot is not detected, but it can show as a time that is impossibly far ahead.
  if (history.retry_at() > now + kMaxPause + kMinute) history.clear_retry_at();
  for (DriftHistory::Streak& streak : *history.mutable_streaks()) {
    const int64_t last_at = streak.last_at() + step;
    streak.set_last_at(last_at > now + kMinute ? 0 : last_at);
  }
}

StatusOr<DriftHistory> ParseHistory(const Layout& layout, const StatusOr<std::string>& text) {
  DriftHistory history;
  if (absl::IsNotFound(text.status())) return history;
  RETURN_IF_ERROR(text.status());
  const size_t end = text->find('\n');
  const auto version =
      text->starts_with(kFormatPrefix) && end != std::string::npos
          ? ParseNumber(text->substr(kFormatPrefix.size(), end - kFormatPrefix.size()))
          : std::nullopt;
  if (version && *version > kFormatVersion) {
    return Refused("{} has format {}, and this agent knows only up to {}; upgrade gpuform-agent",
                   HistoryFile(layout), *version, kFormatVersion);
  }
  if (!version || !history.ParseFromString(text->substr(end + 1))) {
    return Corrupt("{} is damaged; `gpuform hold HOST --release` starts it afresh",
                   HistoryFile(layout));
  }
  ShiftDeadlines(history, ClockStepSince(layout, *text), WallClock());
  return history;
}

std::string SerializeHistory(const DriftHistory& history) {
  return Format("{}{}\n{}", kFormatPrefix, kFormatVersion, history.SerializeAsString());
}

}  // namespace

int64_t WallClock() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

bool IsSameDrift(const v1::Drift& a, const v1::Drift& b) {
  return a.id() == b.id() && a.subject() == b.subject();
}

const v1::Drift* FindDrift(const Drifts& drifts, const v1::Drift& like) {
  for (const v1::Drift& drift : drifts) {
    if (IsSameDrift(drift, like)) return &drift;
  }
  return nullptr;
}

// Only the summary holds all that is known of a change. One program words one change in one way.
bool ShowsSameChange(const v1::Drift& a, const v1::Drift& b) { return a.summary() == b.summary(); }

int64_t NoticeTime(const v1::Drift& drift, int64_t began, int64_t ended) {
  return std::min(std::max(began, drift.changed_at()), ended);
}

const v1::Drift* FindRecorded(const DriftHistory& history, const v1::Drift& drift) {
  const v1::Drift* old = FindDrift(history.drifts(), drift);
  if (old == nullptr) return nullptr;
  // Another release may have worded the same change differently, so its value and files must tell.
  const bool is_same = history.worded_by() == ProgramVersion()
                           ? ShowsSameChange(*old, drift)
                           : old->to() == drift.to() && old->path_count() == drift.path_count() &&
                                 std::ranges::equal(old->paths(), drift.paths());
  return is_same ? old : nullptr;
}

StatusOr<DriftHistory> ReadDriftHistory(const Layout& layout) {
  return ParseHistory(layout, ReadFile(HistoryFile(layout)));
}

Status UpdateDriftHistory(const Layout& layout, const std::function<void(DriftHistory&)>& edit,
                          IfDamaged if_damaged) {
  // A lock on the file itself would be lost when the file is replaced, so lock its folder.
  ASSIGN_OR_RETURN(const Fd folder, OpenFile(layout.state, O_RDONLY | O_DIRECTORY));
  if (TEMP_FAILURE_RETRY(flock(folder.get(), LOCK_EX)) != 0)
    return SystemError("cannot lock {}", layout.state);
  const auto stored = ReadFile(HistoryFile(layout));
  const auto old = ParseHistory(layout, stored);
  const bool starts_afresh =
      if_damaged == IfDamaged::kStartAfresh && absl::IsDataLoss(old.status());
  if (!old.ok() && !starts_afresh) return old.status();
  DriftHistory history = old.value_or(DriftHistory());
  if (history.has_hold() && !IsHeld(history, WallClock())) {
    AddEvent(history, Event::RELEASED, Format("the hold of {} ran out", history.hold().actor()),
             history.hold().until());
    history.clear_hold();
  }
  edit(history);
  const std::string text = SerializeHistory(history);
  if (text != stored.value_or(SerializeHistory({})))
    RETURN_IF_ERROR(WriteFileAtomically(HistoryFile(layout), text, 0600));
  const bool has_deadlines =
      history.has_hold() || history.retry_at() != 0 || !history.streaks().empty();
  if (has_deadlines) SaveClockReference(layout, text);
  return OkStatus();
}

bool IsHeld(const DriftHistory& history, int64_t now) { return history.hold().until() > now; }

void SetHold(DriftHistory& history, const v1::HoldRequest& request, int64_t now) {
  if (request.seconds() == 0) {
    if (history.has_hold() || !history.trouble().empty()) {
      AddEvent(
          history, Event::RELEASED,
          Format("{} lifted the {}", request.actor(), history.has_hold() ? "hold" : "back-off"),
          now);
    }
    history.clear_hold();
    history.clear_streaks();
    return ClearRetryPause(history);
  }
  v1::Hold& hold = *history.mutable_hold();
  hold.set_until(now + int64_t{request.seconds()} * 1000);
  hold.set_actor(request.actor());
  hold.set_reason(request.reason());
  AddEvent(history, Event::HELD,
           Format("{} holds off repairs until {}{}", hold.actor(), Timestamp(hold.until() / 1000),
                  hold.reason().empty() ? "" : ": " + hold.reason()),
           now);
}

void RecordDrifts(DriftHistory& history, const Drifts& found, int64_t began, int64_t now) {
  // A scan that seems to have begun in the future shows only that the clock was set back.
  if (history.as_of() > began && history.as_of() <= now) return;
  bool differs = !history.drifts().empty() && history.worded_by() != ProgramVersion();
  // A drift has come or gone, as opposed to one that has only changed further.
  bool came_or_went = false;
  for (const v1::Drift& old : history.drifts()) {
    if (FindDrift(found, old) != nullptr) continue;
    AddEvent(history, Event::CLEARED, old.summary(), now);
    differs = came_or_went = true;
  }
  for (const v1::Drift& drift : found) {
    if (FindRecorded(history, drift) != nullptr) continue;
    AddEvent(history, Event::DRIFTED,
             drift.summary() + (drift.consequence().empty() ? "" : "; " + drift.consequence()),
             now);
    differs = true;
    came_or_went |= FindDrift(history.drifts(), drift) == nullptr;
  }
  if (!differs) return;
  history.set_as_of(began);
  history.set_worded_by(std::string(ProgramVersion()));
  *history.mutable_drifts() = found;
  // Edits can hold the values of a service's variables, which must not be stored here.
  for (v1::Drift& drift : *history.mutable_drifts()) drift.clear_edits();
  // What made a repair fail may be gone, so try again at once. A back-off, though, lasts as long as
  // the drift that caused it.
  const bool backs_off = history.failures() == 0 && Any(found, [&](const v1::Drift& one) {
                           const auto* streak = FindStreak(history, one);
                           return streak != nullptr && streak->repairs() >= kRepairsBeforeBackOff;
                         });
  if (came_or_went && !backs_off) ClearRetryPause(history);
}

bool AdmitRepair(DriftHistory& history, int64_t now) {
  auto& streaks = *history.mutable_streaks();
  const auto has_expired = [&](auto& one) { return now - one.last_at() > 2 * kMaxPause; };
  streaks.erase(std::remove_if(streaks.begin(), streaks.end(), has_expired), streaks.end());
  for (const v1::Drift& drift : history.drifts()) {
    const DriftHistory::Streak* streak = FindStreak(history, drift);
    if (streak == nullptr || streak->repairs() < kRepairsBeforeBackOff) continue;
    const int64_t until =
        streak->last_at() + ExponentialPause(kHour, streak->repairs() - kRepairsBeforeBackOff);
    if (until <= now) continue;
    history.set_retry_at(until);
    history.set_trouble(Format(
        "something keeps undoing the repair of {}{}; it was repaired {} times", drift.subject(),
        drift.by().empty() ? "" : " (" + drift.by() + ")", streak->repairs()));
    AddEvent(history, Event::BACKED_OFF,
             Format("{}, and the next try is at {}", history.trouble(), Timestamp(until / 1000)),
             now);
    return false;
  }
  return true;
}

void RecordRepair(DriftHistory& history, const std::string& note, int64_t now) {
  Drifts left;
  for (const v1::Drift& drift : history.drifts()) {
    if (!drift.repairable()) {
      *left.Add() = drift;
      continue;
    }
    AddEvent(history, Event::REPAIRED, drift.summary() + note, now);
    DriftHistory::Streak* streak = FindStreak(history, drift);
    if (streak == nullptr) streak = history.add_streaks();
    streak->set_id(drift.id());
    streak->set_subject(drift.subject());
    streak->set_repairs(streak->repairs() + 1);
    streak->set_last_at(now);
  }
  *history.mutable_drifts() = left;
  history.set_as_of(now);
  ClearRetryPause(history);
}

void RecordFailedRepair(DriftHistory& history, const std::string& why, int64_t now) {
  const std::string trouble = "the repair failed: " + why;
  // The same failure again is not a new event.
  if (trouble != history.trouble()) AddEvent(history, Event::REPAIR_FAILED, why, now);
  history.set_trouble(trouble);
  history.set_retry_at(now + ExponentialPause(5 * kMinute, history.failures()));
  history.set_failures(history.failures() + 1);
}

}  // namespace gpuform::agent
