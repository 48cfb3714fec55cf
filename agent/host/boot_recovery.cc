#include "agent/host/boot_recovery.h"

#include <unistd.h>

#include "common/folder.h"
#include "common/process.h"

namespace gpuform {
namespace {

constexpr char kUnit[] = "gpuform-recover.service";

std::string Units(const Layout& layout) { return layout.etc + "/systemd/system"; }
// Its own copy: the running agent may be in /tmp. In the store, since /var may be noexec.
std::string Program(const Layout& layout) { return layout.store + "/recovery-agent"; }
std::string Wanted(const Layout& layout) {
  return Format("{}/sysinit.target.wants/{}", Units(layout), kUnit);
}

}  // namespace

Status ArmBootRecovery(const Layout& layout) {
  if (!IsFolder(layout.root + "/run/systemd/system")) return OkStatus();
  RETURN_IF_ERROR(MakeFolders(layout.store));
  ASSIGN_OR_RETURN(PendingFile program, PendingFile::Create(Program(layout), 0755));
  RETURN_IF_ERROR(
      StreamFile(OwnProgram(), [&](std::string_view data) { return program.Write(data); }));
  RETURN_IF_ERROR(program.Commit());
  RETURN_IF_ERROR(WriteFileAtomically(
      Format("{}/{}", Units(layout), kUnit),
      Format(R"([Unit]
Description=Undo a gpuform change that was interrupted
DefaultDependencies=no
RequiresMountsFor={} {} {}
After=local-fs.target
Before=sysinit.target

[Service]
Type=oneshot
ExecStart={} {}
TimeoutStartSec=10min
)",
             layout.state, layout.store, layout.prefix, Program(layout), kRecoverCommand)));
  RETURN_IF_ERROR(MakeFolders(Parent(Wanted(layout))));
  RETURN_IF_ERROR(MakeLinkInside(Parent(Wanted(layout)), kUnit, Format("../{}", kUnit)));
  return SyncFolder(Parent(Wanted(layout)));
}

void DisarmBootRecovery(const Layout& layout) {
  for (const std::string& path :
       {Wanted(layout), Format("{}/{}", Units(layout), kUnit), Program(layout)}) {
    unlink(path.c_str());
  }
  // These fail, as they should, unless the folders are empty.
  rmdir(layout.Trees().c_str());
  rmdir(layout.store.c_str());
}

}  // namespace gpuform
