#include "agent/host/boot_recovery.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/systemd.h"
#include "common/file.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr char kRecoveryUnit[] = "gpuform-recover.service";
constexpr char kResumeUnit[] = "gpuform-resume.service";

std::string UnitFolder(const Layout& layout) { return layout.etc + "/systemd/system"; }
// The unit needs its own copy of the agent, since the running one may be in /tmp. The copy is in
// the store, since /var may be mounted noexec.
std::string RecoveryProgram(const Layout& layout) { return layout.store + "/recovery-agent"; }
std::string WantsLink(const Layout& layout, std::string_view unit) {
  return Format("{}/{}.target.wants/{}", UnitFolder(layout),
                unit == kRecoveryUnit ? "sysinit" : "multi-user", unit);
}

bool IsBootedBySystemd(const Layout& layout) {
  return IsFolder(layout.root + "/run/systemd/system");
}

Status InstallBootUnit(const Layout& layout, const char* unit, const std::string& text) {
  const std::string wants = Parent(WantsLink(layout, unit));
  RETURN_IF_ERROR(WriteFileAtomically(Format("{}/{}", UnitFolder(layout), unit), text));
  RETURN_IF_ERROR(MakeFolders(wants));
  RETURN_IF_ERROR(MakeLinkInside(wants, unit, Format("../{}", unit)));
  return SyncFolder(wants);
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

// The units and the program, and any half-written copies of them.
Strings RecoveryFiles(const Layout& layout) {
  Strings paths;
  for (const std::string& path :
       {Format("{}/{}", UnitFolder(layout), kResumeUnit),
        Format("{}/{}", UnitFolder(layout), kRecoveryUnit), RecoveryProgram(layout)}) {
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
  if (!IsBootedBySystemd(layout)) return OkStatus();
  RETURN_IF_ERROR(MakeFolders(layout.store));
  RETURN_IF_ERROR(InstallProgram(RecoveryProgram(layout)));
  return InstallBootUnit(
      layout, kRecoveryUnit,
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
             layout.state, layout.store, layout.prefix, RecoveryProgram(layout), kRecoverCommand));
}

Status ArmResumeUnit(const Layout& layout) {
  if (!IsBootedBySystemd(layout)) return OkStatus();
  return InstallBootUnit(layout, kResumeUnit,
                         Format(R"([Unit]
Description=Finish or undo a gpuform change of the driver
After=remote-fs.target

[Service]
ExecStart={} {}
Restart=on-abnormal
OOMPolicy=continue
)",
                                RecoveryProgram(layout), kResumeCommand));
}

Status StartResumeUnit(const Layout& layout) {
  if (!IsBootedBySystemd(layout)) return OkStatus();
  Systemctl({"reset-failed", "--", kResumeUnit}).IgnoreError();
  return Systemctl({"restart", "--no-block", "--", kResumeUnit}).status();
}

void DisarmBootRecovery(const Layout& layout) {
  // The links must be durably gone first, or a boot could run a unit that has lost its program.
  for (const char* unit : {kResumeUnit, kRecoveryUnit}) {
    const std::string link = WantsLink(layout, unit);
    if (!Exists(Format("{}/{}", UnitFolder(layout), unit)) && !Exists(link)) continue;
    if (Exists(link) && unlink(link.c_str()) != 0) return;
    const Status synced = SyncFolder(Parent(link));
    if (!synced.ok() && !absl::IsNotFound(synced)) return;
  }
  for (const std::string& path : RecoveryFiles(layout)) unlink(path.c_str());
  for (const std::string& folder : {layout.Trees(), layout.store}) {
    if (IsEmptyFolder(folder)) rmdir(folder.c_str());
  }
}

bool HasBootRecovery(const Layout& layout) {
  return Exists(WantsLink(layout, kRecoveryUnit)) || !RecoveryFiles(layout).empty() ||
         IsEmptyFolder(layout.Trees()) || IsEmptyFolder(layout.store);
}

}  // namespace gpuform::agent
