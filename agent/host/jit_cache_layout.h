// Recognises the files that JIT compilers write, by each compiler's own layout. A variable names a
// cache's folder, so the folder may hold anything else as well, such as a model's weights.
#pragma once

#include <set>

#include "agent/host/file_classifier.h"

namespace gpuform::agent {

// The objects and libraries that a ninja module builds. Any other in its folder may be a user's.
class ModuleOutputs {
 public:
  // Reads the build.ninja in `folder`, and keeps only names from it, so root may call it.
  explicit ModuleOutputs(const std::string& folder);
  ModuleOutputs(const std::string& folder, std::string_view build_file);

  // `name` is that of a file in the module's folder.
  bool Include(const std::string& name) const;

 private:
  std::string module_;
  std::set<std::string> listed_;
};

// Which of the main.cpp and cuda.cu in a module's folder count as a compiler's.
enum class InlineSources {
  // Only in torch's own folder. Elsewhere they may be their author's, and must not be deleted.
  kCertain,
  // For a copy, since ninja would rebuild a module that lacks them.
  kAll,
};

// In the result, `own` is what FlashInfer, torch, tvm-ffi, Triton, inductor, vLLM or DeepGEMM
// wrote. A file that fits none of their layouts is `other`.
StatusOr<ClassifiedFiles> ClassifyJitCache(const std::string& folder,
                                           InlineSources sources = InlineSources::kCertain);

}  // namespace gpuform::agent
