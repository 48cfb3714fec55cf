#include "controller/rollout/results.h"

#include "common/findings.h"

namespace gpuform::controller {
namespace {

void Add(v1::Report& report, v1::Finding::Severity severity, std::string_view id,
         const std::string& summary, const std::string& fix) {
  *report.add_findings() = MakeFinding(severity, id, "", summary, "", fix);
}

// How many hosts would be out of service during this one's turn.
size_t RoomNeeded(const Schedule& schedule, const Turn& turn) {
  return std::ranges::count_if(schedule.turns(), [&](const Turn& other) {
    const bool mate = !turn.replica().empty() && other.replica() == turn.replica();
    return &other == &turn || (mate && other.disruptive()) || other.down() || other.drained();
  });
}

// For a host that has not been changed, through no fault of its own.
void ExplainWait(const Rollout& rollout, const Turn& turn, v1::Report& report) {
  const Schedule& schedule = rollout.schedule;
  const std::string resume = Format("gpuform rollout resume {}", rollout.id);
  report.clear_plan();
  report.clear_toolkits();
  report.clear_bridges();
  report.clear_findings();
  report.set_state(v1::Report::PENDING);
  report.set_outcome(v1::Report::REFUSED);
  if (turn.skipped()) {
    report.clear_outcome();
    Add(report, v1::Finding::WARNING, "rollout.skipped", "it was not changed: " + turn.why(), "");
  } else if (turn.phase() == Turn::LEFT) {
    Add(report, v1::Finding::ERROR,
        schedule.goal() == Schedule::FORWARD ? "rollout.replica" : "rollout.aborted",
        "it was not changed: " + turn.why(), "");
  } else if (schedule.mode() == Schedule::PAUSED) {
    report.clear_outcome();
    Add(report, v1::Finding::WARNING, "rollout.paused",
        "it has not been changed, since the rollout is paused", resume);
  } else if (!Any(schedule.turns(), [](auto& one) { return one.failed() && !one.excused(); })) {
    Add(report, v1::Finding::ERROR, "rollout.budget",
        "it was not changed, since " + schedule.reason(),
        Format("Mend the hosts that are out and run `{}`. To go on while they are out, add "
               "--max-unavailable {}.",
               resume, RoomNeeded(schedule, turn)));
  } else {
    Add(report, v1::Finding::ERROR, "change.halted",
        "it was not changed, since " + schedule.reason(),
        "Mend that host or leave it out, and run the command again.");
  }
}

v1::Report ResultOf(const Rollout& rollout, int index) {
  const Turn& turn = rollout.schedule.turns(index);
  v1::Report report = rollout.members[index].report();
  const bool explained = !FirstError(report).empty();
  if (rollout.schedule.goal() == Schedule::REVERT && turn.skipped() && turn.changed()) {
    Add(report, v1::Finding::ERROR, "rollout.undo",
        "it was not rolled back, since it was skipped or a later command has taken it over",
        Format("gpuform generations {}", turn.host()));
    return report;
  }
  if (turn.phase() == Turn::BYSTANDER || turn.phase() == Turn::DONE || turn.lost()) return report;
  if (turn.back() && !turn.changed()) {
    if (!explained) Add(report, v1::Finding::ERROR, "rollout.undone", turn.why(), "");
  } else if (turn.back()) {
    Add(report, v1::Finding::ERROR, "rollout.undo", "it still has the new stack: " + turn.why(),
        Format("gpuform rollback {}", turn.host()));
  } else if (turn.changed()) {
    if (explained) return report;
    report.set_state(v1::Report::PENDING);
    Add(report, v1::Finding::WARNING, "rollout.paused", "its turn has not ended: " + turn.why(),
        Format("gpuform rollout resume {}", rollout.id));
  } else if (turn.phase() != Turn::FAILED && !(turn.phase() == Turn::LEFT && explained)) {
    ExplainWait(rollout, turn, report);
  }
  return report;
}

}  // namespace

std::vector<HostReport> ResultsOf(const Rollout& rollout) {
  std::vector<HostReport> reports;
  for (int i = 0; i < rollout.schedule.turns_size(); ++i) {
    if (rollout.members[i].selected())
      reports.push_back({rollout.schedule.turns(i).host(), ResultOf(rollout, i)});
  }
  return reports;
}

std::vector<Strings> ChoicesFor(const Rollout& rollout, bool live) {
  const Schedule& schedule = rollout.schedule;
  const auto command = [&](const char* verb, const std::string& flags = "") {
    return Format("gpuform rollout {} {}{}", verb, rollout.id, flags);
  };
  if (live || !rollout.IsOpen()) return {};
  if (!rollout.IsUnfinished()) return {{command("resume"), "return the drained hosts that verify"}};
  const Strings failed =
      HostsWhere(schedule, [](const Turn& turn) { return turn.failed() && !turn.excused(); });
  const size_t changed = HostsWhere(schedule, [](auto& turn) { return turn.changed(); }).size();
  std::vector<Strings> choices = {
      {command("resume"),
       failed.empty() ? "go on" : "try " + JoinSome(failed) + " again, and go on"}};
  if (!failed.empty()) {
    choices.push_back({command("resume", " --skip " + Join(failed, ",")),
                       failed.size() == 1 ? "go on without it" : "go on without them"});
  }
  if (changed > 0 && schedule.goal() != Schedule::REVERT) {
    choices.push_back({command("abort", " --rollback"),
                       Format("roll back the {} that it has changed", Count(changed, "host"))});
  }
  choices.push_back({command("abort"), "end it, and leave each host on the stack that it has"});
  return choices;
}

}  // namespace gpuform::controller
