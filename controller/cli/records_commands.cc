// `gpuform records`.
#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/operations/records.h"

namespace gpuform::controller {
namespace {

constexpr uint64_t kMaxDaysToKeep = 36500;

// The unit is required, so that nobody takes the number for months.
StatusOr<std::optional<std::chrono::seconds>> ParseRetention(const std::string& text) {
  if (text == "forever") return std::optional<std::chrono::seconds>();
  const uint64_t days =
      text.ends_with('d') ? ParseNumber(text.substr(0, text.size() - 1)).value_or(0) : 0;
  if (days == 0 || days > kMaxDaysToKeep) {
    return Invalid("expected a time from 1d to {}d, or `forever`, not '{}'", kMaxDaysToKeep,
                   Printable(text));
  }
  return std::optional<std::chrono::seconds>(std::chrono::days(days));
}

int64_t DaysIn(std::chrono::seconds time) {
  return std::chrono::floor<std::chrono::days>(time).count();
}

std::string RetentionText(std::optional<std::chrono::seconds> retention) {
  return retention ? "for " + Count(DaysIn(*retention), "day") : "for ever";
}

Json RetentionJson(std::optional<std::chrono::seconds> retention) {
  return retention ? Json(DaysIn(*retention)) : Json();
}

std::string RolloutNumbers(const std::vector<uint32_t>& ids) {
  Strings numbers;
  for (const uint32_t id : ids) numbers.push_back(std::to_string(id));
  return numbers.empty() ? "none" : Join(numbers);
}

}  // namespace

StatusOr<int> RunRecordsShow(const Options& /*options*/, Console& console) {
  ASSIGN_OR_RETURN(const RecordsInfo info, ReadRecordsInfo());
  std::string text =
      Format("records   {}\nid        {}\nhistory   kept {}\nopen      {}\n", info.mark.place(),
             info.mark.id(), RetentionText(info.retention), RolloutNumbers(info.open_rollouts));
  if (!info.imported_ids.empty()) text += Format("imported  {}\n", Join(info.imported_ids));
  if (!info.key.ok()) {
    text += Format("key       missing, so this controller can only watch and pause. {}\n",
                   FixOf(info.key));
  }
  console.Print(Printable(text), {{"records",
                                   {{"place", info.mark.place()},
                                    {"id", info.mark.id()},
                                    {"shared", info.mark.shared()},
                                    {"keep_days", RetentionJson(info.retention)},
                                    {"open_rollouts", info.open_rollouts},
                                    {"imported", info.imported_ids},
                                    {"can_change", info.key.ok()}}}});
  return 0;
}

StatusOr<int> RunRecordsImport(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const ImportResult result, ImportRecords(options.records.folder));
  std::string text = Format("copied {}, {} of history and {} from {} to {}\n",
                            Count(result.rollouts.rollouts.size(), "rollout"),
                            Count(result.rollouts.history_lines, "line"),
                            Count(result.events, "event"), result.folder, result.place);
  Json rollouts = Json::array();
  for (const auto& [old_id, id] : result.rollouts.rollouts) {
    const bool open = Contains(result.open_rollouts, id);
    rollouts.push_back({{"from", old_id}, {"id", id}, {"open", open}});
    if (open) text += Format("rollout {} is unfinished, and is rollout {} there\n", old_id, id);
  }
  console.Print(Printable(text), {{"imported",
                                   {{"rollouts", rollouts},
                                    {"history", result.rollouts.history_lines},
                                    {"events", result.events}}}});
  return 0;
}

StatusOr<int> RunRecordsKeep(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto retention, ParseRetention(options.records.keep));
  ASSIGN_OR_RETURN(const RolloutStore::Pruned pruned, KeepRecords(retention, console));
  console.Print(Format("the history is kept {}; deleted {} and {}\n", RetentionText(retention),
                       Count(pruned.rollouts, "rollout"), Count(pruned.history_lines, "line")),
                {{"keep_days", RetentionJson(retention)},
                 {"deleted", {{"rollouts", pruned.rollouts}, {"history", pruned.history_lines}}}});
  return 0;
}

}  // namespace gpuform::controller
