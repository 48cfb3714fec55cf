#include "common/gpu_packages.h"

namespace gpuform {

const GpuPackage* FindGpuPackage(const std::string& project) {
  static const std::vector<GpuPackage> kPackages = {
      {.projects = {"torch"}, .modules = {"torch"}, .is_framework = true},
      {.projects = {"jax"}, .modules = {"jax"}, .is_framework = true},
      {.projects = {"tensorflow", "tensorflow-[cg]pu", "tf-nightly"},
       .modules = {"tensorflow"},
       .is_framework = true},
      {.projects = {"onnxruntime-gpu"}, .modules = {"onnxruntime"}, .is_framework = true},
      // Other packages bring these two along for features that few use.
      {.projects = {"onnxruntime"},
       .modules = {"onnxruntime"},
       .is_framework = true,
       .is_always_loaded = false},
      {.projects = {"cupy", "cupy-cuda*"},
       .modules = {"cupy"},
       .is_framework = true,
       .is_always_loaded = false},
      {.projects = {"torchvision"}, .modules = {"torchvision"}},
      {.projects = {"torchaudio"}, .modules = {"torchaudio"}},
      {.projects = {"vllm"},
       .modules = {"vllm", "vllm.entrypoints.openai.api_server",
                   "vllm.entrypoints.launchers.api_server.entry", "vllm._C*"},
       .is_framework = true},
      {.projects = {"sglang"}, .modules = {"sglang", "sglang.srt.entrypoints.http_server"}},
      {.projects = {"sgl-kernel", "sglang-kernel"}, .modules = {"sgl_kernel"}},
      {.projects = {"flashinfer", "flashinfer-python"}, .modules = {"flashinfer"}},
      {.projects = {"flashinfer-jit-cache", "jax-cuda*-plugin", "jax-cuda*-pjrt"}},
  };
  for (const GpuPackage& package : kPackages) {
    if (Any(package.projects, [&](auto& pattern) { return GlobMatches(pattern, project); }))
      return &package;
  }
  return nullptr;
}

bool IsAlwaysLoaded(const std::string& project) {
  const GpuPackage* package = FindGpuPackage(project);
  return package != nullptr && package->is_always_loaded;
}

bool CompilesAtRunTime(const std::string& project) {
  return Contains(Strings{"triton", "pytorch-triton", "flashinfer-python", "deepspeed"}, project);
}

bool IsModelServer(const std::string& project) { return project == "vllm" || project == "sglang"; }

std::string FolderWrittenBy(const std::string& project) {
  return project == "flashinfer-cubin" ? "flashinfer_cubin/cubins" : "";
}

}  // namespace gpuform
