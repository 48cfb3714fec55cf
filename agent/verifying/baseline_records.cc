#include "agent/verifying/baseline_records.h"

#include "agent/host/file_system.h"
#include "agent/host/log.h"
#include "agent/planning/planner.h"
#include "agent/resources/baselines.h"
#include "agent/state/baseline_store.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// A baseline that is not on the disk yet.
struct NewBaseline {
  baseline::Item item;
  std::optional<baseline::FileList> list;
  baseline::FileStates states;
};

// Files by their paths, each with its stamp.
using StampedFiles = std::map<std::string, std::pair<baseline::FileList::File, uint64_t>>;

// Has a sandboxed child list and hash the part's files, a page at a time. `old_list` is the
// serialized list of its last baseline.
StatusOr<StampedFiles> ListFilesNow(const ForeignPart& part, const std::string& old_list) {
  baseline::Job job;
  job.set_root(part.now.root());
  job.set_is_environment(part.kind == ForeignPart::Kind::kEnvironment);
  job.set_records(true);
  job.set_list(old_list);
  *job.mutable_states() = part.states;
  StampedFiles files;
  while (true) {
    ASSIGN_OR_RETURN(const baseline::Answer answer, RunBaselineJob(job));
    const int count = std::min(answer.list().files_size(), answer.states().stamps_size());
    for (int i = 0; i < count; ++i)
      files[answer.list().files(i).path()] = {answer.list().files(i), answer.states().stamps(i)};
    if (!answer.has_more() || files.empty() || files.rbegin()->first == job.after()) return files;
    job.set_after(files.rbegin()->first);
  }
}

// Records the part as it is now, but for the absolute `paths_to_keep`, which stay as they were.
StatusOr<NewBaseline> RecordPart(const NodePlan& plan, const ForeignPart& part,
                                 const Strings& paths_to_keep = {}) {
  NewBaseline result = {part.now};
  if (!part.HasFiles()) return result;
  const std::string old_bytes =
      part.recorded
          ? BaselineStore(plan.layout()).ReadList(part.recorded->list_sha256()).value_or("")
          : "";
  ASSIGN_OR_RETURN(StampedFiles files, ListFilesNow(part, old_bytes));
  for (const std::string& path : OwnPathsIn(plan, part)) files.erase(path);
  std::set<std::string> kept;
  for (const std::string& path : paths_to_keep)
    kept.insert(path.substr(part.now.root().size() + 1));
  for (const std::string& path : kept) files.erase(path);
  if (baseline::FileList old; !kept.empty() && old.ParseFromString(old_bytes)) {
    for (const baseline::FileList::File& file : old.files()) {
      if (kept.contains(file.path())) files[file.path()] = {file, 0};
    }
  }
  result.list.emplace().set_root(part.now.root());
  for (auto& [path, file] : files) {
    *result.list->add_files() = std::move(file.first);
    result.states.add_stamps(file.second);
    result.states.add_states(baseline::FileStates::SAME);
  }
  return result;
}

// Adds each baseline to `index`, in place of any with the same key, and writes the index for the
// node's change number `changes`. The caller holds the store's lock.
Status WriteBaselines(const BaselineStore& store, uint32_t changes, baseline::Index index,
                      const std::vector<NewBaseline>& baselines) {
  auto& items = *index.mutable_items();
  for (const NewBaseline& one : baselines) {
    const auto old = std::ranges::find(items, one.item.key(), &baseline::Item::key);
    baseline::Item& item = old == items.end() ? *items.Add() : *old;
    item = one.item;
    if (!one.list) continue;
    ASSIGN_OR_RETURN(*item.mutable_list_sha256(), store.WriteList(*one.list));
    RETURN_IF_ERROR(store.WriteStates(item.list_sha256(), one.states));
  }
  return store.WriteIndex(changes, index);
}

// The stamp of `path` itself, even if it is a link. 0 if there is nothing.
uint64_t StampWithoutFollowing(const std::string& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0 ? Stamp(info) : 0;
}

// Records anew the parts that the package manager may have changed. `before` has the parts as they
// were before it ran, and `stamps` the stamps that their changed paths had then.
Status RecordPackageChanges(const Layout& layout, const probe::Gpus& gpus,
                            const std::vector<ForeignPart>& before,
                            const std::map<std::string, uint64_t>& stamps) {
  const BaselineStore store(layout);
  ASSIGN_OR_RETURN(const Records records, Store::Read(layout.Database()));
  ASSIGN_OR_RETURN(const NodePlan live, ObserveLiveStack(layout, gpus, records, false));
  std::vector<NewBaseline> baselines;
  for (const ForeignPart& part : live.state.foreign_parts) {
    const auto old = std::ranges::find_if(
        before, [&](const ForeignPart& one) { return one.now.key() == part.now.key(); });
    if (old == before.end() || !old->error.ok() || !part.recorded || !part.is_readable) continue;
    // A difference that is not in single files cannot be told from the packages' work, so a part
    // that had one keeps its baseline.
    const bool has_moved = old->now.root() != part.now.root();
    if (old->Differs() && (!part.HasFiles() || has_moved)) continue;
    // A file that differed, and has been written since, is the packages' work.
    Strings still_changed = old->changed_paths;
    std::erase_if(still_changed,
                  [&](auto& path) { return StampWithoutFollowing(path) != stamps.at(path); });
    ASSIGN_OR_RETURN(baselines.emplace_back(), RecordPart(live, part, still_changed));
  }
  if (baselines.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const Fd lock, store.Lock());
  ASSIGN_OR_RETURN(const baseline::Index index, store.ReadIndex(records.node.changes()));
  return WriteBaselines(store, records.node.changes(), index, baselines);
}

}  // namespace

Status PrepareBaselines(const NodePlan& plan, const ProgressCallback& progress) {
  const BaselineStore store(plan.layout());
  const uint32_t changes = plan.next_node.changes();
  std::vector<NewBaseline> baselines;
  bool all_were_compared = true;
  for (const ForeignPart& part : plan.state.foreign_parts) {
    all_were_compared &= part.error.ok();
    if (plan.intent().AcceptsDrift() && part.is_readable) {
      if (part.HasFiles()) progress("recording the files of " + part.path);
      ASSIGN_OR_RETURN(baselines.emplace_back(), RecordPart(plan, part));
    } else if (part.recorded) {
      baselines.push_back({*part.recorded});
    }
  }
  if (baselines.empty() && !store.IsUsed()) return OkStatus();
  ASSIGN_OR_RETURN(const Fd lock, store.Lock());
  if (plan.intent().AcceptsDrift()) return WriteBaselines(store, changes, {}, baselines);
  // A full disk must not stop a rollback, and the index that is in force serves as well as this
  // copy. But an index that a failed apply has left under this number must not come into force.
  if (all_were_compared && WriteBaselines(store, changes, {}, baselines).ok()) return OkStatus();
  return store.RemoveIndex(changes);
}

Status RunPackagesAndUpdateBaselines(const Layout& layout, const probe::Gpus& gpus,
                                     const std::function<Status()>& run_packages) {
  std::vector<ForeignPart> before;
  if (const auto records = Store::Read(layout.Database());
      records.ok() && BaselineStore(layout).IsUsed()) {
    const auto live = ObserveLiveStack(layout, gpus, *records, false);
    if (live.ok()) before = live->state.foreign_parts;
  }
  std::map<std::string, uint64_t> stamps;
  for (const ForeignPart& part : before) {
    for (const std::string& path : part.changed_paths) stamps[path] = StampWithoutFollowing(path);
  }
  Status ran = run_packages();
  if (before.empty()) return ran;
  if (const Status recorded = RecordPackageChanges(layout, gpus, before, stamps); !recorded.ok())
    LogWarning("cannot record what the packages changed: " + MessageOf(recorded));
  return ran;
}

Status SaveBaselines(const NodePlan& plan, const Verdict& verdict) {
  if (!BaselinesNeedSaving(plan)) return OkStatus();
  const bool has_failed = Any(verdict.checks, [&](const v1::Check& check) {
    return check.result() == v1::Check::FAIL && FailsUnwaived(plan.snapshot().node.accept(), check);
  });
  std::vector<NewBaseline> baselines;
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (has_failed || !part.error.ok() || !part.is_readable) continue;
    // A unit that was enabled since its baseline is expected to stay so.
    const bool is_newly_enabled =
        part.recorded && part.now.starts_at_boot() && !part.recorded->starts_at_boot();
    if (part.recorded && !is_newly_enabled) continue;
    ASSIGN_OR_RETURN(baselines.emplace_back(), RecordPart(plan, part));
  }
  const auto is_restamped = [](const ForeignPart& part) { return part.restamped; };
  if (baselines.empty() && !Any(plan.state.foreign_parts, is_restamped)) return OkStatus();

  const BaselineStore store(plan.layout());
  ASSIGN_OR_RETURN(const Fd lock, store.Lock());
  ASSIGN_OR_RETURN(const Records records, Store::Read(plan.layout().Database()));
  const uint32_t changes = plan.snapshot().node.changes();
  if (records.journal || records.node.changes() != changes) return OkStatus();
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (part.restamped && part.recorded)
      RETURN_IF_ERROR(store.WriteStates(part.recorded->list_sha256(), part.states));
  }
  ASSIGN_OR_RETURN(const baseline::Index index, store.ReadIndex(changes));
  // Another verification may have recorded a part first. Its baseline stands, since whatever has
  // changed after it is drift.
  std::erase_if(baselines, [&](const NewBaseline& one) {
    return !one.item.starts_at_boot() &&
           Any(index.items(), [&](auto& item) { return item.key() == one.item.key(); });
  });
  return baselines.empty() ? OkStatus() : WriteBaselines(store, changes, index, baselines);
}

void DeleteUnusedBaselines(const Layout& layout) {
  const BaselineStore store(layout);
  if (!store.IsUsed()) return;
  const auto lock = store.Lock();
  const auto records = Store::Read(layout.Database());
  if (lock.ok() && records.ok()) store.DeleteUnused(records->node.changes()).IgnoreError();
}

}  // namespace gpuform::agent
