// The commands that take a playbook.
#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/lock_view.h"
#include "controller/cli/rollout_view.h"
#include "controller/cli/stack_view.h"
#include "controller/operations/apply.h"
#include "controller/operations/lock.h"
#include "controller/operations/workspace.h"
#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// The exit status of `plan --check` when an apply would change something.
constexpr int kChangesPending = 4;

StatusOr<int> RunPlanExplain(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const HostStack resolved,
                   ResolveStack(options, Cache(CacheFolder(), console.progress())));
  const Json shown = {{"host", resolved.host.name},
                      {"groups", resolved.host.groups},
                      {"playbook", resolved.playbook},
                      {"stack", StackJson(resolved.stack)}};
  console.Print(Printable(AsYaml(shown)), shown);
  return 0;
}

}  // namespace

StatusOr<int> RunValidate(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const LoadedPlaybook loaded, LoadPlaybook(options, InventoryUse::kOptional));
  RETURN_IF_ERROR(ReadLock(loaded.playbook.LockPath()).status());
  console.Print(
      Printable(Format("{} is valid{}\n", options.playbook,
                       loaded.hosts.empty() ? "" : " for " + Count(loaded.hosts.size(), "host"))),
      {{"valid", true}, {"name", loaded.playbook.name()}});
  return 0;
}

StatusOr<int> RunLock(const Options& options, Console& console) {
  const Cache cache(CacheFolder(), console.progress());
  std::string python_text;
  Json python;
  const auto summarize_python = [&](const LockedPlaybook& unsaved) {
    ASSIGN_OR_RETURN(python, SummarizePython(unsaved.lock, unsaved.loaded.stacks, unsaved.needed,
                                             cache, python_text));
    return OkStatus();
  };
  ASSIGN_OR_RETURN(const LockedPlaybook locked, LockPlaybook(options, cache, summarize_python));

  std::string text;
  const Json drivers = SummarizeDrivers(locked.lock, text);
  const Json toolkits = SummarizeToolkits(locked.lock, text);
  const std::string path = locked.loaded.playbook.LockPath();
  text += python_text;
  for (const std::string& note : locked.notes) text += note + "\n";
  text += locked.written ? Format("wrote {}\n", path) : Format("{} is up to date\n", path);
  console.Print(Printable(text), {{"lock", path},
                                  {"changed", locked.written},
                                  {"drivers", drivers},
                                  {"toolkits", toolkits},
                                  {"python", python},
                                  {"notes", locked.notes}});
  return 0;
}

StatusOr<int> RunPlan(const Options& options, Console& console) {
  if (!options.explain.empty()) return RunPlanExplain(options, console);
  ASSIGN_OR_RETURN(const RolloutPreview preview, PlanPlaybook(options, console));
  const int status = PrintPreview(preview, console);
  return status == 0 && options.check && preview.has_changes ? kChangesPending : status;
}

StatusOr<int> RunApply(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const ChangeResult result, ApplyPlaybook(options, console));
  return PrintChangeResult(result, console);
}

}  // namespace gpuform::controller
