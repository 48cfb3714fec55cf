#include "agent/inspect/host_compiler.h"

#include "agent/inspect/releases.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// Finds gcc's major without running it: from a name such as x86_64-linux-gnu-g++-12, or else from
// the folder of its cc1plus. 0 if it is not gcc, or that does not tell.
uint32_t GccMajor(const std::string& program) {
  const std::string real = RealPath(program).value_or("");
  if (StrContains(real, "clang")) return 0;
  if (const auto number = ParseNumber(real.substr(real.rfind('-') + 1)))
    return static_cast<uint32_t>(*number);
  if (!ElfFile::HasMagic(real)) return 0;
  const Strings folders = Glob(Parent(Parent(real)) + "/lib*/gcc/*/*/cc1plus");
  return folders.size() == 1 ? Version::Of(BaseName(Parent(folders[0])))[0] : 0;
}

}  // namespace

void ReadHostCompiler(const Settings& environment, facts::Toolkit& toolkit) {
  const std::string include = toolkit.path() + "/" + toolkit.include_folder();
  const std::string flags =
      ValueOf(environment, "NVCC_PREPEND_FLAGS") + " " + ValueOf(environment, "NVCC_APPEND_FLAGS");
  if (!StrContains(flags, "allow-unsupported-compiler")) {
    toolkit.set_gcc_limit(NumberAfter(include + "/crt/host_config.h", "#if __GNUC__ > "));
  }
  std::string name = "g++";
  const Strings words = Split(flags, " =");
  const auto ccbin = std::find(words.begin(), words.end(), "-ccbin");
  if (ccbin != words.end() && ccbin + 1 != words.end()) name = ccbin[1];
  for (const char* variable : {"NVCC_CCBIN", "CC"}) {
    if (ValueOf(environment, variable).empty()) continue;
    name = ValueOf(environment, variable);
    toolkit.set_host_compiler_setting(NameAndOrigin(environment, variable));
  }
  const std::string path = ValueOf(environment, "PATH");
  std::string program = StrContains(name, "/") ? name : FindProgram(name, path).value_or("");
  if (IsFolder(program)) program += "/g++";
  if (FileSize(program)) toolkit.mutable_host_compiler()->set_path(program);
  toolkit.mutable_host_compiler()->set_major(GccMajor(program));
  for (const std::string& folder : Split(path + ":/usr/bin", ":")) {
    for (const std::string& other : Glob(folder + "/g++-[0-9]*")) {
      facts::Toolkit::HostCompiler& compiler = *toolkit.add_other_compilers();
      compiler.set_path(other);
      compiler.set_major(Version::Of(other.substr(other.rfind('-') + 1))[0]);
    }
  }
}

}  // namespace gpuform::agent
