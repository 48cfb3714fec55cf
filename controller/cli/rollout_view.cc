#include "controller/cli/rollout_view.h"

#include <unistd.h>

#include "common/report/json.h"
#include "controller/rollout/results.h"
#include "controller/rollout/scheduler.h"
#include "controller/rollout/table.h"

namespace gpuform::controller {
namespace {

constexpr size_t kShortHash = 8;

void AddOrder(const rollout::Order& order, Json& json) {
  json["command"] = order.verb();
  json["actor"] = order.actor();
  json["playbook"] = OrNull(order.playbook());
  json["playbook_file"] = OrNull(order.playbook_file());
  json["playbook_sha256"] = OrNull(order.playbook_sha256());
  json["lock_sha256"] = OrNull(order.lock_sha256());
}

Json PlaceJson(const Turn& turn) {
  return {{"host", turn.host()},
          {"kind", OrNull(turn.kind())},
          {"replica", OrNull(turn.replica())},
          {"canary", turn.canary()},
          {"wave", turn.wave() == 0 ? Json() : Json(turn.wave())}};
}

Json TurnJson(const Turn& turn) {
  Json json = PlaceJson(turn);
  json["state"] = StateOf(turn);
  json["since"] = Timestamp(turn.since() / 1000);
  json["why"] = OrNull(turn.why());
  json["changed"] = turn.changed();
  json["drained"] = turn.drained();
  json["down"] = turn.down();
  return json;
}

Json RolloutJson(const Rollout& rollout, bool live) {
  Json json = {{"id", rollout.id},
               {"state", StateOf(rollout.schedule, live)},
               {"reason", OrNull(rollout.schedule.reason())},
               {"live", live},
               {"started_at", rollout.order.started_at()}};
  AddOrder(rollout.order, json);
  json["hosts"] = ListOf(rollout.schedule.turns(), TurnJson);
  json["next"] = ListOf(ChoicesFor(rollout, live), [](const Strings& choice) -> Json {
    return {{"command", choice[0]}, {"does", choice[1]}};
  });
  return json;
}

std::string RolloutText(const Rollout& rollout, bool live) {
  std::string text = Printable(Join(StatusTable(rollout, live, Now()), "\n")) + "\n";
  const Strings choices = Columns(ChoicesFor(rollout, live));
  if (!choices.empty()) text += Format("\nnext:\n  {}\n", Join(choices, "\n  "));
  return text;
}

std::string ResultOf(const rollout::Entry& entry) {
  return entry.outcome() == v1::Report::OUTCOME_UNSPECIFIED
             ? "unknown"
             : Lower(v1::Report::Outcome_Name(entry.outcome()));
}

Json EntryJson(const rollout::Entry& entry) {
  Json json = {{"at", entry.at()},
               {"host", entry.host()},
               {"rollout", entry.rollout() == 0 ? Json() : Json(entry.rollout())}};
  AddOrder(entry.order(), json);
  const bool known = entry.outcome() != v1::Report::OUTCOME_UNSPECIFIED;
  json["from_generation"] = entry.from_generation();
  json["generation"] = known ? Json(entry.generation()) : Json();
  json["outcome"] = ResultOf(entry);
  json["error"] = OrNull(entry.error());
  return json;
}

Strings EntryRow(const rollout::Entry& entry) {
  const rollout::Order& order = entry.order();
  const bool moved = entry.outcome() != v1::Report::OUTCOME_UNSPECIFIED &&
                     entry.generation() != entry.from_generation();
  const std::string error = entry.error().substr(0, entry.error().find('\n'));
  return {
      entry.at(),
      entry.host(),
      order.actor(),
      entry.rollout() == 0 ? "" : std::to_string(entry.rollout()),
      order.verb(),
      order.playbook().empty()
          ? ""
          : Format("{} {}", order.playbook(), order.playbook_sha256().substr(0, kShortHash)),
      order.lock_sha256().substr(0, kShortHash),
      Format("{}{}", entry.from_generation(), moved ? Format(" -> {}", entry.generation()) : ""),
      Join(Split(ResultOf(entry), "_"), " ") + (error.empty() ? "" : ": " + error)};
}

}  // namespace

int PrintOutcome(const Outcome& outcome, const Console& console) {
  if (!outcome.rollout) return console.Print(outcome.reports, View::kResult);
  const Rollout& rollout = *outcome.rollout;
  std::string text = RenderText(outcome.reports, View::kResult, UsesColor(STDOUT_FILENO));
  if (rollout.IsOpen() || rollout.schedule.goal() != Schedule::FORWARD)
    text += "\n" + RolloutText(rollout, false);
  Json json = RenderJson(outcome.reports);
  json["rollout"] = RolloutJson(rollout, false);
  console.Print(text, json);
  const int status = ExitStatus(outcome.reports, View::kResult);
  return status == 0 && rollout.IsUnfinished() ? 3 : status;
}

int PrintPlan(const std::vector<HostReport>& reports, const Schedule& schedule,
              const std::string& warnings, const Console& console) {
  const std::string footer = OrderText(schedule) + warnings;
  std::vector<int> order;
  const Schedule end = Foresee(schedule, order);
  Json json = RenderJson(reports);
  json["order"] = ListOf(order, [&](int index) { return PlaceJson(end.turns(index)); });
  console.Print(RenderText(reports, View::kPlan, UsesColor(STDOUT_FILENO)) +
                    (footer.empty() ? "" : "\n" + footer),
                json);
  return ExitStatus(reports, View::kPlan);
}

void PrintRollout(const Rollout* rollout, bool live, const std::vector<uint32_t>& others,
                  const Console& console) {
  std::string text = rollout ? RolloutText(*rollout, live) : "there has been no rollout\n";
  for (const uint32_t id : others)
    text += Format("\nrollout {0} is open too: gpuform rollout status {0}\n", id);
  console.Print(text,
                {{"rollout", rollout ? RolloutJson(*rollout, live) : Json()}, {"others", others}});
}

std::string RolloutJsonText(const Rollout& rollout, bool live) {
  return RolloutJson(rollout, live).dump(-1, ' ', false, Json::error_handler_t::replace);
}

void PrintHistory(const std::vector<rollout::Entry>& entries, const Console& console) {
  std::vector<Strings> rows = {
      {"WHEN", "HOST", "WHO", "ROLLOUT", "COMMAND", "PLAYBOOK", "LOCK", "GENERATION", "RESULT"}};
  for (const rollout::Entry& entry : entries) rows.push_back(EntryRow(entry));
  console.Print(entries.empty() ? "this controller has recorded no change\n"
                                : Join(Columns(rows), "\n") + "\n",
                {{"history", ListOf(entries, EntryJson)}});
}

}  // namespace gpuform::controller
