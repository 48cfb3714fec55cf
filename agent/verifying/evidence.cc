#include "agent/verifying/evidence.h"

#include "agent/host/log.h"
#include "agent/planning/plan_report.h"
#include "agent/verifying/baseline_records.h"

namespace gpuform::agent {
namespace {

Status SavePassesAndStamps(Store& store, const NodePlan& plan, const Verdict& verdict) {
  std::vector<const stored::Tree*> restamped;
  for (const stored::Tree& tree : plan.trees.all) {
    const auto scan = plan.trees.scans.find(tree.folder());
    if (scan != plan.trees.scans.end() && scan->second.restamped) restamped.push_back(&tree);
  }
  if (restamped.empty() && !verdict.had_gaps) return OkStatus();
  return store.Atomically([&] {
    for (const stored::Tree* tree : restamped) RETURN_IF_ERROR(store.Put(*tree));
    return store.ReplaceEvidence(verdict.evidence);
  });
}

}  // namespace

v1::Report RenderVerdict(const NodePlan& plan, const Verdict& verdict) {
  v1::Report report = RenderStack(plan);
  report.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
  ExplainFailedChecks(plan.intent().waivers, report);
  return report;
}

void SaveEvidence(const NodePlan& plan, const Verdict& verdict) {
  auto store = Store::Open(plan.layout().Database());
  const Status saved = store.ok() ? SavePassesAndStamps(*store, plan, verdict) : store.status();
  if (!saved.ok()) LogWarning("cannot save evidence: " + MessageOf(saved));
  if (const Status recorded = SaveBaselines(plan, verdict); !recorded.ok())
    LogWarning("cannot save a baseline: " + MessageOf(recorded));
}

}  // namespace gpuform::agent
