#include "agent/doctor/gpu_probes.h"

#include <future>

#include "agent/diagnose/driver_checks.h"
#include "agent/diagnose/faults.h"
#include "agent/inspect/driver_library.h"
#include "common/cuda_releases.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Returns false if it has reported that a new process does not get the driver's library.
bool ProbeDriverLibrary(const JobRunner& runner, FindingSet& findings) {
  const probe::Gpus& gpus = runner.machine.gpus();
  // A container may name the driver's folder only in its variables, which the probe does not get.
  // An idle GPU shows that NVML was found without them.
  const bool can_tell =
      runner.machine.container().empty() || Any(gpus.gpus(), [](auto& gpu) { return gpu.idle(); });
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
  if (nvrtc != nvrtcs.end()) kernel.mutable_nvrtc()->Assign(nvrtc->begin(), nvrtc->end());
  return request;
}

void ReportKernelResult(const std::string& gpu, const probe::Result& result, FindingSet& findings) {
  AddProbeCheck(CheckId::kGpuKernel, gpu, result, findings);
  if (result.result() != v1::Check::FAIL) return;
  if (result.reason() == v1::Check::WRONG_RESULTS) {
    findings.Add(kError, FindingId::kGpuHealth, gpu,
                 Format("the GPU at {} computes wrong numbers", gpu), result.evidence(),
                 "Drain the host, and have that GPU tested (dcgmi diag -r 3).");
    return;
  }
  // Such a failure usually hits every GPU, so they share one finding.
  v1::Finding& finding = findings.Add(
      kError, FindingId::kGpuHealth, "the GPUs", "a test kernel does not run", result.evidence(),
      "Look for Xid errors in dmesg, and check the driver's libraries.");
  AddDetail(finding, "gpu", gpu);
}

}  // namespace

void ProbeGpus(const JobRunner& runner, const std::vector<Strings>& nvrtcs, FindingSet& findings) {
  if (!runner.MayRunProbes({}) || findings.Has(FindingId::kDriverMismatch) ||
      !ProbeDriverLibrary(runner, findings))
    return;
  const probe::Gpus& gpus = runner.machine.gpus();
  std::vector<std::pair<std::string, std::future<probe::Result>>> runs;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const std::string name = gpu.bus_id().empty() ? gpu.name() : gpu.bus_id();
    // A kernel on a busy GPU could take memory that a service needs.
    if (!gpu.idle() || gpu.uuid().empty()) {
      findings.AddCheck(CheckId::kGpuKernel, name, v1::Check::SKIPPED,
                        gpu.jobs().empty() ? "it is not known to be idle"
                                           : Format("process {} uses it", gpu.jobs(0)));
      continue;
    }
    const probe::Request request = GpuKernelRequest(gpu, gpus.driver(), nvrtcs);
    runs.emplace_back(name, std::async(std::launch::async, [&runner, request] {
                        return runner.RunProbeAs(request, {}, {});
                      }));
  }
  for (auto& [name, run] : runs) ReportKernelResult(name, run.get(), findings);
}

}  // namespace gpuform::agent
