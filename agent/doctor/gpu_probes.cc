#include "agent/doctor/gpu_probes.h"

#include <future>

#include "agent/diagnose/driver_checks.h"
#include "agent/diagnose/faults.h"
#include "agent/diagnose/gpu_health.h"
#include "agent/host/identity.h"
#include "agent/inspect/driver_library.h"
#include "agent/inspect/gpus.h"
#include "common/cuda_releases.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// A copy of a few MiB takes milliseconds.
constexpr uint32_t kCopySeconds = 15;

// Returns false if it has reported that a new process does not get the driver's library.
bool ProbeDriverLibrary(const JobRunner& runner, FindingSet& findings) {
  const probe::Gpus& gpus = runner.machine.gpus();
  // A container may name the driver's folder only in its variables, which the probe does not get.
  // NVML's answer shows that it was found without them.
  const bool can_tell = runner.machine.container().empty() || IsFromNvml(gpus);
  if (gpus.gpus().empty() || gpus.driver().empty() || !can_tell) return true;
  const probe::Result result = runner.RunProbeAs(DriverProbeFor(gpus), {}, {});
  const CheckId id = ParseCheckId(result.check_id()).value_or(CheckId::kDriverLoad);
  AddProbeCheck(id, kDriverLibrary, result, findings);
  if (result.result() != v1::Check::FAIL) return true;
  findings.Add(
      ExplainDriverCheck(MakeCheck(id, kDriverLibrary, result.result(), result.evidence())));
  return false;
}

// The request uses the first of `nvrtcs` that suits both the GPU and the driver. With none, or if
// the probe's user cannot reach it, the driver compiles the kernel from PTX.
probe::Request GpuKernelRequest(const probe::Gpus::Gpu& gpu, const std::string& driver,
                                const std::vector<Strings>& nvrtcs) {
  probe::Request request;
  probe::Kernel& kernel = *request.mutable_kernel();
  kernel.set_uuid(gpu.uuid());
  kernel.set_capability(gpu.capability());
  const auto nvrtc = std::ranges::find_if(nvrtcs, [&](const Strings& files) {
    const uint32_t major = files.empty() ? 0 : CudaMajorOf(BaseName(files.back()));
    return major != 0 && MinimumDriverFor(major) <= Version::Of(driver)[0] &&
           FirstToolkitFor(gpu.capability())[0] <= major;
  });
  // An NVRTC may be a user's file, which must not run in a group that the probe gets for the GPUs.
  if (nvrtc != nvrtcs.end() && GpuDeviceGroups().empty())
    kernel.mutable_nvrtc()->Assign(nvrtc->begin(), nvrtc->end());
  return request;
}

void ReportKernelResult(const std::string& gpu, const probe::Result& result, FindingSet& findings) {
  const bool concerns_all = result.reason() == v1::Check::NO_DEVICE_FILE;
  AddProbeCheck(CheckId::kGpuKernel, concerns_all ? kAllGpus : gpu, result, findings);
  if (result.result() != v1::Check::FAIL) return;
  if (result.reason() == v1::Check::WRONG_RESULTS) {
    findings.Add(kError, FindingId::kGpuHealth, gpu,
                 Format("the GPU at {} computes wrong numbers", gpu), result.evidence(),
                 "Drain the host, and have that GPU tested (dcgmi diag -r 3).");
    return;
  }
  // Such a failure usually hits every GPU, so they share one finding.
  v1::Finding& finding = findings.Add(
      kError, FindingId::kGpuHealth, kAllGpus, "a test kernel does not run", result.evidence(),
      "Look for Xid errors in dmesg, and check the driver's libraries.");
  AddDetail(finding, "gpu", gpu);
}

// `copies` has the GPUs on which the kernel has run.
void ProbePeers(const JobRunner& runner, probe::PeerCopies copies, FindingSet& findings) {
  const probe::Gpus& gpus = runner.machine.gpus();
  if (gpus.gpus_size() < 2) return;
  if (copies.gpus_size() < 2) {
    return findings.AddCheck(CheckId::kGpuPeers, kAllGpus, v1::Check::SKIPPED,
                             "the test kernel has run on fewer than two of them");
  }
  // The copy must give up before the sandbox does, so that it can name the pair.
  copies.set_deadline_seconds(std::max(1U, runner.DeadlineSeconds(4 * kCopySeconds) / 4));
  probe::Request request;
  *request.mutable_peer_copies() = std::move(copies);
  const probe::Result result = runner.RunProbeAs(request, {}, {});
  AddProbeCheck(CheckId::kGpuPeers, kAllGpus, result, findings);
  if (result.result() != v1::Check::FAIL) return;
  const char* summary = "a copy between two GPUs fails";
  if (result.reason() == v1::Check::COPY_HANGS) summary = "a copy between two GPUs hangs";
  if (result.reason() == v1::Check::WRONG_RESULTS) summary = "a copy between two GPUs loses data";
  v1::Finding& finding = findings.Add(
      kError, FindingId::kGpuHealth, kAllGpus, summary, result.evidence(),
      FixOnHost(gpus.in_container(),
                "Turn ACS off and set iommu=pt, or else look for Xid errors in dmesg. Until then, "
                "NCCL_P2P_DISABLE=1 keeps NCCL off that path."));
  if (const std::string settings = SettingsAgainstPeers(gpus); !settings.empty())
    AddDetail(finding, "host", settings);
}

}  // namespace

void ProbeGpus(const JobRunner& runner, const std::vector<Strings>& nvrtcs, FindingSet& findings) {
  if (!runner.MayRunProbes({}) || findings.Has(FindingId::kDriverMismatch) ||
      findings.Has(FindingId::kGpuFabric) || !ProbeDriverLibrary(runner, findings))
    return;
  const probe::Gpus& gpus = runner.machine.gpus();
  std::vector<std::pair<probe::PeerCopies::Gpu, std::future<probe::Result>>> runs;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    probe::PeerCopies::Gpu named;
    named.set_uuid(gpu.uuid());
    named.set_name(gpu.bus_id().empty() ? gpu.name() : gpu.bus_id());
    // A kernel on a busy GPU could take memory that a service needs.
    if (!gpu.idle() || gpu.uuid().empty()) {
      findings.AddCheck(CheckId::kGpuKernel, named.name(), v1::Check::SKIPPED,
                        gpu.idle() ? "it has no UUID" : gpu.why_not_idle());
      continue;
    }
    const probe::Request request = GpuKernelRequest(gpu, gpus.driver(), nvrtcs);
    runs.emplace_back(named, std::async(std::launch::async, [&runner, request] {
                        return runner.RunProbeAs(request, {}, {});
                      }));
  }
  probe::PeerCopies copies;
  for (auto& [gpu, run] : runs) {
    const probe::Result result = run.get();
    ReportKernelResult(gpu.name(), result, findings);
    if (result.result() == v1::Check::PASS) *copies.add_gpus() = gpu;
  }
  ProbePeers(runner, std::move(copies), findings);
}

}  // namespace gpuform::agent
