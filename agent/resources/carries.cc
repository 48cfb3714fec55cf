#include "agent/resources/carries.h"

#include "agent/host/file_sorting.h"
#include "agent/host/file_system.h"
#include "agent/host/mounts.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/local_files.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool IsRealFolder(const std::string& path) { return IsFolder(path) && !ReadLink(path); }

// The environment at the same path, or else of the same name. Null if there is none.
const EnvironmentDraft* SuccessorOf(const Draft& draft, const std::string& folder) {
  const EnvironmentDraft* next = nullptr;
  for (const v1::Python& old : draft.live_stack.python()) {
    const auto tree = draft.node.trees().find("python " + old.name());
    if (tree == draft.node.trees().end() || tree->second != folder) continue;
    for (const EnvironmentDraft& one : draft.environments) {
      if (one.spec.as_found()) continue;
      if (one.spec.path() == old.path()) return &one;
      if (one.spec.name() == old.name()) next = &one;
    }
  }
  return next;
}

bool IsForwarded(const std::string& root, std::string path) {
  while (path != "." && !IsForwardingLink(root, path)) path = Parent(path);
  return path != ".";
}

// Goes down to the paths that the new tree lacks, so that each move is one rename, and so is its
// undo.
void AddPath(const std::string& path, stored::Carry& carry, Strings& clashes) {
  const std::string from = carry.from() + "/" + path;
  const std::string to = carry.to() + "/" + path;
  if (!Exists(to) || IsForwarded(carry.to(), path)) {
    if (!Contains(MountsWithin(from), from)) carry.add_paths(path);
  } else if (IsRealFolder(from) && IsRealFolder(to)) {
    for (const std::string& name : ListFolder(from).value_or(Strings()))
      AddPath(path + "/" + name, carry, clashes);
  } else {
    clashes.push_back(path);
  }
}

Status PlanCarry(Draft& draft, const stored::Tree& old, const EnvironmentDraft& next) {
  stored::Carry& carry = draft.carries.emplace_back();
  carry.set_from(old.folder());
  carry.set_to(next.tree.folder());
  ASSIGN_OR_RETURN(const Strings paths, FindFilesToCarry(old));
  if (paths.empty()) return OkStatus();
  if (const Strings mounts = MountsWithin(old.folder());
      !mounts.empty() && draft.purpose == Draft::Purpose::kApply) {
    return Refused("{} is a mount point, and cannot follow {} into its new tree", mounts[0],
                   next.spec.path())
        .Id("python.path")
        .Fix("Mount it outside the environment, and put a link to it in its place.");
  }
  draft.AddChange("python", Format("carry along what was added to {}: {}", next.spec.path(),
                                   JoinSome(paths, 8)));
  return OkStatus();
}

Status Move(const std::string& from, const std::string& to, const stored::Carry& carry) {
  RETURN_IF_ERROR(RemoveForwardingLinks(to));
  return MoveFiles(from, to, {carry.paths().begin(), carry.paths().end()});
}

}  // namespace

Status PlanCarries(Draft& draft) {
  for (const auto& [key, folder] : std::map(draft.node.trees().begin(), draft.node.trees().end())) {
    const auto is_it = [&](auto& one) { return one.second == folder; };
    const auto old = std::ranges::find(draft.trees, folder, &stored::Tree::folder);
    if (old == draft.trees.end() || Any(draft.next_node.trees(), is_it)) continue;
    if (const EnvironmentDraft* next = SuccessorOf(draft, folder)) {
      RETURN_IF_ERROR(PlanCarry(draft, *old, *next));
      continue;
    }
    // A toolkit's next tree takes them over as it is built.
    if (draft.next_node.trees().contains(key) && !old->has_environment()) continue;
    const Strings local = FindLocalFiles(*old, {}).value_or(Strings());
    if (local.empty()) continue;
    draft.AddChange(old->has_environment() ? "python" : "toolkit",
                    Format("leave in {} what was added by hand, which `gpuform gc` keeps too: {}",
                           folder, JoinSome(local, 8)));
  }
  return OkStatus();
}

Status ListCarries(Draft& draft) {
  for (stored::Carry& carry : draft.carries) {
    const auto old = std::ranges::find(draft.trees, carry.from(), &stored::Tree::folder);
    ASSIGN_OR_RETURN(const Strings paths, FindFilesToCarry(*old));
    carry.clear_paths();
    const bool stays_in_use = Any(draft.next_node.stale_runs(),
                                  [&](auto& run) { return Contains(run.trees(), carry.from()); });
    carry.set_forward_to(stays_in_use ? SuccessorOf(draft, carry.from())->spec.path() : "");
    Strings clashes;
    for (const std::string& path : paths) AddPath(path, carry, clashes);
    const auto is_said = [&](auto& one) { return one.subject() == carry.from(); };
    if (clashes.empty() || Any(draft.report.findings(), is_said)) continue;
    draft.AddFinding(
        v1::Finding::WARNING, "python.extras", carry.from(),
        Format("the new environment's own files take the place of what was added by hand: {}",
               JoinSome(clashes)),
        Format("It stays in {}, and `gpuform gc` keeps it.", carry.from()));
  }
  return OkStatus();
}

Status RemoveForwardingLinks(const std::string& tree) {
  Strings links;
  RETURN_IF_ERROR(Walk(tree, [&](const std::string& path, const struct stat& info) {
    if (S_ISLNK(info.st_mode) && IsForwardingLink(tree, path)) links.push_back(path);
    return !IsInSitePackages(path);
  }));
  return RemoveFiles(tree, links);
}

Status Carry(const stored::Carry& carry) {
  RETURN_IF_ERROR(Move(carry.from(), carry.to(), carry));
  if (carry.paths().empty()) return OkStatus();
  for (const std::string& path : carry.paths()) {
    if (carry.forward_to().empty() || !StaysInside(path)) continue;
    RETURN_IF_ERROR(MakeLinkInside(carry.from(), path, ForwardingTarget(carry.forward_to(), path)));
  }
  return SyncFileSystem(carry.to());
}

Status CarryBack(const stored::Carry& carry) {
  if (carry.paths().empty() || !IsFolder(carry.from())) return OkStatus();
  return BetweenSyncs(carry.from(), [&] {
    return IsFolder(carry.to()) ? Move(carry.to(), carry.from(), carry) : OkStatus();
  });
}

}  // namespace gpuform::agent
