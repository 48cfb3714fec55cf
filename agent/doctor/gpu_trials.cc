#include <future>

#include "agent/diagnose/driver_checks.h"
#include "agent/doctor/jobs.h"
#include "agent/inspect/driver_library.h"
#include "common/cuda_releases.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// False if it has reported that a new process does not get the driver's library.
bool TryDriverLibrary(const JobRunner& clinic, FindingSet& notes) {
  const probe::Gpus& gpus = clinic.machine.gpus();
  // A container may name the driver's folder only in its variables.
  const bool is_sure =
      clinic.machine.container().empty() || Any(gpus.gpus(), [](auto& gpu) { return gpu.idle(); });
  if (gpus.gpus().empty() || gpus.driver().empty() || !is_sure) return true;
  const probe::Result result = clinic.Probe(DriverProbeFor(gpus), {}, {});
  const std::string id = result.check_id().empty() ? kDriverLoadCheck : result.check_id();
  notes.Check(id, kDriverLibrary, result.result(), result.evidence());
  if (result.result() != v1::Check::FAIL) return true;
  const v1::Finding found =
      ExplainDriverCheck(MakeCheck(id, kDriverLibrary, result.result(), result.evidence()));
  notes.Add(kError, found.id(), found.subject(), found.summary(), found.cause(), found.fix());
  return false;
}

}  // namespace

void TryGpus(const JobRunner& clinic, const std::vector<Strings>& nvrtcs, FindingSet& notes) {
  const probe::Gpus& gpus = clinic.machine.gpus();
  // A failure would only repeat what is known.
  const bool driver_is_broken =
      Any(notes.report().findings(), [](auto& one) { return one.id() == "driver.mismatch"; });
  if (!clinic.MayRun({}) || driver_is_broken || !TryDriverLibrary(clinic, notes)) return;
  std::vector<std::pair<std::string, std::future<probe::Result>>> runs;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    const std::string name = gpu.bus_id().empty() ? gpu.name() : gpu.bus_id();
    if (!gpu.idle() || gpu.uuid().empty()) {
      notes.Check("gpu.kernel", name, v1::Check::SKIPPED,
                  gpu.processes().empty() ? "it is not known to be idle"
                                          : Format("process {} uses it", gpu.processes(0)));
      continue;
    }
    probe::Request request;
    probe::Kernel& kernel = *request.mutable_kernel();
    kernel.set_uuid(gpu.uuid());
    kernel.set_capability(gpu.capability());
    const auto nvrtc = std::find_if(nvrtcs.begin(), nvrtcs.end(), [&](const Strings& files) {
      const uint32_t major = files.empty() ? 0 : CudaMajorOf(BaseName(files.back()));
      return major != 0 && LowestDriver(major) <= Version::Of(gpus.driver())[0] &&
             FirstToolkitFor(gpu.capability())[0] <= major;
    });
    if (nvrtc != nvrtcs.end()) kernel.mutable_nvrtc()->Assign(nvrtc->begin(), nvrtc->end());
    // With no paths to go by it runs as nobody, who falls back on PTX if that NVRTC is out of
    // reach.
    runs.emplace_back(name, std::async(std::launch::async, [&clinic, request] {
                        return clinic.Probe(request, {}, {});
                      }));
  }
  for (auto& [name, run] : runs) {
    const probe::Result result = run.get();
    notes.Check("gpu.kernel", name, result.result(), result.evidence());
    if (result.result() != v1::Check::FAIL) continue;
    // One cause on every GPU is one finding.
    const bool wrong = result.evidence().starts_with("result ");
    v1::Finding& finding = notes.Add(
        kError, "gpu.health", wrong ? name : "the GPUs",
        wrong ? Format("the GPU at {} computes wrong numbers", name) : "a test kernel does not run",
        result.evidence(),
        wrong ? "Drain the host, and have that GPU tested (dcgmi diag -r 3)."
              : "Look for Xid errors in dmesg, and check the driver's libraries.");
    if (!wrong) AddDetail(finding, "gpu", name);
  }
}

}  // namespace gpuform::agent
