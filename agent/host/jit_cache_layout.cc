#include "agent/host/jit_cache_layout.h"

#include <fcntl.h>
#include <unistd.h>

#include <optional>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool MatchesOneOf(const std::string& name, std::string_view patterns) {
  return Any(Split(patterns, " "), [&](auto& pattern) { return GlobMatches(pattern, name); });
}

bool HasOnly(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

bool IsHex(std::string_view name, size_t min_length) {
  return name.size() >= min_length && HasOnly(name, "0123456789abcdef");
}

// An MD5 or a SHA-256, which Triton's releases have written in hex, base64 and base32.
bool IsTritonKey(const std::string& name) {
  if (name.size() == 32 || name.size() == 64) return IsHex(name, 0);
  if (name.size() == 52) return HasOnly(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567");
  return name.size() == 43 && IsWord(name, "-_") && Lower(name) != name;
}

// 51 characters of lower-case base32, most often after a letter for the kind of entry.
bool IsInductorKey(std::string_view name) {
  return (name.size() == 51 || name.size() == 52) &&
         HasOnly(name, "abcdefghijklmnopqrstuvwxyz234567");
}

// Whether a framework generated the folder's build.ninja. CMake and Meson, which a user's own
// project would use, begin theirs with a comment.
bool IsNinjaModule(const std::string& folder) {
  const std::string path = folder + "/build.ninja";
  if (ReadLink(path)) return false;
  const auto file = OpenRegularFile(path);
  char first = '#';
  return file.ok() && read(file->get(), &first, 1) >= 0 && first != '#';
}

// Empty if it cannot be read.
std::string BuildFileIn(const std::string& folder) {
  constexpr size_t kMaxBytes = 4 << 20;
  const auto file = OpenFile(folder + "/build.ninja", O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return file.ok() ? ReadAll(file->get(), folder, kMaxBytes).value_or("") : "";
}

constexpr char kNinjaFiles[] = "build.ninja .ninja_* lock";
constexpr char kObjectFiles[] = "*.o *.o.d *.so";

// For a walk, which asks about one folder's files after another.
class BuiltObjects {
 public:
  bool Include(const std::string& path) {
    if (!MatchesOneOf(BaseName(path), kObjectFiles)) return false;
    if (!outputs_ || folder_ != Parent(path)) {
      folder_ = Parent(path);
      outputs_.emplace(folder_);
    }
    return outputs_->Include(BaseName(path));
  }

 private:
  std::string folder_;
  std::optional<ModuleOutputs> outputs_;
};

// VERSION/ARCHS/cached_ops/MODULE/ and VERSION/ARCHS/generated/. Old releases have no VERSION.
// Every object there counts: FlashInfer builds many without ninja, and empties these folders
// itself.
bool IsFlashInferOutput(const Strings& parts) {
  if (!MatchesOneOf(parts[0], "[0-9]* noarch")) return false;
  if (parts.back() == "flashinfer_jit.log") return true;
  for (size_t i = 1; i <= 2 && i + 1 < parts.size(); ++i) {
    if (parts[i] != "cached_ops" && parts[i] != "generated") continue;
    return MatchesOneOf(parts.back(), kNinjaFiles) || MatchesOneOf(parts.back(), kObjectFiles) ||
           MatchesOneOf(parts.back(), "*.lock *.cu *.cuh *.inc *.h *.hpp *.cc *.cpp *.cubin");
  }
  return false;
}

// torch's extensions and tvm-ffi: MODULE/, or py312_cu130/MODULE/.
bool IsNinjaModuleOutput(const std::string& path, const Strings& parts, InlineSources sources,
                         BuiltObjects& built) {
  const bool is_torch_folder = parts.size() == 3 && GlobMatches("py3*_c*", parts[0]);
  if (!is_torch_folder && parts.size() != 2) return false;
  const bool is_inline_source = (is_torch_folder || sources == InlineSources::kAll) &&
                                MatchesOneOf(parts.back(), "main.cpp cuda.cu");
  return (is_inline_source || MatchesOneOf(parts.back(), kNinjaFiles) || built.Include(path)) &&
         (is_torch_folder || IsNinjaModule(Parent(path)));
}

// KEY/KERNEL.STAGE, also inside inductor's and vLLM's caches.
bool IsTritonOutput(const std::string& path, Strings parts) {
  const std::string name = parts.back();
  parts.pop_back();
  if (!parts.empty() && parts.back().starts_with("tmp.pid_")) parts.pop_back();
  if (parts.empty() || !IsTritonKey(parts.back())) return false;
  if (MatchesOneOf(name,
                   "__grp__* *.autotune.json lock __triton_launcher*.so cuda_utils*.so *.cubin "
                   "*.ptx *.sass *.llir *.ttgir *.ttir "
                   "*.glir *.source")) {
    return true;
  }
  // Other programs also keep JSON in folders named by hashes, so look for the kernel beside it.
  return name.ends_with(".json") && (Exists(Format("{}/__grp__{}", Parent(path), name)) ||
                                     Exists(path.substr(0, path.rfind('.')) + ".cubin"));
}

// Each of inductor's files is named by a key.
bool IsInductorOutput(const Strings& parts) {
  const std::string stem = parts.back().substr(0, parts.back().find('.'));
  return parts.size() > 1 &&
         (IsInductorKey(stem) || (IsHex(stem, 64) && parts.back().ends_with(".best_config")));
}

// HASH/rank_0_0/, perhaps with a folder for each part of the model. A checkpoint has ranks too.
bool IsVllmOutput(const Strings& parts) {
  const bool is_aot = parts[0] == "torch_aot_compile";
  const size_t hash = is_aot ? 1 : 0;
  if (parts.size() < hash + 3 || !IsHex(parts[hash], 10) ||
      !GlobMatches("rank_[0-9]*_[0-9]*", parts[hash + 1]))
    return false;
  return (is_aot && parts.back() == "model") ||
         MatchesOneOf(parts.back(),
                      "vllm_compile_cache.py computation_graph.py transformed_code.py "
                      "cache_key_factors.json artifact_shape_* artifact_compile_range_*");
}

// cache/kernel.NAME.HASH/kernel.*.
bool IsDeepGemmOutput(const Strings& parts) {
  return parts.size() == 3 && parts[0] == "cache" && GlobMatches("kernel.*.*", parts[1]) &&
         parts[2].starts_with("kernel.");
}

// Whether a top-level folder is worth entering. This avoids walking a data set that shares the
// cache.
bool MayHoldOutput(const std::string& folder, const std::string& name) {
  return MatchesOneOf(name,
                      "[0-9]* noarch py3*_c* [a-z][a-z2-7] aotautograd fxgraph locks triton cache "
                      "precompiled_headers torch_aot_compile") ||
         IsTritonKey(name) || IsHex(name, 10) || IsNinjaModule(folder + "/" + name);
}

}  // namespace

ModuleOutputs::ModuleOutputs(const std::string& folder)
    : ModuleOutputs(folder, BuildFileIn(folder)) {}

// The build file is only split into words, since it may be one that cannot be parsed. ninja puts a
// colon after an output.
ModuleOutputs::ModuleOutputs(const std::string& folder, std::string_view build_file)
    : module_(BaseName(folder)) {
  for (const std::string& word : Split(build_file, " \n")) {
    if (!word.ends_with(".o:") && !word.ends_with(".so:")) continue;
    const std::string name = BaseName(word.substr(0, word.size() - 1));
    listed_.insert(name);
    if (name.ends_with(".o")) listed_.insert(name + ".d");
  }
}

bool ModuleOutputs::Include(const std::string& name) const {
  if (listed_.contains(name)) return true;
  // The library is named as its folder. FlashInfer may spell that with a variable, and torch adds a
  // number for each new version, of which the build file has only the last.
  return name.starts_with(module_) &&
         MatchesOneOf(name.substr(module_.size()), ".so _v[0-9].so _v[0-9][0-9].so");
}

StatusOr<ClassifiedFiles> ClassifyJitCache(const std::string& folder, InlineSources sources) {
  BuiltObjects built;
  const auto origin_of = [&](const std::string& name, const struct stat& info) {
    const Strings parts = Split(name, "/");
    if (S_ISDIR(info.st_mode))
      return parts.size() > 1 || MayHoldOutput(folder, name) ? FileOrigin::kUndecided
                                                             : FileOrigin::kOther;
    const std::string path = folder + "/" + name;
    const bool is_output = IsFlashInferOutput(parts) || IsTritonOutput(path, parts) ||
                           IsInductorOutput(parts) || IsVllmOutput(parts) ||
                           IsDeepGemmOutput(parts) ||
                           IsNinjaModuleOutput(path, parts, sources, built);
    return is_output && S_ISREG(info.st_mode) ? FileOrigin::kOwn : FileOrigin::kOther;
  };
  ASSIGN_OR_RETURN(ClassifiedFiles files, ClassifyFiles(folder, origin_of));
  // A module is known by its build file, so a move or a deletion that is cut short must leave that.
  std::ranges::stable_partition(files.own,
                                [](auto& path) { return BaseName(path) != "build.ninja"; });
  return files;
}

}  // namespace gpuform::agent
