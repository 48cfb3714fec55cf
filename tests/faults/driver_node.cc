#include "tests/faults/driver_node.h"

#include <fcntl.h>

#include "agent/applying/recovery.h"
#include "agent/applying/resume.h"
#include "agent/state/last_change.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/process.h"
#include "tests/faults/disk.h"
#include "tests/faults/driver_files.h"
#include "tests/faults/kernel.h"
#include "tests/faults/must.h"
#include "tests/faults/scenarios.h"

namespace gpuform::agent::faults {
namespace {

// The change's own, and one for its undo.
constexpr int kMaxReboots = 2;
constexpr char kHasConsole[] = "/etc/console-on-driver";
// stand_in.c makes it when the unit is started.
constexpr char kResumeUnitRuns[] = "/run/kernel/resume";

void Set(const std::string& path, const std::string& text) {
  Must(MakeFolders(Parent(path)));
  const Fd file = Must(OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  Must(WriteAll(file.get(), text, path));
}

Status RunStandIn(Strings arguments) {
  arguments[0].insert(0, "/bin/");
  return RunOrFail({.arguments = arguments, .environment = CleanEnvironment()}).status();
}

bool IsEnabled(const std::string& target, const std::string& unit) {
  return Exists(Format("/etc/systemd/system/{}.target.wants/{}.service", target, unit));
}

// As the kernel, udev and systemd would.
void Boot() {
  Set(kBetweenBoots, "");
  const std::string count = std::to_string(ParseNumber(ReadTrimmed(kBootCount)).value_or(0) + 1);
  Set(kBootCount, count);
  Set(Format("{}/boot_id", kKernel), count);
  Set(Format("{}/panic", kKernel), "0");
  const std::string gpu = Format("{}/sys/bus/pci/devices/0000:01:00.0/", kKernel);
  Set(gpu + "vendor", "0x10de");
  Set(gpu + "device", "0x2bb5");
  Set(gpu + "class", "0x030200");
  for (const char* module : {"nouveau", "nvidia", "nvidia_uvm"})
    RunStandIn({"modprobe", "--use-blacklist", module}).IgnoreError();
  if (Exists(kHasConsole)) RunStandIn({"modprobe", "nvidia_drm"}).IgnoreError();
  RunStandIn({"systemctl", "start", "nvidia-persistenced.service"}).IgnoreError();
  if (IsEnabled("multi-user", "gpuform-resume")) Set(kResumeUnitRuns, "");
  Must(RemoveTree(kBetweenBoots));
  if (IsEnabled("sysinit", "gpuform-recover") && !PrepareResumeAtBoot(NodeLayout()))
    RecoverNode(NodeLayout(), "gpuform-agent recover", true);
}

void ShutDown() {
  Set(kBetweenBoots, "");
  for (const char* volume : kVolumes)
    Require(syncfs(Must(OpenFile(volume, O_RDONLY)).get()) == 0, "sync a volume");
  for (const std::string& path : Glob("/run/*")) {
    if (!OutlastsPowerCut(path)) Must(RemoveTree(path));
  }
}

// Does what gpuform-resume.service does, if that runs. systemd starts it again after a kill.
Status RunResumeUnit() {
  for (int reboots = 0; Exists(kResumeUnitRuns); ++reboots) {
    const StatusOr<ResumeResult> result = ResumeDriverChange(NodeLayout());
    if (!result.ok() || *result == ResumeResult::kUndoFailed) Set(kResumeUnitFailed, "");
    // After an error the unit goes on trying, which the next recovery stands for.
    RETURN_IF_ERROR(result.status());
    Must(RemoveTree(kResumeUnitRuns));
    if (*result == ResumeResult::kNothingLeft) break;
    if (*result != ResumeResult::kNeedsReboot) return Failed("the undo has not been finished");
    if (reboots == kMaxReboots) return Failed("the node reboots again and again");
    ShutDown();
    Boot();
  }
  return OkStatus();
}

v1::LastChange LastChange() {
  const Records records = Store::Read(NodeLayout().Database()).value_or(Records());
  return ReadLastChange(NodeLayout(), records, true).value_or(v1::LastChange());
}

void HavePackageSystem() {
  Set("/var/lib/dpkg/status", "");
  Set("/var/lib/apt/lists/local_Packages", "");
  Set(Format("/usr/lib/modules/{}/modules.dep", kKernelRelease), "");
  Must(MakeFolders(Format("/usr/lib/modules/{}/build", kKernelRelease)));
  for (const char* folder :
       {"/etc/dkms", "/etc/modprobe.d", "/etc/systemd/system/multi-user.target.wants",
        "/usr/lib/modprobe.d", "/usr/lib/src", "/var/lib/dkms", "/var/lib/dpkg/updates"})
    Must(MakeFolders(folder));
}

}  // namespace

void HaveOldDriver() {
  HavePackageSystem();
  Must(RunStandIn({"apt-get", "install", Format("{}={}-1", kModulePackage, kOldDriver),
                   Format("{}={}-1", kLibraryPackage, kOldDriver)}));
  Boot();
}

void HaveNouveau() {
  HavePackageSystem();
  Set(Format("/usr/lib/modules/{}/nouveau.ko", kKernelRelease), "");
  Boot();
}

void GiveConsoleToDriver() {
  Set(kHasConsole, "");
  Must(RunStandIn({"modprobe", "nvidia_drm"}));
}

v1::Report AcrossReboots(const std::function<v1::Report()>& command) {
  v1::Report report = command();
  if (report.outcome() != v1::Report::REBOOTING) return report;
  const Status resumed = RunResumeUnit();
  const v1::LastChange last = LastChange();
  report.set_outcome(resumed.ok() ? last.outcome() : v1::Report::ROLLBACK_FAILED);
  report.mutable_findings()->Add(last.findings().begin(), last.findings().end());
  if (!resumed.ok()) AddFailure(report, resumed, FindingId::kChangeUndo);
  return report;
}

v1::Report RecoverDriverNode() {
  if (!Exists(kKernel)) Boot();
  Status resumed = RunResumeUnit();
  // The first step writes a guard there. Before it, the unit need not have been started yet.
  if (resumed.ok() && !Exists(kResumeUnitFailed) && !Glob("/lib/modprobe.d/*").empty())
    resumed = Failed("the units have left the change unfinished");
  v1::Report report;
  if (resumed.ok()) {
    report = RecoverNode(NodeLayout(), "the next command", false);
    if (report.outcome() == v1::Report::REBOOTING) resumed = RunResumeUnit();
  }
  if (resumed.ok()) return report;
  const v1::LastChange last = LastChange();
  report.mutable_findings()->Add(last.findings().begin(), last.findings().end());
  AddFailure(report, resumed, FindingId::kChangeUndo);
  return report;
}

}  // namespace gpuform::agent::faults
