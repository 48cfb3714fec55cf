#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "agent/host/entry.h"
#include "agent/resources/existing.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Where `path`, which is below the toolkit's root, can be read before the switch.
std::string Readable(const ToolkitState& toolkit, const std::string& path) {
  return toolkit.existing_at + path.substr(toolkit.existing->root.size());
}

// Whoever could swap one of these folders for a link would decide where root writes.
Status CheckOnlyRootWrites(const std::string& folder) {
  for (std::string path = folder; path != "/"; path = Parent(path)) {
    struct stat info{};
    if (lstat(path.c_str(), &info) != 0 || S_ISLNK(info.st_mode)) continue;
    const bool open = (info.st_mode & S_IWOTH) != 0 && (info.st_mode & S_ISVTX) == 0;
    if (!open && (info.st_uid == 0 || info.st_uid == geteuid())) continue;
    return Refused("a user other than root can change {}, so gpuform adds nothing below it", path)
        .Id(FindingId::kToolkitAccess)
        .Fix("Make root its only writer, or let gpuform install a toolkit of its own.");
  }
  return OkStatus();
}

// What the tree has and the toolkit lacks: flat path to target.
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

}  // namespace

Status AddLinks(NodePlan& plan, const ToolkitState& toolkit,
                const std::map<std::string, std::string>& links, DesiredPaths desired) {
  const ExistingToolkit& existing = *toolkit.existing;
  std::set<std::string> folders;
  for (const auto& [flat, target] : links) {
    const std::string path = existing.Place(flat);
    Strings needed;
    for (std::string folder = Parent(path);
         folder != existing.root && folders.insert(folder).second; folder = Parent(folder)) {
      const auto claimed = [&](const DesiredPaths& other) {
        return std::any_of(other.entries.begin(), other.entries.end(),
                           [&](auto& one) { return one.first == folder; });
      };
      const bool ours =
          plan.snapshot().Owned(folder) != nullptr || !Exists(Readable(toolkit, folder));
      if (ours && toolkit.from_packages.empty() &&
          std::none_of(plan.desired_paths.begin(), plan.desired_paths.end(), claimed)) {
        needed.push_back(folder);
      }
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
  if (toolkit.spec.as_found() && std::ranges::all_of(desired.entries, is_there)) folders.clear();
  for (const std::string& folder : folders) {
    if (!plan.intent().OnlyObserves()) RETURN_IF_ERROR(CheckOnlyRootWrites(folder));
  }
  plan.desired_paths.push_back(std::move(desired));
  return OkStatus();
}

Status PlanAdditions(NodePlan& plan, const ToolkitState& toolkit) {
  if (toolkit.spec.as_found()) return OkStatus();
  const ExistingToolkit& existing = *toolkit.existing;
  if (existing.root != toolkit.path &&
      (plan.snapshot().IsOurs(toolkit.path) || RealPath(toolkit.path) != existing.root)) {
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
      if (ComponentWithLibrary(file.soname()) != nullptr && GetsLayout(toolkit)) {
        links.emplace(Format("lib/{}.so", LibraryStem(file.soname())), file.soname());
      }
    }
  }
  // Only additions: what the toolkit has stays. A header that is a link into another toolkit is
  // not its own, and gives way to the real one.
  std::set<std::string> own;
  for (const stored::Tree::Part& part : existing.parts) {
    for (const v1::File& file : part.contents().files()) own.insert(file.path());
  }
  std::erase_if(links, [&](const auto& link) {
    const std::string path = existing.Place(link.first);
    const std::string now = Readable(toolkit, path);
    const bool borrowed =
        link.first.starts_with("include/") && ReadLink(now) && !own.contains(link.first);
    const bool dangling = ReadLink(now) && !RealPath(now);
    return Exists(now) && !borrowed && !dangling && !plan.snapshot().IsOurs(path);
  });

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
