// gpu.code: a package none of whose kernels can run on these GPUs. One library that lacks them is
// no fault, since many packages have a library for each kind of GPU.
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/gpu_code.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The kernels that a group of libraries holds.
struct GpuCodeScan {
  // What was seen up to the first code that runs.
  std::set<GpuCode> held;
  // The first library with any GPU code.
  std::string first_file;
  bool runs = false;
};

GpuCodeScan ScanGpuCode(LoaderModel& model, const Strings& files, uint32_t gpu,
                        uint32_t driver_branch) {
  GpuCodeScan scan;
  for (const std::string& file : files) {
    const Binary* binary = model.Read(file).value_or(nullptr);
    // cuFFT keeps its kernels outside its fat binary.
    if (binary == nullptr || binary->elf.soname().starts_with("libcufft.")) continue;
    ForEachGpuCode(binary->elf, [&](const GpuCode& code) {
      if (scan.first_file.empty()) scan.first_file = file;
      scan.held.insert(code);
      scan.runs = code.RunsOn(gpu, driver_branch);
      return !scan.runs;
    });
    if (scan.runs) break;
  }
  return scan;
}

void ReportUnfitGpuCode(SubjectContext& context, const std::string& owner, const GpuCodeScan& scan,
                        uint32_t gpu, const std::string& driver) {
  const std::string& file = scan.first_file;
  Strings texts;
  uint32_t needed_driver = 0;
  for (const GpuCode& code : scan.held) {
    texts.push_back(code.Text());
    // A branch of 0 stands for a driver that is new enough.
    if (code.is_ptx && code.RunsOn(gpu, 0))
      needed_driver = DriverForPtx(code.ptx_major, code.ptx_minor);
  }
  const Version toolkit = FirstToolkitFor(gpu);
  // A server depends on packages of kernels for many kinds of GPU, and calls those for its own.
  const Distribution* package = context.python.OwnerOf(file);
  const bool is_called =
      package == nullptr || package->IsLibraryOnlyWheel() || context.IsWanted(*package);
  v1::Finding& finding = context.findings.Add(
      ErrorIf(is_called && !context.sources.ToleratesFailure(file)), FindingId::kGpuCode, file,
      Format("{} has no code that these GPUs (SM {}) can run", owner, CapabilityText(gpu)),
      needed_driver != 0 ? Format("Only its PTX would fit, and that is too new for driver {} to "
                                  "compile: a launch gives CUDA error 222.",
                                  driver)
                         : "It loads, but a launch fails with \"no kernel image is available for "
                           "execution on the device\".",
      Format("Install a build for sm_{}{}{}.", gpu,
             toolkit.size() == 0 ? "" : Format(" (CUDA {} or later)", toolkit.Text(2)),
             needed_driver == 0 ? "" : Format(", or driver {} or later", needed_driver)));
  AddDetail(finding, "needs", Format("sm_{}, or PTX for compute_{} or lower", gpu, gpu));
  AddDetail(finding, "has", Join(texts));
  AddDetail(finding, "file", file);
}

// Groups the subject's binaries by the name under which a finding reports them. At least one file
// of each group must have code for the GPU.
std::map<std::string, Strings> GroupBinaries(const SubjectContext& context) {
  std::map<std::string, Strings> groups;
  for (const std::string& file : context.subject.elves()) groups[BaseName(file)].push_back(file);
  if (!groups.empty()) return groups;
  const std::string& program = context.subject.program();
  if (context.python.location.prefix.empty() && !program.empty())
    groups[BaseName(program)] = {program};
  for (const auto& [path, index] : context.python.libraries) {
    const std::string top = TopPackageOf(path);
    std::string package = BaseName(top.empty() ? path : top);
    if (index >= 0) package = context.python.distributions[index].Label();
    // A library that is loaded at import must fit by itself.
    if (PackageSources::LoadsAtImport(path))
      groups[Format("{} of {}", BaseName(path), package)] = {path};
    // Of NVIDIA's own libraries, only cuBLAS is sure to be called.
    if (!package.starts_with("nvidia-") || StrContains(package, "cublas"))
      groups[package].push_back(path);
  }
  return groups;
}

}  // namespace

void FindGpuCodeFaults(SubjectContext& context) {
  const std::map<std::string, Strings> groups = GroupBinaries(context);
  if (groups.empty() || context.machine.capabilities().empty()) return;
  const std::string& compat = context.workload.compat_driver();
  const std::string& driver = compat.empty() ? context.machine.gpus().driver() : compat;
  const int mark = context.findings.Mark();
  Strings gpus;
  for (const uint32_t gpu : context.machine.capabilities()) {
    gpus.push_back(CapabilityText(gpu));
    // A file can be in two groups, and is reported once.
    std::set<std::string> reported;
    for (const auto& [owner, files] : groups) {
      const GpuCodeScan scan = ScanGpuCode(context.model, files, gpu, Version::Of(driver)[0]);
      if (!scan.runs && !scan.held.empty() && reported.insert(scan.first_file).second)
        ReportUnfitGpuCode(context, owner, scan, gpu, driver);
    }
  }
  context.findings.AddSummaryCheck(mark, CheckId::kGpuCode,
                                   context.python.location.prefix.empty()
                                       ? groups.begin()->second[0]
                                       : context.python.location.prefix,
                                   "read the fat binaries for SM " + Join(gpus));
}

}  // namespace gpuform::agent
