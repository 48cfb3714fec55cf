#include "controller/watch/gpu_summary.h"

#include <algorithm>
#include <array>

namespace gpuform::controller {
namespace {

using v1::GpuHealth;

// Adds up one field over a host's GPUs.
class GpuTotal {
 public:
  void Add(const GpuHealth& gpu, bool is_set, uint64_t value) {
    if (is_set) total_ += value;
    has_answer_ |= is_set;
    has_gap_ |= !is_set && !gpu.lost();
  }

  std::optional<uint64_t> Value() const {
    // A 0 would vouch for a GPU that has not answered.
    if (!has_answer_ || (total_ == 0 && has_gap_)) return std::nullopt;
    return total_;
  }

 private:
  uint64_t total_ = 0;
  bool has_answer_ = false;
  bool has_gap_ = false;
};

void KeepFewest(std::optional<uint64_t>& fewest, uint64_t value) {
  fewest = std::min(fewest.value_or(value), value);
}

void CountFabricAndRecovery(const GpuHealth& gpu, GpuSummary& summary) {
  // A newer agent may send a value that has no name here.
  if (gpu.fabric() != GpuHealth::FABRIC_UNSPECIFIED && GpuHealth::Fabric_IsValid(gpu.fabric()))
    ++summary.by_fabric[gpu.fabric()];
  if (gpu.recovery() == GpuHealth::RECOVERY_UNSPECIFIED) return;
  const bool has_name = GpuHealth::Recovery_IsValid(gpu.recovery());
  ++summary.by_recovery[has_name ? gpu.recovery() : GpuHealth::OTHER];
}

std::vector<GpuSummary::XidCount> CountXids(const v1::Report& report) {
  constexpr std::array kGravestFirst = {v1::Xid::REBOOT, v1::Xid::RESET, v1::Xid::OTHER,
                                        v1::Xid::APPLICATION, v1::Xid::NOTICE};
  std::map<v1::Xid::Class, std::map<std::pair<bool, uint32_t>, uint64_t>> counts;
  for (const v1::Xid& xid : report.xids()) {
    const bool has_name = v1::Xid::Class_IsValid(xid.error_class());
    counts[has_name ? xid.error_class() : v1::Xid::OTHER][{xid.from_switch(), xid.code()}] +=
        xid.count();
  }
  std::vector<GpuSummary::XidCount> xids;
  for (const v1::Xid::Class error_class : kGravestFirst) {
    for (const auto& [source, count] : counts[error_class]) {
      if (xids.size() == GpuSummary::kMaxXidCodes) return xids;
      const auto [from_switch, code] = source;
      xids.push_back({error_class, code, from_switch, count});
    }
  }
  return xids;
}

}  // namespace

GpuSummary SummarizeGpus(const v1::Report& report) {
  GpuSummary summary;
  GpuTotal lost, remap_pending, remap_failed, persistence_off, uncorrected_errors, remapped_rows;
  for (const GpuHealth& gpu : report.gpus()) {
    lost.Add(gpu, gpu.has_lost(), gpu.lost() ? 1 : 0);
    remap_pending.Add(gpu, gpu.has_remap_pending(), gpu.remap_pending() ? 1 : 0);
    remap_failed.Add(gpu, gpu.has_remap_failed(), gpu.remap_failed() ? 1 : 0);
    persistence_off.Add(gpu, gpu.has_persistence_mode(), gpu.persistence_mode() ? 0 : 1);
    uncorrected_errors.Add(gpu, gpu.has_uncorrected_errors(), gpu.uncorrected_errors());
    remapped_rows.Add(gpu, gpu.has_remapped_rows(), gpu.remapped_rows());
    if (gpu.has_nvlinks()) KeepFewest(summary.fewest_nvlinks, gpu.nvlinks());
    if (gpu.has_peers()) KeepFewest(summary.fewest_peers, gpu.peers());
    CountFabricAndRecovery(gpu, summary);
  }
  if (!report.gpus().empty()) summary.gpus = report.gpus_size();
  summary.lost = lost.Value();
  summary.remap_pending = remap_pending.Value();
  summary.remap_failed = remap_failed.Value();
  summary.persistence_off = persistence_off.Value();
  summary.uncorrected_errors = uncorrected_errors.Value();
  summary.remapped_rows = remapped_rows.Value();
  summary.xids = CountXids(report);
  return summary;
}

}  // namespace gpuform::controller
