#include "controller/rollout/runner.h"

#include <atomic>
#include <csignal>

#include "common/parallel.h"
#include "controller/rollout/health_poll.h"
#include "controller/rollout/rendering.h"
#include "controller/rollout/steady_time.h"

namespace gpuform::controller {
namespace {

// How soon a request from another terminal is noticed.
constexpr std::chrono::milliseconds kEventWait{200};
constexpr int64_t kMaxHealthAgeMs = 30000;

std::atomic<bool> interrupted = false;

// While it lives, the first signal that would end the process only sets `interrupted`. A second one
// ends the process.
class InterruptCatcher {
 public:
  InterruptCatcher() {
    struct sigaction catcher{};
    catcher.sa_handler = [](int) { interrupted = true; };
    catcher.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (auto& [signal, old] : old_actions_) {
      sigaction(signal, nullptr, &old);
      const bool under_nohup = signal == SIGHUP && old.sa_handler == SIG_IGN;
      if (!under_nohup) sigaction(signal, &catcher, nullptr);
    }
  }
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher() {
    for (const auto& [signal, old] : old_actions_) sigaction(signal, &old, nullptr);
  }

 private:
  std::map<int, struct sigaction> old_actions_ = {{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

}  // namespace

RolloutRunner::RolloutRunner(Rollout& rollout, RolloutStore& store,
                             std::vector<std::unique_ptr<AgentClient>> agents,
                             HostExecutor::Context context)
    : rollout_(rollout),
      store_(store),
      context_(std::move(context)),
      workers_(rollout.members.size()) {
  // Ties the steady clock to the time of day, by which a resumed soak has just been given its end.
  SteadyNow();
  const bool resumed = agents.empty();
  agents.resize(rollout.members.size());
  for (size_t i = 0; i < rollout.members.size(); ++i) {
    if (resumed) rollout.members[i].set_plan_again(true);
    executors_.push_back(
        std::make_unique<HostExecutor>(rollout, i, std::move(agents[i]), context_));
  }
  if (!resumed || !rollout.schedule.GoesForward()) return;
  // The reservations ended with the last controller. A host that cannot be reserved now is tried
  // again when its turn comes.
  InParallel(executors_.size(), rollout.schedule.hosts_at_once, [&](size_t i) {
    if (rollout.schedule.hosts[i].IsWaiting()) executors_[i]->Reserve().IgnoreError();
  });
}

Status RolloutRunner::Run() {
  // A single host with no drain needs no controller to finish, so Ctrl-C then exits at once.
  std::optional<InterruptCatcher> catcher;
  if (!IsSingleSwitch(rollout_.schedule)) catcher.emplace();
  while (true) {
    if (NeedsHealthPoll(Decide(rollout_.schedule, SteadyNow()))) {
      RETURN_IF_ERROR(RefreshHealth());
      // The user may have paused or aborted while the poll waited for a dead host.
      RETURN_IF_ERROR(ApplyControlRequest().status());
    }
    const Schedule before = rollout_.schedule;
    ASSIGN_OR_RETURN(const Decision decision, DecideAndStore());
    wake_at_ = decision.wake_at;
    if (!context_.progress.terminal() && !IsSingleSwitch(before)) PrintProgressLines();
    StartAndCancelSteps(before, decision);
    if (decision.over) break;
    for (bool must_decide = false; !must_decide;) {
      if (context_.progress.terminal() && !IsSingleSwitch(rollout_.schedule)) {
        context_.progress.SetTable(LiveTable(rollout_, SteadyNow()));
      }
      ASSIGN_OR_RETURN(must_decide, CollectEvents());
    }
  }
  context_.progress.SetTable({});
  return OkStatus();
}

StatusOr<bool> RolloutRunner::CollectEvents() {
  std::vector<std::pair<size_t, StepResult>> results;
  {
    std::unique_lock lock(mutex_);
    step_ended_.wait_for(lock, kEventWait, [&] { return !results_.empty(); });
    results.swap(results_);
  }
  for (const auto& [index, result] : results) OnStepEnded(index, result);
  ASSIGN_OR_RETURN(const bool requested, ApplyControlRequest());
  return requested || !results.empty() || (wake_at_ != 0 && SteadyNow() >= wake_at_);
}

StatusOr<bool> RolloutRunner::ApplyControlRequest() {
  using Request = RolloutStore::ControlRequest;
  if (interrupted.exchange(false)) {
    context_.progress.PrintLine(
        "pausing after the switches that have begun. Interrupt again to exit at once; the rollout "
        "can still be resumed.");
    Pause(rollout_.schedule, Format("{} interrupted it", context_.actor), /*hold_hosts=*/false);
    return true;
  }
  // Usually there is none, so look before taking the database's write lock.
  ASSIGN_OR_RETURN(Request request, store_.PendingControlRequest(rollout_.id));
  if (request.kind == Request::kNone) return false;
  RETURN_IF_ERROR(store_.Atomically([&] {
    ASSIGN_OR_RETURN(request, store_.PendingControlRequest(rollout_.id));
    if (request.kind == Request::kPause) {
      Pause(rollout_.schedule, request.actor + " paused it", /*hold_hosts=*/true);
    } else {
      Abort(rollout_.schedule, request.kind == Request::kRollBack, request.actor + " aborted it",
            SteadyNow());
    }
    RETURN_IF_ERROR(store_.SetControlRequest(rollout_.id, {}));
    return Store();
  }));
  context_.progress.PrintLine(Format("rollout {}: {}", rollout_.id, rollout_.schedule.reason));
  return true;
}

void RolloutRunner::OnStepEnded(size_t index, const StepResult& result) {
  workers_[index].join();
  const HostProgress& host = rollout_.schedule.hosts[index];
  const Step step = host.step;
  EndStep(rollout_.schedule, index, result, SteadyNow());
  const bool failed = result.verdict == StepResult::kFailed || result.verdict == StepResult::kLost;
  if (failed) context_.progress.PrintLine(Format("{}: {}", host.name, result.why));
  rollout_.members[index] = executors_[index]->member();
  changed_members_.push_back(index);
  polled_at_ = 0;
  if (step == Step::kSwitch) {
    AddHistory(rollout_.ChangeId(index), index);
  } else if (failed && (step == Step::kStage || step == Step::kDrain) && !host.IsReversed()) {
    // No switch was begun, so the change's id alone would not tell this try from the last.
    AddHistory(Format("{}@{}", rollout_.ChangeId(index), SteadyNow()), index);
  }
}

bool RolloutRunner::NeedsHealthPoll(const Decision& decision) const {
  if (SteadyNow() < polled_at_ + kMaxHealthAgeMs || !DependsOnHealth(decision.next)) return false;
  // The hosts that were down may have come back since.
  if (GivesUpOnBudget(rollout_.schedule, decision)) return true;
  // A host cannot be asked while it is being staged, so the first poll comes before that.
  return Any(decision.start, [&](size_t index) {
    const HostProgress& host = decision.next.hosts[index];
    return host.IsDisruptive() &&
           (host.step == Step::kDrain || (host.step == Step::kStage && !has_polled_));
  });
}

StatusOr<std::set<std::string>> RolloutRunner::HostsOutForOtherRollouts() {
  ASSIGN_OR_RETURN(const auto hosts, store_.HostsOutForOthers(rollout_.id));
  std::set<std::string> names;
  for (const RolloutStore::HostOut& host : hosts) {
    if (host.out_of_service) names.insert(host.name);
  }
  return names;
}

Status RolloutRunner::RefreshHealth() {
  ASSIGN_OR_RETURN(const std::set<std::string> out, HostsOutForOtherRollouts());
  PollHealth(rollout_.schedule, !has_polled_, SteadyNow(), [&](size_t index) {
    if (out.contains(rollout_.schedule.hosts[index].name)) return Health::kDown;
    return executors_[index]->AskHealth().state;
  });
  has_polled_ = true;
  polled_at_ = SteadyNow();
  return OkStatus();
}

void RolloutRunner::AddHistory(const std::string& key, size_t index) {
  history_.emplace_back(key, rollout_.HistoryEntry(index, context_.actor));
}

Status RolloutRunner::Store() {
  RETURN_IF_ERROR(store_.Atomically([&] {
    for (const auto& [key, entry] : history_) RETURN_IF_ERROR(store_.Record(key, entry));
    return store_.Save(rollout_);
  }));
  history_.clear();
  changed_members_.clear();
  return OkStatus();
}

StatusOr<Decision> RolloutRunner::DecideAndStore() {
  Decision decision;
  // In one transaction, so that two rollouts cannot both take a budget's last place.
  RETURN_IF_ERROR(store_.Atomically([&] {
    ASSIGN_OR_RETURN(const std::set<std::string> out, HostsOutForOtherRollouts());
    for (HostProgress& host : rollout_.schedule.hosts) {
      if (out.contains(host.name) && !host.IsMoving()) host.health = Health::kDown;
    }
    decision = Decide(rollout_.schedule, SteadyNow());
    rollout_.schedule = decision.next;
    // A switch is in the history before it begins. Its outcome replaces that line later.
    for (const size_t index : decision.start) {
      const bool switches = rollout_.schedule.hosts[index].step == Step::kSwitch;
      if (switches) AddHistory(rollout_.ChangeId(index), index);
    }
    return Store();
  }));
  return decision;
}

void RolloutRunner::PrintProgressLines() {
  for (const std::string& line : ProgressLines(printed_, rollout_.schedule)) {
    context_.progress.PrintLine(line);
  }
  printed_ = rollout_.schedule;
}

void RolloutRunner::StartAndCancelSteps(const Schedule& before, const Decision& decision) {
  for (const size_t index : decision.cancel) workers_[index].request_stop();
  for (const size_t index : decision.start) {
    const HostProgress& host = rollout_.schedule.hosts[index];
    HostExecutor::Job job = {.host = host,
                             .change_id = rollout_.ChangeId(index),
                             .switch_was_begun = before.hosts[index].switches.outcome_pending,
                             .switch_is_wanted = IsSwitchWanted(rollout_.schedule, host),
                             .was_drained = before.hosts[index].IsDrained()};
    workers_[index] = std::jthread([this, index, job](const std::stop_token& stop) mutable {
      job.stop = stop;
      StepResult result = executors_[index]->Run(job);
      const std::lock_guard lock(mutex_);
      results_.emplace_back(index, std::move(result));
      step_ended_.notify_one();
    });
  }
}

}  // namespace gpuform::controller
