// Toolkits. Each is a tree at a permanent path, never changed once built, and a link to it.
#pragma once

#include <functional>

#include "agent/resources/draft.h"

namespace gpuform {

using ContentsByHash = google::protobuf::Map<std::string, v1::Contents>;

// Finds what each toolkit holds. Artifacts that neither the node nor `offered` can describe are
// listed in the plan's needs_contents, and then the draft can go no further.
void DescribeToolkits(Draft& draft, const ContentsByHash& offered);

// Picks an intact tree for each toolkit or plans a new one, and adds the links to them.
// The bridges must be planned first, since they are part of a tree.
Status PlanToolkits(Draft& draft);

// The links that give a toolkit's files the conventional layout, and its bridges: path to target.
StatusOr<std::map<std::string, std::string>> LayoutLinks(const Draft& draft,
                                                         const ToolkitDraft& toolkit);

// The regular files that gpuform writes into it.
Strings GeneratedFiles(const ToolkitDraft& toolkit);

// Builds `toolkit.tree` and completes its record. After a failure the folder may hold some files.
Status BuildToolkit(const Draft& draft, ToolkitDraft& toolkit,
                    const std::function<void(const std::string&)>& progress);

void CheckToolkits(const Draft& draft, Where where, Checklist& list);

}  // namespace gpuform
