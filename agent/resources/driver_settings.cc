#include "agent/resources/driver_settings.h"

#include "agent/driver/modules.h"
#include "agent/driver/parameters.h"
#include "agent/host/entry.h"
#include "agent/host/systemd.h"
#include "agent/inspect/host_settings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kPersistenceUnit[] = "gpuform-persistence.service";
// A running daemon does not prove the mode: Ubuntu's unit starts it with the mode off.
constexpr char kPersistenceUnitText[] = R"(# Written by gpuform, from the playbook's `driver`.
[Unit]
Description=Turn the GPUs' persistence mode on
After=nvidia-persistenced.service nvidia-fabricmanager.service

[Service]
Type=oneshot
ExecStart=-nvidia-smi -pm 1

[Install]
WantedBy=multi-user.target
)";

std::string PersistenceUnitFile(const Layout& layout) {
  return Format("{}/systemd/system/{}", layout.etc, kPersistenceUnit);
}

std::string PersistenceUnitLink(const Layout& layout) {
  return Format("{}/systemd/system/multi-user.target.wants/{}", layout.etc, kPersistenceUnit);
}

std::string ModulesLoadFile(const Layout& layout) {
  return layout.etc + "/modules-load.d/gpuform.conf";
}

void AddEntryWithFolder(const NodePlan& plan, const std::string& path, stored::Entry entry,
                        DesiredPaths& desired) {
  if (!IsFolder(Parent(path)) || plan.snapshot().Owned(Parent(path)) != nullptr)
    desired.entries.emplace_back(Parent(path), FolderEntry());
  desired.entries.emplace_back(path, std::move(entry));
}

}  // namespace

std::string ModprobeSettingsFile(const Layout& layout) {
  return layout.etc + "/modprobe.d/zz-gpuform.conf";
}

void AskForDriverSettings(NodePlan& plan) {
  const v1::Driver& driver = plan.stack().driver();
  if (!ManagesDriver(plan.stack()) || driver.as_found()) return;
  const Layout& layout = plan.layout();
  Strings parts = {"keep nouveau out"};
  for (const v1::Driver::Parameter& one : driver.parameters())
    parts.push_back(Format("give {} {}={}", one.module(), one.name(), one.value()));
  DesiredPaths desired = {.resource = kDriverResource,
                          .what = "the driver's settings",
                          .check = CheckId::kDriverSettings,
                          .subject = "the driver's settings"};
  if (!driver.no_persistence() && SystemdIsRunning()) {
    parts.emplace_back("turn persistence mode on");
    desired.entries.emplace_back(PersistenceUnitFile(layout), FileEntry(kPersistenceUnitText));
    AddEntryWithFolder(plan, PersistenceUnitLink(layout), LinkEntry(PersistenceUnitFile(layout)),
                       desired);
  }
  if (HasNvswitchesBehindBridges(layout)) {
    parts.push_back(Format("load {}", kNvlsmModule));
    AddEntryWithFolder(plan, ModulesLoadFile(layout), FileEntry(Format("{}\n", kNvlsmModule)),
                       desired);
  }
  AddEntryWithFolder(plan, ModprobeSettingsFile(layout),
                     FileEntry(ModprobeSettings(driver.parameters())), desired);
  desired.summary = "at each boot: " + Join(parts);
  plan.desired_paths.push_back(std::move(desired));
}

bool IsDriverSetting(const Layout& layout, const std::string& path) {
  return Any(Strings{ModprobeSettingsFile(layout), ModulesLoadFile(layout),
                     PersistenceUnitLink(layout)},
             [&](auto& own) { return path == own || path == Parent(own); }) ||
         path == PersistenceUnitFile(layout);
}

}  // namespace gpuform::agent
