#include "agent/ninja/modules.h"

#include <set>

#include "agent/host/file_system.h"
#include "agent/host/jit_cache_layout.h"
#include "agent/host/safe_path.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxBuildFileBytes = 4 << 20;

// The names of what the module builds. Its build file is only split into words, since it may be one
// that cannot be parsed: ninja puts a colon after an output. FlashInfer may spell its library with
// a variable, and always names it as the folder.
std::set<std::string> OutputsOfModule(const std::string& folder) {
  std::set<std::string> names = {BaseName(folder) + ".so"};
  const auto text = ReadFileSafely(folder + kNinjaBuildFile, kMaxBuildFileBytes);
  for (const std::string& word : Split(text.value_or(""), " \n")) {
    if (word.ends_with(".o:") || word.ends_with(".so:"))
      names.insert(BaseName(word.substr(0, word.size() - 1)));
  }
  return names;
}

}  // namespace

Strings FindNinjaModules(const std::string& cache) {
  Strings modules;
  const auto visit = [&](const std::string& path) {
    if (path.ends_with(kNinjaBuildFile)) modules.push_back(Parent(path));
  };
  for (const std::string& top : ClassifyJitCache(cache).value_or(ClassifiedFiles()).own) {
    visit(top);
    if (!IsFolder(cache + "/" + top)) continue;
    Walk(cache + "/" + top, [&](const std::string& name, const struct stat&) {
      visit(top + "/" + name);
      return true;
    }).IgnoreError();
  }
  return modules;
}

Status DiscardNinjaModule(const std::string& cache, const std::string& module) {
  ASSIGN_OR_RETURN(const Strings names, ListFolder(cache + "/" + module));
  // Any other object or library there may be a user's.
  const std::set<std::string> outputs = OutputsOfModule(cache + "/" + module);
  Strings paths;
  for (const std::string& name : names) {
    if (name.starts_with(".ninja_") || outputs.contains(name)) paths.push_back(module + "/" + name);
  }
  // Last, since it marks the folder as a module. Some releases of FlashInfer never rewrite it.
  paths.push_back(module + kNinjaBuildFile);
  return RemoveFiles(cache, paths);
}

std::string PathInModule(const std::string& module, const std::string& path) {
  return path.starts_with('/') ? path : module + "/" + path;
}

uint64_t ModificationTime(const struct stat& info) {
  return (static_cast<uint64_t>(info.st_mtim.tv_sec) * 1'000'000'000) + info.st_mtim.tv_nsec;
}

const std::string& InputDigests::Of(const std::string& path) {
  const auto [digest, is_new] = digests_.try_emplace(path);
  if (is_new) digest->second = Sha256OfFile(path).value_or("");
  return digest->second;
}

}  // namespace gpuform::agent
