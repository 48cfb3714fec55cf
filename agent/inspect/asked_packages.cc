#include "agent/inspect/asked_packages.h"

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Follows requirements through an environment, with the extras that they ask for.
class DependencyWalk {
 public:
  explicit DependencyWalk(const PythonEnvironment& python) : python_(python) {}

  // Adds all that `root` needs to `needed`, directly or not.
  void From(const Distribution& root) {
    std::vector<std::pair<const Distribution*, std::string>> pending = {{&root, ""}};
    while (!pending.empty()) {
      const auto [package, extra] = pending.back();
      pending.pop_back();
      if (!seen_.emplace(package, extra).second) continue;
      for (const Requirement& one : package->requirements) {
        const Distribution* other = one.extra == extra ? python_.Find(one.name) : nullptr;
        if (other == nullptr || !one.AppliesTo(python_.location.version)) continue;
        if (other != package) needed.insert(other->name);
        pending.emplace_back(other, "");
        for (const std::string& asked : one.extras) pending.emplace_back(other, asked);
      }
    }
  }

  std::set<std::string> needed;

 private:
  const PythonEnvironment& python_;
  std::set<std::pair<const Distribution*, std::string>> seen_;
};

// uv marks every package as requested, so only pip's mark tells anything. And CUDA's libraries
// carry it only because they were in a frozen list.
bool WasNamedToPip(const Distribution& package) {
  const bool is_cuda_part = package.name.starts_with("nvidia-") || package.name == "cuda-toolkit";
  return !is_cuda_part && Exists(package.folder + "/REQUESTED") &&
         ReadTrimmed(package.folder + "/INSTALLER") == "pip";
}

}  // namespace

std::set<std::string> FindAskedPackages(const PythonEnvironment& python) {
  DependencyWalk from_all(python);
  for (const Distribution& one : python.distributions) from_all.From(one);
  std::set<std::string> asked;
  DependencyWalk from_asked(python);
  for (const Distribution& one : python.distributions) {
    if (from_all.needed.contains(one.name) && !WasNamedToPip(one)) continue;
    asked.insert(one.name);
    from_asked.From(one);
  }
  // What is left are packages that only need each other.
  for (const Distribution& one : python.distributions) {
    if (!from_asked.needed.contains(one.name)) asked.insert(one.name);
  }
  return asked;
}

}  // namespace gpuform::agent
