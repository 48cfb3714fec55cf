#include "agent/inspect/native_backends.h"

#include "common/components.h"
#include "common/elf.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

std::string OwnLibraryFolder(const std::string& program) {
  return Parent(Parent(program)) + "/lib/" + BaseName(program);
}

// In a folder that many programs share, libggml-cuda.so belongs only to those that link libggml.
bool SharesStemWith(const std::string& library, const std::string& program) {
  const std::string stem = Split(BaseName(library), "-_.").at(0);
  const auto elf = ElfFile::Open(program);
  return elf.ok() && Any(elf->needed(), [&](auto& name) { return name.starts_with(stem); });
}

}  // namespace

Strings FindNativeBackends(const std::string& program) {
  const std::string real = RealPath(program).value_or("");
  if (real.empty()) return {};
  const bool is_shared = GlobMatches("/usr/*bin", Parent(real));
  const std::string own = OwnLibraryFolder(real);
  Strings backends;
  for (const std::string& folder : {Parent(real), own, own + "/*"}) {
    for (const std::string& path : Glob(folder + "/lib*[-_]cuda*.so")) {
      const bool may_be_anothers = is_shared && folder == Parent(real);
      if (!IsCudaLibrary(BaseName(path)) && (!may_be_anothers || SharesStemWith(path, real)))
        backends.push_back(path);
    }
  }
  return backends;
}

Strings LibraryFoldersOf(const std::string& backend, const std::string& program) {
  Strings folders = {Parent(backend)};
  const std::string own = OwnLibraryFolder(RealPath(program).value_or(program));
  if (IsWithin(backend, own)) AddOnce(folders, own);
  return folders;
}

}  // namespace gpuform::agent
