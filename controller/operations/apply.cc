#include "controller/operations/apply.h"

#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/origins.h"

namespace gpuform::controller {
namespace {

// A playbook, and a fleet that has planned it. It cannot be moved, since its members refer to one
// another.
class PlannedPlaybook {
 public:
  PlannedPlaybook(const Options& options, UserInterface& user)
      : options_(options), user_(user), cache_(CacheFolder(), user.progress()), sources_(cache_) {}

  // Reads the playbook and the inventory.
  Status Load() {
    ASSIGN_OR_RETURN(loaded_, LoadPlaybook(options_, InventoryUse::kRequired));
    return OkStatus();
  }

  // After Load: connects to the hosts, resolves the lock, and has each node plan.
  Status Plan(FleetAccess intent) {
    ASSIGN_OR_RETURN(stacks_, ConnectWithinLimit(intent));
    ASSIGN_OR_RETURN(old_lock_, ReadLock(loaded_.playbook.LockPath()));
    ASSIGN_OR_RETURN(const lock::File lock, UpdatedLock(loaded_, old_lock_, options_,
                                                        fleet_->ActivePlatforms(), sources_));
    artifacts_ = std::make_unique<ArtifactProvider>(lock, options_.locked, sources_, cache_);
    fleet_->PlanStacks(stacks_, *artifacts_, options_.replace);
    return OkStatus();
  }

  // These two require that Plan has succeeded.
  Fleet& fleet() { return *fleet_; }
  RolloutCommand Command() {
    return {.verb = kApplyVerb,
            .inventory = loaded_.inventory.hosts,
            .loaded = &loaded_,
            .on_consent = [this] { return WriteLockIfChanged(); },
            .origins = [this] { return OriginsOfNeededArchives(); }};
  }

 private:
  // Connects to those of the playbook's hosts that --limit selects, and returns the stack of each.
  StatusOr<std::vector<StackSpec>> ConnectWithinLimit(FleetAccess intent) {
    ASSIGN_OR_RETURN(const std::vector<Host> limit, loaded_.inventory.Select(options_.hosts));
    std::map<std::string, const StackSpec*> stack_of;
    for (size_t i = 0; i < loaded_.hosts.size(); ++i) {
      stack_of.emplace(loaded_.hosts[i].name, &loaded_.stacks[i]);
    }
    std::vector<Host> hosts;
    std::vector<StackSpec> stacks;
    for (const Host& host : limit) {
      const auto stack = stack_of.find(host.name);
      if (stack == stack_of.end() && !loaded_.refused.contains(host.name)) continue;
      hosts.push_back(host);
      stacks.push_back(stack == stack_of.end() ? StackSpec() : *stack->second);
    }
    ASSIGN_OR_RETURN(fleet_, ConnectFleet(hosts, intent, options_, user_));
    // A host with an unresolved variable is in the fleet only to be reported with the others.
    for (Fleet::Member& member : fleet_->members()) {
      const auto refusal = loaded_.refused.find(member.host.name);
      if (member.active() && refusal != loaded_.refused.end()) {
        fleet_->Drop(member, refusal->second);
      }
    }
    return stacks;
  }

  // Planning may have added pins, for the driver and for the releases that nodes already have.
  Status WriteLockIfChanged() {
    ASSIGN_OR_RETURN(const bool written, SaveLock(loaded_, old_lock_, artifacts_->lock()));
    if (written) user_.progress().PrintLine("wrote " + loaded_.playbook.LockPath());
    return OkStatus();
  }

  std::string OriginsOfNeededArchives() const {
    OriginsBuilder builder(artifacts_->lock(), cache_);
    const auto is_new = [&](const std::string& sha256) { return !builder.Has(sha256); };
    for (const Fleet::Member& member : fleet_->members()) {
      if (member.Changes() && Any(member.report.plan().needs_blobs(), is_new))
        builder.Add(stacks_[fleet_->IndexOf(member)], member.request().stack().platform());
    }
    return builder.origins().SerializeAsString();
  }

  const Options& options_;
  UserInterface& user_;
  const Cache cache_;
  Sources sources_;
  LoadedPlaybook loaded_;
  // One for each member of the fleet.
  std::vector<StackSpec> stacks_;
  lock::File old_lock_;
  std::unique_ptr<ArtifactProvider> artifacts_;
  std::unique_ptr<Fleet> fleet_;
};

}  // namespace

StatusOr<RolloutPreview> PlanPlaybook(const Options& options, UserInterface& user) {
  PlannedPlaybook planned(options, user);
  RETURN_IF_ERROR(planned.Load());
  RETURN_IF_ERROR(planned.Plan(FleetAccess::kRead));
  return PreviewRollout(planned.fleet(), planned.Command(), options, user);
}

StatusOr<ChangeResult> ApplyPlaybook(const Options& options, UserInterface& user) {
  PlannedPlaybook planned(options, user);
  RETURN_IF_ERROR(planned.Load());
  ASSIGN_OR_RETURN(ChangeRecords records, OpenChangeRecords());
  RETURN_IF_ERROR(planned.Plan(FleetAccess::kChange));
  return RollOut(planned.fleet(), planned.Command(), records, options, user);
}

StatusOr<ChangeResult> RollBackHosts(const Options& options, UserInterface& user) {
  v1::PlanRequest request;
  v1::Rollback& rollback = *request.mutable_rollback();
  if (options.to) rollback.set_to(*options.to);
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  ASSIGN_OR_RETURN(ChangeRecords records, OpenChangeRecords());
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(hosts, FleetAccess::kChange, options, user));
  fleet->PlanSameForAll(request);
  return RollOut(*fleet, {.verb = kRollbackVerb, .inventory = inventory.hosts}, records, options,
                 user);
}

StatusOr<std::vector<HostReport>> CollectGarbage(const Options& options, UserInterface& user) {
  v1::PlanRequest request;
  request.mutable_collect()->set_keep(options.keep);
  request.mutable_collect()->set_discard_local(options.discard_local);
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(FleetAccess::kChange, options, user));
  fleet->PlanSameForAll(request);
  ASSIGN_OR_RETURN(const bool agreed, AskForConsent(*fleet, "", options, user));
  if (agreed) fleet->ApplyAtOnce();
  return fleet->Reports();
}

}  // namespace gpuform::controller
