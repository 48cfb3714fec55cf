#include "agent/resources/trees.h"

#include "agent/host/blobs.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/sha256.h"
#include "common/unpack.h"

namespace gpuform::agent {
namespace {

// Raise it when the same artifacts should be laid out differently.
constexpr char kLayoutVersion[] = "1";
constexpr uint64_t kBlockBytes = 4096;

bool SameArtifact(const v1::Artifact& a, const v1::Artifact& b) {
  return a.sha256() == b.sha256() && a.component() == b.component();
}

// The index of `artifact` among the parts of `tree`, or -1.
int FindPart(const stored::Tree& tree, const v1::Artifact& artifact) {
  for (int i = 0; i < tree.parts_size(); ++i) {
    if (SameArtifact(tree.parts(i).artifact(), artifact)) return i;
  }
  return -1;
}

// A digest of all that decides a tree's files. Trees of the same recipe are interchangeable.
std::string ToolkitRecipe(const NodePlan& plan, const ToolkitState& toolkit) {
  Sha256 recipe;
  recipe.AddField(kLayoutVersion);
  recipe.AddField(toolkit.existing ? "additions " + Join(GeneratedFiles(toolkit))
                                   : toolkit.spec.release());
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    recipe.AddField(part.artifact().component() + part.artifact().sha256());
  }
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (bridge.toolkit() == toolkit.spec.version() && !toolkit.existing) {
      recipe.AddField(bridge.donor() + Join(bridge.headers()) +
                      plan.Toolkit(bridge.donor())->include);
    }
  }
  return recipe.Finish();
}

// The flat path of a file that was added by hand. Unpacking an archive over a toolkit can turn its
// links lib64 and targets/ into real folders.
std::string FlatPath(const std::string& path) {
  Strings parts = Split(path, "/");
  if (parts.size() > 3 && parts[0] == "targets") parts.erase(parts.begin(), parts.begin() + 2);
  if (parts.size() > 1 && parts[0] == "lib64") parts[0] = "lib";
  return Join(parts, "/");
}

bool HasComponent(const stored::Tree& tree, const std::string& name) {
  return Any(tree.parts(), [&](auto& part) { return part.artifact().component() == name; });
}

// The copies of add-ons that someone made by hand and that gpuform's own then displaced, if the
// toolkit now gives those up: flat path to absolute path. They are in the last tree that has
// such files.
StatusOr<std::map<std::string, std::string>> FindDisplacedFiles(NodePlan& plan,
                                                                const ToolkitState& toolkit) {
  std::map<std::string, std::string> files;
  const stored::Tree* live = LiveTree(plan, toolkit.spec.version());
  if (live == nullptr || toolkit.existing) return files;
  const std::string stem = Format("{}/{}-", plan.layout().Trees(), toolkit.Name());
  for (const Component& add_on : AddOns()) {
    if (!HasComponent(*live, add_on.name) || HasComponent(toolkit.tree, add_on.name)) continue;
    std::map<std::string, std::string> latest;
    for (stored::Tree& tree : plan.trees.all) {
      if (!tree.folder().starts_with(stem) || HasComponent(tree, add_on.name)) continue;
      ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(tree));
      std::map<std::string, std::string> in_tree;
      for (const std::string& extra : scan->extras) {
        if (AddOnWithFile(FlatPath(extra)) == &add_on)
          in_tree.emplace(FlatPath(extra), tree.folder() + "/" + extra);
      }
      if (!in_tree.empty()) latest = std::move(in_tree);
    }
    files.merge(latest);
  }
  return files;
}

// Whether a file that was added by hand would mix with the toolkit's own copy of an add-on. A
// library of another major, such as cuDNN 8 beside 9, would not.
bool MixesWithAddOn(const ToolkitState& toolkit, const v1::File& file) {
  const Component* add_on = AddOnWithFile(file.path());
  if (add_on == nullptr || !HasComponent(toolkit.tree, add_on->name)) return false;
  const std::string suffix = file.soname().substr(LibraryStem(file.soname()).size());
  return file.soname().empty() || toolkit.Library(add_on->libraries.front() + suffix) != nullptr;
}

// An intact tree of the toolkit's recipe, the live one first. Null if there is none.
StatusOr<stored::Tree*> FindUsableTree(NodePlan& plan, const ToolkitState& toolkit) {
  if (stored::Tree* live = LiveTree(plan, toolkit.spec.version())) {
    ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(*live));
    if (live->recipe() == toolkit.tree.recipe() && scan->damage.empty()) return live;
    // Only a new tree can take over what was added by hand.
    ASSIGN_OR_RETURN(const auto displaced, FindDisplacedFiles(plan, toolkit));
    if (!scan->extras.empty() || !displaced.empty()) return nullptr;
  }
  for (auto tree = plan.trees.all.rbegin(); tree != plan.trees.all.rend(); ++tree) {
    if (tree->recipe() != toolkit.tree.recipe()) continue;
    ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(*tree));
    const bool is_coming_back = LiveTree(plan, toolkit.spec.version()) == nullptr;
    if (scan->damage.empty() && (scan->extras.empty() || is_coming_back)) return &*tree;
  }
  return nullptr;
}

// The folder of a tree that has `artifact` undamaged, or "".
StatusOr<std::string> FindIntactCopy(NodePlan& plan, const v1::Artifact& artifact) {
  for (auto tree = plan.trees.all.rbegin(); tree != plan.trees.all.rend(); ++tree) {
    const int part = FindPart(*tree, artifact);
    if (part < 0) continue;
    ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(*tree));
    if (std::none_of(scan->damage.begin(), scan->damage.end(),
                     [&](const Damage& damage) { return damage.part == part; })) {
      return tree->folder();
    }
  }
  return "";
}

// Decides which of the files that were added to the live tree by hand go into the new one, and
// warns of the rest. `links` are the new tree's own.
Status PlanExtras(NodePlan& plan, ToolkitState& toolkit,
                  const std::map<std::string, std::string>& links) {
  stored::Tree* live = LiveTree(plan, toolkit.spec.version());
  if (live == nullptr) {
    const std::string old = ReadLink(toolkit.path).value_or("");
    if (IsWithin(old, plan.layout().Trees()) && IsFolder(old)) {
      plan.AddFinding(
          v1::Finding::WARNING, FindingId::kToolkitExtras, toolkit.Name(),
          Format("the node has no record of {}, so what was added to it by hand stays there", old),
          "Copy over what you still need.");
    }
    return OkStatus();
  }
  ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(*live));
  toolkit.extras_from = live->folder();
  Strings left_behind;
  for (const std::string& extra : scan->extras) {
    v1::File file;
    file.set_path(FlatPath(extra));
    DescribeLibrary(live->folder() + "/" + extra, file);
    // ldconfig would point the soname at a second copy of one of the toolkit's libraries.
    bool clashes = !file.soname().empty() && toolkit.Library(file.soname()) != nullptr;
    for (std::string path = file.path(); path != "."; path = Parent(path)) {
      clashes |= links.contains(path) || toolkit.PartWith(path) != nullptr;
    }
    clashes |= Contains(GeneratedFiles(toolkit), file.path()) || !IsSafeRelativePath(file.path()) ||
               Contains(Strings{"bin", "include", "lib", "nvvm", "share", "targets"}, file.path());
    clashes |= MixesWithAddOn(toolkit, file);
    if (clashes || !toolkit.extras.emplace(file.path(), live->folder() + "/" + extra).second)
      left_behind.push_back(extra);
  }
  ASSIGN_OR_RETURN(auto displaced, FindDisplacedFiles(plan, toolkit));
  toolkit.extras.merge(displaced);
  if (left_behind.empty()) return OkStatus();
  plan.AddFinding(v1::Finding::WARNING, FindingId::kToolkitExtras, toolkit.Name(),
                  Format("the toolkit's own files take the place of what was added by hand: {}",
                         JoinSome(left_behind)),
                  Format("It stays in {}, and `gpuform gc` keeps it.", live->folder()));
  return OkStatus();
}

// Plans a new tree, and counts the archives and the space that it needs.
Status PlanToolkitBuild(NodePlan& plan, ToolkitState& toolkit) {
  toolkit.to_build = true;
  toolkit.tree.set_folder(ReserveTreeFolder(plan, toolkit.Name(), toolkit.tree.recipe()));

  PlanNeeds& needs = plan.needs;
  ASSIGN_OR_RETURN(const auto links, LayoutLinks(plan, toolkit));
  needs.files += links.size() + GeneratedFiles(toolkit).size();
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    needs.files += part.contents().files_size();
    ASSIGN_OR_RETURN(toolkit.reuse.emplace_back(), FindIntactCopy(plan, part.artifact()));
    if (!toolkit.reuse.back().empty()) continue;
    for (const v1::File& file : part.contents().files()) {
      needs.disk_bytes += (file.size() / kBlockBytes + 1) * kBlockBytes;
    }
    NeedBlob(plan, part.artifact().sha256(), part.contents().archive_size());
  }
  return PlanExtras(plan, toolkit, links);
}

// Gives the toolkit a tree that the node already has.
Status UseTree(NodePlan& plan, ToolkitState& toolkit, stored::Tree& tree) {
  ASSIGN_OR_RETURN(const TreeScan* scan, plan.trees.Scan(tree));
  toolkit.scan = *scan;
  toolkit.tree = tree;
  toolkit.to_prove = tree.unproven() && !plan.intent().Restores() &&
                     &tree != LiveTree(plan, toolkit.spec.version());
  (*plan.next_node.mutable_trees())[toolkit.spec.version()] = tree.folder();
  return OkStatus();
}

}  // namespace

std::string ReserveTreeFolder(NodePlan& plan, const std::string& name,
                              const std::string& identity) {
  // Trees outlive a lost state.db, and records outlive a tree that someone has deleted.
  const auto is_taken = [&](const std::string& folder) {
    return Exists(folder) || Exists(plan.layout().KeptFiles() + "/" + BaseName(folder)) ||
           Any(plan.trees.all, [&](auto& tree) { return tree.folder() == folder; });
  };
  const std::string usual =
      Format("{}/{}-{}", plan.layout().Trees(), name, Sha256Of(identity).substr(0, 10));
  std::string folder = usual;
  for (int copy = 1; is_taken(folder); ++copy)
    folder = copy == 1 ? usual + "+" : Format("{}+{}", usual, copy);
  plan.trees.new_folders.push_back(folder);
  return folder;
}

void NeedBlob(NodePlan& plan, const std::string& sha256, uint64_t size) {
  PlanNeeds& needs = plan.needs;
  if (Contains(needs.blobs, sha256) || IsIntactBlob(plan.layout().Blob(sha256))) return;
  needs.blobs.push_back(sha256);
  needs.transfer_bytes += size;
  needs.disk_bytes += size;
}

const stored::Tree* LiveTree(const NodePlan& plan, const std::string& key) {
  const auto folder = plan.snapshot().node.trees().find(key);
  if (folder == plan.snapshot().node.trees().end()) return nullptr;
  const auto tree = std::ranges::find(plan.trees.all, folder->second, &stored::Tree::folder);
  return tree == plan.trees.all.end() ? nullptr : &*tree;
}

stored::Tree* LiveTree(NodePlan& plan, const std::string& key) {
  return const_cast<stored::Tree*>(LiveTree(std::as_const(plan), key));
}

void AddPart(NodePlan& plan, stored::Tree& tree, const v1::Artifact& artifact) {
  const ContentsByHash& offered = plan.intent().offered_contents;
  stored::Tree::Part& part = *tree.add_parts();
  *part.mutable_artifact() = artifact;
  const auto known = std::find_if(plan.trees.all.begin(), plan.trees.all.end(),
                                  [&](auto& one) { return FindPart(one, artifact) >= 0; });
  if (known != plan.trees.all.end()) {
    *part.mutable_contents() = known->parts(FindPart(*known, artifact)).contents();
  } else if (offered.contains(artifact.sha256())) {
    *part.mutable_contents() = offered.at(artifact.sha256());
  } else {
    plan.needs.contents.push_back(artifact.sha256());
  }
}

Status PlanTree(NodePlan& plan, ToolkitState& toolkit) {
  const bool needs_no_tree =
      toolkit.existing && toolkit.tree.parts().empty() && GeneratedFiles(toolkit).empty();
  if (needs_no_tree) return OkStatus();
  toolkit.tree.set_additions(toolkit.existing.has_value());
  toolkit.tree.set_recipe(ToolkitRecipe(plan, toolkit));
  ASSIGN_OR_RETURN(stored::Tree* const usable, FindUsableTree(plan, toolkit));
  if (usable != nullptr) return UseTree(plan, toolkit, *usable);
  RETURN_IF_ERROR(PlanToolkitBuild(plan, toolkit));
  (*plan.next_node.mutable_trees())[toolkit.spec.version()] = toolkit.tree.folder();
  return OkStatus();
}

Status ObserveTree(NodePlan& plan, ToolkitState& toolkit) {
  stored::Tree* live = LiveTree(plan, toolkit.spec.version());
  return live == nullptr ? OkStatus() : UseTree(plan, toolkit, *live);
}

}  // namespace gpuform::agent
