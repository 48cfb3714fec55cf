#include "agent/ninja/modules.h"

#include "agent/host/file_system.h"
#include "agent/host/jit_cache_layout.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {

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
  const ModuleOutputs outputs(cache + "/" + module);
  Strings paths;
  for (const std::string& name : names) {
    if (name.starts_with(".ninja_") || outputs.Include(name)) paths.push_back(module + "/" + name);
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
