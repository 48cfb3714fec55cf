#include "agent/planning/planner.h"

#include "agent/planning/node_policy.h"
#include "agent/planning/permission.h"
#include "agent/planning/preflight.h"
#include "agent/planning/request_intent.h"
#include "agent/resources/live_paths.h"
#include "agent/resources/resource.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Calls one hook of each resource.
Status CallResources(Status (*Resource::*hook)(NodePlan&), NodePlan& plan) {
  for (const Resource& resource : Resources()) {
    if (resource.*hook != nullptr) RETURN_IF_ERROR((resource.*hook)(plan));
  }
  return OkStatus();
}

// After a resource has failed, or asked the controller a question, only those that plan alone go
// on.
void PlanResources(NodePlan& plan) {
  bool is_incomplete = false;
  for (const Resource& resource : Resources()) {
    if (resource.plan == nullptr || (is_incomplete && !resource.plans_alone)) continue;
    const bool has_planned = plan.Require(resource.plan(plan)) && !plan.needs.HasQuestions();
    is_incomplete |= !has_planned && !resource.plans_alone;
  }
}

// Tells the resources which of their optional means the node's policy leaves open.
void AddPolicyToIntent(const Layout& layout, Intent& intent) {
  const auto policy = NodePolicy::Load(layout);
  if (!policy.ok()) return;
  intent.wants_useful_packages = intent.kind == Intent::Kind::kPlaybook && intent.new_generation &&
                                 policy->CheckPackage("", "").ok();
  intent.may_reboot = policy->AllowsReboot();
}

void AddRollbackLine(const Records& records, NodePlan& plan) {
  if (plan.intent().generation == records.node.generation()) return;
  const stored::Generation* earlier = records.Generation(plan.intent().generation);
  plan.AddChange(kStackResource,
                 earlier == nullptr
                     ? "return to generation 0, the node as gpuform found it"
                     : Format("return to generation {} of '{}', from {}", earlier->number(),
                              plan.stack().name(), earlier->created_at()));
}

std::string DescribeWaivers(const stored::Node& node) {
  Strings waivers;
  for (const v1::Waiver& one : node.accept()) {
    waivers.push_back(Format("{}{} ({})", one.id(),
                             one.subject().empty() ? "" : " for " + one.subject(), one.reason()));
  }
  return Join(waivers);
}

std::string DescribeDriftPolicy(const v1::DriftPolicy& policy) {
  if (!policy.repair()) return "only report drift";
  return Format("repair drift by itself, {} restarts", policy.restart() ? "with" : "without");
}

bool HaveSameWaivers(const stored::Node& a, const stored::Node& b) {
  return std::ranges::equal(a.accept(), b.accept(), [](const v1::Waiver& x, const v1::Waiver& y) {
    return x.id() == y.id() && x.subject() == y.subject() && x.reason() == y.reason();
  });
}

// `restart` means nothing without `repair`.
bool HaveSameEffect(const v1::DriftPolicy& a, const v1::DriftPolicy& b) {
  return a.repair() == b.repair() && (!a.repair() || a.restart() == b.restart());
}

// Whether this is the node's first playbook, and only describes what is there already.
bool IsAdoption(const NodePlan& plan) {
  return (plan.snapshot().node.generation() == 0 || plan.snapshot().live_stack.from_repair()) &&
         KeepsAsFound(plan.stack());
}

// Adds the lines for what changes only in the node's records.
void AddRecordLines(NodePlan& plan) {
  const stored::Node& now = plan.snapshot().node;
  const stored::Node& next = plan.next_node;
  if (!HaveSameWaivers(next, now))
    plan.AddChange(kStackResource,
                   next.accept().empty() ? "remove all waivers" : "waive " + DescribeWaivers(next));
  if (!HaveSameEffect(next.drift(), now.drift()))
    plan.AddChange(kStackResource, DescribeDriftPolicy(next.drift()));
  if (plan.intent().new_generation && plan.summary.changes.empty() && !IsAdoption(plan))
    plan.AddChange(kStackResource,
                   Format("record the new stack of '{}'; no file changes", plan.stack().name()));
}

// A digest of all that the user agrees to, by which an apply notices that its plan is out of date.
// It leaves out the missing blobs, since they arrive between the plan and the apply.
std::string PlanToken(const NodePlan& plan) {
  Sha256 token;
  token.AddField(std::to_string(plan.snapshot().node.changes()));
  token.AddField(plan.stack().SerializeAsString());
  for (const auto& change : plan.summary.changes) token.AddField(change.SerializeAsString());
  for (const auto& one : plan.state.loader.handovers) token.AddField(one.SerializeAsString());
  for (const std::string& loss : plan.summary.losses) token.AddField(loss);
  for (const auto& step : plan.path_steps) token.AddField(step.SerializeAsString());
  for (const auto& step : plan.steps) token.AddField(step.SerializeAsString());
  return token.Finish();
}

}  // namespace

NodePlan PlanWithRefusals(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                          Intent intent) {
  AddPolicyToIntent(layout, intent);
  NodePlan plan(std::make_shared<NodeSnapshot>(layout, gpus, records), std::move(intent),
                records.trees);
  if (plan.intent().IsRollback()) AddRollbackLine(records, plan);
  PlanResources(plan);
  if (plan.needs.HasQuestions() && plan.intent().IsRollback()) {
    plan.Require(
        Refused("that generation's toolkits can no longer be completed from what the node has")
            .Id(FindingId::kArtifactMissing)
            .Fix("Apply its playbook again, with `source: apt` for a toolkit that was packaged."));
  }
  const auto is_whole = [&] { return plan.summary.refusals.empty() && !plan.needs.HasQuestions(); };
  if (is_whole()) plan.Require(ComparePaths(plan));
  if (is_whole()) plan.Require(CallResources(&Resource::plan_effects, plan));
  if (is_whole()) AddRecordLines(plan);
  // What an incomplete plan needs of the disks is a lower bound.
  if (is_whole() || !plan.summary.refusals.empty()) plan.Require(CheckDisks(plan));
  if (is_whole()) plan.summary.token = PlanToken(plan);
  return plan;
}

StatusOr<NodePlan> BuildPlan(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                             Intent intent) {
  NodePlan plan = PlanWithRefusals(layout, gpus, records, std::move(intent));
  if (!plan.summary.refusals.empty()) return plan.summary.refusals.front();
  return plan;
}

StatusOr<NodePlan> PlanChange(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                              const v1::PlanRequest& request) {
  ASSIGN_OR_RETURN(Intent intent, IntentOf(request, records));
  ASSIGN_OR_RETURN(NodePlan plan, BuildPlan(layout, gpus, records, std::move(intent)));
  RETURN_IF_ERROR(EnforcePolicy(plan));
  return plan;
}

StatusOr<NodePlan> ObserveLiveStack(const Layout& layout, const probe::Gpus& gpus,
                                    const Records& records, bool hash_all) {
  const auto snapshot = std::make_shared<NodeSnapshot>(layout, gpus, records);
  NodePlan plan(snapshot, Intent::Observe(*snapshot, hash_all), records.trees);
  RETURN_IF_ERROR(CallResources(&Resource::observe, plan));
  RETURN_IF_ERROR(ComparePaths(plan));
  return plan;
}

}  // namespace gpuform::agent
