#include "agent/diagnose/faults.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {

void FindCacheFaults(const std::vector<facts::Cache>& caches, const Strings& held_locks,
                     const facts::Toolkit& toolkit, FindingSet& notes) {
  for (const facts::Cache& cache : caches) {
    const int mark = notes.size();
    for (const std::string& lock : cache.locks()) {
      if (Contains(held_locks, lock)) continue;
      v1::Finding& finding = notes.Add(
          kError, "cache.lock", lock,
          Format("a killed build of {} left its lock", BaseName(Parent(lock))),
          "No process holds it. torch waits for that file to go, so the next start-up will "
          "wait for ever, and say nothing.",
          Format("Delete {}, unless another host shares that folder and is building there.", lock));
      Offer(finding, v1::Remedy::CLEAR, "");
    }
    const uint32_t major = Version::Of(toolkit.version())[0];
    const bool other_major = cache.cuda_major() != 0 && major != 0 && cache.cuda_major() != major;
    const bool respelled = cache.toolkit() != toolkit.path();
    if (!cache.toolkit().empty() && !toolkit.real().empty() && (other_major || respelled)) {
      const bool same_files = cache.toolkit_real() == toolkit.real() && !other_major;
      const std::string modules = Count(cache.modules(), "module");
      // With the same spelling nothing tells ninja to build again.
      v1::Finding& finding = notes.Add(
          respelled ? kWarning : kError, "cache.stale", cache.folder(),
          same_files ? Format("the cache of {} knows its toolkit by another name", cache.owner())
                     : Format("the cache of {} was built with another toolkit", cache.owner()),
          !respelled ? Format("{} there {} built when {} was CUDA {}. It is now {}, and the cache "
                              "does not record the release, so the old code is loaded.",
                              modules, cache.modules() == 1 ? "was" : "were", toolkit.path(),
                              cache.cuda_major(), toolkit.version())
                     : Format("{} there {} built with {}, and the toolkit is now {}{}. The next "
                              "start compiles all of it again, which can take half an hour.",
                              modules, cache.modules() == 1 ? "was" : "were", cache.toolkit(),
                              toolkit.path(), same_files ? ", which is the same folder" : ""),
          same_files
              ? Format("Spell it as before: CUDA_HOME={}", cache.toolkit())
              : Format("Once the new compiler is shown to work, stop what uses {}, move aside only "
                       "its folders that have a build.ninja, and allow for a slow start.",
                       cache.folder()));
      if (!respelled) Offer(finding, v1::Remedy::CLEAR, "");
    }
    notes.Conclude(mark, "cache.state", cache.folder(), "read its build files and locks");
  }
}

}  // namespace gpuform::agent
