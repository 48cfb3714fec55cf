#include "agent/resources/resources.h"

#include "agent/resources/baselines.h"
#include "agent/resources/driver_loads.h"
#include "agent/resources/headers.h"
#include "agent/resources/loader.h"
#include "agent/resources/packages.h"
#include "agent/resources/python.h"
#include "agent/resources/requirements.h"
#include "agent/resources/retirement.h"
#include "agent/resources/services.h"
#include "agent/resources/stale_runs.h"
#include "agent/resources/toolkit.h"

namespace gpuform::agent {
namespace {

struct Resource {
  // Null for what is only checked.
  Status (*plan)(Draft&);
  void (*check)(const Draft&, Where, Checklist&);
  std::vector<Where> stages;
};

// For checks that are the same at each of their stages.
template <void (*Check)(const Draft&, Checklist&)>
void Alike(const Draft& draft, Where /*where*/, Checklist& list) {
  Check(draft, list);
}

// Each may use what those above it have planned.
const std::vector<Resource>& Resources() {
  using enum Where;
  static const std::vector<Resource> kResources = {
      {nullptr, Alike<CheckRequirements>, {kLive}},
      {PlanPackages, Alike<CheckPackages>, {kLive}},
      {PlanBridges, CheckHeaders, {kStaged, kLive}},
      {PlanRetirements, Alike<CheckRetirements>, {kLive}},
      {PlanToolkits, CheckToolkits, {kStaged, kLive}},
      {PlanLoader, Alike<CheckLoader>, {kLive}},
      {PlanServices, Alike<CheckServiceSettings>, {kRehearsed, kLive}},
      {PlanEnvironments, CheckEnvironments, {kRehearsed, kLive}},
      {PlanBaselines, Alike<CheckBaselines>, {kLive}},
      {nullptr, CheckDriverLoads, {kStaged, kRehearsed, kLive}},
      {nullptr, Alike<CheckServiceHealth>, {kServices}},
      {nullptr, Alike<CheckStaleRuns>, {kServices}},
  };
  return kResources;
}

}  // namespace

Status AddGoals(Draft& draft) {
  for (const Resource& resource : Resources()) {
    if (resource.plan != nullptr) RETURN_IF_ERROR(resource.plan(draft));
  }
  return OkStatus();
}

void AddChecks(const Draft& draft, Where where, Checklist& list) {
  for (const Resource& resource : Resources()) {
    if (Contains(resource.stages, where)) resource.check(draft, where, list);
  }
}

}  // namespace gpuform::agent
