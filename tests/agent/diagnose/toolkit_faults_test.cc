// toolkit.* and header.*. The test plays nvcc; tests/e2e/test_doctor_toolkits.py has the real one.
#include "agent/diagnose/faults.h"
#include "agent/host/sandbox.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

class DoctorToolkits : public ::testing::Test {
 protected:
  // CUDA 12.8's runtime with cuRAND's headers, and 13.0's compiler without them.
  DoctorToolkits() {
    const std::string old = host_.InstallRuntime("12.8.1");
    for (const std::string& header : curand_) host_.Write(old + "/include/" + header);
    root_ = host_.InstallCompiler("13.0.1");
  }

  // Each compile whose source has `text` fails with `errors`. The others pass.
  void FailCompiles(const std::string& errors, const std::string& text = "") {
    host_.answer_probe = [=](const probe::Request& request) {
      const bool fails = request.has_compile() && StrContains(request.compile().source(), text);
      return fails ? ProbeResult(v1::Check::FAIL, errors)
                   : ProbeResult(v1::Check::PASS, "it compiled");
    };
  }

  v1::Report OfToolkit(bool is_static = false) {
    return host_.Doctor({.toolkit = root_, .is_static = is_static});
  }
  std::string LinkFlags() const { return Join(host_.probes.at(0).compile().link_flags(), " "); }

  const Strings curand_ = {"curand.h", "curand_kernel.h", "curand_philox4x32_x.h",
                           "curand_poisson.h"};
  FakeHost host_;
  std::string root_;
};

TEST_F(DoctorToolkits, AWholeToolkitIsProvedAsFrameworksUseIt) {
  const v1::Report report = host_.Doctor({.toolkit = root_, .gpu_arch = 120});
  EXPECT_EQ(Ids(report), "");
  EXPECT_EQ(ResultsOf(report, "toolkit.compile"), "PASS");
  ASSERT_EQ(host_.probes.size(), 1);
  EXPECT_THAT(host_.probes[0].compile().capabilities(), ElementsAre(120));
  EXPECT_THAT(LinkFlags(), HasSubstr("/stubs -lcudart -lcuda"));
  EXPECT_EQ(ResultsOf(OfToolkit(/*is_static=*/true), "toolkit.compile"), "SKIPPED");
  EXPECT_THAT(host_.probes, IsEmpty());
}

TEST_F(DoctorToolkits, EachMissingPartIsNamed) {
  struct Case {
    const char* part;
    const char* package;
    bool compiles;
  };
  for (const Case& one : {Case{"/include/crt", "cuda-crt-13-0", false},
                          {"/nvvm/bin/cicc", "libnvvm-13-0", false},
                          {"/lib64/libcudart.so", "cuda-cudart-dev-13-0", true},
                          {"/lib64/stubs", "cuda-driver-dev-13-0", true}}) {
    SCOPED_TRACE(one.part);
    host_.Move(root_ + one.part, "/root/aside");
    FailCompiles("not found", one.compiles ? "no source has this" : "");
    for (const bool is_static : {true, false}) {
      const v1::Report report = OfToolkit(is_static);
      EXPECT_EQ(Errors(report), "toolkit.incomplete");
      EXPECT_TRUE(Says(report, "toolkit.incomplete", {one.package}));
    }
    // The probe does not link with what is known to be missing.
    EXPECT_EQ(StrContains(LinkFlags(), "-lcuda"), !one.compiles);
    host_.Move("/root/aside", root_ + one.part);
  }
}

TEST_F(DoctorToolkits, AMissingPartThatAnotherFolderLendsIsOnlyAWarning) {
  host_.Move(root_ + "/include/crt", "/usr/local/include/crt");
  const v1::Report report = OfToolkit();
  EXPECT_EQ(Errors(report), "");
  EXPECT_TRUE(Says(report, "toolkit.incomplete", {"include/crt/"}));
}

TEST_F(DoctorToolkits, AGccThatIsTooNew) {
  host_.Edit(root_ + "/include/crt/host_config.h", "> 15", "> 11");
  host_.WriteProgram("/usr/bin/g++-11");
  FailCompiles("error: #error -- unsupported GNU version!");
  for (const bool is_static : {false, true}) {
    const v1::Report report = OfToolkit(is_static);
    EXPECT_EQ(Errors(report), "toolkit.host");
    EXPECT_TRUE(Says(report, "toolkit.host", {"up to 11", "/usr/bin/g++-11"}));
  }
  EXPECT_EQ(Ids(host_.Doctor({.toolkit = root_,
                              .is_static = true,
                              .environment = {"NVCC_PREPEND_FLAGS=-allow-unsupported-compiler"}})),
            "");
}

TEST_F(DoctorToolkits, ACompilerOfTwoReleases) {
  host_.Edit(root_ + "/include/cuda_runtime_api.h", "13000", "13020");
  EXPECT_TRUE(Says(OfToolkit(), "toolkit.mismatch", {"nvcc 13.0.88", "cuda_runtime_api.h 13.2"}));
}

TEST_F(DoctorToolkits, AGlibcThatIsTooNew) {
  for (const char* pattern :
       {"/lib*/libc.so.6", "/lib*/*/libc.so.6", "/usr/lib*/libc.so.6", "/usr/lib*/*/libc.so.6"}) {
    for (const std::string& file : Glob(host_.Outside(pattern))) {
      const std::string libc = file.substr(host_.Outside("/lib").size() - 4);
      const std::string bytes = host_.Read(libc);
      const std::string banner = "release version 2.41";
      host_.Edit(libc, bytes.substr(bytes.find("release version 2."), banner.size()), banner);
    }
  }
  EXPECT_EQ(Ids(OfToolkit(/*is_static=*/true)), "");
  root_ = host_.InstallCompiler("12.8.1");
  EXPECT_TRUE(Says(OfToolkit(/*is_static=*/true), "toolkit.host", {"glibc 2.41"}));
}

TEST_F(DoctorToolkits, MissingAndBorrowedHeaders) {
  const FakeVenv env(host_);
  const DoctorCall call = {.python = "/opt/env"};
  env.Package("quiet", "1.0");
  EXPECT_EQ(Ids(host_.Doctor(call)), "");
  env.FlashInfer();
  env.Write("flashinfer/data/csrc/gemm.cu", "#include <cublasLt.h>\n");
  v1::Report report = host_.Doctor(call);
  ASSERT_EQ(Errors(report), "header.missing");
  EXPECT_TRUE(Says(report, "header.missing",
                   {"curand.h", "curand_kernel.h", "cublasLt.h", "flashinfer-python 0.6.7",
                    "libcurand-dev-13-0", "from: 12.8"}));
  EXPECT_EQ(report.findings(0).remedy().donor(), "/usr/local/cuda-12.8");
  EXPECT_TRUE(Involves(report.findings(0), "curand_kernel.h"));
  host_.Remove(env.Site("flashinfer/data"));

  const std::string donor = "/usr/local/cuda-12.8/include/";
  host_.Link(root_ + "/include/curand_kernel.h", donor + "curand_kernel.h");
  FailCompiles("curand_discrete.h: No such file or directory", "#include <curand_kernel.h>");
  EXPECT_TRUE(Says(OfToolkit(), "header.bridge", {"do not compile", "curand_discrete.h"}));

  for (const std::string& header : curand_)
    host_.Link(root_ + "/include/" + header, donor + header);
  FailCompiles("", "no source has this");
  report = host_.Doctor(call);
  EXPECT_EQ(Ids(report), "header.bridge");
  EXPECT_EQ(Errors(report), "");
  EXPECT_TRUE(Says(report, "header.bridge", {"(CUDA 12.8.1)", "still compile"}));
  host_.Remove(donor + "curand_poisson.h");
  EXPECT_TRUE(Says(host_.Doctor({.is_static = true}), "header.bridge",
                   {"leads nowhere: curand_poisson.h"}));
}

TEST_F(DoctorToolkits, TritonsOwnNeeds) {
  const FakeVenv env(host_);
  host_.WriteCompilerBanner(env.Site("triton/backends/nvidia/bin/ptxas"), "12.4");
  env.Package("triton", "3.2.0");
  const std::string setting = "TRITON_PTXAS_PATH=" + root_ + "/bin/ptxas";
  const v1::Report report = host_.Doctor({.python = "/opt/env", .gpu_arch = 120});
  EXPECT_EQ(Errors(report), "toolkit.arch header.missing");
  EXPECT_TRUE(Says(report, "header.missing", {"python3.11-dev"}));
  EXPECT_TRUE(Says(report, "toolkit.arch", {setting}));
  host_.Write("/usr/include/python3.11/Python.h");
  EXPECT_EQ(Ids(host_.Doctor({.python = "/opt/env", .gpu_arch = 120, .environment = {setting}})),
            "");
  EXPECT_EQ(Ids(host_.Doctor({.python = "/opt/env", .gpu_arch = 90})), "");
}

TEST_F(DoctorToolkits, TheCompilerThatAServicePicks) {
  const FakeVenv env(host_);
  host_.WriteCompilerBanner("/usr/local/cuda-12.8/bin/nvcc", "12.8");
  const auto on_12_8 = [&](uint32_t gpu, bool is_static) {
    return host_.Doctor({.python = "/opt/env",
                         .gpu_arch = gpu,
                         .is_static = is_static,
                         .environment = {"CUDA_HOME=/usr/local/cuda-12.8"}});
  };
  // FlashInfer asks for sm_120f from 0.6.7 on, and only on SM 12.x.
  env.FlashInfer("0.6.6");
  EXPECT_THAT(Ids(on_12_8(120, true)), Not(HasSubstr("toolkit.arch")));
  env.FlashInfer("0.6.7");
  EXPECT_THAT(Ids(on_12_8(90, true)), Not(HasSubstr("toolkit.arch")));
  // The toolkit that it recommends has been compiled with, and its own fault is named too.
  const v1::Report report = on_12_8(120, false);
  EXPECT_EQ(Errors(report), "toolkit.arch header.missing");
  EXPECT_TRUE(Says(report, "toolkit.arch", {"CUDA_HOME=" + root_, "the test's probe passed"}));
  EXPECT_EQ(host_.probes.at(0).compile().toolkit(), root_);
  EXPECT_THAT(host_.probes.at(0).compile().capabilities(), ElementsAre(120));

  host_.WriteCompilerBanner("/usr/bin/nvcc", "12.0");
  host_.Unit("Environment=PATH=/opt/env/bin:/usr/bin\nExecStart=/opt/env/bin/python -m server");
  EXPECT_TRUE(
      Says(host_.Doctor({.unit = "server", .gpu_arch = 120, .is_static = true}), "toolkit.arch",
           {"nvcc 12.0 in /usr", "first nvcc on PATH (/etc/systemd/system/server.service:2)"}));
}

TEST(DoctorToolkitLinks, LinksThatLeadNowhere) {
  FakeHost host;
  host.Link("/usr/local/cuda", "/etc/alternatives/cuda");
  host.Link("/etc/alternatives/cuda", "/usr/local/cuda-12.4");
  EXPECT_TRUE(Says(host.Doctor(), "toolkit.link",
                   {"/usr/local/cuda -> /etc/alternatives/cuda -> /usr/local/cuda-12.4"}));
  host.Remove("/usr/local/cuda");
  host.Link("/usr/local/cuda-12", "cuda-12");
  EXPECT_TRUE(Says(host.Doctor(), "toolkit.link", {"loop"}));
  host.Remove("/usr/local/cuda-12");
  EXPECT_EQ(Ids(host.Doctor()), "");
  EXPECT_EQ(Errors(host.Doctor({.environment = {"CUDA_HOME=/opt/gone"}})), "toolkit.link");
}

TEST(DoctorToolkitFacts, AFailedCompileIsExplainedByItsReasonOrByTheCompilersWords) {
  struct Case {
    v1::Check::Reason reason;
    const char* evidence;
    const char* id;
    const char* text;
  };
  for (const Case& one : {
           Case{v1::Check::NO_TARGET, "any words", "toolkit.arch", "cannot compile for"},
           {v1::Check::REASON_UNSPECIFIED, "it has no target", "toolkit.incomplete",
            "cannot build a kernel"},
           {v1::Check::REASON_UNSPECIFIED, "error: exception specification is incompatible",
            "toolkit.host", "glibc 2.42"},
       }) {
    ProbedToolkit probed = {.name = "/opt/cuda"};
    probed.toolkit.set_real("/opt/cuda");
    probed.toolkit.set_has_nvcc(true);
    probed.toolkit.mutable_host_compiler()->set_path("/usr/bin/g++");
    probe::Result& kernel = probed.kernel.emplace(ProbeResult(v1::Check::FAIL, one.evidence));
    kernel.set_reason(one.reason);
    facts::Machine machine;
    machine.set_glibc("2.42");
    FindingSet findings;
    FindToolkitFaults(probed, machine, kError, {}, findings);
    EXPECT_EQ(Errors(findings.report()), one.id);
    EXPECT_TRUE(Says(findings.report(), one.id, {one.text, one.evidence}));
  }
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
