// Services: the operator's own units, each with a drop-in of gpuform's.
#pragma once

#include "agent/resources/draft.h"

namespace gpuform::agent {

// Reads the unit. For `drop_in`, see facts::Job.
StatusOr<facts::Subject> SurveyService(const v1::Service& spec,
                                       const std::optional<facts::Job::DropIn>& drop_in = {});
// The unit as systemd would start it now. It is read again only if the draft changes something.
StatusOr<facts::Subject> UnitNow(const Draft& draft, const v1::Service& spec);

// Adds the drop-ins. Call it before the environments are planned.
Status PlanServices(Draft& draft);
// Decides which units the draft's steps affect, and which caches they outdate. Call it last.
Status PlanRestarts(Draft& draft);
// Decides that again just before the switch, since units start and stop while a change is staged.
// Refuses if it would restart more than was planned.
Status ReplanRestarts(Draft& draft);
// Its part for the caches of one service whose stack changes.
void PlanCaches(Draft& draft, const ServiceDraft& service);

// Refuses if a process on the GPUs belongs to no managed unit, or a reload would take the GPUs
// from containers.
Status CheckBystanders(const Draft& draft, const probe::Gpus& gpus);

// Whether each unit really gets what its drop-in sets, and runs its environment's interpreter.
void CheckServiceSettings(const Draft& draft, Checklist& list);
// Whether each runs, is ready, and answers its smoke request.
void CheckServiceHealth(const Draft& draft, Checklist& list);

// Stands for all of a stack that decides what a unit compiles. "0" for a unit that it lacks.
std::string CacheKeyOf(const v1::Stack& stack, const std::string& unit);

}  // namespace gpuform::agent
