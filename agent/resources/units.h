// The units that gpuform writes and enables, for the services that have a `command`. They are live
// paths like any other, so the operator's unit of the same name is set aside, and comes back.
#pragma once

#include <optional>

#include "agent/resources/node_plan.h"
#include "agent/resources/unit_text.h"

namespace gpuform::agent {

// A link to this hides the unit or the drop-in of its name, in whichever folder that is.
inline constexpr char kMask[] = "/dev/null";

inline bool HasCommand(const v1::Service& spec) { return !spec.command().empty(); }
// Whether `stack` has gpuform write the unit.
bool WritesUnit(const v1::Stack& stack, const std::string& unit);
// Whether gpuform wrote the unit, and the plan takes that away. One that the operator has rewritten
// stays, and counts as theirs.
bool GivesUpUnit(const NodePlan& plan, const std::string& unit);
// Whether `owned` belongs to a unit that the operator has rewritten: its file, the link that
// enables it, or a mask that keeps the drop-ins of an earlier unit from it.
bool BelongsToRewrittenUnit(const NodePlan& plan, const stored::Owned& owned);
// Whether `owned` is a link by which gpuform masks a drop-in.
bool IsMask(const stored::Owned& owned);
// Whether the plan writes a unit that gpuform has not written so far.
bool TakesOverUnit(const NodePlan& plan, const std::string& unit);

std::string OwnUnitFileOf(const Layout& layout, const std::string& unit);
// The unit that one of the service resource's live paths belongs to.
std::string UnitOfPath(const std::string& path);
// Whether the path is the unit's file or one of its drop-ins, which systemd reads on a reload.
bool IsUnitDefinition(const Layout& layout, const std::string& unit, const std::string& path);

// What is known of the unit that gpuform's own has replaced. Unset if it replaced none.
std::optional<ReplacedUnit> ReplacedUnitOf(const NodePlan& plan, const std::string& unit);
// Whether there will be a unit of that name once gpuform's is gone.
bool HasOperatorsUnit(const NodePlan& plan, const std::string& unit);
// Whether the plan stops the unit and starts nothing in its place.
bool StopsForGood(const NodePlan& plan, const std::string& unit);

// The user, variables and command that a service with a `command` will have. It stands in for a
// unit that cannot be read yet.
facts::Subject PlannedSubject(const NodePlan& plan, const ServiceState& service);

// The port at which the entry says that the service answers, or 0.
uint32_t PortOfService(const v1::Service& spec);

// The user that a service which stays will run as.
uint32_t PlannedUid(const NodePlan& plan, const ServiceState& service);

// Refuses a stack that names users or groups which the node lacks, and names them all.
Status RequireAccounts(const v1::Stack& stack);

// Adds the unit's file, the link that enables it, and the masks for the drop-ins that are set
// aside. Call it after AddDropIn.
void AddOwnUnit(NodePlan& plan, const ServiceState& service);

}  // namespace gpuform::agent
