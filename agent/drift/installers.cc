#include "agent/drift/installers.h"

#include "agent/host/package_manager.h"
#include "common/folder.h"

namespace gpuform::agent {

bool PackageManagerRuns(const Layout& layout) {
  const auto manager = PackageManager::Detect(layout);
  return manager && manager->LockHolder() != 0;
}

bool PythonInstallerRuns() {
  const Strings programs = {"pip", "pip3*", "uv", "conda", "*mamba", "poetry", "pdm"};
  const Strings verbs = {"install", "uninstall", "sync", "add", "remove", "update"};
  return Any(Glob("/proc/[0-9]*"), [&](const std::string& process) {
    const std::string line = ReadFile(process + "/cmdline", 1 << 20).value_or("");
    const Strings words = Split(line, std::string_view("\0", 1));
    const auto program = std::ranges::find_if(words, [&](const std::string& word) {
      return Any(programs, [&](auto& pattern) { return GlobMatches(pattern, BaseName(word)); });
    });
    const bool installs =
        std::find_first_of(program, words.end(), verbs.begin(), verbs.end()) != words.end();
    // A process in another PID namespace belongs to a container.
    return installs && ReadLink(process + "/ns/pid") == ReadLink("/proc/self/ns/pid");
  });
}

}  // namespace gpuform::agent
