#include "agent/engine/plan_preview.h"

#include "agent/applying/gc.h"
#include "agent/planning/permission.h"
#include "agent/planning/plan_report.h"
#include "agent/planning/planner.h"
#include "agent/planning/request_intent.h"
#include "agent/resources/baselines.h"
#include "agent/resources/other_gpu_users.h"
#include "agent/state/change_log.h"
#include "agent/state/node_access.h"
#include "agent/verifying/gpu_report.h"
#include "agent/verifying/status.h"
#include "agent/verifying/verifier.h"

namespace gpuform::agent {
namespace {

// If `permitted` is an error, the plan still shows what was wanted, but loses its token and so
// cannot be applied.
void AddRefusal(const Status& permitted, v1::Report& planned) {
  if (permitted.ok()) return;
  AddFailure(planned, permitted, FindingId::kNodeError);
  planned.mutable_plan()->clear_token();
}

// Whether the plan puts back files. A restart by itself does not, and nor does a migration.
bool RestoresFiles(const NodePlan& plan) {
  return plan.state.driver.change || plan.state.loader.runs_ldconfig ||
         !plan.state.packages.installs.empty() || !plan.state.packages.removals.empty() ||
         Any(plan.desired_paths,
             [](auto& desired) { return !desired.differences.empty() && !desired.is_migration; });
}

// Sets the node's state as far as it can be told without running anything.
void SetStateFromEvidence(const NodePlan& plan, const Records& records, v1::Report& report) {
  report.set_state(v1::Report::PENDING);
  if (plan.intent().generation != records.node.generation() || plan.needs.HasQuestions()) return;
  if (RestoresFiles(plan)) report.set_state(v1::Report::DRIFTED);
  if (!plan.summary.changes.empty()) return;
  const Verdict verdict = RecallEvidence(plan, records.evidence);
  if (!verdict.Passed(records.node.accept()) || verdict.had_gaps) return;
  v1::Report proved = report;
  proved.set_state(v1::Report::VERIFIED);
  proved.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
  if (records.node.generation() != 0)
    AddGpuHealth(plan.snapshot().gpus, std::nullopt, records.node.accept(), proved);
  if (proved.state() != v1::Report::VERIFIED) return;
  report.set_state(v1::Report::VERIFIED);
  // With the checks in hand a controller need not call Apply, unless there is something to save.
  const bool has_unsaved = BaselinesNeedSaving(plan) ||
                           Any(plan.trees.scans, [](auto& one) { return one.second.restamped; });
  if (!has_unsaved) report = std::move(proved);
}

// Lists all that blocks the change, with what the node's policy has against the part that is
// planned.
v1::Report RenderRefusals(NodePlan& plan) {
  plan.Require(EnforcePolicy(plan));
  v1::Report report;
  for (const Status& refusal : plan.summary.refusals)
    AddFailure(report, refusal, FindingId::kNodeError);
  return report;
}

StatusOr<v1::Report> PreviewStack(const Layout& layout, const probe::Gpus& gpus,
                                  const Records& records, const v1::PlanRequest& request) {
  ASSIGN_OR_RETURN(Intent intent, IntentOf(request, records));
  NodePlan plan = PlanWithRefusals(layout, gpus, records, std::move(intent));
  if (!plan.summary.refusals.empty()) return RenderRefusals(plan);
  v1::Report report = RenderPlan(plan);
  SetStateFromEvidence(plan, records, report);
  if (!plan.needs.HasQuestions()) {
    // The plan keeps its token, since a drain may yet free the GPUs.
    if (const Status free = CheckOtherGpuUsers(plan); !free.ok())
      AddFailure(report, free, FindingId::kGpuBusy);
    AddRefusal(EnforcePolicy(plan), report);
  }
  WarnOfBrokenPolicy(layout, report);
  return report;
}

v1::Report PreviewGc(const Layout& layout, const Records& records, const v1::Collect& request) {
  GcPlan gc = PlanGc(layout, records, request);
  AddRefusal(EnforcePolicyOnGc(layout, gc), gc.report);
  return std::move(gc.report);
}

}  // namespace

v1::Report PreviewPlan(const Layout& layout, const v1::PlanRequest& request) {
  v1::Report planned =
      ReportOnNode(layout, [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
        RETURN_IF_ERROR(ReadRecordsWhenIdle(layout, records));
        if (request.has_collect()) return PreviewGc(layout, records, request.collect());
        return PreviewStack(layout, gpus, records, request);
      });
  if (planned.state() == v1::Report::STATE_UNSPECIFIED) planned.set_state(v1::Report::PENDING);
  // Without checks the controller calls Apply, and only that marks the last change as heard.
  if (planned.last_change().unheard()) planned.clear_checks();
  if (planned.plan().busy())
    planned.mutable_plan()->set_unattended(ChangeLog::IsUnattended(layout));
  return planned;
}

}  // namespace gpuform::agent
