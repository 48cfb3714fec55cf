#include "agent/driver/load_guard.h"

#include "agent/host/boot.h"
#include "agent/host/log.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Of two `install` lines for a module, that of the file whose name sorts first wins. A file in
// /run hides one of the same name in /lib.
constexpr char kGuardName[] = "modprobe.d/00-gpuform-guard.conf";
// Long enough for a console or a BMC to record the panic.
constexpr char kPanicRebootSeconds[] = "5";

std::string GuardFile(const Layout& layout) { return Format("{}/lib/{}", layout.root, kGuardName); }
std::string GuardMask(const Layout& layout) { return Format("{}/run/{}", layout.root, kGuardName); }
// It holds the value that kernel.panic had before.
std::string TrialMarker(const Layout& layout) { return layout.root + "/run/gpuform-driver-trial"; }
std::string PanicSetting(const Layout& layout) { return layout.root + "/proc/sys/kernel/panic"; }

}  // namespace

Status GuardAgainstLoads(const Layout& layout) {
  std::string text = "# gpuform is changing the NVIDIA driver, and removes this when it is done.\n";
  // Debian renames the core module. Every other module needs it. modprobe ignores the `install`
  // line of a module that has soft dependencies, as NVIDIA's packages give it, so those are
  // emptied.
  for (const char* module : {"nvidia", "nvidia-current", "nvidia-current-open"})
    text += Format("blacklist {0}\nsoftdep {0} pre:\ninstall {0} /bin/false\n", module);
  RETURN_IF_ERROR(MakeFolders(Parent(GuardFile(layout))));
  RETURN_IF_ERROR(WriteFileAtomically(GuardFile(layout), text));
  return RemoveTree(GuardMask(layout));
}

Status BeginDriverTrial(const Layout& layout) {
  if (!IsDriverOnTrial(layout)) {
    const std::string panic = ReadTrimmed(PanicSetting(layout));
    RETURN_IF_ERROR(WriteFileAtomically(TrialMarker(layout), panic));
    const Status set =
        panic == "0" ? WriteKernelSetting(PanicSetting(layout), kPanicRebootSeconds) : OkStatus();
    if (!set.ok()) LogWarning("a panic would not reboot the host: " + MessageOf(set));
  }
  RETURN_IF_ERROR(MakeFolders(Parent(GuardMask(layout))));
  return WriteFileAtomically(GuardMask(layout), "");
}

bool IsDriverOnTrial(const Layout& layout) { return Exists(TrialMarker(layout)); }

void EndDriverTrial(const Layout& layout) {
  if (ReadTrimmed(TrialMarker(layout)) == "0")
    WriteKernelSetting(PanicSetting(layout), "0").IgnoreError();
  RemoveTree(TrialMarker(layout)).IgnoreError();
}

Status RemoveLoadGuard(const Layout& layout) {
  const std::string guard = GuardFile(layout);
  for (const std::string& partial : AbandonedFiles(Parent(guard), BaseName(guard)))
    RETURN_IF_ERROR(RemoveTree(partial));
  RETURN_IF_ERROR(RemoveTree(guard));
  if (IsFolder(Parent(guard))) RETURN_IF_ERROR(SyncFolder(Parent(guard)));
  return RemoveTree(GuardMask(layout));
}

}  // namespace gpuform::agent
