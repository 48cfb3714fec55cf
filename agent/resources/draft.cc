#include "agent/resources/draft.h"

#include <functional>
#include <set>

#include "agent/host/entry.h"
#include "common/components.h"
#include "common/findings.h"

namespace gpuform::agent {

std::vector<const stored::Tree::Part*> ToolkitDraft::Parts() const {
  std::vector<const stored::Tree::Part*> parts;
  if (existing) {
    for (const auto& part : existing->parts) parts.push_back(&part);
  }
  for (const auto& part : tree.parts()) {
    if (part.has_artifact()) parts.push_back(&part);
  }
  return parts;
}

Strings ToolkitDraft::Components() const {
  std::set<std::string> names(from_packages.begin(), from_packages.end());
  if (existing) names.insert(existing->components.begin(), existing->components.end());
  for (const auto& part : tree.parts()) {
    if (part.has_artifact()) names.insert(part.artifact().component());
  }
  return {names.begin(), names.end()};
}

std::string ToolkitDraft::Release() const {
  if (!existing) return spec.release();
  return existing->release.empty() ? spec.version() : existing->release;
}

const v1::File* ToolkitDraft::Library(const std::string& soname) const {
  for (const auto* part : Parts()) {
    for (const v1::File& file : part->contents().files()) {
      if (file.soname() == soname) return &file;
    }
  }
  return nullptr;
}

const stored::Tree::Part* ToolkitDraft::PartWith(const std::string& file) const {
  for (const auto* part : Parts()) {
    for (const v1::File& one : part->contents().files()) {
      if (one.path() == file) return part;
    }
  }
  return nullptr;
}

Strings ToolkitDraft::Sonames() const {
  std::set<std::string> sonames;
  for (const auto* part : Parts()) {
    for (const v1::File& file : part->contents().files()) {
      if (!file.soname().empty()) sonames.insert(file.soname());
    }
  }
  return {sonames.begin(), sonames.end()};
}

Strings ToolkitDraft::Closure(const std::string& soname) const {
  const Strings all = Sonames();
  Strings ordered;
  std::set<std::string> seen;
  const std::function<void(const std::string&)> visit = [&](const std::string& name) {
    const v1::File* library = Library(name);
    if (library == nullptr || !seen.insert(name).second) return;
    for (const std::string& other : all) {
      if (Contains(library->needed(), other) || OpensLater(name, other)) visit(other);
    }
    ordered.push_back(name);
  };
  visit(soname);
  return ordered;
}

const ToolkitDraft* Draft::Toolkit(const std::string& version) const {
  for (const ToolkitDraft& toolkit : toolkits) {
    if (toolkit.spec.version() == version) return &toolkit;
  }
  return nullptr;
}

StatusOr<const TreeScan*> Draft::Scan(stored::Tree& tree) {
  if (!scans.contains(tree.folder())) {
    ASSIGN_OR_RETURN(scans[tree.folder()], ScanTree(tree, hash_all, trees));
  }
  return &scans[tree.folder()];
}

void Draft::AddChange(const std::string& resource, const std::string& summary,
                      const Strings& paths) {
  v1::Change& change = *report.add_changes();
  change.set_resource(resource);
  change.set_summary(Printable(summary));
  for (const std::string& path : paths) change.add_paths(Printable(path));
}

void Draft::AddFinding(v1::Finding::Severity severity, const std::string& id,
                       const std::string& subject, const std::string& summary,
                       const std::string& fix) {
  *report.add_findings() = MakeFinding(severity, id, subject, summary, "", fix);
}

const stored::Owned* Draft::Owned(const std::string& path) const {
  for (const stored::Owned& owned : node.owned()) {
    if (owned.path() == path) return &owned;
  }
  return nullptr;
}

bool Draft::IsOurs(const std::string& path) const {
  const stored::Owned* owned = Owned(path);
  return owned != nullptr && SameEntry(ReadEntry(path).value_or(stored::Entry()), owned->entry());
}

StatusOr<const std::map<std::string, std::string>*> Draft::InstalledPackages() {
  if (!installed_packages && package_manager) {
    ASSIGN_OR_RETURN(installed_packages, package_manager->Installed());
  }
  if (!installed_packages) installed_packages.emplace();
  return &*installed_packages;
}

void Checklist::Add(const std::string& id, const std::string& subject, v1::Check::Result result,
                    const std::string& evidence) {
  settled.push_back(MakeCheck(id, subject, result, evidence));
}

}  // namespace gpuform::agent
