// Compares the GPUs with how they were before a change.
#include "agent/diagnose/gpu_health.h"
#include "agent/inspect/gpus.h"

namespace gpuform::agent {
namespace {

// Marks the errors among `findings` that the change is not to blame for.
void MarkOldGpuErrors(const probe::Gpus& before, FindingSet& findings) {
  FindingSet old;
  FindHealthFaults(before, 0, old);
  for (v1::Finding& finding : *findings.report().mutable_findings()) {
    const bool was_there = Any(old.all(), [&](const v1::Finding& one) {
      return one.id() == finding.id() && one.summary() == finding.summary();
    });
    // If NVML did not answer then, a new fault still shows by its Xid.
    const bool may_be_old = !IsFromNvml(before) && finding.id() != FindingId::kGpuXid;
    finding.set_preexisting(finding.severity() == kError && (was_there || may_be_old));
  }
}

void FindLossesOfGpu(const probe::Gpus::Gpu& before, const probe::Gpus& now, FindingSet& findings) {
  const auto add = [&](const char* what, const std::string& cause, Severity severity = kError) {
    findings.Add(severity, FindingId::kGpuHealth, before.bus_id(),
                 Format("the GPU at {} {}", before.bus_id(), what), cause,
                 FixOnHost(now.in_container(),
                           "Read dmesg and `nvidia-smi -q`. Drain the host and power-cycle it."));
  };
  const auto is_same = [&](const probe::Gpus::Gpu& one) { return one.bus_id() == before.bus_id(); };
  const auto same = std::ranges::find_if(now.gpus(), is_same);
  if (same == now.gpus().end()) {
    if (!Any(now.lost(), is_same)) add("is gone", "The driver offered it before the change.");
    return;
  }
  const v1::GpuHealth& was = before.health();
  const v1::GpuHealth& is = same->health();
  const auto from_to = [](uint64_t from, uint64_t to) {
    return Format("It had {} before the change, and has {} now.", from, to);
  };
  // A first error has a finding already.
  if (was.uncorrected_errors() > 0 && is.uncorrected_errors() > was.uncorrected_errors())
    add("has new uncorrected ECC errors",
        from_to(was.uncorrected_errors(), is.uncorrected_errors()));
  // A spare row cures the fault that it is for.
  if (was.has_remapped_rows() && is.remapped_rows() > was.remapped_rows())
    add("has remapped more rows of its memory", from_to(was.remapped_rows(), is.remapped_rows()),
        kWarning);
  // The finding for the fabric covers all GPUs, and another may have been outside it already.
  const bool is_in_fabric =
      is.fabric() == v1::GpuHealth::READY || is.fabric() == v1::GpuHealth::FABRIC_UNSPECIFIED;
  if (was.fabric() == v1::GpuHealth::READY && !is_in_fabric)
    add("has left the NVSwitch fabric", "It had joined it before the change.");
  // A GPU that is gone takes a peer from each of the others, which is not their fault.
  if (!now.lost().empty()) return;
  if (is.has_nvlinks() && is.nvlinks() < was.nvlinks())
    add("has lost NVLinks", from_to(was.nvlinks(), is.nvlinks()));
  const bool has_same_company = now.gpus_size() > static_cast<int>(was.peers());
  if (is.has_peers() && is.peers() < was.peers() && has_same_company)
    add("can reach fewer peers", from_to(was.peers(), is.peers()));
}

void FindNewXids(const probe::Gpus& before, const probe::Gpus& now, FindingSet& findings) {
  if (before.log().result() != v1::Check::PASS) return;
  for (const v1::Xid& xid : now.log().xids()) {
    const bool is_harmless =
        xid.error_class() == v1::Xid::NOTICE || xid.error_class() == v1::Xid::APPLICATION;
    if (is_harmless || xid.sequence() <= before.log().last_sequence()) continue;
    AddDetail(findings.Add(ExplainXid(xid, kError, now)), "when", "after the change began");
  }
}

}  // namespace

FindingSet CompareGpus(const probe::Gpus& before, const probe::Gpus& now) {
  FindingSet findings;
  if (IsFromNvml(before) && IsFromNvml(now)) {
    for (const probe::Gpus::Gpu& gpu : before.gpus()) FindLossesOfGpu(gpu, now, findings);
  }
  FindNewXids(before, now, findings);
  FindingSet faults;
  FindHealthFaults(now, 0, faults);
  MarkOldGpuErrors(before, faults);
  for (v1::Check& check : *faults.report().mutable_checks()) {
    const auto is_its_error = [&](auto& one) {
      return Blocks(one) && one.id() == InfoOf(check).finding;
    };
    if (check.result() == v1::Check::PASS && Any(findings.all(), is_its_error))
      check.set_result(v1::Check::FAIL);
  }
  findings.Merge(faults.report());
  return findings;
}

}  // namespace gpuform::agent
