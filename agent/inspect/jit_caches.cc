#include "agent/inspect/jit_caches.h"

#include <map>

#include "agent/host/file_system.h"
#include "common/cuda_releases.h"
#include "common/elf.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kFlashInfer[] = "FlashInfer";
constexpr char kTorch[] = "torch's extensions";

std::string ToolkitInBuildFile(const std::string& text) {
  for (const std::string& line : Split(text, "\n")) {
    if (line.starts_with("cuda_home = ")) return std::string(Trim(line.substr(12)));
    if (line.starts_with("nvcc = /")) return Parent(Parent(Trim(line.substr(7))));
  }
  return "";
}

uint32_t CudaMajorIn(const std::string& module) {
  for (const std::string& name : ListFolder(module).value_or(Strings())) {
    const auto elf = name.ends_with(".so") ? ElfFile::Open(module + "/" + name) : NotFound("");
    for (const std::string& needed : elf.ok() ? elf->needed() : Strings()) {
      if (CudaMajorOf(needed) != 0) return CudaMajorOf(needed);
    }
  }
  return 0;
}

}  // namespace

std::vector<facts::Cache> CacheFolders(const facts::Subject& subject) {
  const auto either = [&](const char* variable, const std::string& otherwise) {
    const std::string value = ValueOf(subject.environment(), variable);
    if (value.empty()) return otherwise;
    return value.starts_with('/') ? value : subject.working_directory() + "/" + value;
  };
  const std::string home = either("HOME", subject.user().home());
  const std::string cache = either("XDG_CACHE_HOME", home + "/.cache");
  const std::string inductor =
      subject.unit().private_tmp()
          ? ""
          : either("TMPDIR", "/tmp") + "/torchinductor_" + subject.user().name();
  std::vector<facts::Cache> caches;
  for (const auto& [owner, folder] : std::initializer_list<std::pair<const char*, std::string>>{
           {kFlashInfer, either("FLASHINFER_WORKSPACE_BASE", home) + "/.cache/flashinfer"},
           {kTorch, either("TORCH_EXTENSIONS_DIR", cache + "/torch_extensions")},
           {"Triton", either("TRITON_CACHE_DIR", either("TRITON_HOME", home) + "/.triton/cache")},
           {"inductor", either("TORCHINDUCTOR_CACHE_DIR", inductor)},
           {"DeepGEMM", either("DG_JIT_CACHE_DIR", home + "/.deep_gemm")},
           {"DeepGEMM", either("SGLANG_DG_CACHE_DIR", home + "/.cache/deep_gemm")},
           {"vLLM", either("VLLM_CACHE_ROOT", cache + "/vllm") + "/torch_compile_cache"},
           {"vLLM", either("VLLM_CACHE_ROOT", cache + "/vllm") + "/deep_gemm"},
           {"tvm-ffi", either("TVM_FFI_CACHE_DIR", home + "/.cache/tvm-ffi")}}) {
    if (folder.empty()) continue;
    caches.emplace_back().set_owner(owner);
    caches.back().set_folder("/" + Join(Split(folder, "/"), "/"));
  }
  return caches;
}

std::vector<facts::Cache> SurveyCaches(const facts::Subject& subject, const std::string& flashinfer,
                                       v1::Report& unknowns) {
  std::map<std::tuple<std::string, std::string, uint32_t>, facts::Cache> found;
  for (facts::Cache cache : CacheFolders(subject)) {
    const bool is_torch = cache.owner() == kTorch;
    if (!is_torch && (cache.owner() != kFlashInfer || flashinfer.empty())) continue;
    // Its other versions' folders are never read.
    if (!is_torch) cache.set_folder(cache.folder() + "/" + flashinfer);
    if (!Exists(cache.folder()) && errno != EACCES) continue;
    Status read;
    read.Update(Walk(cache.folder(), [&](const std::string& name, const struct stat&) {
      const std::string path = cache.folder() + "/" + name;
      if (is_torch && BaseName(name) == "lock") {
        found.try_emplace({cache.folder(), "", 0}, cache).first->second.add_locks(path);
      }
      if (BaseName(name) != "build.ninja") return Split(name, "/").size() < 4;
      const auto text = ReadFile(path, 16 << 20);
      read.Update(text.ok() && Contains(*text, '\0') ? Corrupt("{} is damaged", path)
                                                     : text.status());
      const std::string toolkit = ToolkitInBuildFile(text.value_or(""));
      if (toolkit.empty()) return false;
      const uint32_t major = CudaMajorIn(Parent(path));
      facts::Cache& entry =
          found.try_emplace({cache.folder(), toolkit, major}, cache).first->second;
      entry.set_toolkit(toolkit);
      entry.set_toolkit_real(RealPath(toolkit).value_or(""));
      entry.set_cuda_major(major);
      entry.set_modules(entry.modules() + 1);
      return false;
    }));
    if (!read.ok())
      *unknowns.add_checks() =
          MakeCheck("cache.read", cache.folder(), v1::Check::UNKNOWN, MessageOf(read));
  }
  std::vector<facts::Cache> caches;
  for (auto& [key, cache] : found) caches.push_back(std::move(cache));
  return caches;
}

}  // namespace gpuform::agent
