#include "agent/drift/watch_loop.h"

#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <thread>

#include "agent/drift/automatic_repair.h"
#include "agent/drift/drift_history.h"
#include "agent/drift/drift_tracker.h"
#include "agent/drift/folder_watch.h"
#include "agent/drift/installers.h"
#include "agent/drift/job_process.h"
#include "agent/drift/node_state.h"
#include "agent/drift/watch_targets.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "common/findings.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

using std::chrono::seconds;
using watch::Job;
using namespace std::chrono_literals;

// A burst of writes has ended after this long without one.
constexpr auto kQuietPeriod = 2s;
// A burst that goes on is diagnosed after this long all the same; later if an installer runs.
constexpr auto kMaxBurst = 1min;
constexpr auto kMaxInstallerBurst = 15min;
// The time between quick scans while some folders have no inotify watch.
constexpr auto kPollInterval = 10s;
// A unit that keeps restarting must not keep the node scanning.
constexpr auto kMinUnitScanInterval = 10s;
constexpr auto kScanTimeLimit = 30min;
// The first hash scan comes no later than this, or a daemon that restarts daily would run none.
constexpr auto kMaxFirstHashDelay = 1h;
// The pause after a repair that did not start, as when a rollout has the node; and after an error.
constexpr auto kRepairRetryPause = 5s;
constexpr auto kRepairErrorPause = 1min;
constexpr TimePoint kNever = TimePoint::max();

TimePoint Now() { return std::chrono::steady_clock::now(); }
// An interval of 0 means never, as in WatchOptions.
TimePoint After(seconds interval) { return interval == 0s ? kNever : Now() + interval; }

// Writes that follow each other closely, and are diagnosed as one event.
struct WriteBurst {
  TimePoint first = Now();
  TimePoint last = first;
  bool in_environment = false;
};

bool HasUnhealthyService(const v1::Report& report) {
  return Any(report.checks(), [](const v1::Check& check) {
    const bool is_health_check =
        InfoOf(check).shows_serving || check.id() == CheckId::kServiceSmoke;
    return is_health_check &&
           (check.result() == v1::Check::FAIL || check.result() == v1::Check::UNKNOWN);
  });
}

// A single-threaded event loop over inotify and up to four child processes, one for each kind of
// job.
class WatchLoop {
 public:
  WatchLoop(const Layout& layout, const WatchOptions& options,
            const std::function<void(v1::NodeState)>& publish)
      : layout_(layout), options_(options), publish_(publish), folders_(options.max_watches) {}

  void Run(const std::stop_token& stop) {
    const Fd wakeup(eventfd(0, EFD_CLOEXEC));
    const std::stop_callback on_stop(stop, [&] { eventfd_write(wakeup.get(), 1); });
    if (options_.is_daemon)
      hash_scan_at_ = After(std::min<seconds>(seconds(options_.hash_seconds), kMaxFirstHashDelay));
    folders_.SetTargets(StateTargets(layout_));
    while (!stop.stop_requested()) {
      ReadFileEvents();
      CollectAnswers();
      StartDueJobs();
      if (std::exchange(needs_publish_, false)) Publish();
      WaitForEvents(wakeup.get());
    }
    // Killing a repair would leave its change to be undone later.
    while (repair_.process && !repair_.process->Collect(1000)) {
    }
  }

 private:
  void WaitForEvents(int wakeup) {
    std::array<pollfd, 6> fds = {{{wakeup, POLLIN},
                                  {folders_.fd(), POLLIN},
                                  {quick_scan_.fd(), POLLIN},
                                  {full_scan_.fd(), POLLIN},
                                  {hash_scan_.fd(), POLLIN},
                                  {repair_.fd(), POLLIN}}};
    const bool is_idle = !burst_ && !is_changing_ && quick_scan_at_ > Now() + 1s;
    poll(fds.data(), fds.size(), is_idle ? 1000 : 50);
    // File events come in bursts, and are cheaper to handle in batches.
    if (fds[1].revents != 0) std::this_thread::sleep_for(10ms);
  }

  void ReadFileEvents() {
    bool lock_changed = false;
    const bool is_complete = folders_.Read([&](const FolderWatch::Event& event) {
      const watch::Target& target = event.target;
      if (target.kind() == watch::Target::HISTORY) {
        needs_publish_ = true;
      } else if (target.kind() == watch::Target::LOCK) {
        lock_changed = true;
      } else if (target.kind() == watch::Target::UNIT) {
        ScheduleFullScan(std::max(Now() + kQuietPeriod, full_scan_.began + kMinUnitScanInterval));
        recheck_interval_ = 0s;
      } else if (!is_changing_) {
        OnWrite(target, event.is_write);
      }
    });
    if (!is_complete) {
      LogWarning("inotify's queue overflowed, so the whole stack is compared again");
      OnWrite({}, false);
      needs_publish_ = true;
    }
    // The lock is polled during a change, since its holder may die without writing to it.
    if (lock_changed || !is_complete || is_changing_) CheckNodeLock();
  }

  void OnWrite(const watch::Target& target, bool is_write) {
    if (!burst_) burst_ = WriteBurst();
    WriteBurst& burst = *burst_;
    burst.last = Now();
    burst.in_environment |= !target.environment().empty();
    if (target.is_certain() && is_write) {
      needs_publish_ |= tracker_.AddEnvironmentWrite(target.environment(), Now());
    } else if (!tracker_.IsPending(target.environment())) {
      // The longer the burst lasts, the further apart its quick scans are.
      const auto pause = std::min<TimePoint::duration>((Now() - burst.first) / 4, kPollInterval);
      quick_scan_at_ = std::min(quick_scan_at_, quick_scan_.began + pause);
    }
  }

  // While gpuform holds the node's lock, every write is assumed to be gpuform's own. The full scan
  // afterwards finds any that was not.
  void CheckNodeLock() {
    const Status lock = NodeLock::CheckFree(layout_.LockFile());
    if (IdOf(lock) != FindingId::kNodeBusy) {
      is_changing_ = false;
      ScheduleFullScan(Now());
      return;
    }
    burst_.reset();
    if (std::exchange(is_changing_, true)) return;
    change_began_ = Now();
    tracker_.SetBusy(lock);
    needs_publish_ = true;
  }

  // Does not postpone a scan that is due earlier.
  void ScheduleFullScan(TimePoint when) { full_scan_at_ = std::min(full_scan_at_, when); }

  void CollectAnswers() {
    if (const auto answer = quick_scan_.TakeAnswer()) OnQuickScan(*answer);
    if (const auto answer = full_scan_.TakeAnswer()) OnFullScan(*answer);
    if (const auto answer = hash_scan_.TakeAnswer()) OnHashScan(*answer);
    if (const auto answer = repair_.TakeAnswer()) OnRepair(*answer);
  }

  // Whether the job may have seen gpuform's own change half done.
  bool OverlapsChange(const JobSlot& job) const {
    return is_changing_ || change_began_ > job.began;
  }

  void OnQuickScan(const StatusOr<watch::Answer>& answer) {
    if (!answer.ok() || !answer->compared() || OverlapsChange(quick_scan_)) return;
    needs_publish_ = true;
    const bool found_news = tracker_.AddQuickScan(answer->state().drifts(), quick_scan_.began);
    // inotify reported no write, so treat the scan as one. It may have been in an environment.
    if (found_news && !burst_) burst_ = WriteBurst{.in_environment = true};
  }

  void OnFullScan(const StatusOr<watch::Answer>& answer) {
    if (OverlapsChange(full_scan_)) return;
    needs_publish_ = true;
    if (!answer.ok()) LogWarning("cannot examine the node: " + MessageOf(answer.status()));
    tracker_.AddFullScan(answer.ok() ? StatusOr<v1::NodeState>(answer->state()) : answer.status(),
                         full_scan_.began);
    const bool compared = answer.ok() && answer->compared();
    if (compared) {
      needs_deep_scan_ &= !is_scan_deep_;
      stack_targets_.assign(answer->targets().begin(), answer->targets().end());
    }
    UpdateWatches();
    ScheduleFullScan(After(seconds(options_.scan_seconds)));
    if (answer.ok() && answer->state().report().plan().busy()) is_changing_ = true;
    ScheduleRecheck(!compared || HasUnhealthyService(answer->state().report()));
  }

  void UpdateWatches() {
    std::vector<watch::Target> targets = StateTargets(layout_);
    targets.insert(targets.end(), stack_targets_.begin(), stack_targets_.end());
    const bool had_error = !folders_.error().empty();
    // A write between the scan and a new watch raised no event, so compare the files once more.
    if (folders_.SetTargets(std::move(targets)) && !stack_targets_.empty()) quick_scan_at_ = Now();
    if (!folders_.error().empty() && !had_error) LogWarning(folders_.error());
  }

  // No file event tells when a service has become ready, or when the records can be read again. So
  // an unhealthy node is scanned again, less and less often.
  void ScheduleRecheck(bool is_unhealthy) {
    // If drift explains the fault, it is unlikely to pass by itself.
    const seconds longest = tracker_.last_scan().drifts().empty() ? 1min : 10min;
    recheck_interval_ = is_unhealthy ? std::clamp(2 * recheck_interval_, 5s, longest) : 0s;
    ScheduleFullScan(After(recheck_interval_));
  }

  void OnHashScan(const StatusOr<watch::Answer>& answer) {
    hash_scan_at_ = After(seconds(options_.hash_seconds));
    needs_deep_scan_ |= answer.ok() && answer->found_damage();
    if (needs_deep_scan_) ScheduleFullScan(Now());
  }

  void OnRepair(const StatusOr<watch::Answer>& answer) {
    repair_error_ = answer.ok() ? answer->state().repair_trouble() : MessageOf(answer.status());
    // A repair that never took the node's lock has changed nothing.
    const bool took_lock = change_began_ > repair_.began;
    repair_at_ = Now();
    if (!repair_error_.empty()) {
      LogWarning("cannot repair drift: " + repair_error_);
      repair_at_ += kRepairErrorPause;
    } else if (!took_lock) {
      repair_at_ += kRepairRetryPause;
    }
    if (took_lock) ScheduleFullScan(Now());
    needs_publish_ = true;
  }

  bool HasEnded(const WriteBurst& burst) {
    const auto age = Now() - burst.first;
    if (Now() < burst.last + kQuietPeriod && age < kMaxBurst) return false;
    if (age > kMaxInstallerBurst) return true;
    // Looking for an installer reads all of /proc, so do it only once a second.
    if (Now() < installer_seen_at_ + 1s) return false;
    const bool is_installing =
        PackageManagerRuns(layout_) || (burst.in_environment && PythonInstallerRuns());
    if (is_installing) installer_seen_at_ = Now();
    return !is_installing;
  }

  Job NewJob(Job::Kind kind) const {
    Job job;
    job.set_kind(kind);
    job.set_logs(options_.is_daemon);
    job.set_settled(true);
    job.set_mebibytes_per_second(options_.hash_mebibytes);
    *job.mutable_noticed() = tracker_.State().drifts();
    return job;
  }

  void StartDueJobs() {
    if (is_changing_ || repair_.IsRunning()) return;
    if (!folders_.error().empty())
      quick_scan_at_ = std::min(quick_scan_at_, quick_scan_.began + kPollInterval);
    if (!quick_scan_.IsRunning() && Now() >= quick_scan_at_) {
      quick_scan_at_ = kNever;
      quick_scan_.Start(NewJob(Job::QUICK_SCAN));
    }
    if (!full_scan_.IsRunning() && (burst_ ? HasEnded(*burst_) : Now() >= full_scan_at_))
      StartFullScan();
    if (!hash_scan_.IsRunning() && Now() >= hash_scan_at_) hash_scan_.Start(NewJob(Job::HASH_SCAN));
    ExpireHold();
    if (ShouldRepair()) repair_.Start(NewJob(Job::REPAIR));
  }

  void StartFullScan() {
    burst_.reset();
    full_scan_at_ = kNever;
    is_scan_deep_ = needs_deep_scan_;
    Job job = NewJob(Job::FULL_SCAN);
    job.set_deep(is_scan_deep_);
    full_scan_.Start(job);
  }

  void ExpireHold() {
    if (!history_.ok() || !history_->has_hold() || IsHeld(*history_, WallClock())) return;
    // Any update of the drift history, even an empty one, records that the hold has run out.
    UpdateDriftHistory(layout_, [](auto&) {}).IgnoreError();
    history_->clear_hold();
    needs_publish_ = true;
  }

  bool ShouldRepair() const {
    if (!options_.is_daemon || Now() < repair_at_ || !history_.ok()) return false;
    const bool is_state_current = !full_scan_.IsRunning() && full_scan_at_ > Now() &&
                                  !needs_publish_ && !tracker_.HasPending();
    return is_state_current && IsRepairDue(tracker_.last_scan(), *history_, WallClock()) &&
           !PackageManagerRuns(layout_);
  }

  void Publish() {
    const int64_t known_as_of = history_.ok() ? history_->as_of() : 0;
    history_ = ReadDriftHistory(layout_);
    if (!tracker_.HasState()) return;
    // Another process's scan has recorded other drifts, as `gpuform drift --deep` can.
    const bool history_is_newer = history_.ok() && history_->as_of() != known_as_of;
    if (history_is_newer && !full_scan_.IsRunning() &&
        !tracker_.MatchesLastScan(history_->drifts()))
      ScheduleFullScan(Now());
    v1::NodeState state = tracker_.State();
    AddDriftHistory(history_, state);
    if (state.repair_trouble().empty() && !state.drifts().empty())
      state.set_repair_trouble(repair_error_);
    if (!options_.is_daemon) state.set_watch_trouble(MissingDaemonWarning(layout_, state.report()));
    if (!folders_.error().empty()) {
      state.set_watch_trouble(Format("{}, so changes are looked for every {} s", folders_.error(),
                                     kPollInterval.count()));
    }
    publish_(std::move(state));
    // The daemon is idle from here on, so give the memory back to the system.
    malloc_trim(0);
  }

  const Layout& layout_;
  const WatchOptions& options_;
  const std::function<void(v1::NodeState)>& publish_;
  FolderWatch folders_;
  std::vector<watch::Target> stack_targets_;
  DriftTracker tracker_;
  StatusOr<DriftHistory> history_ = DriftHistory();
  // Why the last repair job could not run. A repair that ran and failed is in the history.
  std::string repair_error_;
  bool needs_publish_ = false;

  // The writes since the last full scan began.
  std::optional<WriteBurst> burst_;
  TimePoint installer_seen_at_;
  // Whether some gpuform process holds the node's lock, and when one last took it.
  bool is_changing_ = false;
  TimePoint change_began_;

  JobSlot quick_scan_ = {.time_limit = kScanTimeLimit};
  JobSlot full_scan_ = {.time_limit = kScanTimeLimit};
  JobSlot hash_scan_;
  JobSlot repair_;
  // When each job is next due. The first full scan is due at once.
  TimePoint quick_scan_at_ = kNever;
  TimePoint full_scan_at_;
  TimePoint hash_scan_at_ = kNever;
  TimePoint repair_at_;
  seconds recheck_interval_ = 0s;
  // Whether the next full scan must hash every file, and whether the running one does.
  bool needs_deep_scan_ = false;
  bool is_scan_deep_ = false;
};

}  // namespace

void RunWatchLoop(const Layout& layout, const WatchOptions& options, const std::stop_token& stop,
                  const std::function<void(v1::NodeState)>& publish) {
  // This lock only tells other processes that a daemon runs, so the watch goes on without it.
  const auto daemon_lock = options.is_daemon
                               ? NodeLock::Acquire(DaemonLockFile(layout), "the daemon")
                               : Status(NotFound("no daemon"));
  WatchLoop(layout, options, publish).Run(stop);
}

}  // namespace gpuform::agent
