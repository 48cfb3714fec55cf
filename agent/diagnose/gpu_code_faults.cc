// gpu.code: a package none of whose kernels can run on these GPUs. One library that lacks them is
// no fault, since many packages have a library for each kind of GPU.
#include "agent/diagnose/examination.h"
#include "agent/inspect/gpu_code.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

void Judge(Examination& exam, const std::string& owner, const Strings& files, uint32_t gpu) {
  const std::string& compat = exam.workload.compat_driver();
  const std::string& driver = compat.empty() ? exam.machine.gpus().driver() : compat;
  const uint32_t branch = Version::Of(driver)[0];
  std::set<GpuCode> held;
  std::string first;
  bool runs = false;
  for (const std::string& file : files) {
    const Binary* binary = runs ? nullptr : exam.model.Read(file).value_or(nullptr);
    // cuFFT keeps its kernels outside its fat binary.
    if (binary == nullptr || binary->elf.soname().starts_with("libcufft.")) continue;
    ForEachGpuCode(binary->elf, [&](const GpuCode& code) {
      if (first.empty()) first = file;
      held.insert(code);
      runs = code.RunsOn(gpu, branch);
      return !runs;
    });
  }
  const auto is_same = [&](auto& one) {
    return one.id() == "gpu.code" && one.subject() == first &&
           StrContains(one.summary(), CapabilityText(gpu) + ")");
  };
  if (runs || held.empty() || Any(exam.notes.report().findings(), is_same)) return;
  Strings texts;
  uint32_t needed_driver = 0;
  for (const GpuCode& code : held) {
    texts.push_back(code.Text());
    if (code.is_ptx && code.RunsOn(gpu, 0))
      needed_driver = DriverForPtx(code.ptx_major, code.ptx_minor);
  }
  const Version toolkit = FirstToolkitFor(gpu);
  v1::Finding& finding = exam.notes.Add(
      exam.sources.ToleratesFailure(first) ? kWarning : kError, "gpu.code", first,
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
  AddDetail(finding, "file", first);
}

}  // namespace

void FindGpuCodeFaults(Examination& exam) {
  std::map<std::string, Strings> files;
  for (const std::string& file : exam.subject.elves()) files[BaseName(file)].push_back(file);
  if (files.empty()) {
    if (exam.python.location.prefix.empty() && !exam.subject.program().empty())
      files[BaseName(exam.subject.program())] = {exam.subject.program()};
    for (const auto& [path, index] : exam.python.libraries) {
      const Distribution* owner = index < 0 ? nullptr : &exam.python.distributions[index];
      const std::string top =
          owner != nullptr ? owner->Label()
                           : BaseName(TopPackageOf(path).empty() ? path : TopPackageOf(path));
      if (PackageSources::LoadsAtOnce(path))
        files[Format("{} of {}", BaseName(path), top)] = {path};
      // Whether anything calls into the others is not known.
      if (!top.starts_with("nvidia-") || StrContains(top, "cublas")) files[top].push_back(path);
    }
  }
  if (files.empty() || exam.machine.capabilities().empty()) return;
  const int mark = exam.notes.size();
  Strings gpus;
  for (const uint32_t gpu : exam.machine.capabilities()) {
    gpus.push_back(CapabilityText(gpu));
    for (const auto& [owner, paths] : files) Judge(exam, owner, paths, gpu);
  }
  exam.notes.Conclude(
      mark, "gpu.code",
      exam.python.location.prefix.empty() ? files.begin()->second[0] : exam.python.location.prefix,
      "read the fat binaries for SM " + Join(gpus));
}

}  // namespace gpuform::agent
