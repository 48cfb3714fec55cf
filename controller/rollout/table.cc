#include "controller/rollout/table.h"

#include "common/report/page.h"
#include "controller/rollout/scheduler.h"

namespace gpuform::controller {
namespace {

std::string Span(int64_t milliseconds) {
  const int64_t seconds = std::max<int64_t>(0, milliseconds / 1000);
  if (seconds < 60) return Format("{}s", seconds);
  if (seconds < 3600) return Format("{}m{:02}s", seconds / 60, seconds % 60);
  return Format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

bool Changes(const Turn& turn) { return turn.phase() != Turn::BYSTANDER; }

std::string Headline(const Rollout& rollout, bool live) {
  const Schedule& schedule = rollout.schedule;
  const rollout::Order& order = rollout.order;
  const auto is_done = [](const Turn& turn) { return turn.phase() == Turn::DONE; };
  return Format("rollout {}, {}{} by {}: {}, {} of {} done{}", rollout.id, order.verb(),
                order.playbook().empty() ? "" : " of " + order.playbook(), order.actor(),
                Join(Split(StateOf(schedule, live), "_"), " "),
                HostsWhere(schedule, is_done).size(), HostsWhere(schedule, Changes).size(),
                schedule.reason().empty() ? "" : "; " + schedule.reason());
}

Strings RowOf(const Turn& turn, int64_t now) {
  Strings notes;
  if (turn.drained() && turn.phase() != Turn::DRAINING) notes.emplace_back("drained");
  if (turn.down() && Changes(turn) && !IsMoving(turn)) notes.emplace_back("down");
  if (turn.back() && !IsSettled(turn)) notes.emplace_back("going back");
  if (!turn.why().empty()) notes.push_back(turn.why().substr(0, turn.why().find('\n')));
  return {turn.host(), PlaceOf(turn), Join(Split(StateOf(turn), "_"), " "),
          IsSettled(turn) ? "" : Span(now - turn.since()), Join(notes, "; ")};
}

Strings Table(const Rollout& rollout, bool live, std::vector<Strings> rows) {
  rows.insert(rows.begin(), {"HOST", "TURN", "STATE", "FOR", "WHY"});
  Strings lines = {Headline(rollout, live)};
  for (const std::string& line : Columns(rows)) lines.push_back("  " + line);
  return lines;
}

bool IsShown(const Turn& turn) { return Changes(turn) || turn.down() || turn.drained(); }

}  // namespace

std::string StateOf(const Schedule& schedule, bool live) {
  switch (schedule.mode()) {
    case Schedule::RUNNING:
      return live ? "running" : "interrupted";
    case Schedule::ENDED:
      return schedule.goal() == Schedule::REVERT  ? "rolled_back"
             : schedule.goal() == Schedule::ABORT ? "aborted"
             : schedule.reason().empty()          ? "finished"
                                                  : "failed";
    default:
      return Lower(Schedule::Mode_Name(schedule.mode()));
  }
}

std::string StateOf(const Turn& turn) {
  if (turn.lost()) return "unknown";
  if (turn.step() == Turn::RETURN) return "returning";
  if (turn.phase() == Turn::BYSTANDER) return turn.down() ? "down" : "unchanged";
  if (turn.phase() == Turn::LEFT) {
    return turn.skipped() ? "skipped" : turn.back() && !turn.changed() ? "rolled_back" : "left";
  }
  if (turn.phase() == Turn::QUEUED ||
      (turn.wait() != Turn::NOTHING && turn.wait() != Turn::FOR_SOAK))
    return "waiting";
  return Lower(Turn::Phase_Name(turn.phase()));
}

std::string PlaceOf(const Turn& turn) {
  return turn.canary() ? "canary" : turn.wave() == 0 ? "" : Format("wave {}", turn.wave());
}

bool IsSolitary(const Schedule& schedule) {
  return HostsWhere(schedule, Changes).size() <= 1 && schedule.soak_seconds() == 0 &&
         !Any(schedule.turns(), [](const Turn& turn) {
           return turn.drained() || (turn.has_drain() && turn.disruptive());
         });
}

Strings Columns(const std::vector<Strings>& rows) {
  std::vector<size_t> widths;
  for (const Strings& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  Strings lines;
  for (const Strings& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += Format("{:{}}", row[i], widths[i] + 2);
    lines.push_back(Printable(line.substr(0, line.find_last_not_of(' ') + 1)));
  }
  return lines;
}

Strings StatusTable(const Rollout& rollout, bool live, int64_t now) {
  std::vector<Strings> rows;
  for (const Turn& turn : rollout.schedule.turns()) {
    if (IsShown(turn)) rows.push_back(RowOf(turn, now));
  }
  return Table(rollout, live, std::move(rows));
}

Strings LiveTable(const Rollout& rollout, int64_t now) {
  Groups alike;
  std::map<std::string, Strings> first_rows;
  for (const Turn& turn : rollout.schedule.turns()) {
    if (!IsShown(turn)) continue;
    Strings row = RowOf(turn, now);
    if (turn.phase() == Turn::DONE && !turn.canary()) row[1].clear();
    const std::string key = Format("{}\n{}\n{}", row[1], row[2], row[4]);
    first_rows.emplace(key, row);
    Group(alike, key, turn.host());
  }
  std::vector<Strings> rows;
  for (const auto& [key, hosts] : alike) {
    rows.push_back(first_rows[key]);
    rows.back()[0] = hosts.size() == 1 ? hosts[0] : Format("{} +{}", hosts[0], hosts.size() - 1);
  }
  return Table(rollout, true, std::move(rows));
}

Strings News(const Schedule& before, const Schedule& after) {
  Groups news;
  for (int i = 0; i < after.turns_size(); ++i) {
    const Turn& turn = after.turns(i);
    const Turn& was = i < before.turns_size() ? before.turns(i) : Turn::default_instance();
    if (turn.down() && !was.down() && !IsMoving(turn)) Group(news, "is down", turn.host());
    if (turn.phase() == was.phase() && turn.wait() == was.wait()) continue;
    const std::string state = Join(Split(StateOf(turn), "_"), " ");
    const bool explains = !turn.why().empty() && turn.phase() != Turn::FAILED;
    Group(news,
          turn.phase() != Turn::DRAINING ? state + (explains ? ": " + turn.why() : "")
          : turn.back()                  ? "going back to its old stack"
          : PlaceOf(turn).empty()        ? "its turn has come"
                                         : Format("its turn has come ({})", PlaceOf(turn)),
          turn.host());
  }
  Strings lines;
  for (const auto& [text, hosts] : news)
    lines.push_back(Format("{}: {}", JoinSome(hosts, 8), text));
  return lines;
}

std::string OrderText(const Schedule& schedule) {
  std::vector<int> order;
  const Schedule end = Foresee(schedule, order);
  const bool stops = end.mode() == Schedule::STOPPED;
  if (HostsWhere(schedule, Changes).size() <= 1 && schedule.soak_seconds() == 0 && !stops)
    return "";
  Groups places;
  for (const int index : order) {
    const Turn& turn = end.turns(index);
    if (turn.canary()) Group(places, "canary\n" + turn.kind(), turn.host());
    if (turn.wave() != 0) Group(places, PlaceOf(turn), turn.host());
  }
  std::string text;
  for (const auto& [key, hosts] : places) {
    const Strings parts = Split(key, "\n");
    const bool soaks = parts[0] == "canary" && schedule.soak_seconds() > 0;
    text +=
        Format("  {:9}{}{}{}\n", parts[0], JoinSome(hosts, 12),
               parts.size() > 1 ? Format(" ({})", parts[1]) : "",
               soaks ? ", then a soak of " + Span(int64_t{schedule.soak_seconds()} * 1000) : "");
  }
  if (stops) text += Format("  {:9}{}\n", "stops", end.reason());
  const Strings down = HostsWhere(schedule, [](const Turn& turn) { return turn.down(); });
  if (!down.empty()) text += Format("  {:9}{}\n", "down", JoinSome(down, 12));
  Strings limits;
  for (const rollout::Budget& budget : schedule.budgets()) {
    limits.push_back(Format("{} is {}", budget.name(), budget.most()));
  }
  if (Any(schedule.turns(), [](const Turn& turn) { return turn.disruptive(); }) && !limits.empty())
    text += Format("  {:9}{}\n", "budget", JoinSome(limits, 6));
  return text.empty() ? "" : Printable("order:\n" + text);
}

}  // namespace gpuform::controller
