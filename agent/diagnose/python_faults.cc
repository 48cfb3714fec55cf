// Finds packages that do not belong together: python.cuda for builds for different CUDA majors, and
// python.companion for versions that must agree.
#include "agent/diagnose/subject_faults.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/gpu_packages.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

// "2.9.1" for "2.9.1+cu130".
std::string WithoutLocalLabel(const std::string& version) {
  return version.substr(0, version.find('+'));
}

// Takes the CUDA majors that a package is built for from the sonames that its binary needs.
void ReadBuildFromBinary(const Distribution& package, const std::string& path, const ElfFile& elf,
                         InstalledBuild& build) {
  // A package's private copy of a CUDA library, as Triton has, is not what it is built for.
  if (IsCudaLibrary(elf.soname()) && !package.name.starts_with("nvidia-")) return;
  build.has_gpu_code = build.has_gpu_code || !elf.Section(".nv_fatbin").empty();
  Strings names = elf.needed();
  names.push_back(elf.soname());
  for (const std::string& name : names) {
    build.links_torch |= IsTorchLibrary(name);
    if (CudaMajorOf(name) == 0 || !build.majors.insert(CudaMajorOf(name)).second) continue;
    build.evidence =
        Format("{} {} {}", BaseName(path), name == elf.soname() ? "is" : "needs", name);
  }
}

// The CUDA X.Y that a package states in its version or its version.py, or "".
std::string StatedCudaOf(const Distribution& package, const PythonEnvironment& python) {
  const std::string folder =
      package.name.starts_with("torch") ? python.PackageFolder(package.name) : "";
  if (package.name == "torch") {
    if (std::string cuda = TorchVersionField(folder, "cuda"); !cuda.empty()) return cuda;
  }
  std::string cuda = CudaInVersion(package.version);
  if (cuda.empty() && !folder.empty())
    cuda = CudaInVersion(TorchVersionField(folder, "__version__"));
  return cuda;
}

// Lists the environment in the report, and takes the workload's CUDA from torch or else from the
// first package that has one.
void ListEnvironment(SubjectContext& context) {
  const PythonLocation& location = context.python.location;
  v1::FoundEnvironment& found = *context.findings.report().add_environments();
  found.set_path(Printable(location.prefix));
  found.set_kind(location.kind);
  found.set_python(Printable(location.version));
  for (const auto& [one, build] : context.builds) {
    if (build.majors.empty()) continue;
    v1::FoundEnvironment::Package& package = *found.add_packages();
    package.set_name(Printable(one->name));
    package.set_version(Printable(one->version));
    package.set_cuda(Printable(build.Text()));
    const bool decides_cuda = one->name == "torch" || (context.workload.cuda().empty() &&
                                                       !one->name.starts_with("nvidia-"));
    if (!decides_cuda || build.majors.size() > 1) continue;
    context.workload.set_cuda(build.Text());
    context.workload.set_cuda_user(one->Label());
  }
}

// NVIDIA's wheels for another CUDA than `major` that no package requires. A replaced torch leaves
// those behind.
Strings LeftoverWheels(const SubjectContext& context, uint32_t major) {
  Strings names;
  for (const auto& [one, build] : context.builds) {
    if (!one->IsLibraryOnlyWheel() || build.majors.empty() || build.majors.contains(major))
      continue;
    const std::string& name = one->name;
    const bool is_wanted = Any(context.python.distributions, [&](auto& other) {
      return !other.IsLibraryOnlyWheel() && other.Requires(name);
    });
    const bool only_for_torch = StrContains(name, "cudnn") || StrContains(name, "nccl") ||
                                StrContains(name, "cublas") || StrContains(name, "cuda-runtime");
    if (!is_wanted && only_for_torch) names.push_back(one->Label());
  }
  return names;
}

// The packages that are built for another CUDA major than torch.
struct CudaConflict {
  std::vector<const Distribution*> packages;
  // They are built on torch, and so cannot work. If any is, `packages` has only those.
  bool needs_torch = false;
};

// Some of these declare no requirement on torch, and load it only through Python.
bool IsKnownTorchExtension(const std::string& name) {
  const GpuPackage* known = FindGpuPackage(name);
  return known != nullptr && !known->is_framework && !name.starts_with("jax");
}

// Whether the trial has imported it, with no failure.
bool HasImported(const SubjectContext& context, const Distribution* package) {
  return context.TrialCovers(package) &&
         Any(context.steps, [&](auto& one) { return one.step->package() == package->name; });
}

// `major` is torch's, or 0 for a CPU build.
CudaConflict FindCudaConflict(const SubjectContext& context, const Distribution& torch,
                              uint32_t major) {
  CudaConflict on_torch = {.needs_torch = true};
  CudaConflict independent;
  for (const auto& [package, build] : context.builds) {
    const bool has_other_cuda = !build.majors.empty() && !build.majors.contains(major);
    if (!has_other_cuda || package == &torch || package->name.starts_with("nvidia-")) continue;
    // A torch for the CPU loads no CUDA, so it clashes only with what links it.
    if (major == 0 && !build.links_torch) continue;
    const bool needs_torch = build.links_torch || package->AlwaysRequires("torch") ||
                             IsKnownTorchExtension(package->name);
    if (!needs_torch) {
      if (context.IsWanted(*package)) independent.packages.push_back(package);
    } else if (context.IsWanted(*package) || package->AlwaysRequires("torch")) {
      on_torch.packages.push_back(package);
    }
  }
  return on_torch.packages.empty() ? independent : on_torch;
}

// A sentence about the wheels that a replaced torch left behind, or "".
std::string DescribeLeftovers(const Strings& leftovers) {
  if (leftovers.empty()) return "";
  const bool is_one = leftovers.size() == 1;
  return Format(
      "{} of another CUDA {} left with nothing that asks for {}: an install seems to have replaced "
      "torch's build.",
      JoinSome(leftovers, 2), is_one ? "is" : "are", is_one ? "it" : "them");
}

void CheckCudaAgainstTorch(SubjectContext& context, const Distribution& torch) {
  const InstalledBuild& torch_build = context.builds[&torch];
  const uint32_t major = torch_build.majors.empty() ? 0 : *torch_build.majors.rbegin();
  // A CUDA build whose major cannot be read gives nothing to compare with.
  if (major == 0 && Exists(context.python.PackageFolder("torch") + "/lib/libc10_cuda.so")) return;
  const std::string target = major == 0 ? "the CPU" : "CUDA " + torch_build.Text();
  const std::string torch_is = Format("{} is for {}", torch.Label(), target);
  const std::string leftovers = DescribeLeftovers(LeftoverWheels(context, major));
  const std::string& prefix = context.python.location.prefix;
  const CudaConflict conflict = FindCudaConflict(context, torch, major);
  if (conflict.packages.empty()) {
    if (leftovers.empty()) return;
    context.findings.Add(
        kWarning, FindingId::kPythonCuda, prefix, torch_is + ", beside libraries of another CUDA",
        leftovers,
        "If that was not meant, install torch from the index of the CUDA that you want. "
        "Then pin it in the playbook's `overrides`.");
    return;
  }
  Strings labels;
  for (const Distribution* package : conflict.packages) labels.push_back(package->Label());
  const Distribution* first = conflict.packages[0];
  const std::string other_cuda = context.builds[first].Text();
  const bool is_one = labels.size() == 1;
  const bool all_import =
      std::ranges::all_of(conflict.packages, [&](auto* one) { return HasImported(context, one); });
  v1::Finding& finding = context.findings.Add(
      ErrorIf(conflict.needs_torch && !all_import), FindingId::kPythonCuda, prefix,
      Format("{}, but {} {} for CUDA {}", torch_is, JoinSome(labels), is_one ? "is" : "are",
             other_cuda),
      Trim((conflict.needs_torch ? "A package that is built on torch must use torch's CUDA major. "
                                 : "Two CUDA runtimes in one process can clash. ") +
           leftovers),
      Format("Install torch for CUDA {}, or {} for {}. The playbook's `cuda` refuses such a mix.",
             other_cuda, is_one ? first->name : "those packages", target));
  AddInvolved(finding, {torch.Label()});
  AddInvolved(finding, labels);
  for (const Distribution* package : conflict.packages) {
    const InstalledBuild& build = context.builds[package];
    AddDetail(finding, "has",
              Format("{}: CUDA {} ({})", package->Label(), build.Text(), build.evidence));
  }
}

// Says that `part` must have the version `wanted` to go with `main`.
void ReportCompanion(SubjectContext& context, Severity severity, const Distribution& part,
                     const Distribution& main, const std::string& wanted,
                     const std::string& cause) {
  v1::Finding& finding =
      context.findings.Add(severity, FindingId::kPythonCompanion, part.name,
                           Format("{} does not go with {}", part.Label(), main.Label()), cause,
                           Format("Install {}=={}, or the {} that goes with {}.", part.name, wanted,
                                  main.name, part.Label()));
  AddInvolved(finding, {part.Label(), main.Label()});
}

// FlashInfer's kernel packages and JAX's plug-ins must have their main package's version.
void CheckEqualVersions(SubjectContext& context, const Distribution& part) {
  const bool is_flashinfer = part.name == "flashinfer-cubin" || part.name == "flashinfer-jit-cache";
  if (!is_flashinfer && !GlobMatches("jax-cuda*-p[lj]*", part.name)) return;
  const Distribution* main = context.python.Find(is_flashinfer ? "flashinfer-python" : "jaxlib");
  if (main == nullptr) return;
  const std::string wanted = WithoutLocalLabel(main->version);
  if (wanted == WithoutLocalLabel(part.version)) return;
  if (!is_flashinfer) {
    ReportCompanion(context, kError, part, *main, wanted,
                    "JAX passes over a plug-in that does not fit, and runs on the CPU.");
  } else if (!context.Variable("FLASHINFER_DISABLE_VERSION_CHECK").empty()) {
    ReportCompanion(
        context, kWarning, part, *main, wanted,
        "Their versions must be equal. FLASHINFER_DISABLE_VERSION_CHECK only hides that.");
  } else if (HasImported(context, main)) {
    ReportCompanion(context, kWarning, part, *main, wanted,
                    "Their versions must be equal, or FlashInfer does without those kernels.");
  } else {
    ReportCompanion(context, kError, part, *main, wanted,
                    "Their versions must be equal, and FlashInfer refuses to import otherwise.");
  }
}

}  // namespace

std::string InstalledBuild::Text() const {
  Strings numbers;
  for (const uint32_t major : majors) numbers.push_back(std::to_string(major));
  return exact.empty() ? Join(numbers) : exact;
}

void ReadBuilds(SubjectContext& context) {
  const PythonEnvironment& python = context.python;
  for (const auto& [path, index] : python.libraries) {
    const Binary* binary = index < 0 ? nullptr : context.model.Read(path).value_or(nullptr);
    if (binary == nullptr) continue;
    const Distribution& package = python.distributions[index];
    ReadBuildFromBinary(package, path, binary->elf, context.builds[&package]);
  }
  for (const Distribution& package : python.distributions) {
    InstalledBuild& build = context.builds[&package];
    const std::string stated = StatedCudaOf(package, python);
    const uint32_t stated_major =
        Version::Of(stated.empty() ? CudaInName(package.name) : stated)[0];
    // A label can be wrong, so it counts only where the binaries show nothing.
    if (build.majors.empty() && stated_major != 0) {
      build.majors = {stated_major};
      build.evidence = "by its name or version";
    }
    if (build.majors == std::set{Version::Of(stated)[0]}) build.exact = stated;
  }
}

void FindPythonFaults(SubjectContext& context) {
  const PythonLocation& location = context.python.location;
  if (location.prefix.empty()) return;
  ReadBuilds(context);
  ListEnvironment(context);
  if (!context.subject.elves().empty()) return;
  const int mark = context.findings.Mark();
  if (const Distribution* torch = context.python.Find("torch"))
    CheckCudaAgainstTorch(context, *torch);
  for (const Distribution& package : context.python.distributions)
    CheckEqualVersions(context, package);
  context.findings.AddSummaryCheck(mark, CheckId::kPythonBuilds, location.prefix,
                                   Format("compared the CUDA and the versions of {}",
                                          Count(context.python.distributions.size(), "package")));
}

}  // namespace gpuform::agent
