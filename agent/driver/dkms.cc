#include "agent/driver/dkms.h"

#include "agent/driver/file_archive.h"
#include "agent/driver/kernels.h"
#include "agent/driver/programs.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// DKMS reads this after the module's own dkms.conf, and packages' scripts take its verdict, that
// the module is not meant for this kernel, for no failure.
constexpr char kSkipEveryKernel[] =
    "# gpuform is installing modules that it has built already, and removes this when it is done.\n"
    "BUILD_EXCLUSIVE_KERNEL='^$'\n";
constexpr size_t kQuotedErrors = 3;

std::string DkmsTree(const Layout& layout) { return layout.root + "/var/lib/dkms"; }

// The modules' name in DKMS, which differs between distributions. Empty if their source is not
// installed.
std::string DkmsNameOf(const Layout& layout, const std::string& version) {
  const Strings found = Glob(Format("{}/usr/src/nvidia*-{}/dkms.conf", layout.root, version));
  if (found.empty()) return "";
  const std::string folder = BaseName(Parent(found[0]));
  return folder.substr(0, folder.size() - version.size() - 1);
}

std::string DkmsOverrideFile(const Layout& layout, const stored::DriverSet& set) {
  return Format("{}/dkms/{}-{}.conf", layout.etc, set.builds(0).name(), set.version());
}

Error BuildFailure(const std::string& version, const std::string& kernel, const std::string& why) {
  return Refused("the modules of driver {} do not compile for the kernel {}:\n{}", version, kernel,
                 Printable(why))
      .Id(FindingId::kDriverBuild)
      .Fix("Choose a version of the driver that supports that kernel, or remove that kernel.");
}

}  // namespace

std::vector<DkmsBuild> FindDkmsBuilds(const Layout& layout, const std::string& version) {
  const std::string name = version.empty() ? "" : DkmsNameOf(layout, version);
  if (name.empty()) return {};
  std::vector<DkmsBuild> builds;
  // The tree has NAME/VERSION/KERNEL/ARCHITECTURE/module.
  for (const std::string& modules :
       Glob(Format("{}/{}/{}/[0-9]*/*/module", DkmsTree(layout), name, version))) {
    if (Glob(modules + "/*.ko*").empty()) continue;
    DkmsBuild& build = builds.emplace_back();
    build.record.set_name(name);
    build.record.set_kernel(BaseName(Parent(Parent(modules))));
    build.paths = PathsBelow(Parent(modules));
  }
  return builds;
}

Status SkipDkmsBuilds(const Layout& layout, const stored::DriverSet& set) {
  // An administrator's own file is left alone, and the modules are then compiled again.
  if (set.builds().empty() || Exists(DkmsOverrideFile(layout, set))) return OkStatus();
  RETURN_IF_ERROR(MakeFolders(layout.etc + "/dkms"));
  return WriteFileAtomically(DkmsOverrideFile(layout, set), kSkipEveryKernel);
}

Status AllowDkmsBuilds(const Layout& layout, const stored::DriverSet& set) {
  if (set.builds().empty()) return OkStatus();
  const std::string file = DkmsOverrideFile(layout, set);
  Strings own = AbandonedFiles(Parent(file), BaseName(file));
  if (ReadFile(file).value_or("") == kSkipEveryKernel) own.push_back(file);
  for (const std::string& path : own) RETURN_IF_ERROR(RemoveTree(path));
  return OkStatus();
}

Status InstallDkmsModules(const Layout& layout, const stored::DriverSet& set,
                          const Strings& kernels) {
  const std::string name = set.version().empty() ? "" : DkmsNameOf(layout, set.version());
  if (name.empty()) return OkStatus();
  for (const std::string& kernel : kernels) {
    if (ModuleVersionOnDisk(layout, kernel) == set.version()) continue;
    const auto kept = std::ranges::find(set.builds(), kernel, &stored::DriverSet::Build::kernel);
    if (kept != set.builds().end()) RETURN_IF_ERROR(RestorePaths(layout, kept->sha256()));
    // DKMS may still believe that it has installed them.
    for (const std::string& link :
         Glob(Format("{}/{}/kernel-{}-*", DkmsTree(layout), name, kernel)))
      RETURN_IF_ERROR(RemoveTree(link));
    const Status installed =
        RunSystemProgram(
            layout, {"dkms", "install", "-m", name, "-v", set.version(), "-k", kernel, "--force"},
            std::chrono::hours(2))
            .status();
    if (installed.ok()) continue;
    RETURN_IF_ERROR(ReadDkmsFailure(layout, set.version()));
    return BuildFailure(set.version(), kernel, MessageOf(installed));
  }
  return OkStatus();
}

Status ReadDkmsFailure(const Layout& layout, const std::string& version) {
  // DKMS deletes this folder after a build that succeeds.
  const Strings logs = Glob(Format("{}/nvidia*/{}/build/make.log", DkmsTree(layout), version));
  const Strings lines = Split(logs.empty() ? "" : ReadFile(logs[0]).value_or(""), "\n");
  if (lines.empty()) return OkStatus();
  // The first line is "DKMS make.log for NAME-VERSION for kernel RELEASE (ARCHITECTURE)".
  const Strings heading = Split(lines[0], " ");
  const auto word = std::ranges::find(heading, "kernel");
  Strings errors;
  for (const std::string& line : lines) {
    // A verbose build has -Werror on most of its lines.
    if ((StrContains(Lower(line), "error: ") || StrContains(line, "*** ")) &&
        errors.size() < kQuotedErrors)
      errors.push_back(line.substr(0, 400));
  }
  if (errors.empty()) errors.push_back(lines.back());
  return BuildFailure(version, heading.end() - word > 1 ? word[1] : "", Join(errors, "\n"));
}

}  // namespace gpuform::agent
