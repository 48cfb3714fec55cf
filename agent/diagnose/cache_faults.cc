// Faults in the caches where torch and FlashInfer keep what they compile at run time.
#include "agent/diagnose/faults.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

void ReportAbandonedLock(const std::string& lock, FindingSet& findings) {
  v1::Finding& finding = findings.Add(
      kError, FindingId::kCacheLock, lock,
      Format("a killed build of {} left its lock", BaseName(Parent(lock))),
      "No process holds it. torch waits for that file to go, so the next start-up will wait for "
      "ever, and say nothing.",
      Format("Delete {}, unless another host shares that folder and is building there.", lock));
  OfferRemedy(finding, v1::Remedy::CLEAR, "");
}

// The build files record only the toolkit's path. So ninja rebuilds everything when the path is
// spelled differently, and nothing when the same path leads to another release.
void CheckCacheToolkit(const facts::Cache& cache, const facts::Toolkit& toolkit,
                       FindingSet& findings) {
  if (cache.toolkit().empty() || toolkit.real().empty()) return;
  const uint32_t major = Version::Of(toolkit.version())[0];
  const bool has_other_major = cache.cuda_major() != 0 && major != 0 && cache.cuda_major() != major;
  const bool has_other_path = cache.toolkit() != toolkit.path();
  if (!has_other_major && !has_other_path) return;

  const bool is_same_folder = cache.toolkit_real() == toolkit.real() && !has_other_major;
  const std::string built = Format("{} there {} built", Count(cache.modules(), "module"),
                                   cache.modules() == 1 ? "was" : "were");
  std::string summary = Format("the cache of {} was built with another toolkit", cache.owner());
  std::string fix = Format(
      "Once the new compiler is shown to work, stop what uses {}, move aside only its folders that "
      "have a build.ninja, and allow for a slow start.",
      cache.folder());
  if (is_same_folder) {
    summary = Format("the cache of {} knows its toolkit by another name", cache.owner());
    fix = Format("Spell it as before: CUDA_HOME={}", cache.toolkit());
  }
  std::string cause = Format(
      "{} when {} was CUDA {}. It is now {}, and the cache does not record the release, so the old "
      "code is loaded.",
      built, toolkit.path(), cache.cuda_major(), toolkit.version());
  if (has_other_path) {
    cause = Format(
        "{} with {}, and the toolkit is now {}{}. The next start compiles all of it again, which "
        "can take half an hour.",
        built, cache.toolkit(), toolkit.path(), is_same_folder ? ", which is the same folder" : "");
  }
  v1::Finding& finding = findings.Add(ErrorIf(!has_other_path), FindingId::kCacheStale,
                                      cache.folder(), summary, cause, fix);
  AddInvolved(finding, {cache.toolkit(), toolkit.path(), toolkit.real()});
  if (!has_other_path) OfferRemedy(finding, v1::Remedy::CLEAR, "");
}

}  // namespace

void FindCacheFaults(const std::vector<facts::Cache>& caches, const Strings& held_locks,
                     const facts::Toolkit& toolkit, FindingSet& findings) {
  for (const facts::Cache& cache : caches) {
    const int mark = findings.Mark();
    for (const std::string& lock : cache.locks()) {
      if (!Contains(held_locks, lock)) ReportAbandonedLock(lock, findings);
    }
    CheckCacheToolkit(cache, toolkit, findings);
    findings.AddSummaryCheck(mark, CheckId::kCacheState, cache.folder(),
                             "read its build files and locks");
  }
}

}  // namespace gpuform::agent
