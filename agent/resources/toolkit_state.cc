#include "agent/resources/toolkit_state.h"

#include <functional>
#include <set>

#include "common/components.h"

namespace gpuform::agent {

const ExistingToolkit& ToolkitState::Existing() const {
  static const ExistingToolkit kNone;
  return existing ? *existing : kNone;
}

std::vector<const stored::Tree::Part*> ToolkitState::Parts() const {
  std::vector<const stored::Tree::Part*> parts;
  if (existing) {
    for (const auto& part : existing->parts) parts.push_back(&part);
  }
  for (const auto& part : tree.parts()) {
    if (part.has_artifact()) parts.push_back(&part);
  }
  return parts;
}

Strings ToolkitState::Components() const {
  std::set<std::string> names(from_packages.begin(), from_packages.end());
  if (existing) names.insert(existing->components.begin(), existing->components.end());
  for (const auto& part : tree.parts()) {
    if (part.has_artifact()) names.insert(part.artifact().component());
  }
  return {names.begin(), names.end()};
}

std::string ToolkitState::Release() const {
  if (!existing) return spec.release();
  return existing->release.empty() ? spec.version() : existing->release;
}

const v1::File* ToolkitState::Library(const std::string& soname) const {
  for (const auto* part : Parts()) {
    for (const v1::File& file : part->contents().files()) {
      if (file.soname() == soname) return &file;
    }
  }
  return nullptr;
}

const stored::Tree::Part* ToolkitState::PartWith(const std::string& file) const {
  for (const auto* part : Parts()) {
    for (const v1::File& one : part->contents().files()) {
      if (one.path() == file) return part;
    }
  }
  return nullptr;
}

Strings ToolkitState::Sonames() const {
  std::set<std::string> sonames;
  for (const auto* part : Parts()) {
    for (const v1::File& file : part->contents().files()) {
      if (!file.soname().empty()) sonames.insert(file.soname());
    }
  }
  return {sonames.begin(), sonames.end()};
}

Strings ToolkitState::Closure(const std::string& soname) const {
  const Strings all = Sonames();
  Strings ordered;
  std::set<std::string> seen;
  const std::function<void(const std::string&)> visit = [&](const std::string& name) {
    const v1::File* library = Library(name);
    if (library == nullptr || !seen.insert(name).second) return;
    for (const std::string& other : all) {
      if (Contains(library->needed(), other) || OpensWithDlopen(name, other)) visit(other);
    }
    ordered.push_back(name);
  };
  visit(soname);
  return ordered;
}

}  // namespace gpuform::agent
