// Judges the CUDA back ends that a native server ships. It needs only one of them, and runs on the
// CPU in silence if none loads.
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/native_backends.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Opens `backend` as its server would, with its own folders on the loader's path.
LoadAttempt OpenBackend(const SubjectContext& context, const ProcessImage& started,
                        const std::string& backend) {
  const Strings folders = LibraryFoldersOf(backend, context.subject.program());
  Strings preloads;
  while (true) {
    LoadAttempt attempt = {.root = backend, .image = started};
    for (auto file = preloads.rbegin(); file != preloads.rend(); ++file) attempt.image.Open(*file);
    attempt.load = attempt.image.Open(backend);
    const size_t known = preloads.size();
    for (const LoadFault& fault : attempt.load.faults) {
      for (const std::string& folder : folders) {
        if (fault.kind == LoadFault::Kind::kNotFound && FileSize(folder + "/" + fault.library))
          AddOnce(preloads, folder + "/" + fault.library);
      }
    }
    if (preloads.size() == known) return attempt;
  }
}

// The server passes over a back end for a CUDA that the driver is too old for.
bool SuitsDriver(const SubjectContext& context, const std::string& backend, LoaderModel& model) {
  const uint32_t driver = Version::Of(context.machine.gpus().driver())[0];
  const Binary* binary = model.Read(backend).value_or(nullptr);
  return driver == 0 || binary == nullptr || !Any(binary->elf.needed(), [&](auto& name) {
           return CudaMajorOf(name) != 0 && MinimumDriverFor(CudaMajorOf(name)) > driver;
         });
}

}  // namespace

std::vector<LoadAttempt> TryNativeBackends(SubjectContext& context, const ProcessImage& started) {
  std::vector<LoadAttempt> attempts;
  bool has_usable = false;
  for (const std::string& backend : FindNativeBackends(context.subject.program())) {
    LoadAttempt attempt = OpenBackend(context, started, backend);
    std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
      return IsDriverLibrary(fault.library) && !context.HasGpu();
    });
    const auto tried =
        std::ranges::find(context.steps, backend, [](auto& one) { return one.step->name(); });
    if (tried != context.steps.end() && tried->HasLoaded()) attempt.load.faults.clear();
    if (tried != context.steps.end() && tried->HasFailed()) {
      attempt.seen_in = &*tried;
      // The trial opens it outside the server, whose own symbols and libraries the model does have.
      if (attempt.load.faults.empty()) tried->is_needed = false;
      tried->is_explained = attempt.load.faults.empty();
    }
    has_usable |= attempt.load.faults.empty() && SuitsDriver(context, backend, context.model);
    if (!attempt.load.faults.empty()) attempts.push_back(std::move(attempt));
  }
  const bool falls_to_cpu = !has_usable && context.HasGpu() && !AsksForCpu(context.subject);
  for (LoadAttempt& attempt : attempts) {
    attempt.worst = ErrorIf(falls_to_cpu);
    if (attempt.seen_in != nullptr) attempt.seen_in->is_needed = falls_to_cpu;
  }
  return attempts;
}

}  // namespace gpuform::agent
