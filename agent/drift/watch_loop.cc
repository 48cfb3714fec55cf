#include "agent/drift/watch_loop.h"

#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <thread>

#include "agent/drift/folder_watch.h"
#include "agent/drift/installers.h"
#include "agent/drift/job_process.h"
#include "agent/drift/ledger.h"
#include "agent/drift/node_state.h"
#include "agent/drift/self_repair.h"
#include "agent/drift/sightings.h"
#include "agent/drift/targets.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

using std::chrono::seconds;
using watch::Job;
using namespace std::chrono_literals;

// Writes have stopped after this long without one.
constexpr auto kQuiet = 2s;
// Writes that never stop are diagnosed after the first; an installer's, after the second.
constexpr auto kLongestWrites = 1min;
constexpr auto kLongestInstall = 15min;
// Between glances, where some folders have no watch.
constexpr auto kPoll = 10s;
constexpr auto kFirstHash = 1h;
// Between tries at a repair, as while a rollout has the node.
constexpr auto kRepairPause = 5s;
constexpr Moment kNever = Moment::max();

Moment Now() { return std::chrono::steady_clock::now(); }
Moment After(seconds pause) { return pause == 0s ? kNever : Now() + pause; }

struct Writes {
  Moment first = Now();
  Moment last = first;
  bool in_environment = false;
};

class WatchLoop {
 public:
  WatchLoop(const Layout& layout, const WatchOptions& options,
            const std::function<void(v1::NodeState)>& publish)
      : layout_(layout), options_(options), publish_(publish), folders_(options.max_watches) {}

  void Run(const std::stop_token& stop) {
    const Fd bell(eventfd(0, EFD_CLOEXEC));
    const std::stop_callback ring(stop, [&] { eventfd_write(bell.get(), 1); });
    if (options_.is_daemon)
      hash_at_ = After(std::min<seconds>(seconds(options_.hash_seconds), kFirstHash));
    folders_.Arm(OwnTargets(layout_));
    while (!stop.stop_requested()) {
      ReadWrites();
      TakeAnswers();
      StartJobs();
      if (std::exchange(has_news_, false)) Publish();
      std::array<pollfd, 6> fds = {{{bell.get(), POLLIN},
                                    {folders_.fd(), POLLIN},
                                    {glance_.fd(), POLLIN},
                                    {look_.fd(), POLLIN},
                                    {hash_.fd(), POLLIN},
                                    {repair_.fd(), POLLIN}}};
      const bool is_idle = !writes_ && !is_changing_ && glance_at_ > Now() + 1s;
      poll(fds.data(), fds.size(), is_idle ? 1000 : 50);
      // Events come in bursts, and are cheaper by the batch.
      if (fds[1].revents != 0) std::this_thread::sleep_for(10ms);
    }
    while (repair_.process && !repair_.process->Collect(1000)) {
    }
  }

 private:
  void ReadWrites() {
    bool lock_moved = false;
    const bool is_whole = folders_.Read([&](const FolderWatch::Hit& hit) {
      const watch::Target& target = hit.target;
      if (target.kind() == watch::Target::LEDGER) {
        has_news_ = true;
      } else if (target.kind() == watch::Target::LOCK) {
        lock_moved = true;
      } else if (target.kind() == watch::Target::UNIT) {
        LookBy(std::max(Now() + kQuiet, look_.began + 10s));
        recheck_ = 0s;
      } else if (!is_changing_) {
        NoteWrite(target, hit.is_write);
      }
    });
    if (!is_whole) {
      LogWarning("inotify's queue overflowed, so the whole stack is compared again");
      NoteWrite({}, false);
      has_news_ = true;
    }
    if (!lock_moved && is_whole && !is_changing_) return;
    const Status free = NodeLock::CheckFree(layout_.LockFile());
    if (IdOf(free) == "node.busy") return BeginChange(free);
    is_changing_ = false;
    LookBy(Now());
  }

  void NoteWrite(const watch::Target& target, bool is_write) {
    if (!writes_) writes_ = Writes();
    writes_->last = Now();
    writes_->in_environment |= !target.environment().empty();
    if (target.is_certain() && is_write) {
      has_news_ |= sightings_.Presume(target.environment(), Now());
    } else if (!sightings_.Presumes(target.environment())) {
      // The longer the writes go on, the less often.
      const auto pause = std::min<Moment::duration>((Now() - writes_->first) / 4, kPoll);
      glance_at_ = std::min(glance_at_, glance_.began + pause);
    }
  }

  // Whatever is written until it ends is taken as gpuform's own. The look that follows finds the
  // rest.
  void BeginChange(const Status& busy) {
    writes_.reset();
    if (std::exchange(is_changing_, true)) return;
    changed_at_ = Now();
    sightings_.SetBusy(busy);
    has_news_ = true;
  }

  void LookBy(Moment when) { look_at_ = std::min(look_at_, when); }

  void TakeAnswers() {
    if (const auto answer = glance_.Take(true); answer && answer->ok()) {
      if (!is_changing_ && glance_.began > changed_at_ && (*answer)->judged()) {
        has_news_ = true;
        if (sightings_.TakeGlance((*answer)->state().drifts(), glance_.began) && !writes_)
          NoteUnseenWrites();
      }
    }
    if (const auto answer = look_.Take(true)) TakeLook(*answer);
    if (const auto answer = hash_.Take(false)) {
      hash_at_ = After(seconds(options_.hash_seconds));
      wants_deep_ |= answer->ok() && (*answer)->found_damage();
      if (wants_deep_) LookBy(Now());
    }
    if (const auto answer = repair_.Take(false)) {
      repair_trouble_ =
          answer->ok() ? (*answer)->state().repair_trouble() : MessageOf(answer->status());
      if (!repair_trouble_.empty()) LogWarning("cannot repair drift: " + repair_trouble_);
      // One that never took the node's lock has changed nothing, and is not to be tried at once.
      const bool ran = changed_at_ > repair_.began;
      repair_at_ = Now() + (!repair_trouble_.empty() ? seconds(kLongestWrites)
                            : ran                    ? 0s
                                                     : kRepairPause);
      if (ran) LookBy(Now());
      has_news_ = true;
    }
  }

  // A glance has found what no event told of.
  void NoteUnseenWrites() { writes_ = Writes{.in_environment = true}; }

  void TakeLook(const StatusOr<watch::Answer>& answer) {
    if (is_changing_ || changed_at_ > look_.began) return;
    has_news_ = true;
    if (!answer.ok()) LogWarning("cannot examine the node: " + MessageOf(answer.status()));
    sightings_.TakeLook(answer.ok() ? StatusOr<v1::NodeState>(answer->state()) : answer.status(),
                        look_.began);
    const bool judged = answer.ok() && answer->judged();
    if (judged) {
      wants_deep_ &= !is_deep_;
      targets_.assign(answer->targets().begin(), answer->targets().end());
    }
    std::vector<watch::Target> targets = OwnTargets(layout_);
    targets.insert(targets.end(), targets_.begin(), targets_.end());
    const std::string trouble = folders_.trouble();
    if (folders_.Arm(std::move(targets)) && !targets_.empty()) glance_at_ = Now();
    if (!folders_.trouble().empty() && trouble.empty()) LogWarning(folders_.trouble());
    LookBy(After(seconds(options_.scan_seconds)));
    if (answer.ok() && answer->state().report().plan().busy()) is_changing_ = true;
    // No file tells when a service has become ready, or the records can be read again.
    const bool is_unwell = !judged || Any(answer->state().report().checks(), [](auto& one) {
      return Contains(Strings{"service.active", "service.ready", "service.smoke"}, one.id()) &&
             (one.result() == v1::Check::FAIL || one.result() == v1::Check::UNKNOWN);
    });
    const seconds most = sightings_.diagnosed().empty() ? seconds(1min) : seconds(10min);
    recheck_ = is_unwell ? std::clamp(2 * recheck_, 5s, most) : 0s;
    LookBy(After(recheck_));
  }

  bool HaveWritesStopped() {
    const auto age = Now() - writes_->first;
    if (Now() < writes_->last + kQuiet && age < kLongestWrites) return false;
    if (age > kLongestInstall) return true;
    if (Now() < installer_seen_at_ + 1s) return false;
    if (!PackageManagerRuns(layout_) && !(writes_->in_environment && PythonInstallerRuns()))
      return true;
    installer_seen_at_ = Now();
    return false;
  }

  Job NewJob(Job::Kind kind) const {
    Job job;
    job.set_kind(kind);
    job.set_logs(options_.is_daemon);
    job.set_settled(true);
    job.set_mebibytes_per_second(options_.hash_mebibytes);
    *job.mutable_noticed() = sightings_.State().drifts();
    return job;
  }

  void StartJobs() {
    if (is_changing_ || repair_.process) return;
    if (!folders_.trouble().empty()) glance_at_ = std::min(glance_at_, glance_.began + kPoll);
    if (!glance_.process && Now() >= glance_at_) {
      glance_at_ = kNever;
      glance_.Start(NewJob(Job::GLANCE));
    }
    if (!look_.process && (writes_ ? HaveWritesStopped() : Now() >= look_at_)) {
      writes_.reset();
      look_at_ = kNever;
      Job job = NewJob(Job::EXAMINE);
      job.set_deep(is_deep_ = wants_deep_);
      look_.Start(job);
    }
    if (!hash_.process && Now() >= hash_at_) hash_.Start(NewJob(Job::HASH));
    if (ledger_.ok() && ledger_->has_hold() && !IsHeld(*ledger_, WallClock())) {
      UpdateLedger(layout_, [](auto&) {}).IgnoreError();
      ledger_->clear_hold();
      has_news_ = true;
    }
    const bool is_known =
        !look_.process && look_at_ > Now() && !has_news_ && sightings_.IsSettled();
    if (options_.is_daemon && is_known && Now() >= repair_at_ && ledger_.ok() &&
        IsRepairDue(sightings_.examined(), *ledger_, WallClock()) && !PackageManagerRuns(layout_))
      repair_.Start(NewJob(Job::REPAIR));
  }

  void Publish() {
    const int64_t had = ledger_.ok() ? ledger_->as_of() : 0;
    ledger_ = ReadLedger(layout_);
    if (!sightings_.HasState()) return;
    // Someone else's look has found more or less, as a deep one can.
    if (ledger_.ok() && ledger_->as_of() != had && !look_.process &&
        !sightings_.Agrees(ledger_->drifts()))
      LookBy(Now());
    v1::NodeState state = sightings_.State();
    AddLedger(ledger_, state);
    if (state.repair_trouble().empty() && !state.drifts().empty())
      state.set_repair_trouble(repair_trouble_);
    if (!options_.is_daemon) state.set_watch_trouble(TroubleWithoutDaemon(layout_, state.report()));
    if (!folders_.trouble().empty()) {
      state.set_watch_trouble(
          Format("{}, so changes are looked for every {} s", folders_.trouble(), kPoll.count()));
    }
    publish_(std::move(state));
    malloc_trim(0);
  }

  const Layout& layout_;
  const WatchOptions& options_;
  const std::function<void(v1::NodeState)>& publish_;
  FolderWatch folders_;
  std::vector<watch::Target> targets_;
  Sightings sightings_;
  StatusOr<watch::Ledger> ledger_ = watch::Ledger();
  std::string repair_trouble_;
  bool has_news_ = false;

  // Those that no look has begun after.
  std::optional<Writes> writes_;
  Moment installer_seen_at_;
  // gpuform has the node's lock; and when it last took it.
  bool is_changing_ = false;
  Moment changed_at_;

  JobSlot glance_;
  JobSlot look_;
  JobSlot hash_;
  JobSlot repair_;
  Moment glance_at_ = kNever;
  Moment look_at_;
  Moment hash_at_ = kNever;
  Moment repair_at_;
  seconds recheck_ = 0s;
  // The next look is to hash every file; and the running one does.
  bool wants_deep_ = false;
  bool is_deep_ = false;
};

}  // namespace

void RunWatchLoop(const Layout& layout, const WatchOptions& options, const std::stop_token& stop,
                  const std::function<void(v1::NodeState)>& publish) {
  // It only tells other processes that there is a daemon.
  const auto presence = options.is_daemon ? NodeLock::Acquire(DaemonLockOf(layout), "the daemon")
                                          : Status(NotFound("no daemon"));
  WatchLoop(layout, options, publish).Run(stop);
}

}  // namespace gpuform::agent
