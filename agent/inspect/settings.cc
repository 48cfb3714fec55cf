#include "agent/inspect/settings.h"

#include "common/format.h"

namespace gpuform::agent {

const facts::Setting* FindSetting(const Settings& settings, std::string_view name) {
  for (const facts::Setting& setting : settings) {
    if (setting.name() == name) return &setting;
  }
  return nullptr;
}

std::string ValueOf(const Settings& settings, std::string_view name) {
  const facts::Setting* setting = FindSetting(settings, name);
  return setting == nullptr ? "" : setting->value();
}

void Set(Settings& settings, const std::string& name, const std::string& value,
         const std::string& origin) {
  facts::Setting setting;
  setting.set_name(name);
  setting.set_value(value);
  setting.set_origin(origin);
  Unset(settings, setting.name());
  settings.Add(std::move(setting));
}

void Unset(Settings& settings, std::string_view name) {
  const auto found =
      std::find_if(settings.begin(), settings.end(), [&](auto& one) { return one.name() == name; });
  if (found != settings.end()) settings.erase(found);
}

Settings ParseSettings(const Strings& entries, const std::string& origin) {
  Settings settings;
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos)
      Set(settings, entry.substr(0, equals), entry.substr(equals + 1), origin);
  }
  return settings;
}

std::string NameAndOrigin(const Settings& settings, std::string_view name) {
  const facts::Setting* setting = FindSetting(settings, name);
  return setting == nullptr ? std::string(name) : Format("{} ({})", name, setting->origin());
}

bool IsRelevantVariable(const std::string& name) {
  static const Strings kPatterns = Split(
      "PATH HOME TMPDIR XDG_CACHE_HOME LD_* LIBRARY_PATH CPATH C*_INCLUDE_PATH CC CXX CUDA* NVCC_* "
      "PYTHONPATH PYTHONNOUSERSITE VIRTUAL_ENV CONDA_PREFIX FLASHINFER_* TORCH* PYTORCH_NVCC "
      "TRITON_* DG_JIT_* SGLANG_DG_CACHE_DIR VLLM_CACHE_ROOT TVM_FFI_CACHE_DIR *_proxy *_PROXY "
      "SGLANG_CACHE_DIR JAX_PLATFORM* HF_HOME H*_HUB_CACHE HF_HUB_OFFLINE NCCL_*_DISABLE "
      "*_SOCKET_IFNAME",
      " ");
  return Any(kPatterns, [&](const std::string& pattern) { return GlobMatches(pattern, name); });
}

}  // namespace gpuform::agent
