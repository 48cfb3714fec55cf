#include "agent/engine/planner.h"

#include <sys/statvfs.h>

#include "agent/engine/goals.h"
#include "agent/engine/permission.h"
#include "agent/engine/stack_rules.h"
#include "agent/host/file_system.h"
#include "agent/host/mounts.h"
#include "agent/resources/carries.h"
#include "agent/resources/headers.h"
#include "agent/resources/loader.h"
#include "agent/resources/packages.h"
#include "agent/resources/python.h"
#include "agent/resources/requirements.h"
#include "agent/resources/resources.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Room for the state file, generated files, the loader's cache and the recovery agent.
constexpr uint64_t kSpareBytes = 48 << 20;

Draft Begin(const Layout& layout, const probe::Gpus& gpus, const Records& records,
            Draft::Purpose purpose) {
  Draft draft = {.layout = layout,
                 .purpose = purpose,
                 .stack = records.LiveStack(),
                 .node = records.node,
                 .live_stack = records.LiveStack(),
                 .trees = records.trees,
                 .gpus = gpus,
                 .package_manager = PackageManager::Detect(layout)};
  *draft.next_node.mutable_drift() = records.node.drift();
  return draft;
}

Status PlanResources(Draft& draft) {
  RETURN_IF_ERROR(AddGoals(draft));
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

// Else the change would find that out only after it had stopped the services.
Status CheckWritable(const Draft& draft) {
  Strings folders;
  if (draft.report.plan().disk_bytes() != 0) folders.push_back(draft.layout.Trees());
  for (const stored::Step& step : draft.steps) AddOnce(folders, Parent(step.path()));
  for (std::string& folder : folders) {
    while (!IsFolder(folder) && folder != Parent(folder)) folder = Parent(folder);
    struct statvfs mount{};
    if (statvfs(folder.c_str(), &mount) != 0 || (mount.f_flag & ST_RDONLY) == 0) continue;
    return Refused("this change writes in {}, which is mounted read-only", folder)
        .Id("disk.readonly")
        .Fix("Mount it read-write. If no one made it so, look for disk errors in `dmesg`.");
  }
  return OkStatus();
}

// One host's switch would be every host's, outside any plan or budget, and its links would lead
// into trees that only this host has. Giving such a path back does no such harm.
Status CheckNotShared(const Draft& draft) {
  if (draft.purpose != Draft::Purpose::kApply) return OkStatus();
  Strings folders;
  for (const stored::Step& step : draft.steps) {
    const auto is_wanted = [&](auto& owned) { return owned.path() == step.path(); };
    if (Contains(folders, Parent(step.path())) || !Any(draft.next_node.owned(), is_wanted))
      continue;
    const std::string sharing =
        SharingOf(folders.emplace_back(Parent(step.path())), draft.layout.state);
    if (sharing.empty()) continue;
    return Refused("{} is on {}, so changing it here would change it for other hosts too",
                   step.path(), sharing)
        .Id("path.shared")
        .Fix(
            "Give it a `path` on this host's own disk, and point the units there. Or leave it as "
            "it is, with `as_found`.");
  }
  return OkStatus();
}

// Covers all that the user agreed to, but not the blobs: they arrive between plan and apply.
std::string Token(const Draft& draft) {
  Sha256 token;
  token.AddField(std::to_string(draft.node.changes()));
  token.AddField(draft.stack.SerializeAsString());
  for (const auto& change : draft.report.changes()) token.AddField(change.SerializeAsString());
  for (const auto& one : draft.report.plan().sonames()) token.AddField(one.SerializeAsString());
  for (const std::string& loss : draft.report.plan().losses()) token.AddField(loss);
  for (const auto& step : draft.steps) token.AddField(step.SerializeAsString());
  return token.Finish();
}

std::string Listing(const stored::Node& node) {
  Strings waivers;
  for (const v1::Waiver& one : node.accept()) {
    waivers.push_back(Format("{}{} ({})", one.id(),
                             one.subject().empty() ? "" : " for " + one.subject(), one.reason()));
  }
  return Join(waivers);
}

std::string InWords(const v1::DriftPolicy& policy) {
  if (!policy.repair()) return "only report drift";
  return Format("repair drift by itself, {} restarts", policy.restart() ? "with" : "without");
}

// The first stack of a node, and one that only says what is there.
bool IsAdoption(const Draft& draft) {
  return (draft.node.generation() == 0 || draft.live_stack.from_repair()) &&
         KeepsAsFound(draft.stack);
}

Status AimAtEarlierGeneration(const Records& records, const v1::Rollback& rollback,
                              Proposal& proposal) {
  const stored::Generation* live = records.Generation(records.node.generation());
  if (live == nullptr && !rollback.has_to()) {
    return Refused("there is nothing to roll back: the node is as gpuform found it")
        .Id("rollback.none")
        .Fix("To install a stack, apply a playbook.");
  }
  const uint32_t number = rollback.has_to() ? rollback.to() : live->parent();
  const stored::Generation* earlier = records.Generation(number);
  if (earlier == nullptr && number != 0) {
    Strings numbers = {"0"};
    for (const auto& one : records.generations) numbers.push_back(std::to_string(one.number()));
    return Refused("the node has no generation {}{}", number,
                   number <= records.node.newest_generation() ? " any more" : "")
        .Id("rollback.none")
        .Fix("Give --to one of {}.", Join(numbers));
  }
  Draft& draft = proposal.draft;
  draft.purpose = Draft::Purpose::kRollBack;
  *draft.next_node.mutable_accept() = records.node.accept();
  draft.stack = earlier == nullptr ? v1::Stack() : earlier->stack();
  draft.next_node.set_generation(number);
  if (number == records.node.generation()) return OkStatus();
  if (earlier == nullptr || earlier->has_policy()) {
    const auto& policy =
        (earlier == nullptr ? stored::Generation::default_instance() : *earlier).policy();
    *draft.next_node.mutable_accept() = policy.accept();
    *draft.next_node.mutable_drift() = policy.drift();
  }
  draft.AddChange("stack",
                  earlier == nullptr
                      ? "return to generation 0, the node as gpuform found it"
                      : Format("return to generation {} of '{}', from {}", earlier->number(),
                               draft.stack.name(), earlier->created_at()));
  return OkStatus();
}

// What a stack has, each in words.
Strings PartsOf(const v1::Stack& stack) {
  Strings parts;
  for (const v1::Toolkit& toolkit : stack.toolkits()) parts.push_back("CUDA " + toolkit.version());
  for (const v1::Python& python : stack.python())
    parts.push_back("the environment " + python.path());
  for (const v1::Service& service : stack.services())
    parts.push_back("the drop-in of " + service.unit());
  return parts;
}

// A playbook with no `name` is called after its file, and two teams may each have a playbook.yaml.
// A copy of the same file in another checkout is no other playbook, so only a removal is refused.
Status CheckSamePlaybook(const stored::Generation& live, const v1::PlanRequest& request) {
  if (request.origin().empty() || request.origin() == live.origin()) return OkStatus();
  const Strings before = PartsOf(live.stack());
  Strings removed = before;
  std::erase_if(removed,
                [after = PartsOf(request.stack())](auto& part) { return Contains(after, part); });
  // Where the other file's place is not known, only a stack with none of its environments is alien.
  const auto stays = [&](const v1::Python& old) {
    return Any(request.stack().python(), [&](auto& one) { return one.path() == old.path(); });
  };
  const bool may_be_the_same = live.stack().python().empty() || Any(live.stack().python(), stays);
  if (removed.empty() || (live.origin().empty() && may_be_the_same)) return OkStatus();
  const std::string& name = live.stack().name();
  return Refused(
             "the node follows another file that is called '{}'{}, and this one would remove {}",
             name, live.origin().empty() ? "" : Format(" ({})", live.origin()), JoinSome(removed))
      .Id("playbook.other")
      .Fix("If it is the same playbook, give it `name: {}`. To move the node over, add --replace.",
           name);
}

Status AimAtStack(const Records& records, const v1::PlanRequest& request, Proposal& proposal) {
  Draft& draft = proposal.draft;
  const std::string& follows = draft.live_stack.name();
  if (!follows.empty() && follows != request.stack().name() && !request.replace() &&
      !(draft.live_stack.from_repair() && !request.stack().name().empty())) {
    return Refused("the node follows the playbook '{}', not '{}'", follows, request.stack().name())
        .Id("playbook.other")
        .Fix("To move it over, add --replace. What only '{}' names is then removed.", follows);
  }
  if (const stored::Generation* live = records.Generation(records.node.generation());
      live != nullptr && follows == request.stack().name() && !request.replace()) {
    RETURN_IF_ERROR(CheckSamePlaybook(*live, request));
  }
  draft.stack = request.stack();
  draft.must_restart.assign(request.restart().begin(), request.restart().end());
  *draft.next_node.mutable_accept() = request.accept();
  if (request.has_drift()) *draft.next_node.mutable_drift() = request.drift();
  draft.next_node.set_generation(records.node.generation());
  if (draft.stack.SerializeAsString() == draft.live_stack.SerializeAsString()) return OkStatus();
  stored::Generation& generation = proposal.generation.emplace();
  generation.set_number(records.node.newest_generation() + 1);
  generation.set_parent(records.node.generation());
  *generation.mutable_stack() = draft.stack;
  generation.set_origin(request.origin());
  draft.next_node.set_generation(generation.number());
  return OkStatus();
}

}  // namespace

StatusOr<Proposal> Propose(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                           const v1::PlanRequest& request) {
  ASSIGN_OR_RETURN(Proposal proposal, Sketch(layout, gpus, records, request));
  RETURN_IF_ERROR(Permit(proposal));
  return proposal;
}

StatusOr<Proposal> Sketch(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                          const v1::PlanRequest& request, Draft::Restarts may_restart) {
  RETURN_IF_ERROR(CheckRequest(request));
  Proposal proposal = {.draft = Begin(layout, gpus, records, Draft::Purpose::kApply)};
  Draft& draft = proposal.draft;
  draft.may_restart = may_restart;
  RETURN_IF_ERROR(request.has_rollback()
                      ? AimAtEarlierGeneration(records, request.rollback(), proposal)
                      : AimAtStack(records, request, proposal));
  // The controller sends a drift policy with every playbook, and with no repair.
  draft.accepts_drift = request.has_stack() && request.has_drift();
  draft.restores = !draft.accepts_drift && (!proposal.generation || draft.stack.from_repair());
  draft.next_node.set_changes(records.node.changes() + 1);
  draft.next_node.set_newest_generation(
      std::max(records.node.newest_generation(), draft.next_node.generation()));
  if (!request.has_rollback() && !draft.stack.from_repair())
    RETURN_IF_ERROR(RequireHardware(draft));
  RETURN_IF_ERROR(DescribeToolkits(draft, request.contents()));
  const v1::Plan& plan = draft.report.plan();
  if (!plan.needs_contents().empty() || !plan.needs_release().empty()) {
    if (!request.has_rollback()) return proposal;
    return Refused("that generation's toolkits can no longer be completed from what the node has")
        .Id("artifact.missing")
        .Fix("Apply its playbook again, with `source: apt` for a toolkit that was packaged.");
  }

  RETURN_IF_ERROR(PlanResources(draft));
  if (draft.next_node.generation() != records.node.generation()) {
    Draft live = Begin(layout, gpus, records, Draft::Purpose::kVerify);
    RETURN_IF_ERROR(DescribeToolkits(live, {}));
    RETURN_IF_ERROR(PlanBridges(live));
    AddBridgeChanges(draft, live.report);
  }
  RETURN_IF_ERROR(PlanLoaderCache(draft));
  RETURN_IF_ERROR(CheckNotShared(draft));
  RETURN_IF_ERROR(PlanCarries(draft));
  RETURN_IF_ERROR(PlanRestarts(draft));
  if (Listing(draft.next_node) != Listing(records.node)) {
    draft.AddChange("stack", draft.next_node.accept().empty()
                                 ? "waive no finding any more"
                                 : "waive " + Listing(draft.next_node));
  }
  if (InWords(draft.next_node.drift()) != InWords(records.node.drift()))
    draft.AddChange("stack", InWords(draft.next_node.drift()));
  if (proposal.generation && draft.report.changes().empty() && !IsAdoption(draft)) {
    draft.AddChange("stack",
                    Format("record the new stack of '{}'; no file changes", draft.stack.name()));
  }
  RETURN_IF_ERROR(CheckWritable(draft));
  RETURN_IF_ERROR(CheckSpace(draft));
  draft.report.mutable_plan()->set_token(Token(draft));
  return proposal;
}

StatusOr<Draft> Observe(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                        bool hash_all) {
  Draft draft = Begin(layout, gpus, records, Draft::Purpose::kVerify);
  draft.hash_all = hash_all;
  *draft.next_node.mutable_accept() = records.node.accept();
  draft.next_node.set_generation(records.node.generation());
  RETURN_IF_ERROR(DescribeToolkits(draft, {}));
  RETURN_IF_ERROR(PlanResources(draft));
  return draft;
}

}  // namespace gpuform::agent
