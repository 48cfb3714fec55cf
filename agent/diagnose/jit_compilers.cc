// Finds the packages that compile while they run, what each needs, and the toolkit that they pick.
// Triton brings its own assembler and needs no toolkit, so its faults are found here too.
#include "agent/diagnose/package_names.h"
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/releases.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using Compiler = facts::Workload::Compiler;

// Adds the headers of CUDA's libraries that an #include of `included` needs.
void AddLibraryHeaders(const std::string& included, Strings& headers) {
  if (included == "ATen/cuda/CUDAContext.h") {
    for (const char* header : {"cusparse.h", "cublas_v2.h", "cublasLt.h", "cusolverDn.h"})
      AddOnce(headers, header);
  }
  const Component* component = ComponentWithHeader(included);
  if (component == nullptr || component->tied_to_compiler) return;
  // Only well-known names count: cuBLAS's pattern would also match a package's own cublas_utils.h.
  if (included == component->headers.front() || included == "cublasLt.h" ||
      included == "curand_kernel.h")
    AddOnce(headers, included);
}

// The headers of CUDA's libraries that the sources below `folder` include.
Strings LibraryHeadersIn(const std::string& folder) {
  constexpr std::string_view kInclude = "#include";
  constexpr size_t kMaxDirectiveLength = 80;
  Strings headers;
  const auto scan = [&](const std::string&, std::string_view text) {
    for (size_t at = text.find(kInclude); at != std::string::npos;
         at = text.find(kInclude, at + 1)) {
      const Strings words = Split(text.substr(at, kMaxDirectiveLength), " <>\"\r\n");
      if (words.size() >= 2) AddLibraryHeaders(words[1], headers);
    }
  };
  ForEachSource(folder, {".cu", ".cuh", ".h", ".cpp"}, scan);
  return headers;
}

Compiler& AddCompiler(SubjectContext& context, const std::string& package, const char* when,
                      bool essential, const Strings& headers) {
  Compiler& compiler = *context.workload.add_compilers();
  compiler.set_package(package);
  compiler.set_when(when);
  compiler.set_essential(essential);
  compiler.mutable_headers()->Assign(headers.begin(), headers.end());
  return compiler;
}

void AddFlashInfer(SubjectContext& context, const Distribution& flashinfer) {
  const PythonEnvironment& python = context.python;
  context.workload.set_flashinfer_version(flashinfer.version);
  if (!context.Variable("FLASHINFER_DISABLE_JIT").empty()) return;
  // vLLM uses FlashInfer by default only on Blackwell. With flashinfer-jit-cache installed, the
  // usual modules are built already.
  const bool blackwell =
      Any(context.machine.capabilities(), [](uint32_t gpu) { return gpu >= kFirstBlackwell; });
  const bool is_used = context.workload.server() != "vllm" || blackwell;
  const Strings headers = {"curand.h", "curand_kernel.h", "curand_philox4x32_x.h"};
  Compiler& compiler =
      AddCompiler(context, flashinfer.Label(), "at the first sampled request",
                  is_used && python.Find("flashinfer-jit-cache") == nullptr, headers);
  for (const std::string& header : LibraryHeadersIn(python.PackageFolder("flashinfer"))) {
    if (!Contains(headers, header) && !header.starts_with("nvtx") &&
        !StrContains(header, "profiler") && header != "nvml.h")
      compiler.add_rarer_headers(header);
  }
  compiler.set_needs_ninja(true);
  compiler.set_nvcc_variable("FLASHINFER_NVCC");
  // FlashInfer skips its check of the toolkit for an entry with a suffix, such as 12.0a.
  const std::string list = context.Variable("FLASHINFER_CUDA_ARCH_LIST");
  compiler.set_asks_family_target(ReleaseOfPackage(flashinfer.version) >= Version::Of("0.6.7") &&
                                  !StrContains(list, "12.0a"));
}

// Finds the compilers that come under several projects' names, or inside a server, by their
// folders.
void AddShippedCompiler(SubjectContext& context, const Distribution& package) {
  const auto has_folder = [&](std::string_view folder) {
    return Any(package.files, [&](auto& file) { return file.path.starts_with(folder); });
  };
  if (package.name == "deep-gemm" || has_folder("deep_gemm/")) {
    AddCompiler(context, package.Label(), "for each new matrix shape", true, {});
  } else if (package.name == "vllm" && has_folder("vllm/third_party/deep_gemm/")) {
    AddCompiler(context, package.Label(), "for each new matrix shape, with its own DeepGEMM", true,
                {});
  } else if (package.name == "sglang" &&
             (has_folder("sglang/jit_kernel/") || has_folder("sglang/kernels/jit/"))) {
    AddCompiler(context, package.Label(), "when it first uses one of its own kernels", true, {})
        .set_needs_ninja(true);
  }
}

// Finds any other package that ships CUDA sources and has torch.utils.cpp_extension build them.
void AddTorchExtensions(SubjectContext& context) {
  if (context.python.Find("torch") == nullptr) return;
  for (const Distribution& one : context.python.distributions) {
    const auto source = std::find_if(one.files.begin(), one.files.end(), [](auto& file) {
      return file.path.ends_with(".cu") && !StrContains(file.path, "test");
    });
    if (source == one.files.end() || one.name == "torch" || one.name.starts_with("flashinfer") ||
        one.name.starts_with("nvidia-") || context.builds[&one].links_torch)
      continue;
    const std::string folder = TopPackageOf(one.site + "/" + source->path);
    bool loads = false;
    bool at_import = false;
    ForEachSource(folder, {".py"}, [&](const std::string& name, const std::string& text) {
      const bool calls = StrContains(text, "cpp_extension") &&
                         (StrContains(text, "load(") || StrContains(text, "load_inline("));
      loads |= calls;
      at_import |= calls && name == "__init__.py";
    });
    const bool is_known = Any(context.workload.compilers(),
                              [&](auto& known) { return known.package() == one.Label(); });
    if (!loads || is_known) continue;
    Compiler& compiler = AddCompiler(context, one.Label(), "when it builds its torch extensions",
                                     at_import, LibraryHeadersIn(folder));
    compiler.set_needs_ninja(true);
    compiler.set_nvcc_variable("PYTORCH_NVCC");
    compiler.set_extends_torch(true);
    compiler.set_refuses_other_major(one.name == "deepspeed");
  }
}

// Works out which toolkit the packages would use, by torch's and FlashInfer's rule: CUDA_HOME, then
// CUDA_PATH, then the nvcc on PATH, then /usr/local/cuda. Each step below overrides the one before.
void PickToolkit(SubjectContext& context) {
  const Settings& environment = context.subject.environment();
  facts::Workload& workload = context.workload;
  workload.set_toolkit("/usr/local/cuda");
  workload.set_toolkit_rule(
      "CUDA_HOME is not set and no nvcc is on PATH, so it takes /usr/local/cuda");
  if (const auto nvcc = FindProgram("nvcc", context.Variable("PATH")); nvcc.ok()) {
    workload.set_toolkit(Parent(Parent(*nvcc)) == "/" ? "/usr" : Parent(Parent(*nvcc)));
    workload.set_toolkit_rule(Format("CUDA_HOME is not set, and {} is the first nvcc on {}", *nvcc,
                                     NameAndOrigin(environment, "PATH")));
  }
  for (const char* variable : {"CUDA_PATH", "CUDA_HOME"}) {
    if (context.Variable(variable).empty()) continue;
    workload.set_toolkit(context.Variable(variable));
    workload.set_toolkit_is_named(true);
    workload.set_toolkit_rule(NameAndOrigin(environment, variable) + " names it");
  }
  for (const std::string& site : context.python.location.sites) {
    for (const std::string& nvcc : Glob(site + "/nvidia/cu[0-9]*/bin/nvcc"))
      workload.add_wheel_toolkits(Parent(Parent(nvcc)));
  }
  workload.set_ninja_on_path(FindProgram("ninja", context.Variable("PATH")).ok());
  workload.set_ninja_beside_python(
      FindProgram("ninja", context.python.location.prefix + "/bin").value_or(""));
}

// The ptxas of an installed toolkit that knows `gpu`, or "".
std::string FindPtxasFor(uint32_t gpu, const facts::Machine& machine) {
  std::string found;
  for (const std::string& toolkit : machine.toolkits()) {
    const Version release = Version::Of(ReleaseInProgram(toolkit + "/bin/ptxas"));
    if (release.size() > 0 && CompilesFor(release, gpu)) found = toolkit + "/bin/ptxas";
  }
  return found;
}

void CheckTritonPtxas(SubjectContext& context, const Distribution& triton, uint32_t gpu,
                      Severity severity) {
  std::string ptxas = context.python.PackageFolder("triton") + "/backends/nvidia/bin/ptxas";
  const char* variable = "TRITON_PTXAS_PATH";
  // Newer releases have a second ptxas for Blackwell, with a variable of its own.
  if (gpu >= kFirstBlackwell && Exists(ptxas + "-blackwell")) {
    ptxas += "-blackwell";
    variable = "TRITON_PTXAS_BLACKWELL_PATH";
  }
  const bool is_overridden = Exists(context.Variable(variable));
  if (is_overridden) ptxas = context.Variable(variable);
  const Version release = Version::Of(ReleaseInProgram(ptxas));
  if (release.size() == 0 || CompilesFor(release, gpu)) return;
  const std::string better = FindPtxasFor(gpu, context.machine);
  context.findings.Add(
      severity, FindingId::kToolkitArch, ptxas,
      Format("{} uses ptxas {}, which does not know SM {}", triton.Label(), release.Text(2),
             CapabilityText(gpu)),
      is_overridden ? NameAndOrigin(context.subject.environment(), variable) + " names it."
                    : "Triton brings its own ptxas, and ignores CUDA_HOME.",
      better.empty()
          ? Format("Upgrade Triton, or install CUDA {} or later and set {} to its ptxas.",
                   FirstToolkitFor(gpu).Text(2), variable)
          : Format("Set {}={}, which knows it.", variable, better));
}

// Triton needs a ptxas that knows the GPUs, a C compiler, and Python's headers.
void CheckTriton(SubjectContext& context, const Distribution& triton) {
  const PythonEnvironment& python = context.python;
  // If Triton is only there as a dependency of torch, it runs only under torch.compile.
  const Distribution* torch = python.Find("torch");
  const bool is_named =
      !context.steps.empty() && Contains(context.steps[0].step->names(), "triton");
  const bool is_used = is_named || !context.workload.server().empty() || torch == nullptr ||
                       !torch->Requires(triton.name);
  const Severity severity = ErrorIf(is_used);
  for (const uint32_t gpu : context.machine.capabilities())
    CheckTritonPtxas(context, triton, gpu, severity);
  const std::string when = Format("{} compiles a small C module before its first kernel{}.",
                                  triton.Label(), is_used ? "" : ", as under torch.compile");
  const std::string path = context.Variable("PATH");
  if (context.Variable("CC").empty() && !FindProgram("gcc", path).ok() &&
      !FindProgram("clang", path).ok()) {
    context.findings.Add(severity, FindingId::kToolkitHost, "gcc", "Triton finds no C compiler",
                         when, InstallCommand({"gcc"}, context.machine));
  }
  const auto interpreter = RealPath(python.location.interpreter);
  const std::string base = interpreter ? Parent(Parent(*interpreter)) : python.location.prefix;
  const std::string header = Format("{}/include/python{}/Python.h", base, python.location.version);
  Strings folders =
      Split(context.Variable("CPATH") + ":" + context.Variable("C_INCLUDE_PATH"), ":");
  folders.push_back(Parent(header));
  if (!interpreter ||
      Any(folders, [](const std::string& folder) { return Exists(folder + "/Python.h"); }))
    return;
  const std::string version = python.location.version;
  context.findings.Add(
      severity, FindingId::kHeaderMissing, header,
      Format("Python.h is missing, and {} needs it", triton.Label()), when,
      base == "/usr"
          ? InstallCommand({PackageFor(Format("python{}-dev", version),
                                       Format("python{}-devel", version), context.machine)},
                           context.machine)
          : Format("Install the headers of the Python in {}.", base));
}

}  // namespace

void FindJitCompilers(SubjectContext& context) {
  const PythonEnvironment& python = context.python;
  if (!context.subject.elves().empty()) return;
  PickToolkit(context);
  for (const char* server : {"vllm", "sglang"}) {
    if (python.Find(server) != nullptr) context.workload.set_server(server);
  }
  for (const Distribution& one : python.distributions) {
    if (one.name == "flashinfer-python" || one.name == "flashinfer") AddFlashInfer(context, one);
    AddShippedCompiler(context, one);
    if (one.name == "triton" || one.name == "pytorch-triton") CheckTriton(context, one);
  }
  AddTorchExtensions(context);
}

}  // namespace gpuform::agent
