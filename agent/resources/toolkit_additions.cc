// Adds components, bridges and conventional names to a toolkit that something else installed. Each
// addition is a link, so that it can be taken out again and the toolkit's own files stay untouched.
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "agent/host/entry.h"
#include "agent/resources/existing_toolkits.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Where `path`, which is below the toolkit's root, can be read before the switch.
std::string PathBeforeSwitch(const ToolkitState& toolkit, const std::string& path) {
  return toolkit.existing_at + path.substr(toolkit.Existing().root.size());
}

// Whoever could swap one of these folders for a link would decide where root writes.
Status CheckOnlyRootWrites(const std::string& folder) {
  for (std::string path = folder; path != "/"; path = Parent(path)) {
    struct stat info{};
    if (lstat(path.c_str(), &info) != 0 || S_ISLNK(info.st_mode)) continue;
    const bool world_writable = (info.st_mode & S_IWOTH) != 0 && (info.st_mode & S_ISVTX) == 0;
    if (!world_writable && (info.st_uid == 0 || info.st_uid == geteuid())) continue;
    return Refused("a user other than root can change {}, so gpuform adds nothing below it", path)
        .Id(FindingId::kToolkitAccess)
        .Fix("Make root its only writer, or let gpuform install a toolkit of its own.");
  }
  return OkStatus();
}

// A link for each file of the toolkit's tree of additions: flat path to target.
StatusOr<std::map<std::string, std::string>> LinksToTree(const NodePlan& plan,
                                                         const ToolkitState& toolkit) {
  std::map<std::string, std::string> links;
  if (toolkit.tree.folder().empty()) return links;
  Strings paths;
  if (toolkit.to_build) {
    ASSIGN_OR_RETURN(const auto layout, LayoutLinks(plan, toolkit));
    paths = KeysOf(layout);
    for (const std::string& path : GeneratedFiles(toolkit)) paths.push_back(path);
  }
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    for (const v1::File& file : part.contents().files()) paths.push_back(file.path());
  }
  for (const std::string& path : paths) {
    if (!path.starts_with("share/doc/")) links[path] = toolkit.tree.folder() + "/" + path;
  }
  return links;
}

// Whether gpuform must make `folder`, or has made it, and no other part of the plan asks for it.
bool MustOwnFolder(const NodePlan& plan, const ToolkitState& toolkit, const std::string& folder) {
  // The packages that are yet to be installed will make it.
  if (!toolkit.from_packages.empty()) return false;
  if (plan.snapshot().Owned(folder) == nullptr && Exists(PathBeforeSwitch(toolkit, folder)))
    return false;
  return !Any(plan.desired_paths, [&](const DesiredPaths& other) {
    return Any(other.entries, [&](const auto& entry) { return entry.first == folder; });
  });
}

// Takes out the links whose paths the toolkit uses itself. A dangling link gives way, and so does a
// header that is only a link into another toolkit.
void DropOccupiedLinks(const NodePlan& plan, const ToolkitState& toolkit,
                       std::map<std::string, std::string>& links) {
  std::set<std::string> own;
  for (const stored::Tree::Part& part : toolkit.Existing().parts) {
    for (const v1::File& file : part.contents().files()) own.insert(file.path());
  }
  std::erase_if(links, [&](const auto& link) {
    const std::string path = toolkit.Existing().PathOf(link.first);
    const std::string now = PathBeforeSwitch(toolkit, path);
    const bool borrowed =
        link.first.starts_with("include/") && ReadLink(now) && !own.contains(link.first);
    const bool dangling = ReadLink(now) && !RealPath(now);
    return Exists(now) && !borrowed && !dangling && !plan.snapshot().IsAsWritten(path);
  });
}

}  // namespace

Status AddLinks(NodePlan& plan, const ToolkitState& toolkit,
                const std::map<std::string, std::string>& links, DesiredPaths desired) {
  const ExistingToolkit& existing = toolkit.Existing();
  std::set<std::string> folders;
  for (const auto& [flat, target] : links) {
    const std::string path = existing.PathOf(flat);
    Strings needed;
    for (std::string folder = Parent(path);
         folder != existing.root && folders.insert(folder).second; folder = Parent(folder)) {
      if (MustOwnFolder(plan, toolkit, folder)) needed.push_back(folder);
    }
    for (auto folder = needed.rbegin(); folder != needed.rend(); ++folder)
      desired.entries.emplace_back(*folder, FolderEntry());
    desired.entries.emplace_back(path, LinkEntry(target));
  }
  if (desired.entries.empty()) return OkStatus();
  folders.insert(existing.root);
  const auto is_there = [](const auto& one) {
    return SameEntry(ReadEntry(one.first).value_or(stored::Entry()), one.second);
  };
  const bool only_records =
      toolkit.spec.as_found() && std::ranges::all_of(desired.entries, is_there);
  if (!only_records && !plan.intent().OnlyObserves()) {
    for (const std::string& folder : folders) RETURN_IF_ERROR(CheckOnlyRootWrites(folder));
  }
  plan.desired_paths.push_back(std::move(desired));
  return OkStatus();
}

Status PlanAdditions(NodePlan& plan, const ToolkitState& toolkit) {
  if (toolkit.spec.as_found()) return OkStatus();
  const ExistingToolkit& existing = toolkit.Existing();
  if (existing.root != toolkit.path &&
      (plan.snapshot().IsAsWritten(toolkit.path) || RealPath(toolkit.path) != existing.root)) {
    plan.desired_paths.push_back({.resource = kToolkitResource,
                                  .what = "the link " + toolkit.path,
                                  .summary = Format("link {} to the {} toolkit at {}", toolkit.path,
                                                    existing.layout, existing.root),
                                  .check = CheckId::kToolkitLink,
                                  .subject = toolkit.path,
                                  .entries = {{toolkit.path, LinkEntry(existing.root)}}});
  }
  ASSIGN_OR_RETURN(auto links, LinksToTree(plan, toolkit));
  if (existing.lib != "lib64" && toolkit.lib == "lib64") links["lib64"] = existing.lib;
  for (const stored::Tree::Part& part : existing.parts) {
    for (const v1::File& file : part.contents().files()) {
      if (ComponentWithLibrary(file.soname()) != nullptr && GetsLinkerFiles(toolkit)) {
        links.emplace(Format("lib/{}.so", LibraryStem(file.soname())), file.soname());
      }
    }
  }
  DropOccupiedLinks(plan, toolkit, links);

  Strings added;
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    if (part.has_artifact())
      added.push_back(part.artifact().component() + " " + part.artifact().version());
  }
  const std::string what = added.empty() ? "the links and stub that linkers expect" : Join(added);
  return AddLinks(
      plan, toolkit, links,
      {.resource = kToolkitResource,
       .what = Format("what was added to {}: {}", existing.root, what),
       .summary = Format("add to the {} toolkit at {}: {}", existing.layout, existing.root, what),
       .check = CheckId::kToolkitLink,
       .subject = toolkit.Name()});
}

}  // namespace gpuform::agent
