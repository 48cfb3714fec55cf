#include "agent/engine/planner.h"

#include "agent/engine/goals.h"
#include "agent/engine/stack_rules.h"
#include "agent/host/machine.h"
#include "agent/resources/headers.h"
#include "agent/resources/loader.h"
#include "agent/resources/toolkit.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

// Room for the state file, generated files and the loader's cache.
constexpr uint64_t kSpareBytes = 16 << 20;

Draft Begin(const Layout& layout, const Records& records, Draft::Purpose purpose) {
  return {.layout = layout,
          .purpose = purpose,
          .stack = records.LiveStack(),
          .node = records.node,
          .live_stack = records.LiveStack(),
          .trees = records.trees};
}

Status PlanResources(Draft& draft) {
  RETURN_IF_ERROR(PlanBridges(draft));
  RETURN_IF_ERROR(PlanToolkits(draft));
  RETURN_IF_ERROR(PlanLoader(draft));
  return CompareGoals(draft);
}

Status CheckSpace(const Draft& draft) {
  const v1::Plan& plan = draft.report.plan();
  if (plan.disk_bytes() == 0) return OkStatus();
  ASSIGN_OR_RETURN(const DiskSpace blobs, SpaceAt(draft.layout.Blobs()));
  ASSIGN_OR_RETURN(const DiskSpace trees, SpaceAt(draft.layout.Trees()));
  const auto check = [](const std::string& where, const DiskSpace& space,
                        uint64_t bytes) -> Status {
    if (space.free_bytes >= bytes + kSpareBytes) return OkStatus();
    return Refused("this change needs {} at {}, and only {} is free",
                   HumanBytes(bytes + kSpareBytes), where, HumanBytes(space.free_bytes))
        .Id("disk.full")
        .Fix("Free some space there, or list fewer components.");
  };
  if (blobs.device == trees.device) return check(draft.layout.store, trees, plan.disk_bytes());
  RETURN_IF_ERROR(check(draft.layout.state, blobs, plan.transfer_bytes()));
  return check(draft.layout.store, trees, plan.disk_bytes() - plan.transfer_bytes());
}

// Covers all that the user agreed to, but not the blobs: they arrive between plan and apply.
std::string Token(const Draft& draft) {
  Sha256 token;
  token.AddField(std::to_string(draft.node.changes()));
  token.AddField(draft.stack.SerializeAsString());
  for (const auto& change : draft.report.changes()) token.AddField(change.SerializeAsString());
  for (const auto& one : draft.report.plan().sonames()) token.AddField(one.SerializeAsString());
  for (const auto& step : draft.steps) token.AddField(step.SerializeAsString());
  return token.Finish();
}

Status AimAtEarlierGeneration(const Records& records, Proposal& proposal) {
  const stored::Generation* live = records.Generation(records.node.generation());
  if (live == nullptr) {
    return Refused("there is nothing to roll back: the node is as gpuform found it")
        .Id("rollback.none")
        .Fix("To install a stack, apply a playbook.");
  }
  const stored::Generation* earlier = records.Generation(live->parent());
  Draft& draft = proposal.draft;
  draft.purpose = Draft::Purpose::kRollBack;
  draft.hash_all = true;
  draft.stack = earlier == nullptr ? v1::Stack() : earlier->stack();
  draft.next_node.set_generation(live->parent());
  draft.AddChange("stack",
                  earlier == nullptr
                      ? "return to generation 0, the node as gpuform found it"
                      : Format("return to generation {} of '{}', from {}", earlier->number(),
                               draft.stack.name(), earlier->created_at()));
  return OkStatus();
}

Status AimAtStack(const Records& records, const v1::PlanRequest& request, Proposal& proposal) {
  Draft& draft = proposal.draft;
  const std::string& follows = draft.live_stack.name();
  if (!follows.empty() && follows != request.stack().name() && !request.replace()) {
    return Refused("the node follows the playbook '{}', not '{}'", follows, request.stack().name())
        .Id("playbook.other")
        .Fix("To move it over, add --replace. What only '{}' names is then removed.", follows);
  }
  draft.stack = request.stack();
  draft.next_node.set_generation(records.node.generation());
  if (draft.stack.SerializeAsString() == draft.live_stack.SerializeAsString()) return OkStatus();
  uint32_t newest = 0;
  for (const auto& generation : records.generations) newest = std::max(newest, generation.number());
  stored::Generation& generation = proposal.generation.emplace();
  generation.set_number(newest + 1);
  generation.set_parent(records.node.generation());
  *generation.mutable_stack() = draft.stack;
  draft.next_node.set_generation(generation.number());
  return OkStatus();
}

}  // namespace

StatusOr<Proposal> Propose(const Layout& layout, const Records& records,
                           const v1::PlanRequest& request) {
  RETURN_IF_ERROR(CheckRequest(request));
  Proposal proposal = {.draft = Begin(layout, records, Draft::Purpose::kApply)};
  Draft& draft = proposal.draft;
  RETURN_IF_ERROR(request.has_rollback() ? AimAtEarlierGeneration(records, proposal)
                                         : AimAtStack(records, request, proposal));
  draft.next_node.set_changes(records.node.changes() + 1);
  DescribeToolkits(draft, request.contents());
  if (!draft.report.plan().needs_contents().empty()) return proposal;

  RETURN_IF_ERROR(PlanResources(draft));
  if (draft.next_node.generation() != records.node.generation()) {
    Draft live = Begin(layout, records, Draft::Purpose::kVerify);
    DescribeToolkits(live, {});
    RETURN_IF_ERROR(PlanBridges(live));
    AddBridgeChanges(draft, live.report);
  }
  PlanLoaderCache(draft);
  if (proposal.generation && draft.report.changes().empty()) {
    draft.AddChange("stack",
                    Format("record the new stack of '{}'; no file changes", draft.stack.name()));
  }
  RETURN_IF_ERROR(CheckSpace(draft));
  draft.report.mutable_plan()->set_token(Token(draft));
  return proposal;
}

StatusOr<Draft> Observe(const Layout& layout, const Records& records, bool hash_all) {
  Draft draft = Begin(layout, records, Draft::Purpose::kVerify);
  draft.hash_all = hash_all;
  DescribeToolkits(draft, {});
  RETURN_IF_ERROR(PlanResources(draft));
  return draft;
}

}  // namespace gpuform
