#include "agent/diagnose/load_filter.h"

#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Role = LoadAttempt::Role;

// Files whose paths differ only in digits are builds of one thing, of which their package picks
// one: libtorchcodec_core4.so and core7.so, or sm90/common_ops.so and sm100/common_ops.so.
std::string BuildFamilyOf(const std::string& path) { return Join(Split(path, "0123456789"), ""); }

std::string LoadFaultKey(const LoadFault& fault) {
  return Format("{} {} {}", fault.library, fault.symbol.name, fault.symbol.version);
}

// Whether Python code has loaded `soname` by the time that `attempt` needs it.
bool IsPreloaded(SubjectContext& context, const LoadsSeen& seen, const LoadAttempt& attempt,
                 const std::string& soname) {
  const Strings copies = context.copies.Of(soname);
  const Distribution* owner = context.python.OwnerOf(attempt.root);
  // ImportTorch models what torch preloads. sgl_kernel opens its own copy only after a failed
  // import.
  if (copies.empty() || attempt.role == Role::kRequired ||
      StrContains(attempt.root, "/sgl_kernel/") || (owner != nullptr && owner->name == "torch") ||
      IsTorchLibrary(soname)) {
    return false;
  }
  if (IsCudaLibrary(soname) && context.sources.UsesPathfinder(attempt.root)) return true;
  if (!context.python.libraries.contains(copies[0])) return false;
  if (context.sources.Opens(attempt.root, soname)) return true;
  const Distribution* provider = context.python.OwnerOf(copies[0]);
  if (provider != nullptr && provider->IsLibraryOnlyWheel()) return false;
  return context.sources.Opens(copies[0], soname) ||
         (!IsCudaLibrary(soname) &&
          seen.reached.contains(context.model.Read(copies[0]).value_or(nullptr)));
}

bool IsCOrCppRuntime(const std::string& soname) {
  static const Strings kStems = {
      "libc",      "libm",     "libdl",           "librt",           "libpthread",
      "libstdc++", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64"};
  return Contains(kStems, LibraryStem(soname));
}

bool IsToolkitLibrary(const std::string& soname) {
  return ComponentWithLibrary(soname) != nullptr || soname.starts_with("libnvrtc");
}

// One module of many that is named after its library is a binding for those who have the library.
bool IsBindingFor(const SubjectContext& context, const LoadAttempt& attempt,
                  const std::string& soname) {
  const std::string module = Lower(Join(Split(Split(BaseName(attempt.root), ".").at(0), "_"), ""));
  const auto is_beside = [&](auto& one) { return Parent(one.first) == Parent(attempt.root); };
  return Lower(soname).starts_with("lib" + module) &&
         std::ranges::count_if(context.python.libraries, is_beside) > 3;
}

// Whether a package works although this extension module of it cannot find `soname`.
bool IsOptionalForExtension(SubjectContext& context, const LoadAttempt& attempt,
                            const std::string& soname) {
  if (attempt.links_torch || IsToolkitLibrary(soname)) return false;
  // The OS's package manager sees to its own modules, and nothing serves from a package's tests.
  if (IsWithin(attempt.root, "/usr/lib") || GlobMatches("*-packages/*/test*/*", attempt.root))
    return true;
  return IsBindingFor(context, attempt, soname) || context.sources.ImportsOnDemand(attempt.root);
}

bool IsOptionalForPlugIn(const SubjectContext& context, const LoadAttempt& attempt,
                         const std::string& soname) {
  // NVIDIA's wheels ship plug-ins for MPI, InfiniBand and the like, which few hosts use.
  const Distribution* owner = context.python.OwnerOf(attempt.root);
  if (StrContains(attempt.root, "/nvidia/") || (owner != nullptr && owner->IsLibraryOnlyWheel()))
    return true;
  if (attempt.links_torch) return !IsCudaLibrary(soname) && !IsTorchLibrary(soname);
  return !IsToolkitLibrary(soname);
}

// Whether the subject works although `attempt` cannot find `soname`.
bool IsOptional(SubjectContext& context, const LoadAttempt& attempt, const std::string& soname) {
  const bool is_required = attempt.role == Role::kRequired;
  if (IsDriverLibrary(soname)) {
    // A host without a GPU has no driver. With one, only libcuda is sure to be needed.
    if (!context.HasGpu() || (!is_required && LibraryStem(soname) != "libcuda")) return true;
  }
  // A root that is read with --root may be only part of a system.
  if (context.machine.glibc().empty() && IsCOrCppRuntime(soname)) return true;
  if (is_required) return false;
  return attempt.role == Role::kExtension ? IsOptionalForExtension(context, attempt, soname)
                                          : IsOptionalForPlugIn(context, attempt, soname);
}

// sgl_kernel takes sm90/ on SM 9.0, and sm100/ on anything else.
bool IsPickedForGpus(const SubjectContext& context, const LoadAttempt& attempt) {
  return Any(context.machine.capabilities(), [&](uint32_t gpu) {
    return StrContains(attempt.root, gpu == 90 ? "/sgl_kernel/sm90/" : "/sgl_kernel/sm100/");
  });
}

bool IsSurelyLoaded(const SubjectContext& context, const LoadAttempt& attempt) {
  return attempt.role == Role::kRequired || IsPickedForGpus(context, attempt) ||
         PackageSources::LoadsAtImport(attempt.root);
}

// A program starts although it lacks a function, and dies when it calls that.
bool IsLazyCall(const LoadAttempt& attempt, const LoadFault& fault) {
  return fault.kind == LoadFault::Kind::kSymbol && fault.symbol.lazy &&
         attempt.root == attempt.File(0).path;
}

// Unset if it takes a guess to tell.
std::optional<bool> IsKnownToBeHarmless(const SubjectContext& context, const LoadAttempt& attempt,
                                        const LoadFault& fault) {
  const std::string& requester = attempt.File(fault.requester).path;
  // A wheel that brings its own cuDNN also runs on the CPU, and then never calls that.
  const bool is_for_gpu_only = fault.is_late && BaseName(requester).starts_with("libcudnn-");
  if (is_for_gpu_only && (!context.HasGpu() || AsksForCpu(context.subject))) return true;
  // What has really loaded needs no model, but for what it opens later.
  if (!context.WasLoaded(requester)) return std::nullopt;
  if (!fault.is_late) return !IsLazyCall(attempt, fault);
  return Any(context.job.trial().loaded(),
             [&](auto& path) { return BaseName(path).starts_with(fault.library); });
}

}  // namespace

Severity WorstSeverityOf(SubjectContext& context, const LoadAttempt& attempt) {
  if (attempt.role == Role::kRequired || context.WasLoaded(attempt.root)) return kError;
  const Distribution* owner = context.python.OwnerOf(attempt.root);
  // A trial sees no GPU, so it may load another build than the service would.
  if (context.TrialCovers(owner)) return ErrorIf(IsPickedForGpus(context, attempt));
  if (owner != nullptr && !context.IsWanted(*owner))
    return ErrorIf(context.steps.empty() && IsSurelyLoaded(context, attempt));
  // sgl_kernel opens its modules by their paths, which no import statement shows.
  if (IsSurelyLoaded(context, attempt) || StrContains(attempt.root, "/sgl_kernel/")) return kError;
  const bool is_binding = Any(attempt.load.faults, [&](const LoadFault& fault) {
    return IsBindingFor(context, attempt, fault.library);
  });
  return ErrorIf(!is_binding && !context.sources.ImportsOnDemand(attempt.root));
}

Strings DropHarmlessFaults(SubjectContext& context, const LoadsSeen& seen,
                           std::vector<LoadAttempt>& attempts) {
  // A package can avoid a fault that only some builds of a family have, by picking another build.
  std::map<std::string, size_t> family_sizes;
  for (const std::string& path : seen.opened) ++family_sizes[BuildFamilyOf(path)];
  std::map<std::string, std::set<std::string>> files_with_fault;
  for (const LoadAttempt& attempt : attempts) {
    for (const LoadFault& fault : attempt.load.faults)
      files_with_fault[BuildFamilyOf(attempt.root) + LoadFaultKey(fault)].insert(attempt.root);
  }
  Strings optional;
  for (LoadAttempt& attempt : attempts) {
    const std::string family = BuildFamilyOf(attempt.root);
    bool is_unused = false;
    std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
      if (const auto harmless = IsKnownToBeHarmless(context, attempt, fault)) return *harmless;
      const bool is_avoidable =
          !IsSurelyLoaded(context, attempt) &&
          files_with_fault[family + LoadFaultKey(fault)].size() < family_sizes[family];
      if (fault.kind != LoadFault::Kind::kNotFound) return is_avoidable;
      if (!is_avoidable && IsPreloaded(context, seen, attempt, fault.library)) return true;
      if (!is_avoidable && !IsOptional(context, attempt, fault.library)) return false;
      AddOnce(optional, fault.library);
      is_unused |= !IsDriverLibrary(fault.library) && attempt.role != Role::kRequired;
      return true;
    });
    // A file that lacks an optional library is never loaded, so its other faults do not matter.
    if (is_unused && !(attempt.links_torch && attempt.role == Role::kExtension))
      attempt.load.faults.clear();
  }
  std::ranges::sort(optional);
  return optional;
}

}  // namespace gpuform::agent
