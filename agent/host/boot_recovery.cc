#include "agent/host/boot_recovery.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr char kRecoveryUnit[] = "gpuform-recover.service";

std::string UnitFolder(const Layout& layout) { return layout.etc + "/systemd/system"; }
// The unit needs its own copy of the agent, since the running one may be in /tmp. The copy is in
// the store, since /var may be mounted noexec.
std::string RecoveryProgram(const Layout& layout) { return layout.store + "/recovery-agent"; }
std::string WantsLink(const Layout& layout) {
  return Format("{}/sysinit.target.wants/{}", UnitFolder(layout), kRecoveryUnit);
}

// A hard link takes no space, so a rollback can start on a disk that is nearly full. Returns false
// if the program must be copied instead.
bool HardLinkProgram(const std::string& path) {
  // A hard link keeps the SELinux label of its source, which systemd may not be allowed to run.
  if (Exists("/sys/fs/selinux/enforce")) return false;
  const Fd own = OpenFile(OwnProgram(), O_RDONLY).value_or(Fd());
  struct stat info{};
  // Root will run it, so no one else may be able to change it.
  return fstat(own.get(), &info) == 0 && info.st_uid == geteuid() && (info.st_mode & 06022) == 0 &&
         fsync(own.get()) == 0 &&
         linkat(AT_FDCWD, OwnProgram().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

Status InstallProgram(const std::string& path) {
  if (HardLinkProgram(path)) return SyncFolder(Parent(path));
  ASSIGN_OR_RETURN(PendingFile program, PendingFile::Create(path, 0755));
  RETURN_IF_ERROR(
      StreamFile(OwnProgram(), [&](std::string_view data) { return program.Write(data); }));
  return program.Commit();
}

// The unit and the program, and any half-written copies of them.
Strings RecoveryFiles(const Layout& layout) {
  Strings paths;
  for (const std::string& path :
       {Format("{}/{}", UnitFolder(layout), kRecoveryUnit), RecoveryProgram(layout)}) {
    if (Exists(path)) paths.push_back(path);
    for (const std::string& partial : AbandonedFiles(Parent(path), BaseName(path)))
      paths.push_back(partial);
  }
  return paths;
}

bool IsEmptyFolder(const std::string& path) {
  const auto names = ListFolder(path);
  return names.ok() && names->empty();
}

}  // namespace

Status ArmBootRecovery(const Layout& layout) {
  if (!IsFolder(layout.root + "/run/systemd/system")) return OkStatus();
  RETURN_IF_ERROR(MakeFolders(layout.store));
  RETURN_IF_ERROR(InstallProgram(RecoveryProgram(layout)));
  RETURN_IF_ERROR(WriteFileAtomically(
      Format("{}/{}", UnitFolder(layout), kRecoveryUnit),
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
             layout.state, layout.store, layout.prefix, RecoveryProgram(layout), kRecoverCommand)));
  RETURN_IF_ERROR(MakeFolders(Parent(WantsLink(layout))));
  RETURN_IF_ERROR(
      MakeLinkInside(Parent(WantsLink(layout)), kRecoveryUnit, Format("../{}", kRecoveryUnit)));
  return SyncFolder(Parent(WantsLink(layout)));
}

void DisarmBootRecovery(const Layout& layout) {
  // The link must be durably gone first, or a boot could run a unit that has lost its program.
  if (Exists(WantsLink(layout)) && unlink(WantsLink(layout).c_str()) != 0) return;
  const Status synced = SyncFolder(Parent(WantsLink(layout)));
  if (!synced.ok() && !absl::IsNotFound(synced)) return;
  for (const std::string& path : RecoveryFiles(layout)) unlink(path.c_str());
  for (const std::string& folder : {layout.Trees(), layout.store}) {
    if (IsEmptyFolder(folder)) rmdir(folder.c_str());
  }
}

bool HasBootRecovery(const Layout& layout) {
  return Exists(WantsLink(layout)) || !RecoveryFiles(layout).empty() ||
         IsEmptyFolder(layout.Trees()) || IsEmptyFolder(layout.store);
}

}  // namespace gpuform::agent
