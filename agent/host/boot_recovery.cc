#include "agent/host/boot_recovery.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr char kUnit[] = "gpuform-recover.service";

std::string Units(const Layout& layout) { return layout.etc + "/systemd/system"; }
// Its own copy: the running agent may be in /tmp. In the store, since /var may be noexec.
std::string Program(const Layout& layout) { return layout.store + "/recovery-agent"; }
std::string Wanted(const Layout& layout) {
  return Format("{}/sysinit.target.wants/{}", Units(layout), kUnit);
}

// A second name takes no space, so a rollback can start on a disk that is nearly full.
bool LinkProgram(const std::string& path) {
  // A link keeps the label of its source, which systemd may not be allowed to run.
  if (Exists("/sys/fs/selinux/enforce")) return false;
  const Fd own = OpenFile(OwnProgram(), O_RDONLY).value_or(Fd());
  struct stat info{};
  // Root will run it, so no one else may be able to change it.
  return fstat(own.get(), &info) == 0 && info.st_uid == geteuid() && (info.st_mode & 06022) == 0 &&
         fsync(own.get()) == 0 &&
         linkat(AT_FDCWD, OwnProgram().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

Status PlaceProgram(const std::string& path) {
  if (LinkProgram(path)) return SyncFolder(Parent(path));
  ASSIGN_OR_RETURN(PendingFile program, PendingFile::Create(path, 0755));
  RETURN_IF_ERROR(
      StreamFile(OwnProgram(), [&](std::string_view data) { return program.Write(data); }));
  return program.Commit();
}

// The unit and the program, whole or not.
Strings FilesOf(const Layout& layout) {
  Strings paths;
  for (const std::string& path : {Format("{}/{}", Units(layout), kUnit), Program(layout)}) {
    if (Exists(path)) paths.push_back(path);
    for (const std::string& half : AbandonedFiles(Parent(path), BaseName(path)))
      paths.push_back(half);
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
  RETURN_IF_ERROR(PlaceProgram(Program(layout)));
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
  // The link must be gone for good first, or a boot could run a unit that has lost its program.
  if (Exists(Wanted(layout)) && unlink(Wanted(layout).c_str()) != 0) return;
  const Status synced = SyncFolder(Parent(Wanted(layout)));
  if (!synced.ok() && !absl::IsNotFound(synced)) return;
  for (const std::string& path : FilesOf(layout)) unlink(path.c_str());
  for (const std::string& folder : {layout.Trees(), layout.store}) {
    if (IsEmptyFolder(folder)) rmdir(folder.c_str());
  }
}

bool HasBootRecovery(const Layout& layout) {
  return Exists(Wanted(layout)) || !FilesOf(layout).empty() || IsEmptyFolder(layout.Trees()) ||
         IsEmptyFolder(layout.store);
}

}  // namespace gpuform::agent
