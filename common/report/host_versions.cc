#include "common/report/host_versions.h"

#include <map>
#include <set>

#include "common/status.h"

namespace gpuform {
namespace {

using Standing = VersionCell::Standing;

// `gpuform serve` keeps these for every host, so a faulty node must not be able to make them large.
std::string CellText(const std::string& text) {
  constexpr size_t kMaxCellBytes = 120;
  const std::string line = Join(Split(Printable(text.substr(0, kMaxCellBytes)), "\n"), " ");
  return text.size() > kMaxCellBytes ? line + "..." : line;
}

VersionCell KnownCell(const std::string& text) {
  return {text.empty() ? kNoVersion : CellText(text), Standing::kKnown};
}

std::string WithoutVendor(const std::string& model) {
  constexpr std::string_view kVendor = "NVIDIA ";
  return model.starts_with(kVendor) ? model.substr(kVendor.size()) : model;
}

void AddGpuCell(const v1::Report& report, HostVersions& versions) {
  VersionCell& cell = versions.cells[kGpusColumn];
  if (report.gpus().empty()) {
    cell = KnownCell(WithoutVendor(report.kind().gpu_model()));
    versions.gpu_model = cell.text;
    // An agent of an earlier release names the model, but does not list the GPUs.
    if (!report.kind().gpu_model().empty()) cell = {"? x " + cell.text, Standing::kUnknown};
    return;
  }
  std::map<std::string, size_t> working;
  std::set<std::string> lost_models;
  size_t lost = 0;
  for (const v1::GpuHealth& gpu : report.gpus()) {
    if (gpu.lost()) {
      ++lost;
      lost_models.insert(WithoutVendor(gpu.model()));
    } else {
      ++working[WithoutVendor(gpu.model())];
    }
  }
  Strings counts;
  for (const auto& [model, count] : working) counts.push_back(Format("{} x {}", count, model));
  if (lost != 0) counts.push_back(Format("{} lost", lost));
  cell = {CellText(Join(counts)), lost == 0 ? Standing::kKnown : Standing::kFaulty};
  // A lost GPU may no longer tell its model, so it counts only if no other is left.
  versions.gpu_model = CellText(working.empty() ? Join(lost_models) : Join(KeysOf(working)));
}

VersionCell DriverCell(const v1::Report& report) {
  VersionCell cell = KnownCell(report.kind().driver());
  const bool has_gpus = !report.gpus().empty() || !report.kind().gpu_model().empty();
  if (has_gpus && report.kind().driver().empty()) cell.standing = Standing::kFaulty;
  return cell;
}

// A node lists no toolkits during a change, or if it cannot read its records.
bool HasListedToolkits(const v1::Report& report) {
  if (!report.toolkits().empty()) return true;
  const bool is_changing = report.plan().busy() || report.plan().needs_recovery();
  const bool is_unexamined = report.state() == v1::Report::FAILED && report.checks().empty();
  return !is_changing && !is_unexamined;
}

VersionCell ToolkitsCell(const v1::Report& report, bool is_default) {
  if (!HasListedToolkits(report)) return {};
  std::set<std::string> releases;
  for (const v1::InstalledToolkit& toolkit : report.toolkits()) {
    if (toolkit.is_default() != is_default) continue;
    const std::string& release = toolkit.release().empty() ? toolkit.version() : toolkit.release();
    if (release.empty()) return {};
    releases.insert(release);
  }
  return KnownCell(Join(releases));
}

// The same build is 2.10.0 on PyPI and 2.10.0+cu128 on PyTorch's index.
std::string WithCudaLabel(const v1::FoundEnvironment::Package& torch) {
  if (StrContains(torch.version(), "+") || !IsWord(torch.cuda(), ".")) return torch.version();
  return Format("{}+cu{}", torch.version(), Join(Split(torch.cuda(), "."), ""));
}

VersionCell TorchCell(const v1::Report& report) {
  // Only a playbook's environments are listed, and a host without any may have torch elsewhere.
  if (report.environments().empty()) return {};
  std::set<std::string> builds;
  for (const v1::FoundEnvironment& environment : report.environments()) {
    for (const v1::FoundEnvironment::Package& package : environment.packages()) {
      if (package.name() != "torch") continue;
      if (package.version().empty()) return {};
      builds.insert(WithCudaLabel(package));
    }
  }
  return KnownCell(Join(builds));
}

}  // namespace

HostVersions VersionsOf(const v1::Report& report) {
  HostVersions versions;
  if (report.state() == v1::Report::UNREACHABLE || !report.has_kind()) return versions;
  AddGpuCell(report, versions);
  versions.cells[kDriverColumn] = DriverCell(report);
  versions.cells[kToolkitColumn] = ToolkitsCell(report, true);
  versions.cells[kOtherToolkitsColumn] = ToolkitsCell(report, false);
  versions.cells[kTorchColumn] = TorchCell(report);
  return versions;
}

}  // namespace gpuform
