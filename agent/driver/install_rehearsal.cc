#include "agent/driver/install_rehearsal.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/driver/dkms.h"
#include "agent/driver/file_archive.h"
#include "agent/driver/install.h"
#include "agent/driver/kernels.h"
#include "agent/driver/parameters.h"
#include "agent/driver/programs.h"
#include "agent/driver/secure_boot.h"
#include "agent/host/file_system.h"
#include "agent/host/isolation.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/releases.h"
#include "common/findings.h"
#include "gpuform/internal/driver_rehearsal.pb.h"

namespace gpuform::agent {
namespace {

// The packages' scripts run as root, and must not load a module, reboot, or leave the overlays.
Status DropPowerOverHost() {
  for (const int capability : {CAP_SYS_MODULE, CAP_SYS_BOOT, CAP_SYS_ADMIN, CAP_SYS_RAWIO}) {
    if (prctl(PR_CAPBSET_DROP, capability) != 0) return SystemError("cannot drop a capability");
  }
  return OkStatus();
}

// They take minutes and gigabytes, and say nothing about the driver.
Status DisableBootTools() {
  for (const char* name : {"update-initramfs", "dracut", "update-grub"}) {
    const auto path = FindProgram(name);
    if (path.ok()) RETURN_IF_ERROR(WriteFileAtomically(*path, "#!/bin/sh\n", 0755));
  }
  return OkStatus();
}

Status CheckInstalledModules(const Layout& layout, const stored::DriverSwitch& change,
                             const std::string& kernel, rehearsal::Answer& answer) {
  const std::string& version = change.to().version();
  const auto files = NvidiaModuleFiles(layout, kernel);
  const auto refuse = [&](const std::string& what) {
    return Refused("after driver {} is installed, the kernel {} {}", version, kernel, what)
        .Id(FindingId::kDriverBuild)
        .Fix(
            "Look for a copy of the modules that no package owns, in /lib/modules/{}, and for "
            "packages that only lead to another branch.",
            kernel);
  };
  if (!files.contains("nvidia")) return refuse("has no NVIDIA module");
  const std::string& core = files.at("nvidia");
  if (const std::string found = ModuleField(layout, core, "version"); found != version)
    return refuse(Format("gets {}, of version {}", core, found));
  if (const std::string magic = ModuleField(layout, core, "vermagic");
      !(magic + " ").starts_with(kernel + " ") && !StrContains(core, "/weak-updates/"))
    return refuse(Format("gets {}, which was built for {}", core, magic));
  rehearsal::Signature& signature = *answer.add_signatures();
  signature.set_signer(ModuleField(layout, core, "signer"));
  signature.set_key(ModuleField(layout, core, "sig_key"));
  return CheckParametersExist(layout, kernel, change.parameters());
}

Status CheckInstalledLibraries(const Layout& layout, const std::string& version) {
  ASSIGN_OR_RETURN(const LoaderCache cache, ReadLoaderCache(layout.LoaderCache()));
  const auto nvml = cache.find("libnvidia-ml.so.1");
  const std::string file = nvml == cache.end() ? "" : RealPath(nvml->second).value_or("");
  if (ReleaseInName(file, 2) == version) return OkStatus();
  return Refused("after driver {} is installed, the loader finds {}", version,
                 file.empty() ? "no libnvidia-ml.so.1" : file)
      .Id(FindingId::kDriverMismatch)
      .Fix("If that is left from another driver, move it away and run ldconfig.");
}

// `out` is a folder of the real host.
Status RehearseIsolated(const Layout& layout, const stored::DriverSwitch& change,
                        const std::string& out, rehearsal::Answer& answer) {
  RETURN_IF_ERROR(DropPowerOverHost());
  RETURN_IF_ERROR(DisableBootTools());
  const std::string& version = change.to().version();
  // An earlier failure's log would be taken for this one's.
  for (const std::string& log : Glob(Format("/var/lib/dkms/nvidia*/{}/build/make.log", version)))
    RETURN_IF_ERROR(RemoveTree(log));
  if (const Status installed = InstallDriverSet(layout, change); !installed.ok()) {
    RETURN_IF_ERROR(ReadDkmsFailure(layout, version));
    return Error(installed).In(Format("driver {} does not install", version));
  }
  for (const std::string& kernel : change.kernels())
    RETURN_IF_ERROR(CheckInstalledModules(layout, change, kernel, answer));
  RETURN_IF_ERROR(CheckInstalledLibraries(layout, version));
  RETURN_IF_ERROR(CheckRestoreResolves(layout, change));
  for (const DkmsBuild& build : FindDkmsBuilds(layout, version)) {
    RETURN_IF_ERROR(ArchivePaths(out + "/" + build.record.kernel(), build.paths));
    *answer.add_builds() = build.record;
  }
  // All of the overlays write to one file system.
  if (struct statvfs memory{}; statvfs("/usr", &memory) == 0)
    answer.set_written_bytes((memory.f_blocks - memory.f_bfree) * memory.f_frsize);
  return OkStatus();
}

Status ErrorOfAnswer(const rehearsal::Answer& answer) {
  if (!answer.has_error()) return OkStatus();
  return Refused("{}", answer.error().summary())
      .ReceivedId(answer.error().id())
      .Fix("{}", answer.error().fix());
}

Status CheckRoomForInstall(const Layout& layout, uint64_t bytes) {
  ASSIGN_OR_RETURN(const DiskSpace space, DiskSpaceAt(layout.root + "/usr/lib"));
  if (space.free_bytes >= bytes) return OkStatus();
  return Refused("the driver needs {} in /usr, and only {} is free", HumanBytes(bytes),
                 HumanBytes(space.free_bytes))
      .Id(FindingId::kDiskFull)
      .Fix("Free some space there.");
}

}  // namespace

Status RehearseDriverInstall(const Layout& layout, stored::DriverSwitch& change) {
  RETURN_IF_ERROR(MakeFolders(DriverScratchParent(layout), 0700));
  ASSIGN_OR_RETURN(const ScratchFolder out, ScratchFolder::Create(DriverScratchParent(layout)));
  rehearsal::Job job;
  *job.mutable_change() = change;
  job.set_folder(out.path());
  ASSIGN_OR_RETURN(const std::string output,
                   RunOrFail({.arguments = {OwnProgram(), kRehearseDriverCommand},
                              .environment = CleanEnvironment(),
                              .input = job.SerializeAsString(),
                              .deadline = std::chrono::hours(4)}));
  rehearsal::Answer answer;
  if (!answer.ParseFromString(output)) return Failed("the driver's rehearsal gave no answer");
  RETURN_IF_ERROR(ErrorOfAnswer(answer));
  for (const rehearsal::Signature& signature : answer.signatures())
    RETURN_IF_ERROR(CheckModuleSignature(layout, {signature.signer(), signature.key()}));
  for (stored::DriverSet::Build& build : *answer.mutable_builds()) {
    ASSIGN_OR_RETURN(*build.mutable_sha256(),
                     KeepAsBlob(layout, out.path() + "/" + build.kernel()));
  }
  *change.mutable_to()->mutable_builds() = answer.builds();
  return CheckRoomForInstall(layout, answer.written_bytes());
}

int ServeDriverRehearsal(const Layout& layout) {
  rehearsal::Job job;
  if (!job.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  // A descriptor from before the isolation still leads to the host's own folder.
  const Fd out = OpenFile(job.folder(), O_PATH | O_DIRECTORY).value_or(Fd());
  probe::Isolation isolation;
  isolation.set_writes_much(true);
  rehearsal::Answer answer;
  Status result = Isolate(isolation, 0, 0);
  if (result.ok()) {
    result = RehearseIsolated(layout, job.change(), Format("/proc/self/fd/{}", out.get()), answer);
  } else {
    result = Error(result).In("the driver's install cannot be rehearsed");
  }
  if (!result.ok())
    *answer.mutable_error() =
        FindingFromError(v1::Finding::ERROR, result, FindingId::kChangeFailed);
  return answer.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

}  // namespace gpuform::agent
