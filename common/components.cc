#include "common/components.h"

namespace gpuform {
namespace {

template <typename Predicate>
const Component* FindIn(const std::vector<Component>& table, Predicate matches) {
  const auto found = std::ranges::find_if(table, matches);
  return found == table.end() ? nullptr : &*found;
}

bool ShipsHeader(const Component& component, const std::string& header) {
  return Any(component.headers, [&](auto& pattern) { return GlobMatches(pattern, header); });
}

}  // namespace

const std::vector<Component>& Components() {
  // clang-format off
  static const std::vector<Component> kComponents = {
      {.name = "nvcc", .manifest_keys = {"cuda_nvcc"}, .project = "nvidia-cuda-nvcc",
       .needs = {"cudart", "cccl", "crt", "nvvm"}, .headers = {"fatbinary_section.h"},
       .marker = "bin/nvcc", .packages = {"cuda-nvcc"},
       .tied_to_compiler = true, .standard = true},
      {.name = "crt", .manifest_keys = {"cuda_crt"}, .project = "nvidia-cuda-crt",
       .inside_before_13 = "nvcc", .headers = {"crt/host_config.h", "crt/*"},
       .packages = {"cuda-crt"}, .tied_to_compiler = true},
      {.name = "nvvm", .manifest_keys = {"libnvvm"}, .project = "nvidia-nvvm",
       .inside_before_13 = "nvcc", .headers = {"nvvm.h"},
       .marker = "nvvm/bin/cicc", .packages = {"libnvvm"}},
      {.name = "nvptxcompiler", .manifest_keys = {"libnvptxcompiler"},
       .project = "nvidia-nvptxcompiler", .inside_before_13 = "nvcc",
       .headers = {"nvPTXCompiler.h"},
       .packages = {"libnvptxcompiler"}, .standard = true},
      {.name = "cudart", .manifest_keys = {"cuda_cudart"}, .project = "nvidia-cuda-runtime",
       .headers = {"cuda_runtime.h", "cuda.h", "cuda_runtime_api.h", "cuda_fp*", "cuda_bf16.*",
                   "cuda_awbarrier*", "cuda_pipeline*", "cuda_*_interop.h", "cuda_occupancy.h",
                   "cuda_device_runtime_api.h", "cuda*Typedefs.h", "cudaEGL.h", "cudaGL.h",
                   "cudaVDPAU.h", "cudart_platform.h", "cuComplex.h", "cooperative_groups*",
                   "builtin_types.h", "channel_descriptor.h", "common_functions.h", "device_*",
                   "driver_*", "host_config.h", "host_defines.h", "library_types.h", "math_*",
                   "mma.h", "sm_*", "surface_*", "texture_*", "vector_*"},
       .libraries = {"libcudart"},
       .packages = {"cuda-cudart", "cuda-cudart-dev", "cuda-driver-dev"},
       .tied_to_compiler = true, .standard = true},
      {.name = "cccl", .manifest_keys = {"cuda_cccl", "cccl"}, .project = "nvidia-cuda-cccl",
       .headers = {"cub/cub.cuh", "cub/*", "thrust/*", "cuda/*", "nv/*", "cccl/*"},
       .packages = {"cuda-cccl"}, .tied_to_compiler = true},
      {.name = "culibos", .manifest_keys = {"cuda_culibos"}, .project = "nvidia-cuda-culibos",
       .inside_before_13 = "cudart",
       .marker = "lib/libculibos.a", .packages = {"cuda-culibos-dev"}, .standard = true},
      {.name = "nvrtc", .manifest_keys = {"cuda_nvrtc"}, .project = "nvidia-cuda-nvrtc",
       .headers = {"nvrtc.h"}, .libraries = {"libnvrtc"},
       .packages = {"cuda-nvrtc", "cuda-nvrtc-dev"}, .standard = true},
      {.name = "nvjitlink", .manifest_keys = {"libnvjitlink"}, .project = "nvidia-nvjitlink",
       .headers = {"nvJitLink.h"}, .libraries = {"libnvJitLink"},
       .packages = {"libnvjitlink", "libnvjitlink-dev"}, .standard = true},
      {.name = "nvfatbin", .manifest_keys = {"libnvfatbin"}, .project = "nvidia-nvfatbin",
       .headers = {"nvFatbin.h"}, .libraries = {"libnvfatbin"},
       .packages = {"libnvfatbin", "libnvfatbin-dev"}, .standard = true},
      {.name = "cublas", .manifest_keys = {"libcublas"}, .project = "nvidia-cublas",
       .headers = {"cublas_v2.h", "cublas*", "nvblas.h"},
       .libraries = {"libcublas", "libcublasLt"},
       .packages = {"libcublas", "libcublas-dev"}, .standard = true},
      {.name = "cufft", .manifest_keys = {"libcufft"}, .project = "nvidia-cufft",
       .needs = {"nvjitlink"}, .headers = {"cufft.h", "cufft*", "cudalibxt.h"},
       .libraries = {"libcufft"},
       .packages = {"libcufft", "libcufft-dev"}, .standard = true},
      {.name = "cufile", .manifest_keys = {"libcufile"}, .project = "nvidia-cufile",
       .headers = {"cufile.h"}, .libraries = {"libcufile"},
       .packages = {"libcufile", "libcufile-dev"}, .standard = true},
      {.name = "curand", .manifest_keys = {"libcurand"}, .project = "nvidia-curand",
       .headers = {"curand.h", "curand_*"}, .libraries = {"libcurand"},
       .packages = {"libcurand", "libcurand-dev"}, .standard = true},
      {.name = "cusolver", .manifest_keys = {"libcusolver"}, .project = "nvidia-cusolver",
       .needs = {"cublas", "cusparse"}, .headers = {"cusolverDn.h", "cusolver*"},
       .libraries = {"libcusolver"},
       .packages = {"libcusolver", "libcusolver-dev"}, .standard = true},
      {.name = "cusparse", .manifest_keys = {"libcusparse"}, .project = "nvidia-cusparse",
       .needs = {"nvjitlink"}, .headers = {"cusparse.h", "cusparse_v2.h"},
       .libraries = {"libcusparse"},
       .packages = {"libcusparse", "libcusparse-dev"}, .standard = true},
      {.name = "npp", .manifest_keys = {"libnpp"}, .project = "nvidia-npp",
       .headers = {"npp.h", "npp*"}, .libraries = {"libnppc"},
       .packages = {"libnpp", "libnpp-dev"}, .standard = true},
      {.name = "nvjpeg", .manifest_keys = {"libnvjpeg"}, .project = "nvidia-nvjpeg",
       .headers = {"nvjpeg.h"}, .libraries = {"libnvjpeg"},
       .packages = {"libnvjpeg", "libnvjpeg-dev"}, .standard = true},
      {.name = "cupti", .manifest_keys = {"cuda_cupti"}, .project = "nvidia-cuda-cupti",
       .headers = {"cupti.h", "cupti_*", "nvperf_*"}, .libraries = {"libcupti"},
       .packages = {"cuda-cupti", "cuda-cupti-dev"}, .standard = true},
      {.name = "nvtx", .manifest_keys = {"cuda_nvtx"}, .project = "nvidia-nvtx",
       .headers = {"nvtx3/nvToolsExt.h", "nvtx3/*", "nvToolsExt*"},
       .packages = {"cuda-nvtx"}, .standard = true},
      {.name = "nvml", .manifest_keys = {"cuda_nvml_dev"}, .project = "nvidia-nvml-dev",
       .headers = {"nvml.h"},
       .packages = {"cuda-nvml-dev"}, .standard = true},
      {.name = "profiler", .manifest_keys = {"cuda_profiler_api"},
       .project = "nvidia-cuda-profiler-api",
       .headers = {"cuda_profiler_api.h", "cudaProfiler.h"},
       .packages = {"cuda-profiler-api"}, .standard = true},
      {.name = "cuobjdump", .manifest_keys = {"cuda_cuobjdump"},
       .project = "nvidia-cuda-cuobjdump",
       .marker = "bin/cuobjdump", .packages = {"cuda-cuobjdump"}, .standard = true},
      {.name = "nvdisasm", .manifest_keys = {"cuda_nvdisasm"}, .project = "nvidia-cuda-nvdisasm",
       .marker = "bin/nvdisasm", .packages = {"cuda-nvdisasm"}, .standard = true},
      {.name = "cuxxfilt", .manifest_keys = {"cuda_cuxxfilt"}, .project = "nvidia-cuda-cuxxfilt",
       .headers = {"nv_decode.h"},
       .packages = {"cuda-cuxxfilt"}},
      {.name = "nvprune", .manifest_keys = {"cuda_nvprune"},
       .marker = "bin/nvprune", .packages = {"cuda-nvprune"}},
      {.name = "tileiras", .manifest_keys = {"cuda_tileiras"}, .project = "nvidia-cuda-tileiras",
       .needs = {"nvcc", "nvjitlink"},
       .marker = "bin/tileiras", .packages = {"cuda-tileiras"}},
      {.name = "sanitizer", .manifest_keys = {"cuda_sanitizer_api"},
       .project = "nvidia-cuda-sanitizer-api",
       .marker = "bin/compute-sanitizer", .packages = {"cuda-sanitizer"}},
      {.name = "gdb", .manifest_keys = {"cuda_gdb"},
       .marker = "bin/cuda-gdb", .packages = {"cuda-gdb"}},
  };
  // clang-format on
  return kComponents;
}

const std::vector<Component>& AddOns() {
  // Their headers include the runtime's. cuDNN opens cuBLAS and NVRTC when it first needs them.
  // clang-format off
  static const std::vector<Component> kAddOns = {
      {.name = "cudnn", .manifest_keys = {"cudnn", "libcudnn"}, .project = "nvidia-cudnn",
       .needs = {"cudart", "crt", "cublas", "nvrtc"},
       .headers = {"cudnn.h", "cudnn_v[0-9]*.h", "cudnn_version*.h", "cudnn_adv*.h",
                   "cudnn_backend.h", "cudnn_backend_v[0-9]*.h", "cudnn_cnn*.h", "cudnn_graph*.h",
                   "cudnn*_ops*.h"},
       .libraries = {"libcudnn"}, .is_add_on = true},
      {.name = "nccl", .manifest_keys = {"nccl", "libnccl"}, .project = "nvidia-nccl",
       .needs = {"cudart", "crt", "cccl"}, .headers = {"nccl.h", "nccl_device*"},
       .libraries = {"libnccl"}, .is_add_on = true},
  };
  // clang-format on
  return kAddOns;
}

Strings ComponentNames() {
  Strings names;
  for (const Component& component : Components()) names.push_back(component.name);
  for (const Component& add_on : AddOns()) names.push_back(add_on.name);
  return names;
}

const Component* FindComponent(std::string_view name) {
  const bool has_version = VersionAskedOf(name).size() > 0;
  std::string lower = Lower(has_version ? name.substr(0, name.find("==")) : name);
  if (lower == "runtime") lower = "cudart";
  if (lower.empty()) return nullptr;
  const auto is_named = [&](const Component& component) {
    return component.name == lower || component.project == lower ||
           Contains(component.manifest_keys, lower);
  };
  const Component* add_on = FindIn(AddOns(), is_named);
  return add_on != nullptr || has_version ? add_on : FindIn(Components(), is_named);
}

bool IsAddOn(std::string_view name) {
  const Component* component = FindComponent(name);
  return component != nullptr && component->is_add_on;
}

Version VersionAskedOf(std::string_view name) {
  const size_t sign = name.find("==");
  return sign == std::string_view::npos ? Version() : Version::Of(name.substr(sign + 2));
}

const Component* AddOnWithFile(const std::string& path) {
  return FindIn(AddOns(), [&](const Component& add_on) {
    if (path.starts_with("include/")) return ShipsHeader(add_on, path.substr(8));
    return GlobMatches("lib/" + add_on.libraries.front() + "[._]*", path);
  });
}

const Component* ComponentWithHeader(const std::string& header) {
  return FindIn(Components(), [&](const Component& one) { return ShipsHeader(one, header); });
}

const Component* ComponentWithLibrary(std::string_view soname) {
  const std::string stem = LibraryStem(soname);
  return FindIn(Components(), [&](const Component& one) { return Contains(one.libraries, stem); });
}

Strings WithDependencies(const Strings& names, uint32_t major) {
  Strings all = names;
  for (size_t i = 0; i < all.size(); ++i) {
    const Component* component = FindComponent(all[i]);
    if (component == nullptr) continue;
    for (const std::string& needed : component->needs) {
      // nvJitLink came with CUDA 12.
      if (!Contains(all, needed) && (major >= 12 || needed != "nvjitlink")) all.push_back(needed);
    }
  }
  return all;
}

const Component& ContainingComponent(const Component& component, uint32_t major) {
  const bool inside = major < 13 && !component.inside_before_13.empty();
  return *FindComponent(inside ? component.inside_before_13 : component.name);
}

std::optional<Version> ParseCudaVersion(std::string_view text) {
  std::string dotted(text);
  // 13.0.1-1 is a package's version with its revision, and no CUDA's.
  if (!StrContains(text, ".")) std::ranges::replace(dotted, '-', '.');
  return Version::Parse(dotted);
}

bool IsDriverPart(std::string_view name) {
  const std::string lower = Lower(name);
  for (const char* part : {"driver", "fabric", "imex", "nvidia_fs", "compat", "nscq"}) {
    if (StrContains(lower, part)) return true;
  }
  return false;
}

bool IsDriverPackage(const std::string& name) {
  for (const char* pattern : {"nvidia-container*", "libnvidia-container*", "nvidia-cuda-*",
                              "nvidia-docker*", "nvidia-gds-[0-9]*"}) {
    if (GlobMatches(pattern, name)) return false;
  }
  for (const char* pattern :
       {"nvidia-*", "libnvidia-*", "*-nvidia", "*-nvidia-*", "cuda-drivers*", "libcuda1*"}) {
    if (GlobMatches(pattern, name)) return true;
  }
  return false;
}

bool IsPackageName(std::string_view name) {
  // To apt, a trailing hyphen means "remove", and a file's name installs that file.
  return IsWord(name, "._+-") && IsWord(name.substr(0, 1), "") && !name.ends_with('-') &&
         !name.ends_with(".deb") && !name.ends_with(".rpm");
}

bool IsDriverLibrary(const std::string& soname) {
  const std::string stem = LibraryStem(soname);
  return stem == "libcuda" || stem.starts_with("libnvidia-") || stem == "libnvcuvid" ||
         stem == "libnvoptix";
}

bool IsCudaLibrary(const std::string& soname) {
  static const Strings kPrefixes = Split(
      "libcudnn libnccl libnvshmem_host libcusparseLt libnvrtc libnpp libcutensor libnvToolsExt",
      " ");
  return IsDriverLibrary(soname) || ComponentWithLibrary(soname) != nullptr ||
         Any(kPrefixes, [&](const std::string& prefix) { return soname.starts_with(prefix); });
}

std::string LibraryStem(std::string_view soname) {
  return std::string(soname.substr(0, soname.find(".so")));
}

bool OpensWithDlopen(std::string_view soname, std::string_view other) {
  const std::pair<std::string, std::string> stems = {LibraryStem(soname), LibraryStem(other)};
  static const std::vector<std::pair<std::string, std::string>> kOpens = {
      {"libnvrtc", "libnvrtc-builtins"}, {"libnvrtc.alt", "libnvrtc-builtins.alt"},
      {"libcudnn", "libcublasLt"},       {"libcudnn", "libnvrtc"},
      {"libcufft", "libnvJitLink"},      {"libcupti", "libnvperf_host"},
      {"libcupti", "libnvperf_target"}};
  // Each release of cuDNN has other parts, which share the main library's ".so.N".
  const bool is_part_of_cudnn =
      stems.first == "libcudnn" && other.starts_with("libcudnn_") &&
      other.substr(stems.second.size()) == soname.substr(stems.first.size());
  return is_part_of_cudnn || Contains(kOpens, stems);
}

}  // namespace gpuform
