#include "agent/resources/draft.h"

#include <functional>
#include <set>

#include "common/components.h"

namespace gpuform {

const v1::File* ToolkitDraft::Library(const std::string& soname) const {
  for (const auto& part : tree.parts()) {
    for (const v1::File& file : part.contents().files()) {
      if (file.soname() == soname) return &file;
    }
  }
  return nullptr;
}

const stored::Tree::Part* ToolkitDraft::PartWith(const std::string& file) const {
  for (const auto& part : tree.parts()) {
    if (!part.has_artifact()) continue;
    for (const v1::File& one : part.contents().files()) {
      if (one.path() == file) return &part;
    }
  }
  return nullptr;
}

Strings ToolkitDraft::Sonames() const {
  std::set<std::string> sonames;
  for (const auto& part : tree.parts()) {
    for (const v1::File& file : part.contents().files()) {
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
    ASSIGN_OR_RETURN(scans[tree.folder()], ScanTree(tree, hash_all));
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

void Checklist::Add(const std::string& id, const std::string& subject, v1::Check::Result result,
                    const std::string& evidence) {
  v1::Check& check = settled.emplace_back();
  check.set_id(id);
  check.set_subject(subject);
  check.set_result(result);
  check.set_checked_at(Timestamp());
  check.set_evidence(Printable(evidence));
}

}  // namespace gpuform
