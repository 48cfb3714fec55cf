// python.cuda and python.companion: packages that do not belong together.
#include "agent/diagnose/examination.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/optional_cuda.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

std::string Public(const std::string& version) { return version.substr(0, version.find('+')); }

void ReadBuilds(Examination& exam) {
  const PythonEnvironment& python = exam.python;
  for (const auto& [path, index] : python.libraries) {
    const Binary* binary = index < 0 ? nullptr : exam.model.Read(path).value_or(nullptr);
    if (binary == nullptr) continue;
    InstalledBuild& build = exam.builds[&python.distributions[index]];
    // A tool's own copy of a CUDA library, as Triton has, is not what it is built for.
    if (IsCudaLibrary(binary->elf.soname()) &&
        !python.distributions[index].name.starts_with("nvidia-"))
      continue;
    Strings names = binary->elf.needed();
    names.push_back(binary->elf.soname());
    for (const std::string& name : names) {
      build.links_torch |= IsTorchLibrary(name);
      if (CudaMajorOf(name) == 0 || !build.majors.insert(CudaMajorOf(name)).second) continue;
      build.evidence =
          Format("{} {} {}", BaseName(path), name == binary->elf.soname() ? "is" : "needs", name);
    }
  }
  for (const Distribution& one : python.distributions) {
    InstalledBuild& build = exam.builds[&one];
    std::string exact = CudaInVersion(one.version);
    const std::string folder = one.name.starts_with("torch") ? python.PackageFolder(one.name) : "";
    if (exact.empty() && !folder.empty())
      exact = CudaInVersion(TorchVersionField(folder, "__version__"));
    if (one.name == "torch" && !TorchVersionField(folder, "cuda").empty())
      exact = TorchVersionField(folder, "cuda");
    const uint32_t named = Version::Of(exact.empty() ? CudaInName(one.name) : exact)[0];
    // The binaries have the last word.
    if (build.majors.empty() && named != 0) {
      build.majors = {named};
      build.evidence = "by its own word";
    }
    if (build.majors == std::set{Version::Of(exact)[0]}) build.exact = exact;
  }
}

void Describe(Examination& exam) {
  const PythonLocation& location = exam.python.location;
  v1::FoundEnvironment& found = *exam.notes.report().add_environments();
  found.set_path(Printable(location.prefix));
  found.set_kind(location.kind);
  found.set_python(Printable(location.version));
  for (const auto& [one, build] : exam.builds) {
    if (build.majors.empty()) continue;
    v1::FoundEnvironment::Package& package = *found.add_packages();
    package.set_name(Printable(one->name));
    package.set_version(Printable(one->version));
    package.set_cuda(Printable(build.Text()));
    const bool leads =
        one->name == "torch" || (exam.workload.cuda().empty() && !one->name.starts_with("nvidia-"));
    if (!leads || build.majors.size() > 1) continue;
    exam.workload.set_cuda(build.Text());
    exam.workload.set_cuda_user(one->Label());
  }
}

// Wheels of another CUDA that nothing asks for are what a replaced torch leaves behind.
Strings Leftovers(const Examination& exam, uint32_t major) {
  Strings names;
  for (const auto& [one, build] : exam.builds) {
    if (!one->IsRuntime() || build.majors.empty() || build.majors.contains(major)) continue;
    const std::string& name = one->name;
    const bool wanted = Any(exam.python.distributions, [&](auto& other) {
      return !other.IsRuntime() && other.Requires(name);
    });
    const bool only_for_torch = StrContains(name, "cudnn") || StrContains(name, "nccl") ||
                                StrContains(name, "cublas") || StrContains(name, "cuda-runtime");
    if (!wanted && only_for_torch) names.push_back(one->Label());
  }
  return names;
}

void CheckCuda(Examination& exam, const Distribution& torch) {
  const InstalledBuild& own = exam.builds[&torch];
  const uint32_t major = own.majors.empty() ? 0 : *own.majors.rbegin();
  const bool for_cpu =
      major == 0 && !Exists(exam.python.PackageFolder("torch") + "/lib/libc10_cuda.so");
  if (major == 0 && !for_cpu) return;
  const std::string torch_is =
      Format("{} is for {}", torch.Label(), for_cpu ? "the CPU" : "CUDA " + own.Text());
  const Strings leftovers = Leftovers(exam, major);
  const std::string replaced =
      leftovers.empty() ? ""
                        : Format(
                              "{} of another CUDA {} left with nothing that asks for {}: an "
                              "install seems to have replaced torch's build.",
                              JoinSome(leftovers, 2), leftovers.size() == 1 ? "is" : "are",
                              leftovers.size() == 1 ? "it" : "them");
  std::vector<const Distribution*> misfits;
  Strings labels;
  bool bound = false;
  for (const auto& [one, build] : exam.builds) {
    const bool needs_torch =
        build.links_torch || one->Requires("torch") ||
        Contains(Strings{"torchaudio", "torchvision", "sgl-kernel", "flashinfer-jit-cache"},
                 one->name);
    if (one == &torch || one->name.starts_with("nvidia-") || build.majors.empty() ||
        build.majors.contains(major) || (for_cpu && !build.links_torch))
      continue;
    if ((!needs_torch && bound) || (HasOptionalCuda(one->name) && needs_torch)) continue;
    if (needs_torch && !std::exchange(bound, true)) {
      misfits.clear();
      labels.clear();
    }
    misfits.push_back(one);
    labels.push_back(one->Label());
  }
  const std::string& prefix = exam.python.location.prefix;
  if (misfits.empty()) {
    if (leftovers.empty()) return;
    exam.notes.Add(kWarning, "python.cuda", prefix, torch_is + ", beside libraries of another CUDA",
                   replaced,
                   "If that was not meant, install torch from the index of the CUDA that you want. "
                   "Then pin it in the playbook's `overrides`.");
    return;
  }
  const std::string theirs = exam.builds[misfits[0]].Text();
  v1::Finding& finding = exam.notes.Add(
      bound ? kError : kWarning, "python.cuda", prefix,
      Format("{}, but {} {} for CUDA {}", torch_is, JoinSome(labels),
             labels.size() == 1 ? "is" : "are", theirs),
      Trim((bound ? "A package that is built on torch must use torch's CUDA major. "
                  : "Two CUDA runtimes in one process can clash. ") +
           replaced),
      Format("Install torch for CUDA {}, or {} for {}. The playbook's `cuda` refuses such a mix.",
             theirs, labels.size() == 1 ? misfits[0]->name : "those packages",
             for_cpu ? "the CPU" : "CUDA " + own.Text()));
  for (const Distribution* one : misfits) {
    AddDetail(finding, "has",
              Format("{}: CUDA {} ({})", one->Label(), exam.builds[one].Text(),
                     exam.builds[one].evidence));
  }
}

void CheckCompanions(Examination& exam) {
  const PythonEnvironment& python = exam.python;
  const auto report = [&](Severity severity, const Distribution& part, const Distribution& main,
                          const std::string& wanted, const std::string& cause) {
    exam.notes.Add(severity, "python.companion", part.name,
                   Format("{} does not go with {}", part.Label(), main.Label()), cause,
                   Format("Install {}=={}, or the {} that goes with {}.", part.name, wanted,
                          main.name, part.Label()));
  };
  for (const Distribution& one : python.distributions) {
    const bool of_flashinfer = one.name == "flashinfer-cubin" || one.name == "flashinfer-jit-cache";
    const bool of_jax = GlobMatches("jax-cuda*-p[lj]*", one.name);
    const Distribution* main = of_flashinfer ? python.Find("flashinfer-python")
                               : of_jax      ? python.Find("jaxlib")
                                             : nullptr;
    if (main != nullptr && Public(main->version) != Public(one.version)) {
      const bool bypassed =
          of_flashinfer && !exam.Variable("FLASHINFER_DISABLE_VERSION_CHECK").empty();
      report(bypassed || of_jax ? kWarning : kError, one, *main, Public(main->version),
             bypassed
                 ? "Their versions must be equal. FLASHINFER_DISABLE_VERSION_CHECK only hides that."
             : of_jax
                 ? "JAX passes over a plug-in that does not fit, and runs on the CPU."
                 : "Their versions must be equal, and FlashInfer refuses to import otherwise.");
    }
    // Images override the pins of NVIDIA's own libraries on purpose.
    for (const Distribution::Requirement& requirement : one.requirements) {
      const Distribution* other =
          requirement.pin.empty() || requirement.is_extra ? nullptr : python.Find(requirement.name);
      if (other == nullptr || other->IsRuntime() ||
          (other->name != "torch" && other->name != "triton" && !exam.builds[other].links_torch))
        continue;
      const auto allows = [&](const Distribution::Requirement& any) {
        return any.name == other->name &&
               (any.pin.empty() || Public(any.pin) == Public(other->version));
      };
      if (!Any(one.requirements, allows))
        report(kWarning, *other, one, requirement.pin,
               Format("{} was built for {} {}.", one.Label(), other->name, requirement.pin));
    }
  }
}

}  // namespace

std::string InstalledBuild::Text() const {
  Strings numbers;
  for (const uint32_t major : majors) numbers.push_back(std::to_string(major));
  return exact.empty() ? Join(numbers) : exact;
}

void FindPythonFaults(Examination& exam) {
  const PythonLocation& location = exam.python.location;
  if (location.prefix.empty()) return;
  ReadBuilds(exam);
  Describe(exam);
  if (!exam.subject.elves().empty()) return;
  const int mark = exam.notes.size();
  if (const Distribution* torch = exam.python.Find("torch")) CheckCuda(exam, *torch);
  CheckCompanions(exam);
  exam.notes.Conclude(mark, "python.builds", location.prefix,
                      Format("compared the CUDA and the versions of {}",
                             Count(exam.python.distributions.size(), "package")));
}

}  // namespace gpuform::agent
