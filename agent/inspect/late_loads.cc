#include "agent/inspect/late_loads.h"

#include <array>
#include <cstring>

#include "agent/inspect/releases.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Each with its folder in CUDA 12's wheels, in the order in which torch opens them.
constexpr auto kPreloads = std::to_array<std::pair<const char*, const char*>>({
    {"libcublasLt", "cublas"},
    {"libcublas", "cublas"},
    {"libcudnn", "cudnn"},
    {"libnvrtc", "cuda_nvrtc"},
    {"libnvrtc-builtins", "cuda_nvrtc"},
    {"libcudart", "cuda_runtime"},
    {"libcupti", "cuda_cupti"},
    {"libcufft", "cufft"},
    {"libcurand", "curand"},
    {"libnvJitLink", "nvjitlink"},
    {"libcusparse", "cusparse"},
    {"libcusparseLt", "cusparselt"},
    {"libcusolver", "cusolver"},
    {"libnccl", "nccl"},
    {"libnvshmem_host", "nvshmem"},
    {"libcufile", "cufile"},
    {"libnvToolsExt", "nvtx"},
});

std::string WheelsCopy(const PythonEnvironment& python, const std::string& stem,
                       const std::string& folder, uint32_t major) {
  for (const std::string& site : python.location.sites) {
    for (const std::string& place : {"nvidia/" + folder, Format("nvidia/cu{}", major), folder}) {
      const std::string start = Format("{}/{}/lib/{}.so.", site, place, stem);
      const auto found = python.libraries.lower_bound(start);
      if (found != python.libraries.end() && found->first.starts_with(start)) return found->first;
    }
  }
  return "";
}

std::string BuiltinsOf(const LoadedFile& nvrtc) {
  const std::string start = LibraryStem(nvrtc.binary->elf.soname()).insert(8, "-builtins") + ".so.";
  const std::string_view text = nvrtc.binary->elf.Section(".rodata");
  const void* found =
      text.empty() ? nullptr : memmem(text.data(), text.size(), start.data(), start.size());
  if (found == nullptr) return "";
  const std::string_view rest =
      text.substr(static_cast<const char*>(found) - text.data() + start.size(), 16);
  const Strings fields = Split(rest.substr(0, rest.find_first_not_of("0123456789.")), ".");
  return fields.empty() ? "" : start + Join(fields, ".");
}

}  // namespace

std::vector<Load> ImportTorch(const PythonEnvironment& python, bool all_global,
                              ProcessImage& image) {
  const std::string torch = python.PackageFolder("torch");
  if (torch.empty()) return {};
  const uint32_t major = Version::Of(TorchVersionField(torch, "cuda"))[0];
  const Distribution* distribution = python.Find("torch");
  const std::string text =
      distribution != nullptr ? distribution->version : TorchVersionField(torch, "__version__");
  const Version version = ReleaseOfPackage(text);
  // Before 2.6 it did so only after a failure.
  const bool preloads = version.size() == 0 || version >= Version::Of("2.6");
  std::vector<Load> loads;
  const auto preload = [&](bool all) {
    for (const auto& [stem, folder] : kPreloads) {
      const bool early = StrContains(stem, "nvJitLink") ||
                         (StrContains(stem, "nvrtc") &&
                          (version >= Version::Of("2.9") || !StrContains(stem, "-")));
      const std::string file = all || early ? WheelsCopy(python, stem, folder, major) : "";
      if (!file.empty()) loads.push_back(image.Open(file));
    }
  };
  const std::string dependencies = torch + "/lib/libtorch_global_deps.so";
  if (Exists(dependencies)) {
    ProcessImage trial = image;
    // If a CUDA library is missing or unfit, torch opens the wheels' copies and tries again.
    const bool fails = Any(trial.Open(dependencies).faults, [&](const LoadFault& fault) {
      return IsCudaLibrary(fault.library) ||
             IsCudaLibrary(BaseName(trial.files()[fault.asker].path));
    });
    if (fails) preload(true);
    loads.push_back(image.Open(dependencies, true));
    if (!fails && preloads) preload(version.size() == 0 || version >= Version::Of("2.10"));
  } else if (preloads) {
    preload(true);
  }
  const auto core = python.libraries.lower_bound(torch + "/_C.");
  if (core != python.libraries.end() && core->first.starts_with(torch + "/_C.")) {
    loads.push_back(image.Open(core->first, all_global));
    return loads;
  }
  // With no module to say what it loads, all of it.
  for (const char* name : {"libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so",
                           "libtorch.so", "libtorch_python.so"}) {
    if (Exists(torch + "/lib/" + name))
      loads.push_back(image.Open(torch + "/lib/" + name, all_global));
  }
  return loads;
}

std::vector<LoadFault> OpenCompanions(size_t first, ProcessImage& image) {
  std::vector<LoadFault> faults;
  for (size_t index = first; index < image.files().size(); ++index) {
    const Binary* binary = image.files()[index].binary;
    const std::string soname = binary == nullptr ? "" : binary->elf.soname();
    const auto caller = static_cast<int>(index);
    if (soname.starts_with("libnvrtc.")) {
      const std::string builtins = BuiltinsOf(image.files()[index]);
      for (const LoadFault& fault :
           builtins.empty() ? Load().faults : image.Open(builtins, false, caller).faults)
        faults.push_back(fault);
    } else if (soname.starts_with("libcudnn.so.")) {
      for (const std::string& part :
           Glob(Format("{}/libcudnn_*{}", Parent(binary->real), soname.substr(8)))) {
        ProcessImage trial = image;
        if (!trial.Open(BaseName(part), false, caller).has_gap) image = trial;
      }
    }
  }
  return faults;
}

}  // namespace gpuform::agent
