#include "controller/rollout/runner.h"

#include <atomic>
#include <csignal>

#include "common/parallel.h"
#include "controller/rollout/steady_time.h"
#include "controller/rollout/survey.h"
#include "controller/rollout/table.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::milliseconds kTick{200};
constexpr int64_t kSurveyLasts = 30000;

std::atomic<bool> interrupted = false;

// Notes the first signal that would end the process, and lets the second end it.
class Interruptions {
 public:
  Interruptions() {
    struct sigaction note{};
    note.sa_handler = [](int) { interrupted = true; };
    note.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    for (auto& [signal, old] : old_) {
      sigaction(signal, nullptr, &old);
      // nohup has its way.
      if (signal != SIGHUP || old.sa_handler != SIG_IGN) sigaction(signal, &note, nullptr);
    }
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() {
    for (const auto& [signal, old] : old_) sigaction(signal, &old, nullptr);
  }

 private:
  std::map<int, struct sigaction> old_ = {{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

}  // namespace

Runner::Runner(Rollout& rollout, RolloutStore& store,
               std::vector<std::unique_ptr<AgentClient>> agents, Escort::Means means)
    : rollout_(rollout), store_(store), means_(std::move(means)), workers_(rollout.members.size()) {
  // A resumed soak has just been given its end, so this is the time to count from.
  SteadyNow();
  const bool resumed = agents.empty();
  agents.resize(rollout.members.size());
  for (int i = 0; i < rollout.schedule.turns_size(); ++i) {
    if (resumed) rollout.members[i].set_plan_again(true);
    escorts_.push_back(std::make_unique<Escort>(rollout, i, std::move(agents[i]), means_));
  }
  if (!resumed || rollout.schedule.goal() != Schedule::FORWARD) return;
  // One that cannot be had is dealt with when its turn comes.
  InParallel(escorts_.size(), rollout.schedule.hosts_at_once(), [&](size_t i) {
    if (IsWaiting(rollout.schedule.turns(static_cast<int>(i))))
      escorts_[i]->Reserve().IgnoreError();
  });
}

Status Runner::Run() {
  // A lone host with no drain needs no controller to finish, so Ctrl-C leaves at once.
  std::optional<Interruptions> interruptions;
  if (!IsSolitary(rollout_.schedule)) interruptions.emplace();
  while (true) {
    if (WantsSurvey(Decide(rollout_.schedule, SteadyNow()))) {
      RETURN_IF_ERROR(Survey());
      // The user may have spoken while a dead host was waited for.
      RETURN_IF_ERROR(TakeWish().status());
    }
    const Schedule before = rollout_.schedule;
    ASSIGN_OR_RETURN(const Decision decision, DecideAndStore());
    Follow(before, decision);
    if (decision.over) break;
    for (bool news = false; !news;) {
      if (means_.progress.terminal() && !IsSolitary(rollout_.schedule))
        means_.progress.Show(LiveTable(rollout_, SteadyNow()));
      ASSIGN_OR_RETURN(news, Listen());
    }
  }
  means_.progress.Show({});
  return OkStatus();
}

StatusOr<bool> Runner::Listen() {
  std::vector<std::pair<int, StepResult>> results;
  {
    std::unique_lock lock(mutex_);
    step_ended_.wait_for(lock, kTick, [&] { return !results_.empty(); });
    results.swap(results_);
  }
  for (const auto& [index, result] : results) Ended(index, result);
  ASSIGN_OR_RETURN(const bool wished, TakeWish());
  return wished || !results.empty() || (wake_at_ != 0 && SteadyNow() >= wake_at_);
}

StatusOr<bool> Runner::TakeWish() {
  using Wish = RolloutStore::Wish;
  if (interrupted.exchange(false)) {
    means_.progress.Say(
        "pausing: switches that have begun are seen to their end. Interrupt again to leave at "
        "once; nothing is lost.");
    Pause(rollout_.schedule, Format("{} interrupted it", means_.actor), false);
    return true;
  }
  ASSIGN_OR_RETURN(Wish wish, store_.WishFor(rollout_.id));
  if (wish.kind == Wish::kNone) return false;
  RETURN_IF_ERROR(store_.Atomically([&] {
    ASSIGN_OR_RETURN(wish, store_.WishFor(rollout_.id));
    if (wish.kind == Wish::kPause) {
      Pause(rollout_.schedule, wish.actor + " paused it", true);
    } else {
      Abort(rollout_.schedule, wish.kind == Wish::kRollBack, wish.actor + " aborted it",
            SteadyNow());
    }
    RETURN_IF_ERROR(store_.SetWish(rollout_.id, {}));
    return Store();
  }));
  means_.progress.Say(Format("rollout {}: {}", rollout_.id, rollout_.schedule.reason()));
  return true;
}

void Runner::Ended(int index, const StepResult& result) {
  workers_[index].join();
  const Turn::Step step = rollout_.schedule.turns(index).step();
  EndStep(rollout_.schedule, index, result, SteadyNow());
  const bool failed = result.verdict == StepResult::kFailed || result.verdict == StepResult::kLost;
  if (failed) {
    means_.progress.Say(Format("{}: {}", rollout_.schedule.turns(index).host(), result.why));
  }
  rollout_.members[index] = escorts_[index]->member();
  changed_members_.push_back(index);
  surveyed_at_ = 0;
  if (step == Turn::SWITCH) {
    entries_.emplace_back(rollout_.ChangeId(index), rollout_.EntryFor(index, means_.actor));
  } else if (failed && step < Turn::SWITCH && !rollout_.schedule.turns(index).back()) {
    entries_.emplace_back(Format("{}@{}", rollout_.ChangeId(index), SteadyNow()),
                          rollout_.EntryFor(index, means_.actor));
  }
}

bool Runner::WantsSurvey(const Decision& decision) const {
  const Schedule& next = decision.next;
  if (SteadyNow() < surveyed_at_ + kSurveyLasts || !DependsOnHealth(next)) return false;
  // It may be about to give up for hosts that have come back since.
  if (GivesUpForRoom(rollout_.schedule, decision)) return true;
  // A host cannot be asked while it is being staged, so the first survey comes before that.
  return Any(decision.start, [&](int index) {
    const Turn& turn = next.turns(index);
    return turn.disruptive() &&
           (turn.step() == Turn::DRAIN || (turn.step() == Turn::STAGE && !surveyed_));
  });
}

StatusOr<std::set<std::string>> Runner::OutForOthers() {
  ASSIGN_OR_RETURN(const std::vector<Rollout> others, store_.LoadOpen(rollout_.id));
  std::set<std::string> out;
  for (const Rollout& other : others) {
    const bool live = store_.IsLive(other.id);
    for (const Turn& turn : other.schedule.turns()) {
      if (turn.drained() || (live && turn.disruptive() && IsMoving(turn))) out.insert(turn.host());
    }
  }
  return out;
}

Status Runner::Survey() {
  ASSIGN_OR_RETURN(const std::set<std::string> out, OutForOthers());
  SurveyHosts(rollout_.schedule, !surveyed_, SteadyNow(), [&](int index) {
    if (out.contains(rollout_.schedule.turns(index).host())) return HostHealth{HostHealth::kDown};
    return escorts_[index]->Health();
  });
  surveyed_ = true;
  surveyed_at_ = SteadyNow();
  return OkStatus();
}

Status Runner::Store() {
  RETURN_IF_ERROR(store_.Atomically([&] {
    for (const auto& [key, entry] : entries_) RETURN_IF_ERROR(store_.Record(key, entry));
    return store_.Save(rollout_, changed_members_);
  }));
  entries_.clear();
  changed_members_.clear();
  return OkStatus();
}

StatusOr<Decision> Runner::DecideAndStore() {
  Decision decision;
  // In one transaction, so that two rollouts cannot both take a budget's last place.
  RETURN_IF_ERROR(store_.Atomically([&] {
    ASSIGN_OR_RETURN(const std::set<std::string> out, OutForOthers());
    for (Turn& turn : *rollout_.schedule.mutable_turns()) {
      if (out.contains(turn.host()) && !IsMoving(turn)) SetDown(turn, true);
    }
    decision = Decide(rollout_.schedule, SteadyNow());
    rollout_.schedule = decision.next;
    for (const int index : decision.start) {
      if (rollout_.schedule.turns(index).step() != Turn::SWITCH) continue;
      entries_.emplace_back(rollout_.ChangeId(index), rollout_.EntryFor(index, means_.actor));
    }
    return Store();
  }));
  return decision;
}

void Runner::Follow(const Schedule& before, const Decision& decision) {
  wake_at_ = decision.wake_at;
  if (!means_.progress.terminal() && !IsSolitary(before)) {
    for (const std::string& line : News(told_, rollout_.schedule)) means_.progress.Say(line);
    told_ = rollout_.schedule;
  }
  for (const int index : decision.cancel) workers_[index].request_stop();
  for (const int index : decision.start) {
    const Turn& turn = rollout_.schedule.turns(index);
    Escort::Job job = {.turn = turn,
                       .change_id = rollout_.ChangeId(index),
                       .again = before.turns(index).begun(),
                       .wanted = IsSwitchWanted(rollout_.schedule, turn),
                       .was_drained = before.turns(index).drained()};
    workers_[index] = std::jthread([this, index, job](const std::stop_token& stop) mutable {
      job.stop = stop;
      StepResult result = escorts_[index]->Run(job);
      const std::lock_guard lock(mutex_);
      results_.emplace_back(index, std::move(result));
      step_ended_.notify_one();
    });
  }
}

}  // namespace gpuform::controller
