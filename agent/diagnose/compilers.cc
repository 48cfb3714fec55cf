// Finds the packages that compile while they run, what each needs, and the toolkit that they pick.
// Triton brings its own compiler, so its faults are judged here.
#include "agent/diagnose/examination.h"
#include "agent/diagnose/package_names.h"
#include "agent/inspect/releases.h"
#include "common/cuda_releases.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using Compiler = facts::Workload::Compiler;

// The headers of CUDA's libraries that the sources below `folder` include.
Strings HeadersIn(const std::string& folder) {
  Strings headers;
  ForEachSource(
      folder, {".cu", ".cuh", ".h", ".cpp"}, [&](const std::string&, const std::string& text) {
        for (size_t at = 0; (at = text.find("#include", at)) != std::string::npos; at += 8) {
          const Strings words = Split(std::string_view(text).substr(at, 80), " <>\"\r\n");
          const Component* component = words.size() < 2 ? nullptr : ComponentWithHeader(words[1]);
          // Its pattern would also match the package's own cublas_utils.h.
          if (component != nullptr && !component->tied_to_compiler &&
              (words[1] == component->headers.front() || words[1] == "cublasLt.h" ||
               words[1] == "curand_kernel.h")) {
            AddOnce(headers, words[1]);
          }
          if (words.size() < 2 || words[1] != "ATen/cuda/CUDAContext.h") continue;
          for (const char* header : {"cusparse.h", "cublas_v2.h", "cublasLt.h", "cusolverDn.h"})
            AddOnce(headers, header);
        }
      });
  return headers;
}

Compiler& Add(Examination& exam, const std::string& package, const char* when, bool essential,
              const Strings& headers) {
  Compiler& compiler = *exam.workload.add_compilers();
  compiler.set_package(package);
  compiler.set_when(when);
  compiler.set_essential(essential);
  compiler.mutable_headers()->Assign(headers.begin(), headers.end());
  return compiler;
}

void AddFlashInfer(Examination& exam, const Distribution& flashinfer) {
  const PythonEnvironment& python = exam.python;
  exam.workload.set_flashinfer_version(flashinfer.version);
  if (!exam.Variable("FLASHINFER_DISABLE_JIT").empty()) return;
  // vLLM turns to it by default only on Blackwell, and its jit-cache has the usual modules built.
  const bool blackwell =
      Any(exam.machine.capabilities(), [](uint32_t gpu) { return gpu >= kFirstBlackwell; });
  const bool used = exam.workload.server() != "vllm" || blackwell;
  const Strings headers = {"curand.h", "curand_kernel.h", "curand_philox4x32_x.h"};
  Compiler& compiler = Add(exam, flashinfer.Label(), "at the first sampled request",
                           used && python.Find("flashinfer-jit-cache") == nullptr, headers);
  for (const std::string& header : HeadersIn(python.PackageFolder("flashinfer"))) {
    if (!Contains(headers, header) && !header.starts_with("nvtx") &&
        !StrContains(header, "profiler") && header != "nvml.h")
      compiler.add_rarer_headers(header);
  }
  compiler.set_needs_ninja(true);
  compiler.set_nvcc_variable("FLASHINFER_NVCC");
  // An entry with a suffix skips its check.
  const std::string list = exam.Variable("FLASHINFER_CUDA_ARCH_LIST");
  compiler.set_asks_family_target(ReleaseOfPackage(flashinfer.version) >= Version::Of("0.6.7") &&
                                  !StrContains(list, "12.0a"));
}

// Any other package that ships CUDA sources and hands them to torch.
void AddTorchExtensions(Examination& exam) {
  for (const Distribution& one : exam.python.distributions) {
    const auto source = std::find_if(one.files.begin(), one.files.end(), [](auto& file) {
      return file.path.ends_with(".cu") && !StrContains(file.path, "test");
    });
    if (source == one.files.end() || one.name == "torch" || one.name.starts_with("flashinfer") ||
        one.name.starts_with("nvidia-") || exam.builds[&one].links_torch)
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
    if (!loads) continue;
    Compiler& compiler =
        Add(exam, one.Label(), "when it builds its torch extensions", at_import, HeadersIn(folder));
    compiler.set_needs_ninja(true);
    compiler.set_nvcc_variable("PYTORCH_NVCC");
  }
}

void PickToolkit(Examination& exam) {
  const Settings& environment = exam.subject.environment();
  facts::Workload& workload = exam.workload;
  workload.set_toolkit("/usr/local/cuda");
  workload.set_toolkit_rule(
      "CUDA_HOME is not set and no nvcc is on PATH, so it takes /usr/local/cuda");
  if (const auto nvcc = FindProgram("nvcc", exam.Variable("PATH")); nvcc.ok()) {
    workload.set_toolkit(Parent(Parent(*nvcc)) == "/" ? "/usr" : Parent(Parent(*nvcc)));
    workload.set_toolkit_rule(Format("CUDA_HOME is not set, and {} is the first nvcc on {}", *nvcc,
                                     NameAndOrigin(environment, "PATH")));
  }
  for (const char* variable : {"CUDA_PATH", "CUDA_HOME"}) {
    if (exam.Variable(variable).empty()) continue;
    workload.set_toolkit(exam.Variable(variable));
    workload.set_toolkit_rule(NameAndOrigin(environment, variable) + " names it");
  }
  for (const std::string& site : exam.python.location.sites) {
    for (const std::string& nvcc : Glob(site + "/nvidia/cu[0-9]*/bin/nvcc"))
      workload.add_wheel_toolkits(Parent(Parent(nvcc)));
  }
  workload.set_ninja_on_path(FindProgram("ninja", exam.Variable("PATH")).ok());
  workload.set_ninja_beside_python(
      FindProgram("ninja", exam.python.location.prefix + "/bin").value_or(""));
}

void CheckTritonsAssembler(Examination& exam, const Distribution& triton, Severity severity) {
  const std::string own = exam.python.PackageFolder("triton") + "/backends/nvidia/bin/ptxas";
  for (const uint32_t gpu : exam.machine.capabilities()) {
    const bool second = gpu >= kFirstBlackwell && Exists(own + "-blackwell");
    const char* variable = second ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH";
    const bool overridden = Exists(exam.Variable(variable));
    const std::string ptxas = overridden ? exam.Variable(variable)
                              : second   ? own + "-blackwell"
                                         : own;
    const Version release = Version::Of(ReleaseInProgram(ptxas));
    if (release.size() == 0 || CompilesFor(release, gpu)) continue;
    std::string better;
    for (const std::string& toolkit : exam.machine.toolkits()) {
      const Version other = Version::Of(ReleaseInProgram(toolkit + "/bin/ptxas"));
      if (other.size() > 0 && CompilesFor(other, gpu)) better = toolkit + "/bin/ptxas";
    }
    exam.notes.Add(
        severity, "toolkit.arch", ptxas,
        Format("{} uses ptxas {}, which does not know SM {}", triton.Label(), release.Text(2),
               CapabilityText(gpu)),
        overridden ? NameAndOrigin(exam.subject.environment(), variable) + " names it."
                   : "Triton brings its own ptxas, and ignores CUDA_HOME.",
        better.empty()
            ? Format("Upgrade Triton, or install CUDA {} or later and set {} to its ptxas.",
                     FirstToolkitFor(gpu).Text(2), variable)
            : Format("Set {}={}, which knows it.", variable, better));
  }
}

void CheckTriton(Examination& exam, const Distribution& triton) {
  const PythonEnvironment& python = exam.python;
  // As a mere dependency of torch, it runs only under torch.compile.
  const Distribution* torch = python.Find("torch");
  const bool used =
      !exam.workload.server().empty() || torch == nullptr || !torch->Requires(triton.name);
  const Severity severity = used ? kError : kWarning;
  CheckTritonsAssembler(exam, triton, severity);
  const std::string when = Format("{} compiles a small C module before its first kernel{}.",
                                  triton.Label(), used ? "" : ", as under torch.compile");
  const std::string path = exam.Variable("PATH");
  if (exam.Variable("CC").empty() && !FindProgram("gcc", path).ok() &&
      !FindProgram("clang", path).ok()) {
    exam.notes.Add(severity, "toolkit.host", "gcc", "Triton finds no C compiler", when,
                   InstallCommand({"gcc"}, exam.machine));
  }
  const auto interpreter = RealPath(python.location.interpreter);
  const std::string base = interpreter ? Parent(Parent(*interpreter)) : python.location.prefix;
  const std::string header = Format("{}/include/python{}/Python.h", base, python.location.version);
  Strings folders = Split(exam.Variable("CPATH") + ":" + exam.Variable("C_INCLUDE_PATH"), ":");
  folders.push_back(Parent(header));
  if (!interpreter ||
      Any(folders, [](const std::string& folder) { return Exists(folder + "/Python.h"); }))
    return;
  const std::string version = python.location.version;
  exam.notes.Add(severity, "header.missing", header,
                 Format("Python.h is missing, and {} needs it", triton.Label()), when,
                 base == "/usr"
                     ? InstallCommand({PackageFor(Format("python{}-dev", version),
                                                  Format("python{}-devel", version), exam.machine)},
                                      exam.machine)
                     : Format("Install the headers of the Python in {}.", base));
}

}  // namespace

void FindCompilers(Examination& exam) {
  const PythonEnvironment& python = exam.python;
  if (!exam.subject.elves().empty()) return;
  PickToolkit(exam);
  for (const char* server : {"vllm", "sglang"}) {
    if (python.Find(server) != nullptr) exam.workload.set_server(server);
  }
  for (const Distribution& one : python.distributions) {
    if (one.name == "flashinfer-python" || one.name == "flashinfer") AddFlashInfer(exam, one);
    if (one.name == "deep-gemm") Add(exam, one.Label(), "for each new matrix shape", true, {});
    if (one.name == "triton" || one.name == "pytorch-triton") CheckTriton(exam, one);
  }
  AddTorchExtensions(exam);
}

}  // namespace gpuform::agent
