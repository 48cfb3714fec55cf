#include "agent/driver/modules.h"

#include <thread>

#include "agent/driver/programs.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr int kUnloadTries = 20;
constexpr std::chrono::milliseconds kUnloadPause{500};

std::string SysfsFolderOf(const Layout& layout, const std::string& module) {
  return Format("{}/sys/module/{}", layout.root, module);
}

Strings ModulesThatUse(const Layout& layout, const std::string& module) {
  return ListFolder(SysfsFolderOf(layout, module) + "/holders").value_or(Strings());
}

}  // namespace

bool IsModuleLoaded(const Layout& layout, const std::string& module) {
  return IsFolder(SysfsFolderOf(layout, module));
}

Strings LoadedDriverModules(const Layout& layout) {
  if (!IsModuleLoaded(layout, "nvidia")) return {};
  // A module is listed again after each one that it uses, and only its last place counts.
  Strings reached = {"nvidia"};
  for (size_t i = 0; i < reached.size(); ++i)
    std::ranges::move(ModulesThatUse(layout, reached[i]), std::back_inserter(reached));
  Strings modules;
  for (auto module = reached.rbegin(); module != reached.rend(); ++module)
    AddOnce(modules, *module);
  std::ranges::reverse(modules);
  return modules;
}

bool IsModuleInUse(const Layout& layout, const std::string& module) {
  const auto references = ParseNumber(ReadTrimmed(SysfsFolderOf(layout, module) + "/refcnt"));
  return references.value_or(0) > ModulesThatUse(layout, module).size();
}

Status UnloadDriverModules(const Layout& layout) {
  for (int failures = 0;;) {
    const Strings modules = LoadedDriverModules(layout);
    if (modules.empty()) return OkStatus();
    const Status removed = RunSystemProgram(layout, {"rmmod", modules.back()}).status();
    if (!IsModuleLoaded(layout, modules.back())) continue;
    const bool may_be_brief = Contains(kCudaModules, modules.back());
    if (++failures == kUnloadTries || !may_be_brief || absl::IsDeadlineExceeded(removed)) {
      return Refused("the module {} cannot be unloaded: {}", modules.back(), MessageOf(removed))
          .Id(FindingId::kDriverBusy);
    }
    std::this_thread::sleep_for(kUnloadPause);
  }
}

Status LoadModules(const Layout& layout, const Strings& modules) {
  for (const std::string& module : modules) {
    if (IsModuleLoaded(layout, module)) continue;
    // Debian's `install` lines can hide a failure behind a later command's success.
    const Status loaded = RunSystemProgram(layout, {"modprobe", module}).status();
    if (loaded.ok() && IsModuleLoaded(layout, module)) continue;
    return Failed("the module {} does not load: {}", module,
                  loaded.ok() ? "modprobe succeeds, and leaves it out" : MessageOf(loaded))
        .Id(FindingId::kDriverStart)
        .Fix("`journalctl -k` on the node has the kernel's reason.");
  }
  return OkStatus();
}

}  // namespace gpuform::agent
