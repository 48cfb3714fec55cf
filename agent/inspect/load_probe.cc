// Proves that a library loads, with the real dlopen, that NVRTC can compile, and that cuDNN and
// NCCL are the builds that they should be.
#include <dlfcn.h>
#include <link.h>

#include "agent/host/sandbox.h"
#include "agent/inspect/probes.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Never closed: the process ends with the probe.
StatusOr<void*> LoadLibrary(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) return Refused("{}", dlerror());
  return handle;
}

// Calls a function that returns 0 for success, as all of NVRTC's do.
template <typename... Args>
Status CallOrFail(void* library, const char* name, Args... arguments) {
  ASSIGN_OR_RETURN(const int code, CallByName(library, name, arguments...));
  if (code != 0) return Refused("{} returned {}", name, code);
  return OkStatus();
}

// NVRTC loads even when its builtins are missing, so only compiling proves it.
StatusOr<std::string> TestNvrtc(void* nvrtc, const probe::Load& request) {
  constexpr char kKernel[] =
      R"(extern "C" __global__ void scale(float* x) { x[threadIdx.x] *= sinf(x[0]); })";
  int major = 0;
  int minor = 0;
  RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcVersion", &major, &minor));
  std::vector<uint32_t> wanted(request.capabilities().begin(), request.capabilities().end());
  if (wanted.empty()) {
    int count = 0;
    RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetNumSupportedArchs", &count));
    std::vector<uint32_t> known(std::max(count, 1));
    RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetSupportedArchs", known.data()));
    wanted = {std::min(kAssumedCapability, *std::max_element(known.begin(), known.end()))};
  }
  Strings code;
  for (const uint32_t capability : wanted) {
    ASSIGN_OR_RETURN(const std::string cubin, CompileWithNvrtc(nvrtc, kKernel, capability));
    code.push_back(Format("{} of sm_{} code", HumanBytes(cubin.size()), capability));
  }
  return Format("NVRTC {}.{} compiled a kernel to {}", major, minor, Join(code));
}

// X.Y.Z for a number such as 91501. Releases before cuDNN 9 and NCCL 2.9 have one digit for Y.
std::string DecodeVersion(uint64_t number) {
  const uint64_t per_major = number < 10000 ? 1000 : 10000;
  return Format("{}.{}.{}", number / per_major, number % per_major / 100, number % 100);
}

StatusOr<size_t> AskCudnn(void* cudnn, const char* name) {
  auto* function = reinterpret_cast<size_t (*)()>(dlsym(cudnn, name));
  if (function == nullptr) return Refused("it has no function {}", name);
  return function();
}

// Returns cuDNN's version, once its parts have said that they are of the same one.
StatusOr<std::string> TestCudnn(void* cudnn, uint32_t cuda_major) {
  ASSIGN_OR_RETURN(const size_t version, AskCudnn(cudnn, "cudnnGetVersion"));
  ASSIGN_OR_RETURN(const size_t cuda, AskCudnn(cudnn, "cudnnGetCudartVersion"));
  if (cuda / 1000 != cuda_major)
    return Refused("it was built for CUDA {}, not {}", cuda / 1000, cuda_major);
  // cuDNN 9 has the first four, and cuDNN 8 the rest.
  for (const char* part : {"Graph", "Ops", "Cnn", "Adv", "OpsInfer", "OpsTrain", "CnnInfer",
                           "CnnTrain", "AdvInfer", "AdvTrain"}) {
    const std::string name = Format("cudnn{}VersionCheck", part);
    if (dlsym(cudnn, name.c_str()) == nullptr) continue;
    if (const Status checked = CallOrFail(cudnn, name.c_str()); !checked.ok())
      return Error(checked).In("its parts are not of one release");
  }
  return DecodeVersion(version);
}

StatusOr<std::string> TestNccl(void* nccl) {
  int version = 0;
  RETURN_IF_ERROR(CallOrFail(nccl, "ncclGetVersion", &version));
  return DecodeVersion(version);
}

StatusOr<std::string> TestAddOn(void* library, const char* path, const probe::Load& request) {
  ASSIGN_OR_RETURN(const std::string version, request.add_on() == "cudnn"
                                                  ? TestCudnn(library, request.cuda_major())
                                                  : TestNccl(library));
  if (version != request.add_on_version())
    return Refused("it says that it is {}, not {}", version, request.add_on_version());
  return Format("a fresh process loaded {}, which says that it is {} {}", path, request.add_on(),
                version);
}

StatusOr<std::string> TestLibrary(const probe::Load& request) {
  for (const std::string& file : request.preload()) RETURN_IF_ERROR(LoadLibrary(file).status());
  ASSIGN_OR_RETURN(void* library, LoadLibrary(request.library()));
  link_map* loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    return Refused("{}", dlerror());
  }
  if (!request.expected().empty() && RealPath(loaded->l_name) != RealPath(request.expected())) {
    return WithReason(
        Refused("the loader picks {} in place of {}", loaded->l_name, request.expected()),
        v1::Check::OTHER_COPY_LOADED);
  }
  if (request.compile_with_nvrtc()) return TestNvrtc(library, request);
  if (!request.add_on().empty()) return TestAddOn(library, loaded->l_name, request);
  return Format("a fresh process loaded {}", loaded->l_name);
}

}  // namespace

StatusOr<std::string> CompileWithNvrtc(void* nvrtc, const char* source, uint32_t capability) {
  void* program = nullptr;
  RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcCreateProgram", &program, source, "probe.cu", 0,
                             static_cast<void*>(nullptr), static_cast<void*>(nullptr)));
  const std::string option = Format("--gpu-architecture=sm_{}", capability);
  const char* options = option.c_str();
  size_t size = 0;
  if (const Status compiled = CallOrFail(nvrtc, "nvrtcCompileProgram", program, 1, &options);
      !compiled.ok()) {
    RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetProgramLogSize", program, &size));
    std::string log(size + 1, '\0');
    RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetProgramLog", program, log.data()));
    return WithReason(
        Refused("it loads, but cannot compile for sm_{}: {}", capability, Trim(log.c_str())),
        v1::Check::NVRTC_CANNOT_COMPILE);
  }
  RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetCUBINSize", program, &size));
  if (size == 0) return Refused("it produced no code for sm_{}", capability);
  std::string cubin(size, '\0');
  RETURN_IF_ERROR(CallOrFail(nvrtc, "nvrtcGetCUBIN", program, cubin.data()));
  return cubin;
}

probe::Result ProbeLibrary(const probe::Load& request) {
  const auto evidence = TestLibrary(request);
  if (!evidence.ok()) return ResultFromError(v1::Check::FAIL, evidence.status());
  probe::Result result = ProbeResult(v1::Check::PASS, *evidence);
  AddLoadedFiles(result);
  return result;
}

void AddLoadedFiles(probe::Result& result) {
  result.add_inputs("/etc/ld.so.cache");
  result.add_inputs("/etc/ld.so.preload");
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* to) {
        if (object->dlpi_name[0] == '/')
          static_cast<probe::Result*>(to)->add_inputs(object->dlpi_name);
        return 0;
      },
      &result);
}

}  // namespace gpuform::agent
