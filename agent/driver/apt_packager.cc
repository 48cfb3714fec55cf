// The DriverPackager of Debian and Ubuntu.
#include <unistd.h>

#include "agent/driver/deb_repack.h"
#include "agent/driver/packager.h"
#include "agent/driver/programs.h"
#include "agent/host/apt_command.h"
#include "agent/host/machine.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::hours kAptDeadline{4};

Strings Concatenated(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// apt adds the architecture only to the name of a package that is not the host's own.
std::string AptNameOf(const std::string& name, const std::string& architecture) {
  const char* own = std::string_view(kPlatform) == "linux-x86_64" ? "amd64" : "arm64";
  return architecture == own || architecture == "all" ? name : name + ":" + architecture;
}

// The playbook's version outranks whatever held the old one.
Strings AptInstallArguments(const Strings& removals) {
  Strings arguments = {"apt-get",
                       "install",
                       "--quiet",
                       "--yes",
                       "--no-install-recommends",
                       "--allow-downgrades",
                       "--allow-change-held-packages",
                       "--ignore-hold",
                       "-oAPT::Cmd::Pattern-Only=true",
                       "-oAPT::Get::AutomaticRemove=false"};
  for (const std::string& name : removals) arguments.push_back(name + "-");
  return arguments;
}

// With no sources and no pins, apt knows only what is installed and the order's files.
Strings AptLocalArguments(const LocalOrder& order) {
  Strings arguments = Concatenated(AptInstallArguments(order.removals), order.files);
  for (const char* setting : {"SourceList", "SourceParts", "Preferences", "PreferencesParts"})
    arguments.push_back(Format("-oDir::Etc::{}=/dev/null", setting));
  arguments.insert(arguments.end(), {"--reinstall", "-oAPT::Sandbox::User=root"});
  if (order.purges) arguments.emplace_back("--purge");
  return WithReadOnlyOptions(arguments);
}

class AptPackager final : public DriverPackager {
 public:
  explicit AptPackager(const Layout& layout) : lists_(layout) {}

  bool is_rpm() const override { return false; }
  std::string HeadersOf(const std::string& kernel) const override {
    return "linux-headers-" + kernel;
  }
  std::string MissingForHolds() const override { return ""; }

  StatusOr<InstalledPackages> Installed() const override {
    ASSIGN_OR_RETURN(const std::string table,
                     CallApt({"dpkg-query", "--show",
                              "--showformat=${Package} ${Architecture} ${db:Status-Want} "
                              "${db:Status-Status} ${Version}\n"}));
    InstalledPackages installed;
    for (const std::string& line : Split(table, "\n")) {
      const Strings cells = Split(line, " ");
      if (cells.size() < 4 || cells[3] == "not-installed" || cells[3] == "config-files") continue;
      const std::string name = AptNameOf(cells[0], cells[1]);
      if (cells[3] != "installed" && !cells[3].starts_with("triggers-")) {
        installed.broken.push_back(name);
        continue;
      }
      DriverPackage& package = installed.whole[name];
      package.set_name(name);
      package.set_version(cells.back());
      package.set_held(cells[2] == "hold");
    }
    ReadAutomaticMarks(installed);
    return installed;
  }

  StatusOr<OfferedPackages> Offered(const Strings& names) const override {
    return lists_.OfferedVersions(names);
  }

  StatusOr<PackageEffects> Resolve(const DriverOrder& order,
                                   const std::string& version) const override {
    // apt would take the newest version of each dependency, and then find that they conflict. Of
    // the pins that name a package, the first counts.
    ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
    const std::string pins = scratch.path() + "/preferences";
    static constexpr char kPin[] =
        "Package: /nvidia|cuda|^libnv|xnvctrl/\nPin: version {}\nPin-Priority: {}\n\n";
    std::string text;
    // Two repositories may have the version, and the libraries' revision tells which is meant.
    for (const auto& [name, revision] : order.installs) {
      if (HoldsLibcuda(name) && !revision.empty()) text = Format(kPin, revision, 1002);
    }
    text += Format(kPin, Format("/^([0-9]+:)?{}([-+~]|$)/", version), 1001);
    RETURN_IF_ERROR(
        WriteFileAtomically(pins, text + ReadFile("/etc/apt/preferences").value_or("")));
    Strings arguments = lists_.QueryArguments(AptInstallArguments(order.removals));
    arguments.insert(arguments.end(), {"--simulate", "-oDir::Etc::Preferences=" + pins});
    for (const auto& [name, revision] : order.installs)
      arguments.push_back(revision.empty() ? name : name + "=" + revision);
    ASSIGN_OR_RETURN(const std::string script, CallApt(arguments));
    return ReadAptSimulation(script, /*keeps_architecture=*/true);
  }

  StatusOr<PackageEffects> Preview(const LocalOrder& order) const override {
    ASSIGN_OR_RETURN(const std::string script,
                     CallApt(Concatenated(AptLocalArguments(order), {"--simulate"})));
    return ReadAptSimulation(script, /*keeps_architecture=*/true);
  }

  Strings EditedFiles(const Strings& names) const override {
    const auto report = CallApt(Concatenated({"dpkg", "--verify"}, names), kAptDeadline);
    return FilesWithOtherDigests(report.value_or(""));
  }

  StatusOr<DriverPackage> Identify(const std::string& file) const override {
    ASSIGN_OR_RETURN(const std::string fields,
                     CallApt({"dpkg-deb", "--show",
                              "--showformat=${Package} ${Architecture} ${Version}", file}));
    const Strings cells = Split(fields, " \n");
    if (cells.size() != 3) return Corrupt("{} is no Debian package", file);
    DriverPackage package;
    package.set_name(AptNameOf(cells[0], cells[1]));
    package.set_version(cells[2]);
    return package;
  }

  Status Fetch(const std::map<std::string, std::string>& packages,
               const std::string& folder) const override {
    // apt-get downloads to its working directory, which only root can enter.
    Strings arguments =
        lists_.QueryArguments({"apt-get", "download", "--quiet", "-oAPT::Cmd::Pattern-Only=true",
                               "-oAPT::Sandbox::User=root"});
    for (const auto& [name, version] : packages) arguments.push_back(name + "=" + version);
    return CallApt(arguments, kAptDeadline, {}, folder).status();
  }

  Status Save(const std::map<std::string, std::string>& packages,
              const std::string& folder) const override {
    for (const auto& [name, version] : packages) {
      const size_t before = Glob(folder + "/*.deb").size();
      if (Fetch({{name, version}}, folder).ok() && Glob(folder + "/*.deb").size() > before)
        continue;
      RETURN_IF_ERROR(RepackDeb(name, Format("{}/{}.deb", folder, name), folder));
    }
    return OkStatus();
  }

  Status ForceOut(const Strings& names) const override {
    // Any run of dpkg also takes in the journal of an interrupted one, which apt refuses to do.
    Status removed = OkStatus();
    if (!names.empty()) {
      removed = RunDpkg(Concatenated(
          {"--remove", "--force-depends", "--force-remove-reinstreq", "--force-hold"}, names));
    }
    // This fails for as long as a removed package is needed, and the install comes next.
    RunDpkg({"--configure", "--pending"}).IgnoreError();
    return removed;
  }

  Status Install(const LocalOrder& order) const override {
    const Strings options = {"-oDPkg::Lock::Timeout=600", "-oDpkg::Use-Pty=0",
                             "-oDpkg::Options::=--force-confdef",
                             "-oDpkg::Options::=--force-confold"};
    return CallApt(Concatenated(AptLocalArguments(order), options), kAptDeadline, {kSystemdOffline})
        .status();
  }

  Status Mark(const std::vector<DriverPackage>& packages, const Strings& released) const override {
    ASSIGN_OR_RETURN(const InstalledPackages installed, Installed());
    std::map<std::string, Strings> by_verb;
    for (const DriverPackage& package : packages) {
      const auto now = installed.whole.find(package.name());
      if (now == installed.whole.end()) continue;
      if (now->second.held() != package.held())
        by_verb[package.held() ? "hold" : "unhold"].push_back(package.name());
      if (now->second.automatic() != package.automatic())
        by_verb[package.automatic() ? "auto" : "manual"].push_back(package.name());
    }
    for (const std::string& name : released) {
      const auto now = installed.whole.find(name);
      if (now != installed.whole.end() && now->second.held()) by_verb["unhold"].push_back(name);
    }
    for (const auto& [verb, names] : by_verb)
      RETURN_IF_ERROR(
          CallApt(WithReadOnlyOptions(Concatenated({"apt-mark", verb}, names))).status());
    return OkStatus();
  }

 private:
  static Status RunDpkg(const Strings& arguments) {
    return CallApt(Concatenated({"dpkg", "--force-confdef", "--force-confold"}, arguments),
                   kAptDeadline, {kSystemdOffline})
        .status();
  }

  // apt-mark takes a second to say what this file does.
  static void ReadAutomaticMarks(InstalledPackages& installed) {
    std::string name;
    std::string architecture;
    for (const std::string& line :
         Split(ReadFile("/var/lib/apt/extended_states").value_or(""), "\n")) {
      if (line.starts_with("Package: ")) name = line.substr(9);
      if (line.starts_with("Architecture: ")) architecture = line.substr(14);
      const auto package = installed.whole.find(AptNameOf(name, architecture));
      if (line == "Auto-Installed: 1" && package != installed.whole.end())
        package->second.set_automatic(true);
    }
  }

  AptLists lists_;
};

}  // namespace

std::unique_ptr<DriverPackager> MakeAptPackager(const Layout& layout) {
  return std::make_unique<AptPackager>(layout);
}

}  // namespace gpuform::agent
