// The DriverPackager of Red Hat and its relatives.
#include "agent/driver/packager.h"
#include "agent/driver/programs.h"
#include "agent/host/dnf_command.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::hours kDnfDeadline{4};
constexpr char kVersionLockSettings[] = "/etc/dnf/plugins/versionlock.conf";
constexpr char kVersionLocks[] = "/etc/dnf/plugins/versionlock.list";
constexpr char kRpmFormat[] = "%{NAME} %{ARCH} %{VERSION}-%{RELEASE}\n";

// Only 32-bit packages share their names with others.
std::string RpmNameOf(const std::string& name, const std::string& architecture) {
  return architecture == "i686" ? name + ".i686" : name;
}

// The package as dnf takes it: NAME-VERSION-RELEASE, and perhaps .ARCH.
std::string RpmSpecOf(const std::string& name, const std::string& version) {
  if (version.empty()) return name;
  const size_t end = std::min(name.find(".i686"), name.size());
  return Format("{}-{}{}", name.substr(0, end), version, name.substr(end));
}

// With these, neither a lock nor a module stream hides a version.
Strings DnfCommand(Strings arguments, const Strings& packages) {
  arguments.insert(arguments.begin(), "dnf");
  arguments.insert(
      arguments.end(),
      {"--disableplugin=versionlock", "--setopt=*.module_hotfixes=true",
       "--setopt=install_weak_deps=False", "--setopt=clean_requirements_on_remove=False"});
  arguments.insert(arguments.end(), packages.begin(), packages.end());
  return arguments;
}

Strings RpmSpecsOf(const std::map<std::string, std::string>& packages) {
  Strings specs;
  for (const auto& [name, version] : packages) specs.push_back(RpmSpecOf(name, version));
  return specs;
}

StatusOr<std::string> RunRpmProgram(const Strings& arguments) {
  ASSIGN_OR_RETURN(ProcessResult done, CallDnf(arguments, kDnfDeadline, {kSystemdOffline}));
  if (done.exit_status != 0) return DnfError(done);
  return std::move(done.output);
}

StatusOr<PackageEffects> SimulateDnf(const Strings& arguments) {
  ASSIGN_OR_RETURN(const ProcessResult done, QueryDnf(arguments));
  // dnf exits with an error when the answer is no.
  if (done.exit_status != 0 && !StrContains(done.errors + done.output, "Operation aborted"))
    return DnfError(done);
  PackageEffects effects = ReadDnfTransaction(done.output);
  // rpm gives the installed versions without their epochs.
  for (auto* packages : {&effects.installs, &effects.replaces, &effects.removes}) {
    for (auto& [name, version] : *packages) version.erase(0, version.find(':') + 1);
  }
  return effects;
}

// The package that a line of versionlock.list locks, as in "nvidia-driver-3:580.95.05-1.el9.*".
std::string LockedPackage(const std::string& line) {
  if (line.empty() || line[0] == '#' || line[0] == '!') return "";
  const size_t release = line.rfind('-');
  const size_t version = release == 0 || release == std::string::npos
                             ? std::string::npos
                             : line.rfind('-', release - 1);
  const std::string name = line.substr(0, version);
  return name.substr(name.find(':') + 1);
}

Strings ReadVersionLocks() { return Split(ReadFile(kVersionLocks).value_or(""), "\n"); }

class DnfPackager final : public DriverPackager {
 public:
  bool is_rpm() const override { return true; }
  // The package's own name differs between kernels, as kernel6.12-devel does.
  std::string HeadersOf(const std::string& kernel) const override {
    return "kernel-devel-uname-r = " + kernel;
  }
  std::string MissingForHolds() const override {
    return Exists(kVersionLockSettings) ? "" : "python3-dnf-plugin-versionlock";
  }

  StatusOr<InstalledPackages> Installed() const override {
    ASSIGN_OR_RETURN(const std::string table,
                     RunRpmProgram({"rpm", "--query", "--all", "--queryformat", kRpmFormat}));
    Strings locked;
    for (const std::string& line : ReadVersionLocks()) locked.push_back(LockedPackage(line));
    InstalledPackages installed;
    for (const std::string& line : Split(table, "\n")) {
      const Strings cells = Split(line, " ");
      if (cells.size() != 3) continue;
      const std::string name = RpmNameOf(cells[0], cells[1]);
      // An interrupted upgrade leaves both versions in the database.
      if (installed.whole.contains(name) && GoesWithDriver(name)) AddOnce(installed.broken, name);
      DriverPackage& package = installed.whole[name];
      package.set_name(name);
      package.set_version(cells[2]);
      package.set_held(Contains(locked, cells[0]));
    }
    for (const std::string& name : installed.broken) installed.whole.erase(name);
    return installed;
  }

  StatusOr<OfferedPackages> Offered(const Strings& names) const override {
    ASSIGN_OR_RETURN(const ProcessResult done,
                     QueryDnf(DnfCommand({"repoquery", "--assumeno", "--queryformat",
                                          "%{name} %{arch} %{version}-%{release}\n"},
                                         names)));
    if (done.exit_status != 0) return DnfError(done);
    OfferedPackages versions;
    for (const std::string& line : Split(done.output, "\n")) {
      if (const Strings cells = Split(line, " "); cells.size() == 3 && cells[1] != "src")
        AddOnce(versions[RpmNameOf(cells[0], cells[1])], cells[2]);
    }
    return versions;
  }

  // NVIDIA's rpms depend on each other by exact versions, so `version` needs no pin.
  StatusOr<PackageEffects> Resolve(const DriverOrder& order,
                                   const std::string& /*version*/) const override {
    ASSIGN_OR_RETURN(PackageEffects effects,
                     SimulateDnf(DnfCommand({"install", "--assumeno", "--allowerasing"},
                                            RpmSpecsOf(order.installs))));
    for (const std::string& name : order.removals) {
      if (!effects.replaces.contains(name)) effects.removes.try_emplace(name);
    }
    return effects;
  }

  StatusOr<PackageEffects> Preview(const LocalOrder& order) const override {
    if (order.files.empty())
      return SimulateDnf(DnfCommand({"remove", "--assumeno"}, order.removals));
    return SimulateDnf(
        DnfCommand({"install", "--assumeno", "--allowerasing", "--disablerepo=*"}, order.files));
  }

  Strings EditedFiles(const Strings& names) const override {
    Strings arguments = {"rpm", "--verify", "--nodeps", "--noscripts"};
    arguments.insert(arguments.end(), names.begin(), names.end());
    return FilesWithOtherDigests(CallDnf(arguments, kDnfDeadline).value_or(ProcessResult()).output);
  }

  StatusOr<DriverPackage> Identify(const std::string& file) const override {
    ASSIGN_OR_RETURN(const std::string fields, RunRpmProgram({"rpm", "--query", "--queryformat",
                                                              kRpmFormat, "--package", file}));
    const Strings cells = Split(fields, " \n");
    if (cells.size() != 3) return Corrupt("{} is no rpm", file);
    DriverPackage package;
    package.set_name(RpmNameOf(cells[0], cells[1]));
    package.set_version(cells[2]);
    return package;
  }

  Status Fetch(const std::map<std::string, std::string>& packages,
               const std::string& folder) const override {
    // `install` would pass over a package that is installed at that version.
    ASSIGN_OR_RETURN(const InstalledPackages installed, Installed());
    std::map<bool, std::map<std::string, std::string>> by_presence;
    for (const auto& [name, version] : packages)
      by_presence[installed.whole.contains(name) && installed.whole.at(name).version() == version]
                 [name] = version;
    for (const auto& [is_installed, some] : by_presence)
      RETURN_IF_ERROR(Download(is_installed ? "reinstall" : "install", some, folder));
    return OkStatus();
  }

  // An rpm cannot be made from what is installed.
  Status Save(const std::map<std::string, std::string>& packages,
              const std::string& folder) const override {
    Download("reinstall", packages, folder).IgnoreError();
    return OkStatus();
  }

  Status ForceOut(const Strings& names) const override {
    if (names.empty()) return OkStatus();
    Strings arguments = {"rpm", "--erase", "--nodeps", "--allmatches"};
    arguments.insert(arguments.end(), names.begin(), names.end());
    return RunRpmProgram(arguments).status();
  }

  Status Install(const LocalOrder& order) const override {
    // dnf cannot remove and install in one command, and passes over a file that is installed.
    ASSIGN_OR_RETURN(const InstalledPackages installed, Installed());
    Strings removals = order.removals;
    for (const std::string& file : order.files) {
      ASSIGN_OR_RETURN(const DriverPackage package, Identify(file));
      const auto now = installed.whole.find(package.name());
      if (now != installed.whole.end() && now->second.version() == package.version() &&
          GoesWithDriver(package.name()))
        removals.push_back(package.name());
    }
    RETURN_IF_ERROR(ForceOut(removals));
    if (order.files.empty()) return OkStatus();
    // The signatures were checked as the files were downloaded.
    return RunRpmProgram(DnfCommand({"install", "--assumeyes", "--allowerasing", "--disablerepo=*",
                                     "--setopt=localpkg_gpgcheck=False"},
                                    order.files))
        .status();
  }

  Status Mark(const std::vector<DriverPackage>& packages, const Strings& released) const override {
    Strings names = released;
    Strings query = {"rpm", "--query", "--queryformat",
                     "%{NAME}-%{EPOCHNUM}:%{VERSION}-%{RELEASE}.*\n"};
    const size_t options = query.size();
    for (const DriverPackage& package : packages) {
      names.push_back(package.name());
      if (package.held()) query.push_back(package.name());
    }
    const Strings before = ReadVersionLocks();
    Strings lines = before;
    std::erase_if(lines, [&](auto& line) { return Contains(names, LockedPackage(line)); });
    if (query.size() > options) {
      ASSIGN_OR_RETURN(const std::string locks, RunRpmProgram(query));
      for (const std::string& line : Split(locks, "\n")) AddOnce(lines, line);
    }
    if (std::ranges::is_permutation(lines, before)) return OkStatus();
    RETURN_IF_ERROR(MakeFolders(Parent(kVersionLocks)));
    return WriteFileAtomically(kVersionLocks, lines.empty() ? "" : Join(lines, "\n") + "\n");
  }

 private:
  static Status Download(const char* verb, const std::map<std::string, std::string>& packages,
                         const std::string& folder) {
    return RunRpmProgram(DnfCommand({verb, "--assumeyes", "--allowerasing", "--downloadonly",
                                     "--destdir=" + folder},
                                    RpmSpecsOf(packages)))
        .status();
  }
};

}  // namespace

std::unique_ptr<DriverPackager> MakeDnfPackager() { return std::make_unique<DnfPackager>(); }

}  // namespace gpuform::agent
