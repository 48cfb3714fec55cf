// python.* and cache.*.
#include <filesystem>

#include "agent/diagnose/faults.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

class DoctorPython : public ::testing::Test {
 protected:
  v1::Report Static(const Strings& environment = {}) {
    return host_.Doctor({.python = "/opt/env", .is_static = true, .environment = environment});
  }
  v1::Report Deep() {
    return host_.Doctor({.python = "/opt/env", .is_static = true, .is_deep = true});
  }
  // Dates a file of site-packages that many hours from now, since the doctor compares times.
  void Date(const std::string& name, int hours) const {
    std::filesystem::last_write_time(
        host_.Outside(env_.Site(name)),
        std::filesystem::file_time_type::clock::now() + std::chrono::hours(hours));
  }

  FakeHost host_;
  const FakeVenv env_{host_};
};

TEST_F(DoctorPython, PackagesForTwoCudas) {
  env_.Torch("2.9.1", "13.0");
  const std::string c10 = env_.Site("torch/lib/libc10.so");
  env_.Module("torchaudio/ops", {.needs = {c10, env_.Runtime(13)}});
  env_.Package("torchaudio", "2.9.1");
  v1::Report report = Static();
  EXPECT_EQ(Ids(report), "");
  ASSERT_EQ(report.environments_size(), 1);
  EXPECT_TRUE(Any(report.environments(0).packages(), [](auto& one) {
    return one.name() == "torchaudio" && one.version() == "2.9.1" && one.cuda() == "13";
  }));

  // Its version says 13, and its binary says 12.
  env_.Module("torchaudio/ops", {.needs = {c10, host_.Library("/root/libcudart.so.12")}});
  env_.Package("torchaudio", "2.9.1+cu130");
  report = Static();
  ASSERT_EQ(Errors(report), "python.cuda loader.missing");
  EXPECT_EQ(Join(report.findings(1).caused_by()), "python.cuda");
  EXPECT_TRUE(Says(report, "python.cuda", {"ops.abi3.so needs libcudart.so.12"}));

  host_.Remove(env_.Site("torchaudio*"));
  env_.Torch("2.9.1", "12.8");
  report = Static();
  EXPECT_EQ(Ids(report), "python.cuda");
  EXPECT_TRUE(Says(report, "python.cuda", {"replaced torch's build"}));
}

TEST_F(DoctorPython, FilesAgainstTheirRecord) {
  for (const char* name :
       {"tool/a.py", "tool/b, with a comma.py", "tool/__pycache__/a.cpython-311.pyc"})
    env_.Write(name, "one");
  const std::string ops = env_.Module("tool/ops");
  env_.Package("tool", "1.0");
  // An editable install may change, and bytecode may go.
  env_.Write("edit/main.py", "one");
  env_.Package("edit", "1.0");
  env_.Write("edit-1.0.dist-info/direct_url.json", R"({"dir_info": {"editable": true}})");
  env_.Write("edit/main.py", "another");
  host_.Remove(env_.Site("tool/__pycache__/*"));
  EXPECT_EQ(Ids(Deep()), "");

  env_.Write("tool/a.py", "two");
  Date("tool/a.py", 1);
  EXPECT_TRUE(Says(Static(), "python.files", {"tool/a.py has other content"}));
  // Only --deep finds an edit that keeps the size and an old time.
  Date("tool/a.py", -1);
  EXPECT_EQ(Ids(Static()), "");
  EXPECT_TRUE(Says(Deep(), "python.files", {"tool 1.0"}));
  host_.Remove(ops);
  EXPECT_EQ(Errors(Static()), "python.files");

  host_.Link("/opt/env/bin/python3", "/usr/bin/python3.9");
  EXPECT_TRUE(Says(Static(), "python.files", {"interpreter of /opt/env is gone"}));
}

TEST_F(DoctorPython, TwoOwnersOfOneFile) {
  env_.Torch("2.9.1", "13.0");
  env_.Write("nvidia/nccl/__init__.py");
  env_.Record("nvidia-nccl-cu12", "2.27.5", "nvidia/nccl");
  env_.Record("nvidia-nccl-cu13", "2.27.7", "nvidia/nccl");
  EXPECT_THAT(Ids(Static()), Not(HasSubstr("python.overlap")));
  for (const int major : {13, 12}) {
    host_.Library(env_.Site("nvidia/nccl/lib/libnccl.so.2"),
                  {.source = Format("int cuda = {};", major)});
    env_.Record(Format("nvidia-nccl-cu{}", major), "2.27.7", "nvidia/nccl");
  }
  const v1::Report report = Static();
  EXPECT_EQ(Errors(report), "python.overlap");
  EXPECT_THAT(Ids(report), Not(HasSubstr("python.files")));
  EXPECT_TRUE(Says(report, "python.overlap",
                   {"nvidia-nccl-cu13", "those of nvidia-nccl-cu12", "Uninstalling either"}));
}

TEST_F(DoctorPython, CompanionsMustAgree) {
  env_.FlashInfer("0.6.14");
  env_.Package("flashinfer-jit-cache", "0.6.14+cu130");
  env_.Package("flashinfer-cubin", "0.6.14");
  EXPECT_EQ(Errors(Static()), "");
  env_.Package("flashinfer-cubin", "0.6.13");
  EXPECT_EQ(Errors(Static()), "python.companion");
  EXPECT_TRUE(Says(Static(), "python.companion", {"flashinfer-cubin==0.6.14"}));
}

TEST_F(DoctorPython, CondaAndSystemEnvironmentsAreRead) {
  host_.Write("/opt/conda/conda-meta/history");
  host_.WriteProgram("/opt/conda/bin/python3.11", host_.Read("/usr/bin/python3.11"));
  host_.Link("/opt/conda/bin/python", "python3.11");
  host_.Write("/usr/lib/python3.11/os.py");
  const std::string gone = host_.Library("/root/libnuma.so.1");
  for (const auto& [python, site, kind] :
       {std::tuple("/opt/conda", "/opt/conda/lib/python3.11/site-packages", "conda"),
        {"/usr/bin/python3", "/usr/local/lib/python3.11/dist-packages", "system"}}) {
    host_.Library(Format("{}/tool/ops.cpython-311-x86_64-linux-gnu.so", site), {.needs = {gone}});
    // A module for another Python is not loaded, so its missing symbol is no fault.
    host_.Library(Format("{}/tool/ops.cpython-38-x86_64-linux-gnu.so", site),
                  {.source = "void old(); void* p = old;"});
    const v1::Report report = host_.Doctor({.python = python});
    EXPECT_EQ(Errors(report), "loader.missing") << python;
    ASSERT_EQ(report.environments_size(), 1);
    EXPECT_EQ(report.environments(0).kind(), kind);
  }
}

TEST_F(DoctorPython, Caches) {
  const std::string runtime = host_.InstallRuntime("13.0.1") + "/lib64/libcudart.so";
  env_.FlashInfer();
  const std::string module = "/root/.cache/flashinfer/0.6.7/120f/cached_ops/sampling";
  host_.Write(module + "/build.ninja",
              "ninja_required_version = 1.3\ncuda_home = /usr/local/cuda\n");
  host_.Library(module + "/sampling.so", {.needs = {runtime}});
  EXPECT_THAT(Ids(Static()), Not(HasSubstr("cache.stale")));
  EXPECT_TRUE(Says(Static({"CUDA_HOME=/usr/local/cuda-13.0"}), "cache.stale", {"same folder"}));
  host_.Library(module + "/sampling.so", {.needs = {host_.Library("/root/libcudart.so.12")}});
  EXPECT_TRUE(Says(Static(), "cache.stale", {"when /usr/local/cuda was CUDA 12"}));

  host_.Write("/root/.cache/torch_extensions/py311_cu130/fused_adam/lock");
  EXPECT_TRUE(Says(Static(), "cache.lock", {"wait for ever"}));
}

TEST(DoctorCaches, ALockThatAProcessHoldsIsNoFault) {
  facts::Cache cache;
  cache.add_locks("/cache/held/lock");
  cache.add_locks("/cache/left/lock");
  FindingSet findings;
  FindCacheFaults({cache}, {"/cache/held/lock"}, {}, findings);
  ASSERT_EQ(Errors(findings.report()), "cache.lock");
  EXPECT_EQ(findings.all()[0].subject(), "/cache/left/lock");
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
