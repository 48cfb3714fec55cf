// Guesses from a package's Python code how it loads libraries, which no ELF tag shows. It searches
// the text and parses nothing, so every answer is a heuristic.
#pragma once

#include <functional>
#include <map>

#include "common/text.h"

namespace gpuform::agent {

// The folder of the top-level package that `file` belongs to, or "".
std::string TopPackageOf(const std::string& file);

// Each method takes the path of a library or extension module, and answers for its package. Sources
// are read on first use and kept, so use it from one thread.
class PackageSources {
 public:
  // Whether the package of `file` opens that library by itself, as with ctypes.
  bool Opens(const std::string& file, const std::string& soname);
  // Whether the package opens some library with RTLD_GLOBAL.
  bool OpensGlobally(const std::string& file);
  // Whether the package finds CUDA's libraries through NVIDIA's cuda.pathfinder.
  bool UsesPathfinder(const std::string& file);
  // Whether the package imports `extension` only inside a function or a `try`, if at all.
  bool ImportsOnDemand(const std::string& extension);
  // Whether the __init__.py beside `file` imports or opens it, outside any function or `try`.
  static bool LoadsAtImport(const std::string& file);
  // Whether the package loads its libraries inside a `try`, and carries on if that fails.
  static bool ToleratesFailure(const std::string& file);

 private:
  const Strings& LoadingCode(const std::string& file);

  // For each package, the text of the files that open libraries.
  std::map<std::string, Strings> loading_;
  // The answers of ImportsOnDemand, each of which reads a whole package.
  std::map<std::string, bool> on_demand_;
};

// Calls `visit` with the relative path and the text of each file below `folder` whose name has one
// of those endings. Skips tests and vendored projects.
void ForEachSource(
    const std::string& folder, const Strings& endings,
    const std::function<void(const std::string& path, const std::string& text)>& visit);

}  // namespace gpuform::agent
