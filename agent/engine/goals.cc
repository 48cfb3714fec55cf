#include "agent/engine/goals.h"

#include <set>

#include "agent/host/entry.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using stored::Entry;

std::string Describe(const Entry& entry) {
  if (entry.has_link()) return "a link to " + entry.link();
  if (entry.has_alternative()) {
    return Format("{} {} by update-alternatives",
                  entry.alternative().manual() ? "set to" : "left at",
                  entry.alternative().target());
  }
  if (entry.has_folder()) return "a folder";
  return IsAbsent(entry) ? "missing" : "a file";
}

std::string Difference(const Entry& now, const Entry& wanted) {
  if (now.has_file() && wanted.has_file()) {
    return now.file().content() == wanted.file().content() ? "has another mode or owner"
                                                           : "was edited";
  }
  return IsAbsent(now) ? "is missing" : Format("is {}, not {}", Describe(now), Describe(wanted));
}

// Beside the path, so that it is on the same file system; hidden, so that no glob finds it.
std::string KeepingPlace(const Draft& draft, const std::string& path) {
  std::string place =
      Format("{}/.{}{}{}", Parent(path), BaseName(path), kKeptMark, draft.node.changes() + 1);
  while (Exists(place)) place += "+";
  return place;
}

void AddStep(Draft& draft, const std::string& path, const Entry& before, const Entry& after) {
  stored::Step& step = draft.steps.emplace_back();
  step.set_path(path);
  *step.mutable_before() = before;
  *step.mutable_after() = after;
}

Status CompareGoal(Draft& draft, Goal& goal,
                   const std::map<std::string, const stored::Owned*>& owned) {
  Strings paths;
  Strings notes;
  for (const auto& [path, wanted] : goal.entries) {
    ASSIGN_OR_RETURN(Entry now, ReadEntry(path));
    const auto was = owned.find(path);
    if (!SameEntry(now, wanted)) {
      goal.differences.push_back(path + " " + Difference(now, wanted));
      const bool foreign = was == owned.end() || !SameEntry(now, was->second->entry());
      // A link is noted in the plan; anything with content of its own is kept as it is.
      if (foreign && (now.has_link() || now.has_alternative())) {
        const std::string note =
            goal.entries.size() > 1 ? "it replaces links made by hand" : "it was " + Describe(now);
        if (!Contains(notes, note)) notes.push_back(note);
      } else if (foreign && !IsAbsent(now)) {
        now.set_kept_at(KeepingPlace(draft, path));
        notes.push_back(Format("{} is kept as {}",
                               goal.retires.empty() ? "what is there now" : path, now.kept_at()));
      }
      AddStep(draft, path, now, wanted);
      paths.push_back(path);
    }
    stored::Owned& next = *draft.next_node.add_owned();
    next.set_path(path);
    next.set_resource(goal.resource);
    next.set_what(goal.what);
    *next.mutable_entry() = wanted;
    *next.mutable_original() =
        was == owned.end() || !goal.retires.empty() ? now : was->second->original();
    // gpuform's own link became this alternative when a toolkit's packages were installed.
    if (const auto link = owned.find(wanted.alternative().link());
        link != owned.end() && was == owned.end()) {
      next.mutable_original()->mutable_alternative()->set_target(link->second->original().link());
      next.mutable_original()->mutable_alternative()->set_manual(false);
    }
    // After a lost state file, gpuform's own work is not what it found.
    if (IsWithin(next.original().link(), draft.layout.Trees()) ||
        (wanted.has_file() && SameEntry(next.original(), wanted))) {
      next.clear_original();
    }
    next.set_retired(goal.retires);
    if (!goal.retires.empty()) next.set_retired_in(draft.next_node.generation());
  }
  if (paths.empty()) return OkStatus();
  draft.AddChange(goal.resource,
                  goal.summary + (notes.empty() ? "" : Format(" ({})", JoinSome(notes))), paths);
  return OkStatus();
}

// Taking `state: absent` out of a playbook does not bring a toolkit back. Asking for it does, and
// so does a rollback to before it was retired.
bool StaysRetired(const Draft& draft, const stored::Owned& owned) {
  if (owned.retired().empty()) return false;
  if (const ToolkitDraft* wanted = draft.Toolkit(owned.retired())) {
    // What was set aside may be only what its packages left behind.
    return !owned.original().has_link() && !StrContains(wanted->existing_at, kKeptMark);
  }
  return draft.purpose != Draft::Purpose::kRollBack ||
         Contains(draft.stack.retired(), owned.retired()) ||
         draft.next_node.generation() >= owned.retired_in();
}

// Gives back the paths that no goal wants any more, newest first.
Status ReleaseUnwanted(Draft& draft) {
  std::set<std::string> wanted;
  for (const stored::Owned& owned : draft.next_node.owned()) wanted.insert(owned.path());
  std::string last;
  for (auto owned = draft.node.owned().rbegin(); owned != draft.node.owned().rend(); ++owned) {
    if (wanted.contains(owned->path())) continue;
    if (StaysRetired(draft, *owned)) {
      *draft.next_node.add_owned() = *owned;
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
      now.set_kept_at(KeepingPlace(draft, owned->path()));
      note = Format(" (it was edited, and is kept as {})", now.kept_at());
    }
    // It went with its toolkit's folder.
    if (IsAbsent(now) && !IsFolder(Parent(owned->path()))) continue;
    AddStep(draft, owned->path(), now, original);
    if (std::exchange(last, owned->what()) != owned->what()) {
      draft.AddChange(owned->resource(),
                      IsAbsent(original) ? "remove " + owned->what() + note
                      : !owned->retired().empty()
                          ? "bring back " + owned->what()
                          : Format("put back what was at {} before gpuform", owned->path()));
    }
    draft.report.mutable_changes()->rbegin()->add_paths(owned->path());
  }
  return OkStatus();
}

}  // namespace

Status CompareGoals(Draft& draft) {
  std::map<std::string, const stored::Owned*> owned;
  for (const stored::Owned& one : draft.node.owned()) owned[one.path()] = &one;
  for (Goal& goal : draft.goals) RETURN_IF_ERROR(CompareGoal(draft, goal, owned));
  RETURN_IF_ERROR(ReleaseUnwanted(draft));
  // A toolkit comes back before anything is added to it, and goes once its additions are out.
  const auto rank = [&](const stored::Step& step) {
    if (Parent(step.path()) != draft.layout.prefix) return 1;
    if (step.after().has_kept_at() && IsAbsent(step.before())) return 0;
    return step.before().has_kept_at() && IsAbsent(step.after()) ? 2 : 1;
  };
  std::stable_sort(draft.steps.begin(), draft.steps.end(),
                   [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  return OkStatus();
}

void CheckGoals(const Draft& draft, Checklist& list) {
  for (const Goal& goal : draft.goals) {
    if (goal.check.empty()) continue;
    if (!goal.differences.empty()) {
      list.Add(goal.check, goal.subject, v1::Check::FAIL, JoinSome(goal.differences));
      continue;
    }
    const Entry& last = goal.entries.back().second;
    list.Add(goal.check, goal.subject, v1::Check::PASS,
             last.has_file() ? "it is as gpuform wrote it"
             : goal.entries.size() > 1
                 ? Format("its {} links and folders are in place", goal.entries.size())
                 : Describe(last));
  }
}

}  // namespace gpuform::agent
