#include "agent/diagnose/load_sieve.h"

#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Role = Attempt::Role;

// Files that differ only in their numbers are builds of one thing, and their package picks one:
// libtorchcodec_core4.so and core7.so, or sm90/common_ops.so and sm100/common_ops.so.
std::string FamilyOf(const std::string& path) { return Join(Split(path, "0123456789"), ""); }

std::string KeyOf(const LoadFault& fault) {
  return Format("{} {} {}", fault.library, fault.symbol.name, fault.symbol.version);
}

// Whether Python code has loaded that library by the time that it is needed.
bool IsPreloaded(Examination& exam, const LoadsSeen& seen, const Attempt& attempt,
                 const std::string& soname) {
  const Strings copies = exam.copies.Of(soname);
  const Distribution* owner = exam.python.OwnerOf(attempt.root);
  // torch's ways are in the model, and sgl_kernel opens its copy only after it has failed.
  if (copies.empty() || attempt.role == Role::kRequired ||
      StrContains(attempt.root, "/sgl_kernel/") || (owner != nullptr && owner->name == "torch") ||
      IsTorchLibrary(soname)) {
    return false;
  }
  if (IsCudaLibrary(soname) && exam.sources.UsesPathfinder(attempt.root)) return true;
  if (!exam.python.libraries.contains(copies[0])) return false;
  if (exam.sources.Opens(attempt.root, soname)) return true;
  const Distribution* provider = exam.python.OwnerOf(copies[0]);
  if (provider != nullptr && provider->IsRuntime()) return false;
  return exam.sources.Opens(copies[0], soname) ||
         (!IsCudaLibrary(soname) &&
          seen.reached.contains(exam.model.Read(copies[0]).value_or(nullptr)));
}

bool IsOptional(Examination& exam, const Attempt& attempt, const std::string& soname) {
  if (IsDriverLibrary(soname) &&
      (!exam.HasGpu() || (attempt.role != Role::kRequired && LibraryStem(soname) != "libcuda")))
    return true;
  // Another root may be only part of a system.
  if (exam.machine.glibc().empty() &&
      Contains(Split("libc libm libdl librt libpthread libstdc++ libgcc_s ld-linux-x86-64 "
                     "ld-linux-aarch64",
                     " "),
               LibraryStem(soname)))
    return true;
  if (attempt.role == Role::kRequired) return false;
  const bool is_toolkits =
      ComponentWithLibrary(soname) != nullptr || soname.starts_with("libnvrtc");
  if (attempt.role == Role::kExtension) {
    // The distribution looks after its own, and nothing serves from a package's tests.
    const bool is_aside =
        IsWithin(attempt.root, "/usr/lib") || GlobMatches("*-packages/*/test*/*", attempt.root);
    if (is_aside && !is_toolkits && !attempt.links_torch) return true;
    // One module of many that is named after its library is a binding for those who have that.
    const std::string module =
        Lower(Join(Split(Split(BaseName(attempt.root), ".").at(0), "_"), ""));
    const auto beside = [&](auto& one) { return Parent(one.first) == Parent(attempt.root); };
    const bool is_binding =
        Lower(soname).starts_with("lib" + module) &&
        std::count_if(exam.python.libraries.begin(), exam.python.libraries.end(), beside) > 3;
    return !attempt.links_torch && !is_toolkits &&
           (is_binding || exam.sources.ImportsOnDemand(attempt.root));
  }
  const Distribution* owner = exam.python.OwnerOf(attempt.root);
  if (StrContains(attempt.root, "/nvidia/") || (owner != nullptr && owner->IsRuntime()))
    return true;
  return attempt.links_torch ? !IsCudaLibrary(soname) && !IsTorchLibrary(soname) : !is_toolkits;
}

bool IsSurelyLoaded(const Examination& exam, const Attempt& attempt) {
  // sgl_kernel takes sm90/ on SM 9.0, and sm100/ on anything else.
  const bool is_picked = Any(exam.machine.capabilities(), [&](uint32_t gpu) {
    return StrContains(attempt.root, gpu == 90 ? "/sgl_kernel/sm90/" : "/sgl_kernel/sm100/");
  });
  return attempt.role == Role::kRequired || is_picked || PackageSources::LoadsAtOnce(attempt.root);
}

}  // namespace

Strings SiftFaults(Examination& exam, const LoadsSeen& seen, std::vector<Attempt>& attempts) {
  std::map<std::string, size_t> families;
  for (const std::string& path : seen.opened) ++families[FamilyOf(path)];
  std::map<std::string, std::set<std::string>> sufferers;
  for (const Attempt& attempt : attempts) {
    for (const LoadFault& fault : attempt.load.faults)
      sufferers[FamilyOf(attempt.root) + KeyOf(fault)].insert(attempt.root);
  }
  Strings optional;
  for (Attempt& attempt : attempts) {
    const std::string family = FamilyOf(attempt.root);
    bool is_unused = false;
    std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
      const bool avoidable = !IsSurelyLoaded(exam, attempt) &&
                             sufferers[family + KeyOf(fault)].size() < families[family];
      if (fault.kind != LoadFault::Kind::kNotFound) return avoidable;
      if (!avoidable && IsPreloaded(exam, seen, attempt, fault.library)) return true;
      if (!avoidable && !IsOptional(exam, attempt, fault.library)) return false;
      AddOnce(optional, fault.library);
      is_unused |= !IsDriverLibrary(fault.library) && attempt.role != Role::kRequired;
      return true;
    });
    // What cannot load for want of an optional library has no other faults that matter.
    if (is_unused && !(attempt.links_torch && attempt.role == Role::kExtension))
      attempt.load.faults.clear();
  }
  std::ranges::sort(optional);
  return optional;
}

}  // namespace gpuform::agent
