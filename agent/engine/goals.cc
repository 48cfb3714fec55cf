#include "agent/engine/goals.h"

#include <set>

#include "agent/host/entry.h"
#include "common/folder.h"

namespace gpuform {
namespace {

using stored::Entry;

std::string Describe(const Entry& entry) {
  if (entry.has_link()) return "a link to " + entry.link();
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
      Format("{}/.{}.kept-by-gpuform-{}", Parent(path), BaseName(path), draft.node.changes() + 1);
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
      if (foreign && now.has_link()) notes.push_back("it was " + Describe(now));
      if (foreign && !now.has_link() && !IsAbsent(now)) {
        now.set_kept_at(KeepingPlace(draft, path));
        notes.push_back("what is there now is kept as " + now.kept_at());
      }
      AddStep(draft, path, now, wanted);
      paths.push_back(path);
    }
    stored::Owned& next = *draft.next_node.add_owned();
    next.set_path(path);
    next.set_resource(goal.resource);
    next.set_what(goal.what);
    *next.mutable_entry() = wanted;
    *next.mutable_original() = was == owned.end() ? now : was->second->original();
  }
  if (paths.empty()) return OkStatus();
  draft.AddChange(goal.resource,
                  goal.summary + (notes.empty() ? "" : Format(" ({})", JoinSome(notes))), paths);
  return OkStatus();
}

// Gives back the paths that no goal wants any more, newest first.
Status ReleaseUnwanted(Draft& draft) {
  std::set<std::string> wanted;
  for (const stored::Owned& owned : draft.next_node.owned()) wanted.insert(owned.path());
  std::string last;
  for (auto owned = draft.node.owned().rbegin(); owned != draft.node.owned().rend(); ++owned) {
    if (wanted.contains(owned->path())) continue;
    ASSIGN_OR_RETURN(const Entry now, ReadEntry(owned->path()));
    Entry original = owned->original();
    if (original.has_kept_at() && !Exists(original.kept_at())) original.Clear();
    // What someone else has put there since is theirs.
    if (SameEntry(now, original) || !(IsAbsent(now) || SameEntry(now, owned->entry()))) continue;
    AddStep(draft, owned->path(), now, original);
    if (std::exchange(last, owned->what()) != owned->what()) {
      draft.AddChange(owned->resource(),
                      IsAbsent(original)
                          ? "remove " + owned->what()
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
  return ReleaseUnwanted(draft);
}

void CheckGoals(const Draft& draft, Checklist& list) {
  for (const Goal& goal : draft.goals) {
    if (!goal.differences.empty()) {
      list.Add(goal.check, goal.subject, v1::Check::FAIL, JoinSome(goal.differences));
      continue;
    }
    const Entry& last = goal.entries.back().second;
    list.Add(goal.check, goal.subject, v1::Check::PASS,
             last.has_link() ? Describe(last) : "it is as gpuform wrote it");
  }
}

}  // namespace gpuform
