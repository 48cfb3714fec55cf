#include "agent/resources/toolkit.h"

#include "agent/host/entry.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform {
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

Strings ComponentsOf(const v1::Toolkit& toolkit) {
  Strings names;
  for (const v1::Artifact& artifact : toolkit.artifacts()) names.push_back(artifact.component());
  return names;
}

Strings Without(Strings names, const Strings& others) {
  std::erase_if(names, [&](const std::string& name) { return Contains(others, name); });
  return names;
}

std::string Recipe(const Draft& draft, const ToolkitDraft& toolkit) {
  Sha256 recipe;
  recipe.AddField(kLayoutVersion);
  recipe.AddField(toolkit.spec.release());
  for (const v1::Artifact& artifact : toolkit.spec.artifacts()) {
    recipe.AddField(artifact.component() + artifact.sha256());
  }
  for (const v1::Bridge& bridge : draft.report.bridges()) {
    if (bridge.toolkit() == toolkit.spec.version()) {
      recipe.AddField(bridge.donor() + Join(bridge.headers()));
    }
  }
  return recipe.Finish();
}

stored::Tree* LiveTree(Draft& draft, const std::string& version) {
  const auto folder = draft.node.trees().find(version);
  if (folder == draft.node.trees().end()) return nullptr;
  for (stored::Tree& tree : draft.trees) {
    if (tree.folder() == folder->second) return &tree;
  }
  return nullptr;
}

// Null if no tree on the node will do.
StatusOr<stored::Tree*> FindUsableTree(Draft& draft, const ToolkitDraft& toolkit) {
  stored::Tree* live = LiveTree(draft, toolkit.spec.version());
  if (live != nullptr) {
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*live));
    if (draft.purpose == Draft::Purpose::kVerify) return live;
    if (live->recipe() == toolkit.tree.recipe() && scan->damage.empty()) return live;
    if (!scan->extras.empty() && draft.purpose == Draft::Purpose::kApply) return nullptr;
  }
  for (auto tree = draft.trees.rbegin(); tree != draft.trees.rend(); ++tree) {
    if (tree->recipe() != toolkit.tree.recipe()) continue;
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*tree));
    if (scan->damage.empty()) return &*tree;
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

Status PlanBuild(Draft& draft, ToolkitDraft& toolkit) {
  toolkit.to_build = true;
  std::string folder =
      Format("{}/{}-{}", draft.layout.Trees(), toolkit.Name(), draft.node.changes() + 1);
  // Trees outlive a lost state.db, and may still be in use.
  while (Exists(folder)) folder += "+";
  toolkit.tree.set_folder(folder);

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
    const std::string& sha256 = part.artifact().sha256();
    if (!Contains(plan.needs_blobs(), sha256) &&
        Sha256OfFile(draft.layout.Blob(sha256)).value_or("") != sha256) {
      plan.add_needs_blobs(sha256);
      plan.set_transfer_bytes(plan.transfer_bytes() + part.contents().archive_size());
      plan.set_disk_bytes(plan.disk_bytes() + part.contents().archive_size());
    }
  }
  if (stored::Tree* live = LiveTree(draft, toolkit.spec.version())) {
    ASSIGN_OR_RETURN(const TreeScan* scan, draft.Scan(*live));
    toolkit.extras_from = live->folder();
    toolkit.extras = scan->extras;
    std::erase_if(toolkit.extras, [&](const std::string& path) {
      return links.contains(path) || toolkit.PartWith(path) != nullptr;
    });
  }
  return OkStatus();
}

std::string Summary(Draft& draft, const ToolkitDraft& toolkit) {
  const v1::Toolkit& wanted = toolkit.spec;
  const auto was =
      std::find_if(draft.live_stack.toolkits().begin(), draft.live_stack.toolkits().end(),
                   [&](const v1::Toolkit& one) { return one.version() == wanted.version(); });
  const stored::Tree* live = LiveTree(draft, wanted.version());
  if (live == nullptr || was == draft.live_stack.toolkits().end()) {
    return Format("install CUDA {} at {}: {}", wanted.release(), toolkit.path,
                  Join(ComponentsOf(wanted)));
  }
  if (live->folder() == toolkit.tree.folder()) return "restore the link " + toolkit.path;
  Strings reasons;
  if (was->release() != wanted.release() || was->source() != wanted.source()) {
    reasons.push_back(Format("{} from {} becomes {} from {}", was->release(), was->source(),
                             wanted.release(), wanted.source()));
  }
  if (const Strings added = Without(ComponentsOf(wanted), ComponentsOf(*was)); !added.empty()) {
    reasons.push_back("add " + Join(added));
  }
  if (const Strings gone = Without(ComponentsOf(*was), ComponentsOf(wanted)); !gone.empty()) {
    reasons.push_back("remove " + Join(gone));
  }
  if (const auto& damage = draft.scans[live->folder()].damage; !damage.empty()) {
    reasons.push_back(DescribeDamage(damage));
  }
  if (reasons.empty()) reasons.push_back("its bridges or archives change");
  if (!toolkit.extras.empty()) {
    reasons.push_back("keep what was added by hand: " + JoinSome(toolkit.extras));
  }
  return Format("rebuild {}: {}", toolkit.path, Join(reasons, "; "));
}

Status PlanToolkit(Draft& draft, ToolkitDraft& toolkit) {
  const std::string leads_to = ReadLink(toolkit.path).value_or("");
  if (draft.purpose != Draft::Purpose::kVerify && IsFolder(toolkit.path) &&
      !leads_to.starts_with(draft.layout.Trees() + "/")) {
    return Refused("{} is a toolkit that gpuform did not install", toolkit.path)
        .Id("toolkit.foreign")
        .Fix("Move it away, or take {} out of the playbook.", toolkit.spec.version());
  }
  toolkit.tree.set_recipe(Recipe(draft, toolkit));
  ASSIGN_OR_RETURN(stored::Tree * usable, FindUsableTree(draft, toolkit));
  if (usable == nullptr) {
    RETURN_IF_ERROR(PlanBuild(draft, toolkit));
  } else {
    toolkit.tree = *usable;
    toolkit.scan = draft.scans[usable->folder()];
  }
  (*draft.next_node.mutable_trees())[toolkit.spec.version()] = toolkit.tree.folder();
  draft.goals.push_back({.resource = "toolkit",
                         .what = "CUDA " + toolkit.spec.release(),
                         .summary = Summary(draft, toolkit),
                         .check = "toolkit.link",
                         .subject = toolkit.path,
                         .entries = {{toolkit.path, LinkEntry(toolkit.tree.folder())}}});

  v1::InstalledToolkit& shown = *draft.report.add_toolkits();
  shown.set_version(toolkit.spec.version());
  shown.set_release(toolkit.spec.release());
  shown.set_path(toolkit.path);
  shown.set_source(toolkit.spec.source());
  shown.set_is_default(toolkit.spec.version() == draft.stack.default_toolkit());
  for (const std::string& name : ComponentsOf(toolkit.spec)) shown.add_components(name);
  return OkStatus();
}

}  // namespace

void DescribeToolkits(Draft& draft, const ContentsByHash& offered) {
  for (const v1::Toolkit& spec : draft.stack.toolkits()) {
    ToolkitDraft& toolkit = draft.toolkits.emplace_back();
    toolkit.spec = spec;
    toolkit.path = draft.layout.Toolkit(spec.version());
    for (const v1::Artifact& artifact : spec.artifacts()) {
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
  }
}

Status PlanToolkits(Draft& draft) {
  for (ToolkitDraft& toolkit : draft.toolkits) RETURN_IF_ERROR(PlanToolkit(draft, toolkit));
  if (const ToolkitDraft* chosen = draft.Toolkit(draft.stack.default_toolkit())) {
    const std::string link = draft.layout.DefaultToolkit();
    draft.goals.push_back({.resource = "toolkit",
                           .what = "the default toolkit's link",
                           .summary = Format("point {} at {}", link, chosen->path),
                           .check = "toolkit.link",
                           .subject = link,
                           .entries = {{link, LinkEntry(chosen->path)}}});
  }
  return OkStatus();
}

}  // namespace gpuform
