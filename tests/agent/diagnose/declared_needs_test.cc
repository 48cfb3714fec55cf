// What packages declare and ship: their requirements, conda's records, their compilers and caches.
#include "agent/inspect/jit_caches.h"
#include "common/python_requirement.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

class DoctorDeclarations : public ::testing::Test {
 protected:
  v1::Report Read(uint32_t gpu = 0) {
    return host_.Doctor({.python = "/opt/env", .gpu_arch = gpu, .is_static = true});
  }
  void Require(const std::string& info, const std::string& line) const {
    const std::string path = env_.Site(info + ".dist-info/METADATA");
    host_.Write(path, host_.Read(path) + "Requires-Dist: " + line + "\n");
  }
  void Cudnn(const std::string& version) const {
    host_.Library(env_.Site("nvidia/cudnn/lib/libcudnn.so.9"));
    env_.Record("nvidia-cudnn-cu12", version, "nvidia/cudnn");
  }
  void CondaRecord(const std::string& name, const std::string& version, const std::string& file,
                   const std::string& depends = "") const {
    host_.Remove("/opt/env/pyvenv.cfg");
    host_.Link("/opt/env/bin/python3.11", "../../../usr/bin/python3.11");
    host_.Remove(Format("/opt/env/conda-meta/{}-*", name));
    host_.Write(Format("/opt/env/conda-meta/{}-{}-0.json", name, version),
                Format(R"({{"name": "{}", "version": "{}", "files": ["{}"], "depends": [{}]}})",
                       name, version, file, depends));
  }
  v1::Report ReadConda() {
    return host_.Doctor({.python = "/opt/env/lib/python3.11/site-packages", .is_static = true});
  }

  FakeHost host_;
  const FakeVenv env_{host_};
};

TEST(Requirement, MarkersAreEvaluatedForThisMachine) {
  for (const auto& [marker, holds] : std::initializer_list<std::pair<const char*, bool>>{
           {"python_version < '3.9'", false},
           {"python_version>=\"3.10\" and sys_platform=='linux'", true},
           {"(sys_platform == 'win32' or os_name != 'nt') and extra == 'With_Cuda'", true},
           {"platform_machine not in 'x86_64 aarch64'", false},
           {"platform_release > '5'", false},
           {"((((", false}}) {
    EXPECT_EQ(Requirement::FromMetadata(Format("a; {}", marker)).AppliesTo("3.11"), holds)
        << marker;
  }
}

TEST(Requirement, VersionsAreComparedAsPipAndCondaDo) {
  const auto wheel =
      Requirement::FromMetadata("Cuda_Toolkit[cuBLAS, nvrtc] (>=9.8, <10); extra == 'gpu'");
  EXPECT_EQ(Format("{} {} {} {}", wheel.name, Join(wheel.extras), wheel.specifier, wheel.extra),
            "cuda-toolkit cublas, nvrtc >=9.8,<10 gpu");
  EXPECT_TRUE(wheel.IsMetBy("9.10.2.21") && !wheel.IsMetBy("9.5.1") && !wheel.IsMetBy("10.0"));
  EXPECT_TRUE(wheel.NeedsNewerThan("9.5.1") && !wheel.NeedsNewerThan("10.0"));
  EXPECT_TRUE(Requirement::FromMetadata("torch==2.9.1+cu130").IsMetBy("2.9.1"));
  EXPECT_TRUE(Requirement::FromMetadata("tool @ https://example.com/a.whl").IsMetBy("1"));
  const auto conda = Requirement::FromConda("python 3.11.*|>=3.13,<3.14.0a0 *_cpython");
  EXPECT_TRUE(conda.IsMetBy("3.11.9") && conda.IsMetBy("3.13.1") && !conda.IsMetBy("3.12.0"));
}

TEST_F(DoctorDeclarations, ACudaLibraryBelowWhatAnExtraAsksIsAnError) {
  env_.Package("jax-cuda12-plugin", "0.6.2");
  Require("jax_cuda12_plugin-0.6.2", "nvidia-cudnn-cu12<10.0,>=9.8; extra == \"with-cuda\"");
  Require("jax_cuda12_plugin-0.6.2", "pytest>=8; extra == \"test\"");
  EXPECT_EQ(Ids(Read()), "");
  // A tool is no library, and an extra may want a newer one for a feature of its own.
  env_.Write("nvidia/cu13/bin/nvcc");
  env_.Record("nvidia-cuda-nvcc", "13.0.88", "nvidia/cu13");
  Require("jax_cuda12_plugin-0.6.2", "nvidia-cuda-nvcc>=13.2; extra == \"ptx\"");
  env_.Package("nvmath-python", "1.1.0");
  Require("nvmath_python-1.1.0", "nvidia-cudnn-cu12>=9.20; extra == \"distributed\"");
  Cudnn("9.10.2.21");
  EXPECT_EQ(Ids(Read()), "");
  Cudnn("9.5.1.17");
  EXPECT_EQ(Errors(Read()), "python.companion");
  EXPECT_TRUE(Says(Read(), "python.companion", {"jax-cuda12-plugin 0.6.2", "9.5.1.17", ">=9.8"}));

  // The lock has chosen both, so its playbook has overridden the requirement.
  host_.locked_packages["/opt/env"] = {"jax-cuda12-plugin 0.6.2", "nvidia-cudnn-cu12 9.5.1.17"};
  EXPECT_EQ(Ids(Read()), "");
  Cudnn("9.1.0.70");
  EXPECT_EQ(Errors(Read()), "python.companion");
}

TEST_F(DoctorDeclarations, ALibraryForAnotherCudaWithTheSameSoname) {
  env_.Package("tool", "1.0");
  Require("tool-1.0", "nvidia-cudnn-cu13>=9.3; extra == \"cu13\"");
  EXPECT_EQ(Ids(Read()), "");
  Cudnn("9.10.2.21");
  EXPECT_TRUE(Says(Read(), "python.companion", {"tool 1.0", "nvidia-cudnn-cu12 9.10.2.21"}));
  EXPECT_EQ(Errors(Read()), "");
  Require("tool-1.0", "nvidia-cudnn-cu12>=9.3; extra == \"cu12\"");
  EXPECT_EQ(Ids(Read()), "");
}

TEST_F(DoctorDeclarations, OtherRequirementsAreWarnings) {
  env_.Package("tool", "1.0");
  for (const char* line : {"nvidia-cudnn-cu12==9.10.2.21", "one", "two"}) Require("tool-1.0", line);
  Cudnn("9.16.0.29");
  const v1::Report report = Read();
  EXPECT_EQ(Ids(report), "python.companion python.companion");
  EXPECT_EQ(Errors(report), "");
  EXPECT_TRUE(Says(report, "python.companion", {"tool 1.0 lacks one, two"}));
}

TEST_F(DoctorDeclarations, CudnnNeedsItsParts) {
  const std::string cudnn =
      host_.Library("/usr/lib/libcudnn.so.9", {.source = "void cudnnCreate() {}"});
  for (const char* part : {"graph", "ops", "cnn"})
    host_.Library(Format("/usr/lib/libcudnn_{}.so.9", part));
  env_.Module("net", {.needs = {cudnn}});
  EXPECT_EQ(Ids(Read()), "");
  host_.Remove("/usr/lib/libcudnn_ops.so.9");
  EXPECT_EQ(Errors(Read()), "loader.missing");
}

TEST_F(DoctorDeclarations, AWheelsCudnnTakesTheEngineThatItLacksFromTheHost) {
  const std::string folder = env_.Site("nvidia/cudnn/lib");
  const std::string cudnn = host_.Library(folder + "/libcudnn.so.9", {.rpath = "$ORIGIN"});
  host_.Library(folder + "/libcudnn_graph.so.9",
                {.source = R"(const char* name = "libcudnn_engines_tensor_ir.so.9";)"});
  env_.Record("nvidia-cudnn-cu13", "9.20.0.48", "nvidia/cudnn");
  env_.Module("net", {.needs = {cudnn}, .rpath = folder});
  EXPECT_EQ(Ids(Read()), "");
  const std::string engine = "/usr/lib/libcudnn_engines_tensor_ir.so.9";
  host_.Library(engine);
  EXPECT_EQ(Errors(Read()), "loader.mixed");
  // One that does not load is passed over.
  host_.Library(engine, {.source = "void cudnnLater(); void* use = cudnnLater;"});
  EXPECT_EQ(Ids(Read()), "");
}

TEST_F(DoctorDeclarations, CondaNamesThePackageThatDroppedASymbol) {
  const std::string mkl = "/opt/env/lib/libmkl_intel_lp64.so.2";
  host_.Library(mkl, {.source = "void iJIT_NotifyEvent() {} void iJIT_GetNewMethodID() {}"});
  CondaRecord("mkl", "2024.0.0", "lib/libmkl_intel_lp64.so.2");
  host_.Library(env_.Site("torch/lib/libtorch_cpu.so"),
                {.source = "void iJIT_NotifyEvent(), iJIT_GetNewMethodID();"
                           "void* use[] = {iJIT_NotifyEvent, iJIT_GetNewMethodID};",
                 .needs = {mkl},
                 .rpath = "/opt/env/lib"});
  env_.Package("torch", "2.2.2");
  EXPECT_EQ(Ids(ReadConda()), "");

  host_.Library(mkl);
  CondaRecord("mkl", "2024.1.0", "lib/libmkl_intel_lp64.so.2");
  EXPECT_EQ(Errors(ReadConda()), "abi.symbol");
  EXPECT_TRUE(Says(ReadConda(), "abi.symbol",
                   {"torch 2.2.2 cannot load with mkl 2024.1.0", "mkl<2024.1", "iJIT_NotifyEvent",
                    "iJIT_GetNewMethodID"}));
}

TEST_F(DoctorDeclarations, ALibraryOfManyPartsIsOneFinding) {
  Strings parts;
  for (const char* part : {"base", "hash", "strings"})
    parts.push_back(host_.Library(Format("/opt/env/lib/libabsl_{}.so.2505", part)));
  host_.Library(env_.Site("torch/lib/libtorch_cpu.so"), {.needs = parts, .rpath = "/opt/env/lib"});
  env_.Package("torch", "2.8.0");
  CondaRecord("libtorch", "2.8.0", "lib/libtorch.so",
              R"("__glibc >=2.17", "libabseil >=20250512")");
  CondaRecord("libabseil", "20250512.1", "lib/libabsl_base.so.2505");
  EXPECT_EQ(Ids(ReadConda()), "");

  host_.Move(parts[0], "/opt/other/lib/libabsl_base.so.2505");
  EXPECT_TRUE(Says(ReadConda(), "loader.unreachable", {"Reinstall libabseil 20250512.1"}));

  host_.Remove("/opt/other");
  host_.Remove("/opt/env/lib/libabsl*");
  host_.Remove("/opt/env/conda-meta/libabseil*");
  EXPECT_EQ(Errors(ReadConda()), "loader.missing");
  EXPECT_TRUE(
      Says(ReadConda(), "loader.missing", {"libabsl_base", "libabsl_hash", "libabsl_strings"}));
  EXPECT_TRUE(Says(ReadConda(), "python.companion", {"libtorch 2.8.0 lacks libabseil"}));
}

TEST_F(DoctorDeclarations, TwoPackagesThatResolveOneSonameDifferently) {
  const LibrarySpec recent = {.source = "void ncclCommRegister() {}"};
  const std::string own = host_.Library(env_.Site("nvidia/nccl/lib/libnccl.so.2"), recent);
  host_.Library(env_.Site("torch/lib/libtorch_cuda.so"),
                {.source = "void ncclCommRegister(); void* use = ncclCommRegister;",
                 .needs = {own},
                 .rpath = Parent(own)});
  env_.Package("torch", "2.3.0");
  env_.Module("cupy_backends/nccl", {.needs = {host_.Library("/usr/lib/libnccl.so.2", recent)}});
  env_.Package("cupy-cuda12x", "13.0.0", "cupy_backends");
  EXPECT_EQ(Ids(Read()), "");

  host_.Library("/usr/lib/libnccl.so.2");
  EXPECT_EQ(Errors(Read()), "");
  EXPECT_TRUE(Says(Read(), "loader.shadowed",
                   {"cupy-cuda12x 13.0.0 breaks torch 2.3.0 if it is imported first",
                    "ncclCommRegister", "Import torch before"}));
}

TEST_F(DoctorDeclarations, TwoWheelsInOneTree) {
  const auto install = [&](const std::string& name) {
    env_.Write("cv2/a.py", name);
    env_.Write("cv2/b.py", name);
    env_.Package(name, "4.0", "cv2");
  };
  install("opencv-python");
  install("opencv-python-headless");
  EXPECT_EQ(Ids(Read()), "python.overlap");
  EXPECT_EQ(Errors(Read()), "");
  env_.Write("cv2/b.py", "opencv-python");
  EXPECT_EQ(Errors(Read()), "python.overlap");
  EXPECT_TRUE(Says(Read(), "python.overlap", {"a mix: 1 file of"}));
}

TEST_F(DoctorDeclarations, ATorchExtensionNeedsTorchsCudaMajor) {
  host_.InstallCompiler("13.0.1");
  host_.WriteProgram("/opt/env/bin/ninja");
  env_.Write("deepspeed/ops/adam.cu", "#include <curand.h>");
  env_.Write("deepspeed/ops/builder.py", "from torch.utils.cpp_extension import load\nload()");
  env_.Package("deepspeed", "0.16.0");
  env_.Torch("2.9.1", "12.4");
  EXPECT_EQ(Ids(Read()), "toolkit.mismatch");
  EXPECT_EQ(Errors(Read()), "toolkit.mismatch");
  EXPECT_TRUE(Says(Read(), "toolkit.mismatch", {"CUDA 13.0, and torch 2.9.1 is for CUDA 12.4"}));
  host_.InstallCompiler("12.8.1");
  EXPECT_EQ(Errors(Read()), "");

  // Transformers ships such sources too, which only a few of its models build.
  host_.InstallCompiler("13.0.1");
  host_.Remove(env_.Site("deepspeed-*"));
  env_.Record("transformers", "4.57.1", "deepspeed");
  EXPECT_EQ(Errors(Read()), "");
}

TEST_F(DoctorDeclarations, CompilersInsideOtherPackagesNeedNvcc) {
  host_.WriteProgram("/opt/env/bin/ninja");
  for (const auto& [name, top, folder] : {std::tuple("sgl-deep-gemm", "deep_gemm", "include"),
                                          {"vllm", "vllm", "third_party/deep_gemm"},
                                          {"sglang", "sglang", "jit_kernel"}}) {
    env_.Write(Format("{}/{}/kernel.cuh", top, folder));
    env_.Package(name, "1.0", top);
    EXPECT_EQ(Errors(Read()), "toolkit.incomplete") << name;
    host_.InstallCompiler("13.0.1");
    EXPECT_EQ(Errors(Read()), "") << name;
    host_.Remove("/usr/local/cuda*");
    host_.Remove(env_.Site("*"));
  }
}

TEST_F(DoctorDeclarations, SglangsCachesAreFoundWhereItMovesThem) {
  host_.InstallCompiler("13.0.1");
  env_.FlashInfer("0.6.7");
  host_.Write("/root/.cache/sglang/.cache/flashinfer/0.6.7/120f/cached_ops/sampling/build.ninja",
              "cuda_home = /usr/local/cuda-12.8\n");
  EXPECT_FALSE(StrContains(Ids(Read()), "cache.stale"));
  env_.Package("sglang", "0.5.23");
  EXPECT_TRUE(Says(Read(), "cache.stale", {"/root/.cache/sglang/.cache/flashinfer"}));
}

TEST_F(DoctorDeclarations, FlashInferNeedsItsCubins) {
  env_.Write("flashinfer/jit/cubin_loader.py", "def ensure_symlink(): pass");
  env_.FlashInfer("0.6.8");
  const auto needs = [&](const std::string& settings) {
    host_.Unit("ExecStart=/opt/env/bin/python -m server\n" + settings);
    Strings subjects;
    const v1::Report report = host_.Doctor({.unit = "server", .gpu_arch = 100, .is_static = true});
    for (const v1::Finding& one : report.findings()) {
      if (one.id() == "service.host") subjects.push_back(one.subject());
    }
    return Join(subjects);
  };
  EXPECT_EQ(needs(""), "");
  EXPECT_EQ(needs("PrivateNetwork=yes"), "flashinfer-cubin");
  env_.Write("flashinfer_cubin/cubins/a.cubin");
  env_.Package("flashinfer-cubin", "0.6.8");
  EXPECT_EQ(needs("PrivateNetwork=yes"), "");
  EXPECT_EQ(needs("ReadOnlyPaths=/opt"), env_.Site("flashinfer_cubin/cubins"));
}

TEST_F(DoctorDeclarations, AWaivedErrorDoesNotStopARestart) {
  env_.Torch("2.10.0");
  env_.SglKernel();
  host_.Unit("ExecStart=/opt/env/bin/python -m server");
  EXPECT_EQ(AnswersOf(host_.Doctor().services(0)), "UNKNOWN NO NO");
  host_.waivers.Add()->set_id("abi.symbol");
  EXPECT_EQ(AnswersOf(host_.Doctor().services(0)), "UNKNOWN YES YES");
}

TEST_F(DoctorDeclarations, AProfilesCudaHomeMattersOnlyToAUnitThatCompiles) {
  env_.Torch();
  host_.Write("/root/.bashrc", "export CUDA_HOME=/usr/local/cuda-13.0\n");
  host_.Unit("Environment=PATH=/opt/env/bin\nExecStart=/opt/env/bin/python -m server");
  EXPECT_EQ(Ids(host_.Doctor()), "");
  env_.FlashInfer();
  EXPECT_TRUE(Says(host_.Doctor(), "service.environment", {"only in a shell profile"}));
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
