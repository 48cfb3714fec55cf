#include "agent/planning/request_intent.h"

#include "agent/planning/request_validation.h"

namespace gpuform::agent {
namespace {

StatusOr<Intent> IntentOfRollback(const v1::Rollback& rollback, const Records& records) {
  const stored::Generation* live = records.Generation(records.node.generation());
  if (live == nullptr && !rollback.has_to()) {
    return Refused("there is nothing to roll back: the node is as gpuform found it")
        .Id(FindingId::kRollbackNone)
        .Fix("To install a stack, apply a playbook.");
  }
  const uint32_t number = rollback.has_to() ? rollback.to() : live->parent();
  const stored::Generation* earlier = records.Generation(number);
  if (earlier == nullptr && number != 0) {
    Strings numbers = {"0"};
    for (const auto& one : records.generations) numbers.push_back(std::to_string(one.number()));
    return Refused("the node has no generation {}{}", number,
                   number <= records.node.newest_generation() ? " any more" : "")
        .Id(FindingId::kRollbackNone)
        .Fix("Give --to one of {}.", Join(numbers));
  }

  // Generation 0 has no record: it has an empty stack, and no waivers.
  const stored::Generation& target =
      earlier == nullptr ? stored::Generation::default_instance() : *earlier;
  Intent intent = {.kind = Intent::Kind::kRollback,
                   .stack = target.stack(),
                   .generation = number,
                   .waivers = records.node.accept(),
                   .drift_policy = records.node.drift()};
  // Release 0.1.0 recorded no policy with a generation, so a return to one keeps the present
  // policy.
  const bool knows_policy = earlier == nullptr || earlier->has_policy();
  if (number != records.node.generation() && knows_policy) {
    intent.waivers = target.policy().accept();
    intent.drift_policy = target.policy().drift();
  }
  return intent;
}

// The toolkits, environments, units and drop-ins of a stack, each in words.
Strings DescribeParts(const v1::Stack& stack) {
  Strings parts;
  if (stack.has_driver()) parts.emplace_back("the driver's settings");
  for (const v1::Toolkit& toolkit : stack.toolkits()) parts.push_back("CUDA " + toolkit.version());
  for (const v1::Python& python : stack.python())
    parts.push_back("the environment " + python.path());
  for (const v1::Service& service : stack.services())
    parts.push_back((service.command().empty() ? "the drop-in of " : "the unit ") + service.unit());
  return parts;
}

// Tells apart two playbooks of one name: a playbook without `name` is called after its file, and
// two teams may each have a playbook.yaml. The same playbook may also come from another checkout,
// so a file from another place is refused only if it would remove something.
Status CheckSamePlaybook(const stored::Generation& live, const v1::PlanRequest& request) {
  if (request.origin().empty() || request.origin() == live.origin()) return OkStatus();
  const Strings before = DescribeParts(live.stack());
  Strings removed = before;
  std::erase_if(removed, [after = DescribeParts(request.stack())](auto& part) {
    return Contains(after, part);
  });
  // If the live stack's origin was not recorded, the two count as different playbooks only if none
  // of its environments stays.
  const auto stays = [&](const v1::Python& old) {
    return Any(request.stack().python(), [&](auto& one) { return one.path() == old.path(); });
  };
  const bool may_be_the_same = live.stack().python().empty() || Any(live.stack().python(), stays);
  if (removed.empty() || (live.origin().empty() && may_be_the_same)) return OkStatus();
  const std::string& name = live.stack().name();
  return Refused(
             "the node follows another file that is called '{}'{}, and this one would remove {}",
             name, live.origin().empty() ? "" : Format(" ({})", live.origin()), JoinSome(removed))
      .Id(FindingId::kPlaybookOther)
      .Fix("If it is the same playbook, give it `name: {}`. To move the node over, add --replace.",
           name);
}

// Refuses to move the node to another playbook, unless the request has --replace.
Status CheckPlaybook(const v1::PlanRequest& request, const Records& records) {
  const stored::Generation* live = records.Generation(records.node.generation());
  if (live == nullptr || request.replace()) return OkStatus();
  const std::string& follows = live->stack().name();
  const std::string& wanted = request.stack().name();
  if (follows == wanted) return CheckSamePlaybook(*live, request);
  // Any playbook may take over from a repair.
  if (follows.empty() || (live->stack().from_repair() && !wanted.empty())) return OkStatus();
  return Refused("the node follows the playbook '{}', not '{}'", follows, wanted)
      .Id(FindingId::kPlaybookOther)
      .Fix("To move it over, add --replace. What only '{}' names is then removed.", follows);
}

Intent::Kind KindOfChange(const v1::PlanRequest& request, bool is_new_stack) {
  // The controller sends a drift policy with every playbook, and with no repair.
  if (request.has_stack() && request.has_drift()) return Intent::Kind::kPlaybook;
  return is_new_stack && !request.stack().from_repair() ? Intent::Kind::kOtherStack
                                                        : Intent::Kind::kRepair;
}

}  // namespace

StatusOr<Intent> IntentOf(const v1::PlanRequest& request, const Records& records) {
  RETURN_IF_ERROR(CheckRequest(request));
  if (request.has_rollback()) return IntentOfRollback(request.rollback(), records);
  RETURN_IF_ERROR(CheckPlaybook(request, records));
  const bool is_new_stack =
      request.stack().SerializeAsString() != records.LiveStack().SerializeAsString();
  Intent intent = {.kind = KindOfChange(request, is_new_stack),
                   .stack = request.stack(),
                   .generation = records.node.generation(),
                   .waivers = request.accept(),
                   .drift_policy = request.has_drift() ? request.drift() : records.node.drift(),
                   .offered_contents = request.contents(),
                   .must_restart = {request.restart().begin(), request.restart().end()}};
  if (!is_new_stack) return intent;

  intent.generation = records.node.newest_generation() + 1;
  stored::Generation& generation = intent.new_generation.emplace();
  generation.set_number(intent.generation);
  generation.set_parent(records.node.generation());
  *generation.mutable_stack() = intent.stack;
  generation.set_origin(request.origin());
  return intent;
}

v1::PlanRequest RepairRequest(const v1::Stack& stack, const Records& records) {
  v1::PlanRequest request;
  *request.mutable_stack() = stack;
  *request.mutable_accept() = records.node.accept();
  return request;
}

}  // namespace gpuform::agent
