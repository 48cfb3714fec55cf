#include "controller/sources/python_locker.h"

#include "controller/sources/python_request.h"

namespace gpuform::controller {
namespace {

bool CoversPlatforms(const lock::Python* entry, const Platforms& needed) {
  return entry != nullptr && !Any(needed, [&](const std::string& name) {
           const lock::PythonPlatform* platform = FindPlatform(entry, name);
           return platform == nullptr || platform->deferred();
         });
}

// The entry whose pins an environment keeps: the one for the same request, else the last one with
// the same name.
const lock::Python* PreviousEntry(const lock::File& old, const lock::PythonRequest& request) {
  const lock::Python* found = nullptr;
  for (const lock::Python& old_entry : old.python()) {
    if (old_entry.request().SerializeAsString() == request.SerializeAsString()) return &old_entry;
    if (old_entry.request().name() == request.name()) found = &old_entry;
  }
  return found;
}

}  // namespace

std::vector<PythonSpec> EnvironmentsToLock(const StackSpec& stack) {
  std::vector<PythonSpec> specs;
  for (int i = 0; i < stack.stack.python_size(); ++i) {
    if (!stack.stack.python(i).as_found()) specs.push_back(stack.python[i]);
  }
  return specs;
}

StatusOr<const lock::Python*> FindLockEntry(const lock::File& lock, const PythonSpec& spec,
                                            const Cache& cache) {
  ASSIGN_OR_RETURN(const lock::PythonRequest request, PythonRequestOf(spec, cache));
  const lock::Python* entry = PreviousEntry(lock, request);
  const bool is_current = entry != nullptr &&
                          entry->request().SerializeAsString() == request.SerializeAsString() &&
                          LocalWheelsUnchanged(*entry, spec, cache);
  return is_current ? entry : nullptr;
}

StatusOr<bool> LockCoversEnvironments(const lock::File& lock, const std::vector<StackSpec>& stacks,
                                      const Platforms& needed, const Cache& cache) {
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::Python* entry, FindLockEntry(lock, spec, cache));
      if (!CoversPlatforms(entry, needed)) return false;
    }
  }
  return true;
}

Status LockPython(const lock::File& old, const std::vector<StackSpec>& stacks,
                  const Platforms& needed, bool keep_unused, Sources& sources, lock::File& lock) {
  // Keyed by request, so that the order of the hosts does not affect the lock.
  std::map<std::string, lock::Python> entries;
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::PythonRequest request, PythonRequestOf(spec, sources.cache()));
      if (entries.contains(request.SerializeAsString())) continue;
      ASSIGN_OR_RETURN(const lock::Python* current, FindLockEntry(old, spec, sources.cache()));
      auto entry = CoversPlatforms(current, needed)
                       ? *current
                       : LockEnvironment(spec, PreviousEntry(old, request), current != nullptr,
                                         needed, sources);
      if (!entry.ok()) return Error(entry.status()).In(spec.where);
      entries[request.SerializeAsString()] = *std::move(entry);
    }
  }
  // Old entries keep their order and new ones follow, so the newest entry for a name is the last.
  for (const lock::Python& old_entry : old.python()) {
    const auto entry = entries.extract(old_entry.request().SerializeAsString());
    if (entry || keep_unused) *lock.add_python() = entry ? entry.mapped() : old_entry;
  }
  for (const auto& [request, entry] : entries) *lock.add_python() = entry;
  return OkStatus();
}

}  // namespace gpuform::controller
