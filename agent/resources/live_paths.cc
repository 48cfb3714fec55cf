#include "agent/resources/live_paths.h"

#include <set>

#include "agent/host/entry.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using stored::Entry;

std::string Difference(const Entry& now, const Entry& wanted) {
  if (now.has_file() && wanted.has_file()) {
    return now.file().content() == wanted.file().content() ? "has another mode or owner"
                                                           : "was edited";
  }
  return IsAbsent(now) ? "is missing"
                       : Format("is {}, not {}", DescribeEntry(now), DescribeEntry(wanted));
}

// Beside the path, so that it is on the same file system; hidden, so that no glob finds it.
std::string KeepingPlace(const NodePlan& plan, const std::string& path) {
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

Status CompareDesired(NodePlan& plan, DesiredPaths& desired,
                      const std::map<std::string, const stored::Owned*>& owned) {
  Strings paths;
  Strings notes;
  for (const auto& [path, wanted] : desired.entries) {
    ASSIGN_OR_RETURN(Entry now, ReadEntry(path));
    const auto was = owned.find(path);
    if (!SameEntry(now, wanted)) {
      desired.differences.push_back(path + " " + Difference(now, wanted));
      const bool foreign = was == owned.end() || !SameEntry(now, was->second->entry());
      // A link is noted in the plan; anything with content of its own is kept as it is.
      if (foreign && (now.has_link() || now.has_alternative())) {
        const std::string note = desired.entries.size() > 1 ? "it replaces links made by hand"
                                                            : "it was " + DescribeEntry(now);
        if (!Contains(notes, note)) notes.push_back(note);
      } else if (foreign && !IsAbsent(now)) {
        now.set_kept_at(KeepingPlace(plan, path));
        notes.push_back(Format("{} is kept as {}",
                               desired.retires.empty() ? "what is there now" : path,
                               now.kept_at()));
      }
      AddStep(plan, path, now, wanted);
      paths.push_back(path);
    }
    stored::Owned& next = *plan.next_node.add_owned();
    next.set_path(path);
    next.set_resource(std::string(desired.resource));
    next.set_what(desired.what);
    *next.mutable_entry() = wanted;
    *next.mutable_original() =
        was == owned.end() || !desired.retires.empty() ? now : was->second->original();
    // gpuform's own link became this alternative when a toolkit's packages were installed.
    if (const auto link = owned.find(wanted.alternative().link());
        link != owned.end() && was == owned.end()) {
      next.mutable_original()->mutable_alternative()->set_target(link->second->original().link());
      next.mutable_original()->mutable_alternative()->set_manual(false);
    }
    // After a lost state file, gpuform's own work is not what it found.
    if (IsWithin(next.original().link(), plan.layout().Trees()) ||
        (wanted.has_file() && SameEntry(next.original(), wanted))) {
      next.clear_original();
    }
    next.set_retired(desired.retires);
    if (!desired.retires.empty()) next.set_retired_in(plan.next_node.generation());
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
    // What was set aside may be only what its packages left behind.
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

// Gives back the paths that no desired wants any more, newest first.
Status ReleaseUnwanted(NodePlan& plan) {
  std::set<std::string> wanted;
  for (const stored::Owned& owned : plan.next_node.owned()) wanted.insert(owned.path());
  std::string last;
  for (auto owned = plan.snapshot().node.owned().rbegin();
       owned != plan.snapshot().node.owned().rend(); ++owned) {
    if (wanted.contains(owned->path())) continue;
    if (StaysRetired(plan, *owned)) {
      *plan.next_node.add_owned() = *owned;
      continue;
    }
    ASSIGN_OR_RETURN(Entry now, ReadEntry(owned->path()));
    Entry original = owned->original();
    if (original.has_kept_at() && !Exists(original.kept_at())) original.Clear();
    if (SameEntry(now, original) || (IsAbsent(now) && owned->entry().has_alternative())) continue;
    std::string note;
    if (!IsAbsent(now) && !SameEntry(now, owned->entry())) {
      // What someone else has put there since is theirs, but gpuform's file with edits is not.
      if (!now.has_file() || !owned->entry().has_file()) continue;
      now.set_kept_at(KeepingPlace(plan, owned->path()));
      note = Format(" (it was edited, and is kept as {})", now.kept_at());
    }
    // It went with its toolkit's folder.
    if (IsAbsent(now) && !IsFolder(Parent(owned->path()))) continue;
    AddStep(plan, owned->path(), now, original);
    if (std::exchange(last, owned->what()) != owned->what()) {
      plan.AddChange(owned->resource(), DescribeRelease(*owned, original, note));
    }
    plan.summary.changes.back().add_paths(owned->path());
  }
  return OkStatus();
}

}  // namespace

Status ComparePaths(NodePlan& plan) {
  std::map<std::string, const stored::Owned*> owned;
  for (const stored::Owned& one : plan.snapshot().node.owned()) owned[one.path()] = &one;
  for (DesiredPaths& desired : plan.desired_paths)
    RETURN_IF_ERROR(CompareDesired(plan, desired, owned));
  RETURN_IF_ERROR(ReleaseUnwanted(plan));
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
