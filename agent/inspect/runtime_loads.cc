#include "agent/inspect/runtime_loads.h"

#include <array>
#include <cstring>

#include "agent/inspect/releases.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The libraries that torch opens from NVIDIA's wheels, in its order, each with its folder in CUDA
// 12's.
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

// The path of a library in NVIDIA's wheels, or "".
std::string FindInWheels(const PythonEnvironment& python, const std::string& stem,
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

// The name by which NVRTC opens its builtins, such as libnvrtc-builtins.so.13.0. It is in no ELF
// tag, only among the library's strings.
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

// The parts without which cuDNN cannot run a convolution, and that are neither beside it nor found.
Strings MissingCudnnParts(const Binary& cudnn, int caller, const ProcessImage& image) {
  // A wheel's own copy has a name such as libcudnn-463fd6d5.so.8.9.7, and opens the same parts.
  const Strings fields = Split(cudnn.elf.soname(), ".");
  Strings missing;
  if (fields.size() < 3 || !cudnn.elf.Defines({"cudnnCreate"}) || Version::Of(fields[2])[0] < 8)
    return missing;
  const std::string suffix = ".so." + fields[2];
  for (const std::string& part :
       suffix == ".so.8" ? Strings{"ops_infer", "cnn_infer"} : Strings{"graph", "ops", "cnn"}) {
    const std::string name = Format("libcudnn_{}{}", part, suffix);
    if (!Exists(Parent(cudnn.real) + "/" + name) &&
        ProcessImage(image).Open(name, false, caller).closure.empty())
      missing.push_back(name);
  }
  return missing;
}

// Follows torch/__init__.py, whose way of loading CUDA's libraries has changed between releases.
class TorchImport {
 public:
  TorchImport(const PythonEnvironment& python, const std::string& folder, ProcessImage& image)
      : python_(python),
        folder_(folder),
        image_(image),
        cuda_major_(Version::Of(TorchVersionField(folder, "cuda"))[0]) {
    const Distribution* torch = python.Find("torch");
    version_ = ReleaseOfPackage(torch != nullptr ? torch->version
                                                 : TorchVersionField(folder, "__version__"));
  }

  std::vector<Load> Run(bool all_global) && {
    LoadDependencies();
    LoadCore(all_global);
    return std::move(loads_);
  }

 private:
  // A torch of unknown version is taken to be recent.
  bool IsAtLeast(std::string_view release) const {
    return version_.size() == 0 || version_ >= Version::Of(release);
  }

  // Opens the wheels' copies: all of them, or only nvJitLink and NVRTC.
  void Preload(bool all) {
    for (const auto& [stem, wheel_folder] : kPreloads) {
      const std::string_view name = stem;
      const bool is_always_opened = name == "libnvJitLink" || name == "libnvrtc" ||
                                    (name == "libnvrtc-builtins" && version_ >= Version::Of("2.9"));
      if (!all && !is_always_opened) continue;
      const std::string file = FindInWheels(python_, stem, wheel_folder, cuda_major_);
      if (!file.empty()) loads_.push_back(image_.Open(file));
    }
  }

  void LoadDependencies() {
    // Before 2.6, torch opened the wheels' copies only after a failure.
    const bool always_preloads = IsAtLeast("2.6");
    const std::string dependencies = folder_ + "/lib/libtorch_global_deps.so";
    if (!Exists(dependencies)) {
      if (always_preloads) Preload(true);
      return;
    }
    // If a CUDA library is missing or unfit, torch opens the wheels' copies and tries again.
    ProcessImage trial = image_;
    const bool fails = Any(trial.Open(dependencies).faults, [&](const LoadFault& fault) {
      return IsCudaLibrary(fault.library) ||
             IsCudaLibrary(BaseName(trial.files()[fault.requester].path));
    });
    if (fails) Preload(true);
    loads_.push_back(image_.Open(dependencies, true));
    if (!fails && always_preloads) Preload(IsAtLeast("2.10"));
  }

  void LoadCore(bool global) {
    const auto module = python_.libraries.lower_bound(folder_ + "/_C.");
    if (module != python_.libraries.end() && module->first.starts_with(folder_ + "/_C.")) {
      loads_.push_back(image_.Open(module->first, global));
      return;
    }
    // With no torch._C to say which of its libraries it needs, assume all.
    for (const char* name : {"libc10.so", "libc10_cuda.so", "libtorch_cpu.so", "libtorch_cuda.so",
                             "libtorch.so", "libtorch_python.so"}) {
      const std::string path = folder_ + "/lib/" + name;
      if (Exists(path)) loads_.push_back(image_.Open(path, global));
    }
  }

  const PythonEnvironment& python_;
  const std::string folder_;
  ProcessImage& image_;
  const uint32_t cuda_major_;
  Version version_;
  std::vector<Load> loads_;
};

// cuDNN opens this engine by its soname, and does without it if it cannot be loaded. The wheel of
// 9.20 leaves it out, and so gets another release's wherever the loader finds one.
void OpenCudnnEngineFromElsewhere(const std::string& folder, int caller, ProcessImage& image) {
  const auto graph = ElfFile::Open(folder + "/libcudnn_graph.so.9");
  if (Exists(Format("{}/{}", folder, kOptionalCudnnEngine)) || !graph.ok() ||
      !StrContains(graph->Section(".rodata"), "engines_tensor_ir")) {
    return;
  }
  ProcessImage trial = image;
  const Load load = trial.Open(kOptionalCudnnEngine, false, caller);
  if (load.closure.empty() || !load.faults.empty()) return;
  const Binary* engine = trial.files()[load.closure.front()].binary;
  const auto is_missing = [&](const ElfSymbol& symbol) {
    return !symbol.weak && !symbol.lazy && StrContains(symbol.name, "cudnn") &&
           !graph->Defines(symbol);
  };
  if (engine != nullptr && !Any(engine->elf.Imports(), is_missing)) image = trial;
}

}  // namespace

std::vector<Load> ImportTorch(const PythonEnvironment& python, bool all_global,
                              ProcessImage& image) {
  const std::string folder = python.PackageFolder("torch");
  if (folder.empty()) return {};
  return TorchImport(python, folder, image).Run(all_global);
}

std::vector<LoadFault> OpenRuntimeDependencies(size_t first, ProcessImage& image) {
  std::vector<LoadFault> faults;
  for (size_t index = first; index < image.files().size(); ++index) {
    const Binary* binary = image.files()[index].binary;
    const std::string soname = binary == nullptr ? "" : binary->elf.soname();
    const auto caller = static_cast<int>(index);
    if (soname.starts_with("libnvrtc.")) {
      const std::string builtins = BuiltinsOf(image.files()[index]);
      if (builtins.empty()) continue;
      const Load load = image.Open(builtins, false, caller);
      faults.insert(faults.end(), load.faults.begin(), load.faults.end());
    } else if (soname.starts_with("libcudnn.so.")) {
      for (const std::string& part :
           Glob(Format("{}/libcudnn_*{}", Parent(binary->real), soname.substr(8)))) {
        ProcessImage trial = image;
        if (!trial.Open(BaseName(part), false, caller).has_missing_library) image = trial;
      }
      OpenCudnnEngineFromElsewhere(Parent(binary->real), caller, image);
    }
    if (GlobMatches("libcudnn[.-]*", soname)) {
      for (const std::string& part : MissingCudnnParts(*binary, caller, image))
        faults.push_back({.requester = caller, .library = part});
    }
  }
  for (LoadFault& fault : faults) fault.is_late = true;
  return faults;
}

}  // namespace gpuform::agent
