// Trees: archives unpacked at a permanent path, and never changed once built.
#pragma once

#include <functional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// The active generation's tree for `key`, which is a toolkit's X.Y or an environment's key. Null if
// it has none.
const stored::Tree* LiveTree(const NodePlan& plan, const std::string& key);
stored::Tree* LiveTree(NodePlan& plan, const std::string& key);

// Adds `artifact` to the tree, and asks the controller for its list of files unless the
// node or the intent has that.
void AddPart(NodePlan& plan, stored::Tree& tree, const v1::Artifact& artifact);

// Picks an intact tree with the toolkit's parts and bridges, or plans a new one.
Status PlanTree(NodePlan& plan, ToolkitState& toolkit);

// Gives the toolkit its live tree, damaged or not.
Status ObserveTree(NodePlan& plan, ToolkitState& toolkit);

// The links that give a tree the conventional layout, and its bridges: path to target.
StatusOr<std::map<std::string, std::string>> LayoutLinks(const NodePlan& plan,
                                                         const ToolkitState& toolkit);
// The regular files that gpuform writes into the toolkit's tree.
Strings GeneratedFiles(const ToolkitState& toolkit);

// Unpacks the part's archive into the folder `root`. Fails unless it holds what was planned.
Status UnpackPart(const NodePlan& plan, const stored::Tree::Part& part, const std::string& root);
// Builds `toolkit.tree` and completes its record. After a failure the folder may hold some files.
Status BuildToolkit(const NodePlan& plan, ToolkitState& toolkit, const ProgressCallback& progress);

// Picks a folder that no tree has, and lists it among those that an undo deletes. Compilers' caches
// hold a tree's path, so equal stacks should have equal paths on every node: the folder is named by
// a digest of `identity`, which must not depend on the node's history.
std::string ReserveTreeFolder(NodePlan& plan, const std::string& name, const std::string& identity);
// Asks the controller for an archive, unless the node has it intact.
void NeedBlob(NodePlan& plan, const std::string& sha256, uint64_t size);

}  // namespace gpuform::agent
