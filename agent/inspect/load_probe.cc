// Proves that a library loads, with the real dlopen, and that NVRTC can compile.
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

// Calls one of NVRTC's functions, which all return 0 for success.
template <typename... Args>
Status CallNvrtc(void* library, const char* name, Args... arguments) {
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
  RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcVersion", &major, &minor));
  std::vector<uint32_t> wanted(request.capabilities().begin(), request.capabilities().end());
  if (wanted.empty()) {
    int count = 0;
    RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetNumSupportedArchs", &count));
    std::vector<uint32_t> known(std::max(count, 1));
    RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetSupportedArchs", known.data()));
    wanted = {std::min(kAssumedCapability, *std::max_element(known.begin(), known.end()))};
  }
  Strings code;
  for (const uint32_t capability : wanted) {
    ASSIGN_OR_RETURN(const std::string cubin, CompileWithNvrtc(nvrtc, kKernel, capability));
    code.push_back(Format("{} of sm_{} code", HumanBytes(cubin.size()), capability));
  }
  return Format("NVRTC {}.{} compiled a kernel to {}", major, minor, Join(code));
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
  return Format("a fresh process loaded {}", loaded->l_name);
}

}  // namespace

StatusOr<std::string> CompileWithNvrtc(void* nvrtc, const char* source, uint32_t capability) {
  void* program = nullptr;
  RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcCreateProgram", &program, source, "probe.cu", 0,
                            static_cast<void*>(nullptr), static_cast<void*>(nullptr)));
  const std::string option = Format("--gpu-architecture=sm_{}", capability);
  const char* options = option.c_str();
  size_t size = 0;
  if (const Status compiled = CallNvrtc(nvrtc, "nvrtcCompileProgram", program, 1, &options);
      !compiled.ok()) {
    RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetProgramLogSize", program, &size));
    std::string log(size + 1, '\0');
    RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetProgramLog", program, log.data()));
    return WithReason(
        Refused("it loads, but cannot compile for sm_{}: {}", capability, Trim(log.c_str())),
        v1::Check::NVRTC_CANNOT_COMPILE);
  }
  RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetCUBINSize", program, &size));
  if (size == 0) return Refused("it produced no code for sm_{}", capability);
  std::string cubin(size, '\0');
  RETURN_IF_ERROR(CallNvrtc(nvrtc, "nvrtcGetCUBIN", program, cubin.data()));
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
