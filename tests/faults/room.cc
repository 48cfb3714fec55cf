#include "tests/faults/room.h"

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <csignal>

#include "common/folder.h"
#include "common/process.h"
#include "tests/faults/disk.h"
#include "tests/faults/kernel.h"
#include "tests/faults/must.h"

namespace gpuform::agent::faults {
namespace {

constexpr char kMark[] = "/srv/this-is-the-room";

void Mount(const char* type, const std::string& path, const char* options) {
  Must(MakeFolders(path));
  Require(mount(type, path.c_str(), type, 0, options) == 0, "mount " + path);
}

void Copy(const std::string& from, const std::string& to) {
  Must(MakeFolders(Parent(to)));
  Must(WriteFileAtomically(to, Must(ReadFile(from, size_t{1} << 30)), 0755));
}

Strings LoadedLibraries() {
  Strings paths;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        if (library->dlpi_name[0] == '/')
          static_cast<Strings*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

// The agent sets kernel.panic, which must never be this machine's.
void CoverKernel(const std::string& root) {
  Mount("tmpfs", root + "/proc/driver", "mode=755");
  const std::string settings = root + "/proc/sys/kernel";
  Mount("tmpfs", settings, "mode=755");
  Must(WriteFileAtomically(settings + "/osrelease", kKernelRelease));
  Must(MakeLinkInside(settings, "panic", Format("{}/panic", kKernel)));
  Must(MakeLinkInside(settings, "random/boot_id", Format("{}/boot_id", kKernel)));
  Must(MakeLinkInside(root, "sys", Format("{}/sys", kKernel)));
}

// All that the driver's packages write is on the volume /usr/lib.
void AddDriverPrograms(const std::string& root, const std::string& stand_in) {
  Copy(stand_in, root + "/bin/driver_stand_in");
  for (const std::string& name : Split("apt-cache apt-get apt-mark dkms dpkg dpkg-deb dpkg-query "
                                       "modinfo modprobe nvidia-smi rmmod",
                                       " "))
    Must(MakeLinkInside(root, "bin/" + name, "driver_stand_in"));
  Copy(Must(FindProgram("env")), root + "/bin/env");
  Must(MakeLinkInside(root, "lib/modprobe.d", "../usr/lib/modprobe.d"));
  Must(MakeLinkInside(root, "usr/src", "lib/src"));
}

// The agent leaves a change to its boot unit while the boot is young. For this process's children
// it is always old, whenever this machine was started.
void AgeBootClock() {
  Require(unshare(CLONE_NEWTIME) == 0, "make a time namespace");
  const Fd offsets = Must(OpenFile("/proc/self/timens_offsets", O_WRONLY));
  Must(WriteAll(offsets.get(), "boottime 86400 0", "the clock's offsets"));
}

void Furnish(const std::string& root, const std::string& program) {
  const std::string own = RealPath(OwnProgram()).value_or("");
  Require(unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0,
          "make a mount namespace");
  Mount("tmpfs", root, "mode=755");
  Mount("tmpfs", root + "/tmp", "mode=1777");
  Mount("proc", root + "/proc", nullptr);
  for (const char* volume : kVolumes) Mount("tmpfs", root + volume, "mode=755");
  Must(MakeFolders(root + "/dev"));
  for (const char* device : {"/dev/null", "/dev/urandom"}) {
    Must(WriteFileAtomically(root + device, ""));
    Require(mount(device, (root + device).c_str(), "", MS_BIND, nullptr) == 0, "bind a device");
  }
  Must(MakeFolders(root + "/run/systemd/system"));
  Copy(own, root + program);
  // /usr/lib is a volume, and the loader looks in /lib too.
  for (const std::string& library : LoadedLibraries())
    Copy(library, root + library.substr(library.starts_with("/usr/lib") ? 4 : 0));
  CoverKernel(root);
  AddDriverPrograms(root, Parent(own) + "/driver_stand_in");
  Copy(Must(FindProgram("ldconfig", "/usr/sbin:/sbin")), root + "/sbin/ldconfig");
  for (const char* name : {"/bin/systemctl", "/bin/g++", "/bin/python3.11"})
    Copy(Parent(own) + "/stand_in", root + name);
  for (const std::string& library : Glob(Parent(own) + "/libtiny.so.*"))
    Copy(library, Format("{}{}/{}", root, kSupplies, BaseName(library)));
  Must(WriteFileAtomically(root + kMark, ""));
}

}  // namespace

int RunInRoom(const std::string& program, const Strings& arguments) {
  const ScratchFolder root = Must(ScratchFolder::Create("/tmp"));
  Require(unshare(CLONE_NEWPID) == 0, "make a process namespace");
  AgeBootClock();
  const pid_t child = fork();
  Require(child >= 0, "start the room's process");
  if (child > 0) return Wait(child);

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Furnish(root.path(), program);
  Require(chroot(root.path().c_str()) == 0 && chdir("/") == 0, "enter the room");
  std::vector<char*> pointers;
  for (const std::string& argument : arguments)
    pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  Require(execv(program.c_str(), pointers.data()) == 0, "start " + program);
  return 2;
}

bool IsInRoom() { return getpid() == 1 && Exists(kMark); }

}  // namespace gpuform::agent::faults
