#include "agent/host/isolation.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "agent/host/boot.h"
#include "agent/host/mounts.h"
#include "agent/host/overlays.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr char kScratchOptions[] = "mode=1777,size=1g";
// Mounts that are deeper than this are mostly containers' and pods', and can be thousands.
constexpr size_t kMaxOverlayDepth = 3;

// Gives an ordinary user the right to make the other namespaces.
Status EnterUserNamespace() {
  const std::string users = Format("{0} {0} 1", geteuid());
  const std::string groups = Format("{0} {0} 1", getegid());
  if (unshare(CLONE_NEWUSER) != 0) return SystemError("cannot make a user namespace");
  RETURN_IF_ERROR(WriteKernelSetting("/proc/self/setgroups", "deny"));
  RETURN_IF_ERROR(WriteKernelSetting("/proc/self/uid_map", users));
  return WriteKernelSetting("/proc/self/gid_map", groups);
}

Status StartLoopback() {
  const Fd control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request = {.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  if (ioctl(control.get(), SIOCSIFFLAGS, &request) != 0)
    return SystemError("cannot start a loopback");
  return OkStatus();
}

Status MountMemory(const std::string& folder, const char* options, uint64_t flags = 0) {
  if (mount("tmpfs", folder.c_str(), "tmpfs", flags, options) != 0)
    return SystemError("cannot mount a tmpfs on {}", folder);
  return OkStatus();
}

// `mount_point` and all mounts below it become read-only; or it alone becomes writable.
Status SetReadOnly(const std::string& mount_point, bool is_read_only) {
  mount_attr change = {};
  (is_read_only ? change.attr_set : change.attr_clr) = MOUNT_ATTR_RDONLY;
  // glibc 2.34 has no wrapper for this call.
  if (syscall(SYS_mount_setattr, AT_FDCWD, mount_point.c_str(), is_read_only ? AT_RECURSIVE : 0,
              &change, sizeof change) != 0) {
    return SystemError("cannot change whether {} is read-only", mount_point);
  }
  return OkStatus();
}

// The same for a path that need not be a mount point.
Status RemountPath(const std::string& path, bool is_read_only) {
  ASSIGN_OR_RETURN(const Fd source, OpenFile(path, O_PATH));
  if (path != "/") RETURN_IF_ERROR(BindMount(source.get(), path));
  return SetReadOnly(path, is_read_only);
}

// The folders that together cover the local file systems which the host can write.
Strings FoldersToOverlay(const probe::Isolation& isolation) {
  static const Strings kLocalTypes = Split("ext4 ext3 xfs btrfs zfs f2fs tmpfs overlay", " ");
  std::map<std::string, bool> is_writable;
  for (const MountPoint& mount : ListMounts())
    is_writable[mount.path] = !mount.is_read_only && Contains(kLocalTypes, mount.type);
  // The root folder takes no overlay, so each folder in it gets its own.
  for (const std::string& name : ListFolder("/").value_or(Strings()))
    is_writable.try_emplace("/" + name, is_writable["/"] && !ReadLink("/" + name));
  Strings own;
  for (const std::string& path : isolation.writable()) own.push_back(RealPath(path).value_or(path));
  Strings folders;
  for (const auto& [path, writable] : is_writable) {
    const Strings parts = Split(path, "/");
    if (writable && !parts.empty() && (parts.size() <= kMaxOverlayDepth || Contains(own, path)) &&
        !Contains(Strings{"proc", "sys", "dev"}, parts[0]) && IsFolder(path))
      folders.push_back(path);
  }
  return folders;
}

// The new /proc shows only the isolation's processes. Even with no capability, uid 0 could change
// the kernel's settings there, so those are read-only.
Status MountProc() {
  if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0)
    return SystemError("cannot mount /proc");
  for (const std::string& path : Glob("/proc/[a-z]*")) {
    if (!ReadLink(path)) RETURN_IF_ERROR(RemountPath(path, true));
  }
  return OkStatus();
}

Status MountDevices(const std::string& gpu) {
  Strings wanted = Split("/dev/null /dev/zero /dev/full /dev/random /dev/urandom", " ");
  if (!gpu.empty())
    wanted.insert(wanted.end(),
                  {gpu, "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"});
  std::map<std::string, Fd> devices;
  for (const std::string& path : wanted) {
    if (auto device = OpenFile(path, O_PATH); device.ok()) devices[path] = *std::move(device);
  }
  RETURN_IF_ERROR(MountMemory("/dev", "mode=755,size=64k"));
  for (const auto& [path, device] : devices) {
    RETURN_IF_ERROR(OpenFile(path, O_WRONLY | O_CREAT, 0600).status());
    RETURN_IF_ERROR(BindMount(device.get(), path));
  }
  for (const auto& [name, target] :
       {std::pair("fd", ""), {"stdin", "/0"}, {"stdout", "/1"}, {"stderr", "/2"}})
    RETURN_IF_ERROR(MakeLinkInside("/dev", name, Format("/proc/self/fd{}", target)));
  RETURN_IF_ERROR(MakeFolders(kIsolatedScratch));
  return MountMemory(kIsolatedScratch, kScratchOptions);
}

// The paths of the sockets that processes of this network namespace have bound.
std::set<std::string> BoundSockets() {
  std::set<std::string> paths;
  for (const std::string& line : Split(ReadFile("/proc/net/unix").value_or(""), "\n")) {
    if (const size_t start = line.find(" /"); start != std::string::npos)
      paths.insert(line.substr(start + 1));
  }
  return paths;
}

// A socket can be reached on a read-only mount, though not through an overlay.
Status CoverSockets(const std::set<std::string>& sockets, const OverlayNamespace& overlays) {
  if (!overlays.Covers("/run") && IsFolder("/run"))
    RETURN_IF_ERROR(MountMemory("/run", "mode=755"));
  ASSIGN_OR_RETURN(const Fd nothing, OpenFile("/dev/null", O_PATH));
  for (const std::string& path : sockets) {
    struct stat info{};
    if (!overlays.Covers(Parent(path)) && stat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode))
      RETURN_IF_ERROR(BindMount(nothing.get(), path));
  }
  return OkStatus();
}

// Does to the overlays what systemd would do to the host's files for the service.
Status ConfineLikeUnit(const probe::Isolation& isolation, const OverlayNamespace& overlays,
                       uid_t uid, gid_t gid) {
  for (const std::string& folder : isolation.made()) {
    // A folder that cannot be made here shows as a failed write, which is then put down to the
    // sandbox.
    if (!Exists(folder) && MakeFolders(folder).ok()) std::ignore = chown(folder.c_str(), uid, gid);
  }
  // The map puts a folder before those inside it.
  std::map<std::string, bool> is_read_only;
  for (const std::string& path : isolation.read_only()) is_read_only[path] = true;
  for (const std::string& path : isolation.writable()) is_read_only[path] = false;
  for (const auto& [path, read_only] : is_read_only) {
    // Only an overlay may become writable again. Anything else is the host's own.
    if (read_only ? Exists(path) : overlays.Covers(path))
      RETURN_IF_ERROR(RemountPath(path, read_only));
  }
  for (const std::string& folder : isolation.hidden()) {
    if (IsFolder(folder)) RETURN_IF_ERROR(MountMemory(folder, "mode=0", MS_RDONLY));
  }
  for (const char* folder : {"/tmp", "/var/tmp"}) {
    if (isolation.has_private_tmp() && IsFolder(folder))
      RETURN_IF_ERROR(MountMemory(folder, kScratchOptions));
  }
  return OkStatus();
}

Status IsolateFiles(const probe::Isolation& isolation, const std::set<std::string>& sockets,
                    uid_t uid, gid_t gid) {
  const Strings folders = FoldersToOverlay(isolation);
  OverlayNamespace overlays(kIsolatedScratch);
  RETURN_IF_ERROR(
      overlays.Enter(isolation.writes_much() ? "mode=700,size=50%" : "mode=700,size=1g"));
  RETURN_IF_ERROR(SetReadOnly("/", true));
  RETURN_IF_ERROR(SetReadOnly(kIsolatedScratch, false));
  // A folder that takes no overlay stays read-only.
  for (const std::string& folder : folders) overlays.AddOverlay(folder).IgnoreError();
  RETURN_IF_ERROR(CoverSockets(sockets, overlays));
  RETURN_IF_ERROR(ConfineLikeUnit(isolation, overlays, uid, gid));
  RETURN_IF_ERROR(MountDevices(isolation.gpu()));
  return MountProc();
}

}  // namespace

Status Isolate(const probe::Isolation& isolation, uid_t uid, gid_t gid) {
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, 0, kNiceness);
  WriteKernelSetting("/proc/self/oom_score_adj", "1000").IgnoreError();
  // A core dump would be handed to the host's collector.
  const rlimit no_core = {1, 1};
  setrlimit(RLIMIT_CORE, &no_core);
  const std::set<std::string> sockets = BoundSockets();
  if (geteuid() != 0) RETURN_IF_ERROR(EnterUserNamespace());
  if (unshare(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC) != 0)
    return SystemError("cannot make namespaces");
  const pid_t child = fork();
  if (child < 0) return SystemError("cannot start a process");
  if (child > 0) _exit(Wait(child));
  RETURN_IF_ERROR(StartLoopback());
  return IsolateFiles(isolation, sockets, uid, gid);
}

void EndIsolatedProcesses() {
  // For any other process than the isolation's first, this would signal the whole host.
  if (getpid() == 1) kill(-1, SIGKILL);
}

void LimitIsolatedProcesses() {
  constexpr uint64_t kMaxMemoryKib = 6 << 20;
  constexpr size_t kMaxProcesses = 256;
  std::thread([] {
    while (true) {
      const Strings processes = Glob("/proc/[0-9]*/status");
      uint64_t memory = 0;
      for (const std::string& file : processes) {
        const std::string status = ReadFile(file).value_or("");
        const Strings words =
            Split(status.substr(std::min(status.find("RssAnon:"), status.size()), 32), " \t");
        if (words.size() > 1) memory += ParseNumber(words[1]).value_or(0);
      }
      if (memory > kMaxMemoryKib || processes.size() > kMaxProcesses) EndIsolatedProcesses();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  }).detach();
}

Status ExposePrivateFolders(const google::protobuf::RepeatedPtrField<std::string>& folders) {
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    return SystemError("cannot make a mount namespace");
  std::map<std::string, Fd> sources;
  std::set<std::string> parents;
  for (const std::string& folder : folders) {
    auto source = OpenFile(folder, O_PATH | O_DIRECTORY);
    if (!source.ok()) continue;
    sources[folder] = *std::move(source);
    parents.insert(folder.substr(0, folder.find("/private/")) + "/private");
  }
  for (const std::string& parent : parents) RETURN_IF_ERROR(MountMemory(parent, "mode=755"));
  for (const auto& [folder, source] : sources) {
    RETURN_IF_ERROR(MakeFolders(folder));
    RETURN_IF_ERROR(BindMount(source.get(), folder));
  }
  return OkStatus();
}

}  // namespace gpuform::agent
