#include "agent/resources/live_paths.h"

#include <set>

#include "agent/host/entry.h"
#include "agent/resources/units.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using stored::Entry;

std::string DescribeDifference(const Entry& now, const Entry& wanted) {
  if (now.has_file() && wanted.has_file()) {
    return now.file().content() == wanted.file().content() ? "has another mode or owner"
                                                           : "was edited";
  }
  return IsAbsent(now) ? "is missing"
                       : Format("is {}, not {}", DescribeEntry(now), DescribeEntry(wanted));
}

// Where to keep what is at `path`. That is beside it, to be on the same file system, and hidden, so
// that no glob finds it.
std::string BackupPath(const NodePlan& plan, const std::string& path) {
  std::string place = Format("{}/.{}{}{}", Parent(path), BaseName(path), kKeptMark,
                             plan.snapshot().node.changes() + 1);
  while (Exists(place)) place += "+";
  return place;
}

void AddStep(NodePlan& plan, const std::string& path, const Entry& before, const Entry& after) {
  stored::Step& step = plan.path_steps.emplace_back();
  step.set_path(path);
  *step.mutable_before() = before;
  *step.mutable_after() = after;
}

// The node's records of the paths that gpuform has written, by path.
using OwnedByPath = std::map<std::string, const stored::Owned*>;

// Deals with something at `path` that gpuform did not put there, and is about to replace. A link is
// only mentioned in `notes`. Anything with content of its own gets a place to be kept at.
void PreserveForeignEntry(const NodePlan& plan, const DesiredPaths& desired,
                          const std::string& path, Entry& now, Strings& notes) {
  if (now.has_link() || now.has_alternative()) {
    AddOnce(notes, desired.entries.size() > 1 ? "it replaces links made by hand"
                                              : "it was " + DescribeEntry(now));
  } else if (!IsAbsent(now)) {
    now.set_kept_at(BackupPath(plan, path));
    notes.push_back(Format("{} is kept as {}", desired.retires.empty() ? "what is there now" : path,
                           now.kept_at()));
  }
}

// Records in the next node that gpuform owns `path`, with what stood there before gpuform did.
void RecordOwnership(NodePlan& plan, const DesiredPaths& desired, const std::string& path,
                     const Entry& now, const Entry& wanted, const OwnedByPath& owned) {
  const auto was = owned.find(path);
  const bool is_new = was == owned.end();
  stored::Owned& next = *plan.next_node.add_owned();
  next.set_path(path);
  next.set_resource(std::string(desired.resource));
  next.set_what(desired.what);
  *next.mutable_entry() = wanted;
  *next.mutable_original() = is_new || !desired.retires.empty() ? now : was->second->original();
  // Installing a toolkit's packages turns gpuform's link into an alternative, which inherits the
  // link's original.
  if (const auto link = owned.find(wanted.alternative().link()); is_new && link != owned.end()) {
    next.mutable_original()->mutable_alternative()->set_target(link->second->original().link());
    next.mutable_original()->mutable_alternative()->set_manual(false);
  }
  // After state.db was lost, what stands here may be gpuform's own work, which is no original.
  const bool is_own_work = IsWithin(next.original().link(), plan.layout().Trees()) ||
                           (wanted.has_file() && SameEntry(next.original(), wanted));
  if (is_own_work) next.clear_original();
  next.set_retired(desired.retires);
  if (!desired.retires.empty()) next.set_retired_in(plan.next_node.generation());
}

// Adds a step for each entry that differs from the node, and one line of the plan for them all.
Status CompareDesiredPaths(NodePlan& plan, DesiredPaths& desired, const OwnedByPath& owned) {
  Strings paths;
  Strings notes;
  for (const auto& [path, wanted] : desired.entries) {
    ASSIGN_OR_RETURN(Entry now, ReadEntry(path));
    if (!SameEntry(now, wanted) && !Contains(desired.tolerated, path)) {
      desired.differences.push_back(path + " " + DescribeDifference(now, wanted));
      const auto was = owned.find(path);
      const bool is_foreign = was == owned.end() || !SameEntry(now, was->second->entry());
      if (is_foreign) PreserveForeignEntry(plan, desired, path, now, notes);
      AddStep(plan, path, now, wanted);
      paths.push_back(path);
    }
    RecordOwnership(plan, desired, path, now, wanted, owned);
  }
  if (paths.empty()) return OkStatus();
  plan.AddChange(desired.resource,
                 desired.summary + (notes.empty() ? "" : Format(" ({})", JoinSome(notes))), paths);
  return OkStatus();
}

// Taking `state: absent` out of a playbook does not bring a toolkit back. Asking for it does, and
// so does a rollback to before it was retired.
bool StaysRetired(const NodePlan& plan, const stored::Owned& owned) {
  if (owned.retired().empty()) return false;
  if (const ToolkitState* wanted = plan.Toolkit(owned.retired())) {
    // The wanted toolkit may be a new one, as when only the leftovers of its packages were set
    // aside.
    return !owned.original().has_link() && !StrContains(wanted->existing_at, kKeptMark);
  }
  return !plan.intent().IsRollback() || Contains(plan.stack().retired(), owned.retired()) ||
         plan.next_node.generation() >= owned.retired_in();
}

// The plan's line for giving a path back. `note` says what became of a file that was edited.
std::string DescribeRelease(const stored::Owned& owned, const Entry& original,
                            const std::string& note) {
  if (IsAbsent(original)) return "remove " + owned.what() + note;
  if (!owned.retired().empty()) return "bring back " + owned.what();
  return Format("put back what was at {} before gpuform", owned.path());
}

// Whether giving up a path takes a step, if `now` is there and `original` should come back.
bool NeedsReleaseStep(const stored::Owned& owned, const Entry& now, const Entry& original) {
  if (SameEntry(now, original)) return false;
  // An alternative has gone with its packages, and a path without a parent with its toolkit.
  if (IsAbsent(now)) return !owned.entry().has_alternative() && IsFolder(Parent(owned.path()));
  // What someone else has put there is theirs, but an edited file of gpuform's is still gpuform's,
  // and a drop-in that was written over a mask goes with the unit that it was written for.
  return SameEntry(now, owned.entry()) ||
         (now.has_file() && (owned.entry().has_file() || IsMask(owned)));
}

// Restores the original of each owned path that the plan no longer asks for, newest first.
Status ReleaseUnwantedPaths(NodePlan& plan) {
  std::set<std::string> wanted;
  for (const stored::Owned& owned : plan.next_node.owned()) wanted.insert(owned.path());
  std::string last_what;
  for (auto owned = plan.snapshot().node.owned().rbegin();
       owned != plan.snapshot().node.owned().rend(); ++owned) {
    if (wanted.contains(owned->path()) || BelongsToRewrittenUnit(plan, *owned)) continue;
    if (StaysRetired(plan, *owned)) {
      *plan.next_node.add_owned() = *owned;
      continue;
    }
    ASSIGN_OR_RETURN(Entry now, ReadEntry(owned->path()));
    Entry original = owned->original();
    if (original.has_kept_at() && !Exists(original.kept_at())) original.Clear();
    if (!NeedsReleaseStep(*owned, now, original)) continue;
    std::string note;
    if (!IsAbsent(now) && !SameEntry(now, owned->entry())) {
      now.set_kept_at(BackupPath(plan, owned->path()));
      note = Format(" (it was edited, and is kept as {})", now.kept_at());
    }
    AddStep(plan, owned->path(), now, original);
    // The paths of one DesiredPaths are neighbours, and share a line of the plan.
    if (std::exchange(last_what, owned->what()) != owned->what())
      plan.AddChange(owned->resource(), DescribeRelease(*owned, original, note));
    plan.summary.changes.back().add_paths(owned->path());
  }
  return OkStatus();
}

}  // namespace

Status ComparePaths(NodePlan& plan) {
  OwnedByPath owned;
  for (const stored::Owned& one : plan.snapshot().node.owned()) owned[one.path()] = &one;
  for (DesiredPaths& desired : plan.desired_paths)
    RETURN_IF_ERROR(CompareDesiredPaths(plan, desired, owned));
  RETURN_IF_ERROR(ReleaseUnwantedPaths(plan));
  // A toolkit comes back before anything is added to it, and goes once its additions are out.
  const auto rank = [&](const stored::Step& step) {
    if (Parent(step.path()) != plan.layout().prefix) return 1;
    if (step.after().has_kept_at() && IsAbsent(step.before())) return 0;
    return step.before().has_kept_at() && IsAbsent(step.after()) ? 2 : 1;
  };
  std::stable_sort(plan.path_steps.begin(), plan.path_steps.end(),
                   [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  return OkStatus();
}

std::string DescribeEntry(const Entry& entry) {
  if (entry.has_link()) return "a link to " + entry.link();
  if (entry.has_alternative()) {
    return Format("{} {} by update-alternatives",
                  entry.alternative().manual() ? "set to" : "left at",
                  entry.alternative().target());
  }
  if (entry.has_folder()) return "a folder";
  return IsAbsent(entry) ? "missing" : "a file";
}

}  // namespace gpuform::agent
