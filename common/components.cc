#include "common/components.h"

namespace gpuform {
namespace {

template <typename Predicate>
const Component* FindIf(Predicate matches) {
  const auto found = std::find_if(Components().begin(), Components().end(), matches);
  return found == Components().end() ? nullptr : &*found;
}

}  // namespace

const std::vector<Component>& Components() {
  // clang-format off
  static const std::vector<Component> kComponents = {
      {.name = "nvcc", .manifest_keys = {"cuda_nvcc"}, .project = "nvidia-cuda-nvcc",
       .needs = {"cudart", "cccl", "crt", "nvvm"}, .headers = {"fatbinary_section.h"},
       .tied_to_compiler = true, .standard = true},
      {.name = "crt", .manifest_keys = {"cuda_crt"}, .project = "nvidia-cuda-crt",
       .inside_before_13 = "nvcc", .headers = {"crt/host_config.h", "crt/*"},
       .tied_to_compiler = true},
      {.name = "nvvm", .manifest_keys = {"libnvvm"}, .project = "nvidia-nvvm",
       .inside_before_13 = "nvcc", .headers = {"nvvm.h"}},
      {.name = "nvptxcompiler", .manifest_keys = {"libnvptxcompiler"},
       .project = "nvidia-nvptxcompiler", .inside_before_13 = "nvcc",
       .headers = {"nvPTXCompiler.h"}, .standard = true},
      {.name = "cudart", .manifest_keys = {"cuda_cudart"}, .project = "nvidia-cuda-runtime",
       .headers = {"cuda_runtime.h", "cuda.h", "cuda_runtime_api.h", "cuda_fp*", "cuda_bf16.*",
                   "cuda_awbarrier*", "cuda_pipeline*", "cuda_*_interop.h", "cuda_occupancy.h",
                   "cuda_device_runtime_api.h", "cuda*Typedefs.h", "cudaEGL.h", "cudaGL.h",
                   "cudaVDPAU.h", "cudart_platform.h", "cuComplex.h", "cooperative_groups*",
                   "builtin_types.h", "channel_descriptor.h", "common_functions.h", "device_*",
                   "driver_*", "host_config.h", "host_defines.h", "library_types.h", "math_*",
                   "mma.h", "sm_*", "surface_*", "texture_*", "vector_*"},
       .libraries = {"libcudart"}, .tied_to_compiler = true, .standard = true},
      {.name = "cccl", .manifest_keys = {"cuda_cccl", "cccl"}, .project = "nvidia-cuda-cccl",
       .headers = {"cub/cub.cuh", "cub/*", "thrust/*", "cuda/*", "nv/*", "cccl/*"},
       .tied_to_compiler = true},
      {.name = "culibos", .manifest_keys = {"cuda_culibos"}, .project = "nvidia-cuda-culibos",
       .inside_before_13 = "cudart", .standard = true},
      {.name = "nvrtc", .manifest_keys = {"cuda_nvrtc"}, .project = "nvidia-cuda-nvrtc",
       .headers = {"nvrtc.h"}, .libraries = {"libnvrtc"}, .standard = true},
      {.name = "nvjitlink", .manifest_keys = {"libnvjitlink"}, .project = "nvidia-nvjitlink",
       .headers = {"nvJitLink.h"}, .libraries = {"libnvJitLink"}, .standard = true},
      {.name = "nvfatbin", .manifest_keys = {"libnvfatbin"}, .project = "nvidia-nvfatbin",
       .headers = {"nvFatbin.h"}, .libraries = {"libnvfatbin"}, .standard = true},
      {.name = "cublas", .manifest_keys = {"libcublas"}, .project = "nvidia-cublas",
       .headers = {"cublas_v2.h", "cublas*", "nvblas.h"},
       .libraries = {"libcublas", "libcublasLt"}, .standard = true},
      {.name = "cufft", .manifest_keys = {"libcufft"}, .project = "nvidia-cufft",
       .needs = {"nvjitlink"}, .headers = {"cufft.h", "cufft*", "cudalibxt.h"},
       .libraries = {"libcufft"}, .standard = true},
      {.name = "cufile", .manifest_keys = {"libcufile"}, .project = "nvidia-cufile",
       .headers = {"cufile.h"}, .libraries = {"libcufile"}, .standard = true},
      {.name = "curand", .manifest_keys = {"libcurand"}, .project = "nvidia-curand",
       .headers = {"curand.h", "curand_*"}, .libraries = {"libcurand"}, .standard = true},
      {.name = "cusolver", .manifest_keys = {"libcusolver"}, .project = "nvidia-cusolver",
       .needs = {"cublas", "cusparse"}, .headers = {"cusolverDn.h", "cusolver*"},
       .libraries = {"libcusolver"}, .standard = true},
      {.name = "cusparse", .manifest_keys = {"libcusparse"}, .project = "nvidia-cusparse",
       .needs = {"nvjitlink"}, .headers = {"cusparse.h", "cusparse_v2.h"},
       .libraries = {"libcusparse"}, .standard = true},
      {.name = "npp", .manifest_keys = {"libnpp"}, .project = "nvidia-npp",
       .headers = {"npp.h", "npp*"}, .libraries = {"libnppc"}, .standard = true},
      {.name = "nvjpeg", .manifest_keys = {"libnvjpeg"}, .project = "nvidia-nvjpeg",
       .headers = {"nvjpeg.h"}, .libraries = {"libnvjpeg"}, .standard = true},
      {.name = "cupti", .manifest_keys = {"cuda_cupti"}, .project = "nvidia-cuda-cupti",
       .headers = {"cupti.h", "cupti_*", "nvperf_*"}, .libraries = {"libcupti"}, .standard = true},
      {.name = "nvtx", .manifest_keys = {"cuda_nvtx"}, .project = "nvidia-nvtx",
       .headers = {"nvtx3/nvToolsExt.h", "nvtx3/*", "nvToolsExt*"}, .standard = true},
      {.name = "nvml", .manifest_keys = {"cuda_nvml_dev"}, .project = "nvidia-nvml-dev",
       .headers = {"nvml.h"}, .standard = true},
      {.name = "profiler", .manifest_keys = {"cuda_profiler_api"},
       .project = "nvidia-cuda-profiler-api",
       .headers = {"cuda_profiler_api.h", "cudaProfiler.h"}, .standard = true},
      {.name = "cuobjdump", .manifest_keys = {"cuda_cuobjdump"},
       .project = "nvidia-cuda-cuobjdump", .standard = true},
      {.name = "nvdisasm", .manifest_keys = {"cuda_nvdisasm"}, .project = "nvidia-cuda-nvdisasm",
       .standard = true},
      {.name = "cuxxfilt", .manifest_keys = {"cuda_cuxxfilt"}, .project = "nvidia-cuda-cuxxfilt",
       .headers = {"nv_decode.h"}},
      {.name = "nvprune", .manifest_keys = {"cuda_nvprune"}},
      {.name = "tileiras", .manifest_keys = {"cuda_tileiras"}, .project = "nvidia-cuda-tileiras",
       .needs = {"nvcc", "nvjitlink"}},
      {.name = "sanitizer", .manifest_keys = {"cuda_sanitizer_api"},
       .project = "nvidia-cuda-sanitizer-api"},
      {.name = "gdb", .manifest_keys = {"cuda_gdb"}},
  };
  // clang-format on
  return kComponents;
}

Strings ComponentNames() {
  Strings names;
  for (const Component& component : Components()) names.push_back(component.name);
  return names;
}

const Component* FindComponent(std::string_view name) {
  const std::string lower = Lower(name) == "runtime" ? "cudart" : Lower(name);
  if (lower.empty()) return nullptr;
  return FindIf([&](const Component& component) {
    return component.name == lower || component.project == lower ||
           Contains(component.manifest_keys, lower);
  });
}

const Component* ComponentWithHeader(const std::string& header) {
  return FindIf([&](const Component& component) {
    return std::any_of(component.headers.begin(), component.headers.end(),
                       [&](const std::string& pattern) { return GlobMatches(pattern, header); });
  });
}

const Component* ComponentWithLibrary(std::string_view soname) {
  const std::string stem = LibraryStem(soname);
  return FindIf([&](const Component& component) { return Contains(component.libraries, stem); });
}

bool IsDriverPart(std::string_view name) {
  const std::string lower = Lower(name);
  for (const char* part : {"driver", "fabric", "imex", "nvidia_fs", "compat", "nscq"}) {
    if (Mentions(lower, part)) return true;
  }
  return false;
}

std::string LibraryStem(std::string_view soname) {
  return std::string(soname.substr(0, soname.find(".so")));
}

bool OpensLater(std::string_view soname, std::string_view other) {
  const std::pair<std::string, std::string> stems = {LibraryStem(soname), LibraryStem(other)};
  static const std::vector<std::pair<std::string, std::string>> kOpens = {
      {"libnvrtc", "libnvrtc-builtins"},
      {"libnvrtc.alt", "libnvrtc-builtins.alt"},
      {"libcufft", "libnvJitLink"},
      {"libcupti", "libnvperf_host"},
      {"libcupti", "libnvperf_target"}};
  return Contains(kOpens, stems);
}

}  // namespace gpuform
