#include "agent/diagnose/compile_probes.h"

#include "common/components.h"
#include "common/format.h"

namespace gpuform::agent {
namespace {

// It needs crt, CCCL, the runtime and the driver's link stub, as a framework's kernel does.
constexpr char kFrameworkKernel[] = R"(
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
__global__ void scale(__half* x) { x[threadIdx.x] = __hmul(x[threadIdx.x], x[0]); }
int main() {
  scale<<<1, 32>>>(nullptr);
  return cuInit(0) + cudaDeviceSynchronize();
}
)";

// The headers of a library with device code prove nothing until a kernel uses them.
constexpr char kCurandKernel[] = R"(
#ifdef __CUDACC__
#include <curand_kernel.h>
__global__ void sample(float* out) {
  curandStatePhilox4_32_10_t state;
  curand_init(1, threadIdx.x, 0, &state);
  out[threadIdx.x] = curand_uniform(&state);
}
#endif
)";

constexpr char kPlainKernel[] = R"(
#ifdef __CUDACC__
__global__ void fill(float* out) { out[threadIdx.x] = 1; }
#endif
)";

// These are linked and never run. HAS_VERSION is defined before them.
constexpr char kCudnnProgram[] = R"(
#include <cudnn.h>
HAS_VERSION(CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL);
int main() {
  cudnnHandle_t handle;
  return cudnnCreate(&handle);
}
)";

constexpr char kNcclProgram[] = R"(
#include <nccl.h>
HAS_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
int main() {
  ncclUniqueId id;
  return ncclGetUniqueId(&id);
}
)";

constexpr CompileFault kNoHostCompiler = {
    CompileFault::Kind::kNoHostCompiler, FindingId::kToolkitHost, "cannot be compiled without g++",
    "Install g++ on the node (gcc-c++ on RHEL), then apply again."};
constexpr CompileFault kGccTooNew = {
    CompileFault::Kind::kGccTooNew, FindingId::kToolkitHost, "does not accept this node's gcc",
    "Use a newer toolkit. Leave the node's default gcc alone: the driver's kernel module is built "
    "with it."};
constexpr CompileFault kGlibcTooNew = {
    CompileFault::Kind::kGlibcTooNew, FindingId::kToolkitHost,
    "does not work with this node's glibc",
    "glibc 2.41 needs CUDA 13.0 or later, and glibc 2.42 needs CUDA 13.2 or later."};
constexpr CompileFault kNoTarget = {CompileFault::Kind::kNoTarget, FindingId::kToolkitArch,
                                    "cannot compile for this node's GPUs",
                                    "Use a toolkit that supports them."};

Strings LinkFlags(const std::string& libraries, KernelLinking linking) {
  if (linking == KernelLinking::kLikeAFramework)
    return {"-L" + libraries, "-L" + libraries + "/stubs", "-lcudart", "-lcuda"};
  // Without -lcuda, the kernel's call to cuInit stays unresolved.
  const std::string allow_unresolved = "-Xlinker=--unresolved-symbols=ignore-all";
  if (linking == KernelLinking::kRuntimeOnly) return {"-L" + libraries, allow_unresolved};
  return {allow_unresolved};
}

}  // namespace

probe::Compile KernelCompileRequest(const std::string& root, const std::string& library_folder,
                                    KernelLinking linking, const Strings& headers) {
  probe::Compile compile;
  compile.set_toolkit(root);
  compile.set_has_nvcc(true);
  std::string source = kFrameworkKernel;
  for (const std::string& header : headers) source += Format("#include <{}>\n", header);
  compile.set_source(source);
  for (const std::string& flag : LinkFlags(root + "/" + library_folder, linking))
    compile.add_link_flags(flag);
  return compile;
}

probe::Compile HeaderCompileRequest(const std::string& root, const std::string& include_folder,
                                    bool has_nvcc, const std::string& header) {
  probe::Compile compile;
  compile.set_toolkit(root);
  compile.set_include_folder(include_folder);
  compile.set_has_nvcc(has_nvcc);
  // Some of cuRAND's headers compile only after curand_kernel.h, so the kernel comes first.
  const Component* component = ComponentWithHeader(header);
  const bool is_curand = component != nullptr && component->name == "curand";
  compile.set_source(Format("{}#include <{}>\nint main() {{}}\n",
                            is_curand ? kCurandKernel : kPlainKernel, header));
  return compile;
}

probe::Compile AddOnCompileRequest(const std::string& root, const std::string& include_folder,
                                   const std::string& library_folder, const std::string& library,
                                   const std::string& add_on, const std::string& version) {
  probe::Compile compile;
  compile.set_toolkit(root);
  compile.set_include_folder(include_folder);
  const Version number = Version::Of(version);
  compile.set_source(
      Format("#define HAS_VERSION(x, y, z) static_assert(x == {} && y == {} && z == {}, "
             "\"the headers are not those of {} {}\")\n{}",
             number[0], number[1], number[2], add_on, number.Text(3),
             add_on == "cudnn" ? kCudnnProgram : kNcclProgram));
  const std::string libraries = root + "/" + library_folder;
  compile.add_link_flags("-L" + libraries);
  compile.add_link_flags("-Wl,-rpath-link," + libraries);
  compile.add_link_flags("-l:" + library);
  return compile;
}

const CompileFault* FindCompileFault(v1::Check::Reason reason, std::string_view evidence) {
  if (reason == v1::Check::NO_HOST_COMPILER) return &kNoHostCompiler;
  if (reason == v1::Check::NO_TARGET) return &kNoTarget;
  // The #error in NVIDIA's crt/host_config.h.
  if (StrContains(evidence, "unsupported GNU version")) return &kGccTooNew;
  // nvcc's complaint where crt/math_functions.h and a newer glibc declare the same function.
  if (StrContains(evidence, "exception specification is incompatible")) return &kGlibcTooNew;
  return nullptr;
}

}  // namespace gpuform::agent
