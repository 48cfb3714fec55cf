// Sums up the health of a host's GPUs for the metrics. A series for each field of each GPU would
// make some 100,000 for 1,000 hosts, so the metrics have one for each host.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "gpuform/v1/report.pb.h"

namespace gpuform::controller {

// What is not known is unset. A total is 0 only if every GPU that is not lost has said so.
struct GpuSummary {
  // The Xids of one code, on all of the host's GPUs or on all of its NVSwitches.
  struct XidCount {
    v1::Xid::Class error_class = v1::Xid::OTHER;
    uint32_t code = 0;
    bool from_switch = false;
    uint64_t count = 0;
  };
  static constexpr size_t kMaxXidCodes = 16;

  // How many GPUs there are, with the lost ones, and how many of them are in each condition.
  std::optional<uint64_t> gpus;
  std::optional<uint64_t> lost;
  std::optional<uint64_t> remap_pending;
  std::optional<uint64_t> remap_failed;
  std::optional<uint64_t> persistence_off;
  std::map<v1::GpuHealth::Fabric, uint64_t> by_fabric;
  std::map<v1::GpuHealth::Recovery, uint64_t> by_recovery;

  // Over all GPUs.
  std::optional<uint64_t> uncorrected_errors;
  std::optional<uint64_t> remapped_rows;
  // Of the GPU that has the fewest.
  std::optional<uint64_t> fewest_nvlinks;
  std::optional<uint64_t> fewest_peers;

  // The gravest first, and at most kMaxXidCodes.
  std::vector<XidCount> xids;
};

GpuSummary SummarizeGpus(const v1::Report& report);

}  // namespace gpuform::controller
