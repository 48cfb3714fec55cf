// What a package's Python code says about the libraries that it loads, which no ELF tag shows. It
// searches the text and parses nothing, so each answer is a good guess.
#pragma once

#include <functional>
#include <map>

#include "common/text.h"

namespace gpuform::agent {

// The folder of the top package that `file` is in, or "".
std::string TopPackageOf(const std::string& file);

// A package is read when it is first asked about.
class PackageSources {
 public:
  // Whether the package of `file` opens that library by itself, as with ctypes.
  bool Opens(const std::string& file, const std::string& soname);
  // Whether it opens some library with RTLD_GLOBAL.
  bool OpensGlobally(const std::string& file);
  // Whether it leaves CUDA's libraries to NVIDIA's cuda.pathfinder.
  bool UsesPathfinder(const std::string& file);
  // Whether it imports that extension module, but only inside a function or a `try`.
  bool ImportsOnDemand(const std::string& extension);
  // Whether the __init__.py beside it imports or opens it, outside any function or `try`.
  static bool LoadsAtOnce(const std::string& file);
  // Whether its package loads its libraries inside a `try`, and does without them if that fails.
  static bool ToleratesFailure(const std::string& file);

 private:
  const Strings& LoadingCode(const std::string& file);

  // For each package, the text of the files that open libraries.
  std::map<std::string, Strings> loading_;
};

// Calls `visit` with the text of each file below `folder` whose name has one of those endings.
void ForEachSource(
    const std::string& folder, const Strings& endings,
    const std::function<void(const std::string& path, const std::string& text)>& visit);

}  // namespace gpuform::agent
