#include "agent/inspect/toolkit_users.h"

#include <set>

#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/host/mounts.h"
#include "agent/inspect/shell_script.h"
#include "common/elf.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The absolute paths in a line of a unit, a script or a list of variables.
Strings PathsIn(const std::string& line) {
  Strings paths;
  if (Trim(line).starts_with('#') || Trim(line).starts_with(';')) return paths;
  for (const std::string& word : Split(line, " \t\r\"'=:;,()")) {
    // Also after systemd's prefixes and a compiler's -I or -L.
    const size_t slash = word.find_first_not_of("-@+!IL");
    if (slash != std::string::npos && word[slash] == '/') paths.push_back(word.substr(slash));
  }
  return paths;
}

class ToolkitUserSearch {
 public:
  ToolkitUserSearch(const Layout& layout, const std::string& version, const IsManagedLink& ours)
      : layout_(layout),
        version_(version),
        ours_(ours),
        path_(layout.Toolkit(version)),
        real_(RealPath(path_).value_or(path_)) {}

  StatusOr<Strings> Run() {
    for (const char* folder : {"/usr/local", "/opt", "/srv", "/root"})
      folders_.insert(layout_.root + folder);
    for (const std::string& mount : MountsWithin(real_)) AddUser(mount + " is a mount point");
    SearchProcesses();
    SearchUnits();
    SearchLoaderEntries();
    for (const std::string& folder : folders_) RETURN_IF_ERROR(SearchFolder(folder));
    return users_;
  }

 private:
  bool LeadsIntoToolkit(const std::string& path) const {
    if (IsWithin(path, layout_.DefaultToolkit())) return false;
    return IsWithin(path, path_) || IsWithin(RealPath(path).value_or(""), real_);
  }

  void AddUser(const std::string& user) {
    if (!IsFull()) AddOnce(users_, user);
  }
  bool IsFull() const { return users_.size() == kMaxToolkitUsers; }

  void SearchProcesses() {
    std::set<std::string> named;
    for (const auto& [file, process] : MappedFiles()) {
      if (!IsWithin(file, real_)) {
        if (StrContains(file, ".so") || StrContains(file, "/bin/")) SearchRunpath(file);
      } else if (named.insert(process).second) {
        AddUser(Format("{} has loaded {}", process, file));
      }
    }
  }

  void SearchUnits() {
    for (const char* folder :
         {"/etc/systemd/system", "/run/systemd/system", "/run/systemd/transient",
          "/usr/local/lib/systemd/system", "/lib/systemd/system"}) {
      for (const char* pattern : {"/*.service", "/*service.d/*.conf"}) {
        for (const std::string& unit : Glob(layout_.root + folder + pattern)) {
          SearchText("the unit file " + unit, unit, true);
        }
      }
    }
  }

  // Searches a text file for paths into the toolkit. With `follow`, also searches the scripts,
  // programs and variable files that it runs or reads.
  void SearchText(const std::string& description, const std::string& file, bool follow) {
    const std::string text = ReadFile(file, kMaxScriptBytes).value_or("");
    if (Contains(text, '\0')) return;
    for (const std::string& line : Split(text, "\n")) {
      for (const std::string& path : PathsIn(line)) {
        if (LeadsIntoToolkit(path)) AddUser(Format("{} names {}", description, path));
        const std::string environment = Parent(Parent(path));
        if (Exists(environment + "/pyvenv.cfg")) folders_.insert(environment);
        const bool runs =
            Trim(line).starts_with("Exec") || Trim(line).starts_with("EnvironmentFile");
        if (!follow || !runs || IsWithin(path, "/proc") || IsWithin(path, "/dev") ||
            LeadsIntoToolkit(path))
          continue;
        SearchRunpath(path);
        SearchText(Format("{} uses {}, which", description, path), path, false);
      }
    }
  }

  void SearchLoaderEntries() {
    Strings confs = Glob(Parent(layout_.LoaderConf()) + "/*.conf");
    confs.push_back(layout_.LoaderMainConf());
    for (const std::string& conf : confs) {
      if (conf != layout_.LoaderConf() && !IsNvidiaLoaderConf(conf, version_))
        SearchText("the loader entry " + conf, conf, false);
    }
  }

  void SearchRunpath(const std::string& file) {
    if (IsFull()) return;
    const auto elf = ElfFile::Open(file);
    if (!elf.ok() || IsWithin(RealPath(file).value_or(""), real_)) return;
    for (const std::string& entry :
         Split(elf->runpath().value_or(elf->rpath().value_or("")), ":")) {
      const bool relative = entry.starts_with("$ORIGIN") || entry.starts_with("${ORIGIN}");
      const std::string folder =
          relative ? Parent(file) + entry.substr(entry[1] == '{' ? 9 : 7) : entry;
      if (folder.starts_with('/') && LeadsIntoToolkit(folder))
        AddUser(Format("{} has the RUNPATH {}", file, entry));
    }
  }

  Status SearchFolder(const std::string& folder) {
    if (!IsFolder(folder)) return OkStatus();
    ASSIGN_OR_RETURN(const DiskSpace disk, DiskSpaceAt(folder));
    return Walk(folder, [&](const std::string& name, const struct stat& info) {
      const std::string path = folder + "/" + name;
      // Skip the toolkit itself, its aliases, gpuform's store, and what gpuform has set aside.
      if (path == path_ || path == real_ || path == layout_.store || StrContains(name, kKeptMark) ||
          path == layout_.DefaultToolkit() ||
          GlobMatches(layout_.DefaultToolkit() + "-[0-9][0-9]", path)) {
        return false;
      }
      if (S_ISREG(info.st_mode) &&
          ((info.st_mode & 0111) != 0 || StrContains(BaseName(name), ".so")))
        SearchRunpath(path);
      if (const auto target = S_ISLNK(info.st_mode) ? ReadLink(path) : std::nullopt) {
        if (LeadsIntoToolkit(target->starts_with('/') ? *target : Parent(path) + "/" + *target) &&
            !ours_(path)) {
          AddUser(Format("{} is a link to {}", path, *target));
        }
      }
      // Stay out of other mounts, which may be a model store on the network.
      return info.st_dev == disk.device;
    });
  }

  const Layout& layout_;
  const std::string& version_;
  const IsManagedLink& ours_;
  const std::string path_;
  const std::string real_;
  // The folders to search for links and RUNPATHs. SearchText adds the venvs that units name.
  std::set<std::string> folders_;
  Strings users_;
};

}  // namespace

bool IsNvidiaLoaderConf(const std::string& path, const std::string& version) {
  const std::string name = BaseName(path);
  const std::string dashed = Join(Split(version, "."), "-");
  return GlobMatches("[0-9][0-9][0-9]_cuda*.conf", name) ||
         name == Format("cuda-{}.conf", dashed) || name == Format("gds-{}.conf", dashed);
}

StatusOr<Strings> FindToolkitUsers(const Layout& layout, const std::string& version,
                                   const IsManagedLink& ours) {
  return ToolkitUserSearch(layout, version, ours).Run();
}

}  // namespace gpuform::agent
