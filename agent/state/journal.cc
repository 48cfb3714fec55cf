#include "agent/state/journal.h"

#include "agent/host/boot.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

// Format 1 wrote all of its steps at once, as the switch began.
void AddStepsOfFormat1(const stored::Journal& old, stored::Journal& journal) {
  const auto add = [&](std::string_view kind, const google::protobuf::Message& record) {
    *journal.add_actions() = MakeAction(kind, record);
  };
  if (!old.restarts().empty()) {
    stored::Restarts restarts;
    *restarts.mutable_restarts() = old.restarts();
    add(kRestartStepName, restarts);
  }
  for (const stored::CacheSwap& swap : old.cache_swaps()) add(kCacheSwapStepName, swap);
  for (const stored::Carry& carry : old.carries()) add(kCarryStepName, carry);
  for (const stored::Step& step : old.steps()) add(kPathStepName, step);
  if (old.runs_ldconfig()) {
    stored::LoaderRefresh refresh;
    refresh.set_cache_sha256(old.loader_cache_sha256());
    add(kLdconfigStepName, refresh);
  }
  if (old.reloads_systemd()) add(kReloadStepName, stored::SystemdReload());
  // Format 1 did not record which packages, and the undo does not need to know.
  if (old.runs_packages()) add(kPackageStepName, stored::PackageRun());
}

}  // namespace

stored::Journal StartJournal(const std::string& actor, stored::Journal::Phase phase) {
  stored::Journal journal;
  journal.set_actor(actor);
  journal.set_started_at(Timestamp());
  journal.set_phase(phase);
  return journal;
}

stored::Action MakeAction(std::string_view kind, const google::protobuf::Message& record) {
  stored::Action action;
  action.set_kind(std::string(kind));
  action.set_record(record.SerializeAsString());
  return action;
}

bool AwaitsBoot(const Layout& layout, const stored::Journal& journal) {
  constexpr std::chrono::minutes kPatience{30};
  if (journal.phase() != stored::Journal::AWAITING_BOOT) return false;
  const stored::Continuation& asked = journal.continuation();
  const std::chrono::seconds since(BootId(layout) == asked.boot_id() ? asked.uptime_seconds() : 0);
  return Uptime() < since + kPatience;
}

stored::Journal MigrateJournal(const stored::Journal& journal) {
  if (journal.phase() != stored::Journal::PHASE_UNSPECIFIED) return journal;
  stored::Journal migrated;
  migrated.set_actor(journal.actor());
  migrated.set_started_at(journal.started_at());
  *migrated.mutable_new_trees() = journal.new_trees();
  *migrated.mutable_records() = journal.records();
  *migrated.mutable_kept_caches() = journal.kept_caches();
  AddStepsOfFormat1(journal, migrated);
  // The journal of a gc has no steps either. It is recovered as staging is: by deleting what it
  // names.
  migrated.set_phase(stored::Journal::STAGING);
  if (!migrated.actions().empty()) migrated.set_phase(stored::Journal::SWITCHING);
  if (journal.runs_packages()) migrated.set_phase(stored::Journal::PACKAGES);
  return migrated;
}

}  // namespace gpuform::agent
