// Trees: archives unpacked at a permanent path, and never changed once built.
#pragma once

#include <functional>

#include "agent/resources/draft.h"

namespace gpuform::agent {

using ContentsByHash = google::protobuf::Map<std::string, v1::Contents>;

// Null if the active generation has none for that X.Y.
stored::Tree* LiveTree(Draft& draft, const std::string& version);

// Adds `artifact` to the toolkit's tree, or to the plan's needs_contents if neither the node nor
// `offered` can describe it.
void AddPart(Draft& draft, ToolkitDraft& toolkit, const v1::Artifact& artifact,
             const ContentsByHash& offered);

// Picks an intact tree with the toolkit's parts and bridges, or plans a new one.
Status PlanTree(Draft& draft, ToolkitDraft& toolkit);

// The links that give a tree the conventional layout, and its bridges: path to target.
StatusOr<std::map<std::string, std::string>> LayoutLinks(const Draft& draft,
                                                         const ToolkitDraft& toolkit);
// The regular files that gpuform writes into it.
Strings GeneratedFiles(const ToolkitDraft& toolkit);

// Builds `toolkit.tree` and completes its record. After a failure the folder may hold some files.
Status BuildToolkit(const Draft& draft, ToolkitDraft& toolkit,
                    const std::function<void(const std::string&)>& progress);

// A folder that no tree has had.
std::string NewTreeFolder(const Draft& draft, const std::string& name);
// Asks the controller for an archive, unless the node has it intact.
void NeedBlob(Draft& draft, const std::string& sha256, uint64_t size);

}  // namespace gpuform::agent
