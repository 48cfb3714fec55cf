#include "agent/resources/trees.h"

#include "agent/host/blobs.h"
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

std::string Recipe(const Draft& draft, const ToolkitDraft& toolkit) {
  Sha256 recipe;
  recipe.AddField(kLayoutVersion);
  recipe.AddField(toolkit.existing ? "additions " + Join(GeneratedFiles(toolkit))
                                   : toolkit.spec.release());
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    recipe.AddField(part.artifact().component() + part.artifact().sha256());
  }
  for (const v1::Bridge& bridge : draft.report.bridges()) {
    if (bridge.toolkit() == toolkit.spec.version() && !toolkit.existing) {
      recipe.AddField(bridge.donor() + Join(bridge.headers()) +
                      draft.Toolkit(bridge.donor())->include);
    }
  }
  return recipe.Finish();
}

// Null if no tree on the node will do.
StatusOr<stored::Tree*> FindUsableTree(Draft& draft, const ToolkitDraft& toolkit) {
  if (stored::Tree* live = LiveTree(draft, toolkit.spec.version())) {
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*live));
    if (live->recipe() == toolkit.tree.recipe() && scan->damage.empty()) return live;
    // Only a new tree can take over what was added by hand.
    if (!scan->extras.empty()) return nullptr;
  }
  for (auto tree = draft.trees.rbegin(); tree != draft.trees.rend(); ++tree) {
    if (tree->recipe() != toolkit.tree.recipe()) continue;
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*tree));
    const bool returns = LiveTree(draft, toolkit.spec.version()) == nullptr;
    if (scan->damage.empty() && (scan->extras.empty() || returns)) return &*tree;
  }
  return nullptr;
}

// The folder of a tree that has `artifact` undamaged, or "".
StatusOr<std::string> FindIntactCopy(Draft& draft, const v1::Artifact& artifact) {
  for (auto tree = draft.trees.rbegin(); tree != draft.trees.rend(); ++tree) {
    const int part = FindPart(*tree, artifact);
    if (part < 0) continue;
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*tree));
    if (std::none_of(scan->damage.begin(), scan->damage.end(),
                     [&](const Damage& damage) { return damage.part == part; })) {
      return tree->folder();
    }
  }
  return "";
}

// Unpacking an archive over a toolkit can turn its links lib64 and targets/ into real folders.
std::string FlatPath(const std::string& path) {
  Strings parts = Split(path, "/");
  if (parts.size() > 3 && parts[0] == "targets") parts.erase(parts.begin(), parts.begin() + 2);
  if (parts.size() > 1 && parts[0] == "lib64") parts[0] = "lib";
  return Join(parts, "/");
}

Status PlanExtras(Draft& draft, ToolkitDraft& toolkit,
                  const std::map<std::string, std::string>& links) {
  stored::Tree* live = LiveTree(draft, toolkit.spec.version());
  if (live == nullptr) {
    const std::string old = ReadLink(toolkit.path).value_or("");
    if (IsWithin(old, draft.layout.Trees()) && IsFolder(old)) {
      draft.AddFinding(
          v1::Finding::WARNING, "toolkit.extras", toolkit.Name(),
          Format("the node has no record of {}, so what was added to it by hand stays there", old),
          "Copy over what you still need.");
    }
    return OkStatus();
  }
  ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*live));
  toolkit.extras_from = live->folder();
  Strings left;
  for (const std::string& extra : scan->extras) {
    v1::File file;
    file.set_path(FlatPath(extra));
    DescribeLibrary(live->folder() + "/" + extra, file);
    // ldconfig would point the soname at a second copy of one of the toolkit's libraries.
    bool clashes = !file.soname().empty() && toolkit.Library(file.soname()) != nullptr;
    for (std::string path = file.path(); path != "."; path = Parent(path)) {
      clashes |= links.contains(path) || toolkit.PartWith(path) != nullptr;
    }
    clashes |= Contains(GeneratedFiles(toolkit), file.path()) || !StaysInside(file.path()) ||
               Contains(Strings{"bin", "include", "lib", "nvvm", "share", "targets"}, file.path());
    if (clashes || !toolkit.extras.emplace(file.path(), extra).second) left.push_back(extra);
  }
  if (left.empty()) return OkStatus();
  draft.AddFinding(v1::Finding::WARNING, "toolkit.extras", toolkit.Name(),
                   Format("the toolkit's own files take the place of what was added by hand: {}",
                          JoinSome(left)),
                   Format("It stays in {}, and `gpuform gc` keeps it.", live->folder()));
  return OkStatus();
}

Status PlanBuild(Draft& draft, ToolkitDraft& toolkit) {
  toolkit.to_build = true;
  toolkit.tree.set_folder(NewTreeFolder(draft, toolkit.Name()));

  v1::Plan& plan = *draft.report.mutable_plan();
  ASSIGN_OR_RETURN(const auto links, LayoutLinks(draft, toolkit));
  plan.set_files(plan.files() + links.size() + GeneratedFiles(toolkit).size());
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    plan.set_files(plan.files() + part.contents().files_size());
    ASSIGN_OR_RETURN(toolkit.reuse.emplace_back(), FindIntactCopy(draft, part.artifact()));
    if (!toolkit.reuse.back().empty()) continue;
    for (const v1::File& file : part.contents().files()) {
      plan.set_disk_bytes(plan.disk_bytes() + (file.size() / kBlockBytes + 1) * kBlockBytes);
    }
    NeedBlob(draft, part.artifact().sha256(), part.contents().archive_size());
  }
  return PlanExtras(draft, toolkit, links);
}

}  // namespace

std::string NewTreeFolder(const Draft& draft, const std::string& name) {
  std::string folder = Format("{}/{}-{}", draft.layout.Trees(), name, draft.node.changes() + 1);
  // Trees outlive a lost state.db, and may still be in use.
  while (Exists(folder) || Exists(draft.layout.KeptFiles() + "/" + BaseName(folder))) folder += "+";
  return folder;
}

void NeedBlob(Draft& draft, const std::string& sha256, uint64_t size) {
  v1::Plan& plan = *draft.report.mutable_plan();
  if (Contains(plan.needs_blobs(), sha256) || IsIntactBlob(draft.layout.Blob(sha256))) return;
  plan.add_needs_blobs(sha256);
  plan.set_transfer_bytes(plan.transfer_bytes() + size);
  plan.set_disk_bytes(plan.disk_bytes() + size);
}

stored::Tree* LiveTree(Draft& draft, const std::string& version) {
  const auto folder = draft.node.trees().find(version);
  if (folder == draft.node.trees().end()) return nullptr;
  for (stored::Tree& tree : draft.trees) {
    if (tree.folder() == folder->second) return &tree;
  }
  return nullptr;
}

void AddPart(Draft& draft, ToolkitDraft& toolkit, const v1::Artifact& artifact,
             const ContentsByHash& offered) {
  stored::Tree::Part& part = *toolkit.tree.add_parts();
  *part.mutable_artifact() = artifact;
  const auto known = std::find_if(draft.trees.begin(), draft.trees.end(),
                                  [&](auto& tree) { return FindPart(tree, artifact) >= 0; });
  if (known != draft.trees.end()) {
    *part.mutable_contents() = known->parts(FindPart(*known, artifact)).contents();
  } else if (offered.contains(artifact.sha256())) {
    *part.mutable_contents() = offered.at(artifact.sha256());
  } else {
    draft.report.mutable_plan()->add_needs_contents(artifact.sha256());
  }
}

Status PlanTree(Draft& draft, ToolkitDraft& toolkit) {
  stored::Tree* usable = LiveTree(draft, toolkit.spec.version());
  if (draft.purpose != Draft::Purpose::kVerify) {
    if (toolkit.existing && toolkit.tree.parts().empty() && GeneratedFiles(toolkit).empty())
      return OkStatus();
    toolkit.tree.set_additions(toolkit.existing.has_value());
    toolkit.tree.set_recipe(Recipe(draft, toolkit));
    ASSIGN_OR_RETURN(usable, FindUsableTree(draft, toolkit));
    if (usable == nullptr) RETURN_IF_ERROR(PlanBuild(draft, toolkit));
  }
  if (usable != nullptr) {
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*usable));
    toolkit.scan = *scan;
    toolkit.tree = *usable;
  }
  if (!toolkit.tree.folder().empty()) {
    (*draft.next_node.mutable_trees())[toolkit.spec.version()] = toolkit.tree.folder();
  }
  return OkStatus();
}

}  // namespace gpuform::agent
