// For apt, dpkg, DKMS, kmod and nvidia-smi in the fault tests. It acts as the program whose name it
// has, on packages of one file each, and syncs no more than that program does.
#include <fcntl.h>

#include <cstdio>
#include <map>

#include "common/file.h"
#include "common/folder.h"
#include "common/text.h"
#include "tests/faults/driver_files.h"
#include "tests/faults/kernel.h"

namespace gpuform::agent::faults {
namespace {

constexpr char kStatus[] = "/var/lib/dpkg/status";
// While dpkg's journal exists, apt refuses to work.
constexpr char kDpkgJournal[] = "/var/lib/dpkg/updates/0000";

// Not synced.
Status Put(const std::string& path, const std::string& text) {
  RETURN_IF_ERROR(MakeFolders(Parent(path)));
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  return WriteAll(file.get(), text, path);
}

Status SyncVolumeOf(const std::string& folder) {
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(folder, O_RDONLY));
  return syncfs(fd.get()) == 0 ? OkStatus() : SystemError("cannot sync {}", folder);
}

Status RemoveMatching(const std::string& pattern) {
  for (const std::string& path : Glob(pattern)) RETURN_IF_ERROR(RemoveTree(path));
  return OkStatus();
}

// The arguments that are not options, without the program's name.
Strings Operands(const Strings& words) {
  Strings operands(words.begin() + 1, words.end());
  std::erase_if(operands, [](auto& word) { return word.starts_with('-'); });
  return operands;
}

std::string WithoutRevision(const std::string& version) {
  return version.substr(0, version.find('-'));
}

// A module's file holds only its version.
std::string ModuleFile(const std::string& name) {
  return Format("/usr/lib/modules/{}/{}.ko", kKernelRelease, name);
}

Status DkmsInstall(const std::string& version) {
  if (ReadTrimmed(Format("/usr/src/nvidia-{}/dkms.conf", version)) != version)
    return Failed("the source of {} is missing or damaged", version);
  if (Exists(Format("/etc/dkms/nvidia-{}.conf", version))) return OkStatus();
  const std::string built =
      Format("/var/lib/dkms/nvidia/{}/{}/x86_64/module/nvidia.ko", version, kKernelRelease);
  // As the real one does, it trusts a build that it finds.
  if (!Exists(built)) RETURN_IF_ERROR(Put(built, version));
  for (const char* name : {"nvidia", "nvidia-uvm"})
    RETURN_IF_ERROR(Put(ModuleFile(name), ReadTrimmed(built)));
  return Put(Parent(ModuleFile("")) + "/modules.dep", "nvidia.ko:\nnvidia-uvm.ko: nvidia.ko\n");
}

Status DkmsRemove() {
  RETURN_IF_ERROR(RemoveMatching(ModuleFile("nvidia*")));
  RETURN_IF_ERROR(Put(Parent(ModuleFile("")) + "/modules.dep", ""));
  RETURN_IF_ERROR(RemoveTree("/var/lib/dkms/nvidia"));
  // A journalling file system would not keep dpkg's next status and lose these removals.
  RETURN_IF_ERROR(SyncVolumeOf("/var/lib"));
  return SyncVolumeOf("/usr/lib");
}

// The database, which has a line "NAME ARCHITECTURE WANT STATE VERSION" for each package.
class Dpkg {
 public:
  Dpkg() {
    for (const std::string& line : Split(ReadTrimmed(kStatus), "\n")) {
      const Strings cells = Split(line, " ");
      packages_[cells.at(0)] = {cells.at(2), cells.at(3), cells.at(4)};
    }
  }

  Status Begin() const {
    RETURN_IF_ERROR(Put(kDpkgJournal, ""));
    return SyncFolder(Parent(kDpkgJournal));
  }

  Status End() const {
    RETURN_IF_ERROR(RemoveTree(kDpkgJournal));
    return SyncFolder(Parent(kDpkgJournal));
  }

  std::string VersionOf(const std::string& name) const {
    return packages_.contains(name) ? packages_.at(name).version : "";
  }

  Status Unpack(const std::string& name, const std::string& version) {
    RETURN_IF_ERROR(Clear(name, version));
    const std::string plain = WithoutRevision(version);
    const std::string file = name == kModulePackage ? Format("/usr/src/nvidia-{}/dkms.conf", plain)
                                                    : "/usr/lib/nvidia-driver-cuda/version";
    RETURN_IF_ERROR(Put(file, plain));
    RETURN_IF_ERROR(SyncVolumeOf("/usr/lib"));
    packages_[name] = {"install", "half-configured", version};
    return Save();
  }

  Status ConfigurePending() {
    for (auto& [name, package] : packages_) {
      if (package.state != "half-configured") continue;
      if (name == kModulePackage) {
        // The real script starts from nothing, and builds unless DKMS is told not to.
        RETURN_IF_ERROR(DkmsRemove());
        RETURN_IF_ERROR(DkmsInstall(WithoutRevision(package.version)));
      }
      package.state = "installed";
      RETURN_IF_ERROR(Save());
    }
    return OkStatus();
  }

  Status Remove(const std::string& name) {
    if (!packages_.contains(name)) return OkStatus();
    RETURN_IF_ERROR(Clear(name, VersionOf(name)));
    RETURN_IF_ERROR(SyncVolumeOf("/usr/lib"));
    packages_.erase(name);
    return Save();
  }

  Status Mark(const Strings& names, const std::string& want) {
    for (const std::string& name : names) packages_.at(name).want = want;
    return Save();
  }

 private:
  struct Package {
    std::string want;
    std::string state;
    std::string version;
  };

  // Runs the package's prerm, and deletes its files.
  Status Clear(const std::string& name, const std::string& version) {
    Package& package = packages_.try_emplace(name, "install", "", version).first->second;
    if (name == kModulePackage && !package.state.empty() && package.state != "half-installed") {
      package.state = "half-configured";
      RETURN_IF_ERROR(Save());
      RETURN_IF_ERROR(DkmsRemove());
    }
    package.state = "half-installed";
    RETURN_IF_ERROR(Save());
    return RemoveMatching(name == kModulePackage ? "/usr/src/nvidia-*" : "/usr/lib/" + name);
  }

  Status Save() const {
    std::string text;
    for (const auto& [name, one] : packages_)
      text += Format("{} all {} {} {}\n", name, one.want, one.state, one.version);
    RETURN_IF_ERROR(Put(kDpkgScratch, text));
    ASSIGN_OR_RETURN(const Fd file, OpenRegularFile(kDpkgScratch));
    if (fsync(file.get()) != 0) return SystemError("cannot sync {}", kDpkgScratch);
    RETURN_IF_ERROR(Rename(kDpkgScratch, kStatus));
    return SyncFolder(Parent(kStatus));
  }

  std::map<std::string, Package> packages_;
};

Status RunDpkg(const Strings& words) {
  if (Contains(words, "--verify")) return OkStatus();
  Dpkg dpkg;
  RETURN_IF_ERROR(dpkg.Begin());
  for (const std::string& name : Operands(words)) RETURN_IF_ERROR(dpkg.Remove(name));
  if (Contains(words, "--configure")) RETURN_IF_ERROR(dpkg.ConfigurePending());
  return dpkg.End();
}

// A package's file is the line "NAME ARCHITECTURE VERSION". As apt does, it tries each again. The
// agent would otherwise repack the package, which these programs cannot do.
Status Download(const std::map<std::string, std::string>& packages) {
  const std::string here = RealPath(".").value_or("");
  for (const auto& [name, version] : packages) {
    const std::string file = Format("{}/{}.deb", here, name);
    const std::string text = Format("{} all {}\n", name, version);
    if (!Put(file, text).ok()) RETURN_IF_ERROR(Put(file, text));
  }
  return OkStatus();
}

Status RunAptGet(const Strings& words) {
  const Strings operands = Operands(words);
  std::map<std::string, std::string> installs;
  Strings removals;
  for (const std::string& word : Strings(operands.begin() + 1, operands.end())) {
    const Strings cells = word.starts_with('/') ? Split(ReadTrimmed(word), " ") : Split(word, "=");
    if (word.ends_with('-')) {
      removals.push_back(word.substr(0, word.size() - 1));
    } else if (cells.size() > 1) {
      installs[cells.front()] = cells.back();
    } else {
      return Failed("cannot find the package {}", word);
    }
  }
  if (operands[0] == "download") return Download(installs);
  if (Exists(kDpkgJournal)) return Failed("dpkg was interrupted");
  Dpkg dpkg;
  if (Contains(words, "--simulate")) {
    for (const std::string& name : removals)
      std::puts(Format("Remv {} [{}]", name, dpkg.VersionOf(name)).c_str());
    for (const auto& [name, version] : installs) {
      const std::string old = dpkg.VersionOf(name);
      std::puts(Format("Inst {} {}({} local)", name, old.empty() ? "" : "[" + old + "] ", version)
                    .c_str());
    }
    return OkStatus();
  }
  RETURN_IF_ERROR(dpkg.Begin());
  for (const std::string& name : removals) RETURN_IF_ERROR(dpkg.Remove(name));
  for (const auto& [name, version] : installs) RETURN_IF_ERROR(dpkg.Unpack(name, version));
  RETURN_IF_ERROR(dpkg.ConfigurePending());
  return dpkg.End();
}

Status ListRepository() {
  for (const char* name : {kModulePackage, kLibraryPackage}) {
    for (const char* version : {kNewDriver, kOldDriver})
      std::puts(Format("{} | {}-1 | local Packages", name, version).c_str());
  }
  return OkStatus();
}

// Whether modprobe's files have a line that starts so. One in /run hides its namesake in /lib.
bool HasModprobeLine(const std::string& start) {
  std::map<std::string, std::string> files;
  for (const char* top : {"/lib", "/run", "/etc"}) {
    for (const std::string& path : Glob(Format("{}/modprobe.d/*.conf", top)))
      files[BaseName(path)] = path;
  }
  return Any(files, [&](auto& file) {
    return StrContains("\n" + ReadTrimmed(file.second), "\n" + start);
  });
}

Status Modprobe(const Strings& words) {
  const std::string& name = words.back();
  const std::string folder = "/sys/module/" + name;
  const bool is_refused =
      Contains(words, "--use-blacklist") && HasModprobeLine("blacklist " + name);
  if (is_refused || Exists(folder)) return OkStatus();
  if (name == "nouveau") return Exists(ModuleFile(name)) ? MakeFolders(folder) : OkStatus();
  if (name != "nvidia") {
    RETURN_IF_ERROR(Modprobe({"modprobe", "nvidia"}));
    RETURN_IF_ERROR(Put("/sys/module/nvidia/holders/" + name, ""));
    // The console never lets go of it.
    return name == "nvidia_drm" ? Put(folder + "/refcnt", "1") : MakeFolders(folder);
  }
  const std::string version = ReadTrimmed(ModuleFile(name));
  if (HasModprobeLine("install nvidia ")) return Failed("the install command has failed");
  if (version.empty()) return Failed("the module is missing or damaged");
  if (Exists("/sys/module/nouveau") || (version == kNewDriver && Exists(kNewDriverFails)))
    return Failed("No such device");
  return Put(folder + "/version", version);
}

Status Rmmod(const std::string& name) {
  const std::string folder = "/sys/module/" + name;
  const bool is_held = !Glob(folder + "/holders/*").empty() || Exists(folder + "/refcnt");
  if (is_held || (name == "nvidia" && Exists(kDaemonRuns))) return Failed("it is in use");
  RETURN_IF_ERROR(RemoveTree("/sys/module/nvidia/holders/" + name));
  return RemoveTree(folder);
}

Status Print(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  std::fputs(text.c_str(), stdout);
  return OkStatus();
}

Status ActAs(const std::string& program, const Strings& words) {
  if (program == "apt-cache") return ListRepository();
  if (program == "apt-get") return RunAptGet(words);
  if (program == "apt-mark") {
    const Strings operands = Operands(words);
    return Dpkg().Mark({operands.begin() + 1, operands.end()},
                       operands[0] == "hold" ? "hold" : "install");
  }
  if (program == "dpkg") return RunDpkg(words);
  if (program == "dpkg-query") return Print(kStatus);
  if (program == "dpkg-deb" || program == "modinfo") return Print(words.back());
  if (program == "dkms") return DkmsInstall(*(std::ranges::find(words, "-v") + 1));
  if (program == "modprobe") return Modprobe(words);
  if (program == "rmmod") return Rmmod(words.back());
  const std::string library = ReadTrimmed("/usr/lib/nvidia-driver-cuda/version");
  if (program == "nvidia-smi" && library == ReadTrimmed("/sys/module/nvidia/version"))
    return OkStatus();
  return Failed("Driver/library version mismatch");
}

}  // namespace
}  // namespace gpuform::agent::faults

int main(int count, char** words) {
  const gpuform::Status done =
      gpuform::agent::faults::ActAs(gpuform::BaseName(words[0]), {words, words + count});
  if (!done.ok()) std::fprintf(stderr, "%s\n", gpuform::MessageOf(done).c_str());
  return done.ok() ? 0 : 1;
}
