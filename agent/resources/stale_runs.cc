#include "agent/resources/stale_runs.h"

#include <sys/stat.h>

#include "agent/host/systemd.h"
#include "agent/inspect/processes.h"
#include "agent/resources/drop_ins.h"
#include "agent/resources/resource.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

bool HasEnded(const stored::StaleRun& run) {
  if (run.pid() != 0 && StartTimeOf(run.pid()) != run.started()) return true;
  const auto now = QueryUnitState(run.unit());
  return now.ok() && (!now->Runs() || now->invocation != run.invocation());
}

void CheckStaleRuns(const NodePlan& plan, Checklist& list) {
  for (const stored::StaleRun& run : StaleRunsOf(plan))
    list.Add(CheckId::kServiceCurrent, run.unit(), v1::Check::UNKNOWN, DescribeStaleRun(run));
}

}  // namespace

std::vector<stored::StaleRun> StaleRunsOf(const stored::Node& node) {
  std::vector<stored::StaleRun> runs(node.stale_runs().begin(), node.stale_runs().end());
  std::erase_if(runs, HasEnded);
  return runs;
}

std::vector<stored::StaleRun> StaleRunsOf(const NodePlan& plan) {
  std::vector<stored::StaleRun> runs = StaleRunsOf(plan.snapshot().node);
  if (plan.snapshot().node.tracks_runs()) return runs;
  // Without a record, a run counts as stale if it is older than its environment's link.
  for (const v1::Service& service : plan.snapshot().live_stack.services()) {
    const v1::Python* python = EnvironmentOf(plan.snapshot().live_stack, service);
    if (!service.never_restart() || python == nullptr || python->as_found()) continue;
    const UnitState state = QueryUnitState(service.unit()).value_or(UnitState());
    struct stat link{};
    if (state.active != "active" || lstat(python->path().c_str(), &link) != 0 ||
        state.StartedAfter(link.st_mtim)) {
      continue;
    }
    stored::StaleRun& run = runs.emplace_back();
    run.set_unit(service.unit());
    run.set_invocation(state.invocation);
    run.add_reasons(kNewEnvironment);
    // No digest equals this, so no later plan counts as restoring it.
    (*run.mutable_began_with())[python->path()] = "not known";
  }
  return runs;
}

std::string DescribeStaleRun(const stored::StaleRun& run) {
  return Format("It has not been restarted since its {} changed", Join(run.reasons(), " and "));
}

void TrackRun(const NodePlan& plan, const std::string& unit, uint32_t pid, const UnitImpact& impact,
              std::vector<stored::StaleRun>& runs) {
  if (impact.replaced.empty()) return;
  auto run = std::ranges::find(runs, unit, &stored::StaleRun::unit);
  if (run == runs.end()) {
    run = runs.emplace(runs.end());
    run->set_unit(unit);
    run->set_invocation(QueryUnitState(unit).value_or(UnitState()).invocation);
    run->set_pid(pid);
    if (pid != 0) run->set_started(StartTimeOf(pid));
  }
  auto& began_with = *run->mutable_began_with();
  for (const auto& [path, was] : impact.replaced) {
    if (!began_with.contains(path)) began_with[path] = was;
  }
  for (const stored::Step& step : plan.path_steps) {
    const std::string& tree = step.before().link();
    if (impact.replaced.contains(step.path()) && tree.starts_with(plan.layout().Trees()))
      run->add_trees(tree);
  }
  for (const std::string& reason : impact.reasons) {
    if (!Contains(run->reasons(), reason)) run->add_reasons(reason);
  }
}

void DropRestoredRuns(const NodePlan& plan, std::vector<stored::StaleRun>& runs) {
  for (stored::StaleRun& run : runs) {
    auto& began_with = *run.mutable_began_with();
    const auto restore = [&](const std::string& key, const std::string& now) {
      if (began_with.contains(key) && began_with[key] == now) began_with.erase(key);
    };
    for (const stored::Step& step : plan.path_steps)
      restore(step.path(), DigestOfEntry(step.after()));
    for (const v1::Handover& one : plan.state.loader.handovers) restore(one.soname(), one.to());
  }
  std::erase_if(runs, [](auto& run) { return run.began_with().empty(); });
}

Resource StaleRunsResource() {
  return {.check = InAnyPhase<CheckStaleRuns>, .phases = {VerifyPhase::kServices}};
}

}  // namespace gpuform::agent
