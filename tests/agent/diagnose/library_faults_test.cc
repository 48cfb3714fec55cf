// loader.* and abi.*: each fault beside its healthy twin, with the real loader as the judge.
#include "common/findings.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

class DoctorLibraries : public ::testing::Test {
 protected:
  v1::Report OfVenv(const Strings& environment = {}) {
    return host_.Doctor({.python = "/opt/env", .environment = environment});
  }
  v1::Report OfFile(const std::string& file, const Strings& environment = {}) {
    return host_.Doctor({.elf = file, .environment = environment});
  }

  FakeHost host_;
};

TEST_F(DoctorLibraries, ALibraryThatTheLoaderDoesNotReach) {
  const std::string runtime = host_.InstallRuntime("13.0.1") + "/lib64/libcudart.so.13";
  const std::string user = host_.Library("/opt/a/user.so", {.needs = {runtime}});
  EXPECT_TRUE(host_.Loads(user));
  EXPECT_EQ(Ids(OfFile(user)), "");

  host_.Move("/etc/ld.so.conf.d/cuda-13-0.conf", "/root/aside");
  host_.RunLdconfig();
  EXPECT_FALSE(host_.Loads(user));
  const v1::Report report = OfFile(user);
  ASSERT_EQ(Errors(report), "loader.unreachable");
  EXPECT_TRUE(Says(report, "loader.unreachable", {runtime, "the playbook's `libraries`"}));
  EXPECT_EQ(report.findings(0).remedy().kind(), v1::Remedy::REGISTER);
  EXPECT_TRUE(Involves(report.findings(0), "/usr/local/cuda-13.0"));

  host_.Move("/root/aside", "/etc/ld.so.conf.d/cuda-13-0.conf");
  for (const v1::Report& stale : {OfFile(user), host_.Doctor()})
    EXPECT_TRUE(
        Says(stale, "loader.unreachable", {"cuda-13-0.conf names", "ldconfig has not been run"}));
}

TEST_F(DoctorLibraries, TheFixForAnEnvironmentsOwnLibraryStaysInsideItsService) {
  const FakeVenv env(host_, "/opt/conda");
  host_.Write("/opt/conda/conda-meta/history");
  env.Module("fast/ops", {.needs = {host_.Library("/opt/conda/lib/libpython3.12.so.1.0"),
                                    host_.Library("/opt/conda/lib/libcufft.so.12")}});
  env.Package("fast", "1.0");
  host_.Unit("ExecStart=/opt/conda/bin/python -m fast");
  const v1::Report report = host_.Doctor({.unit = "server"});
  EXPECT_EQ(Ids(report), "loader.unreachable loader.unreachable");
  for (const v1::Finding& finding : report.findings()) {
    EXPECT_THAT(finding.fix(),
                HasSubstr("/opt/conda/lib to LD_LIBRARY_PATH for server.service alone"));
    EXPECT_THAT(finding.fix(), Not(HasSubstr("ld.so.conf")));
    EXPECT_THAT(finding.fix(), Not(HasSubstr("`libraries`")));
  }

  host_.Unit("Environment=LD_LIBRARY_PATH=/opt/conda/lib\nExecStart=/opt/conda/bin/python -m fast");
  EXPECT_EQ(Ids(host_.Doctor({.unit = "server"})), "");
}

TEST_F(DoctorLibraries, WhatTorchAndPackagesPreloadIsNoFault) {
  const FakeVenv env(host_);
  env.Module("jit/ops", {.needs = {host_.Library(env.Site("nvidia/cu13/lib/libnvrtc.so.13"))}});
  env.Package("jit", "1.0");
  EXPECT_EQ(Errors(OfVenv()), "loader.unreachable");
  env.Torch("2.9.1", "12.8");
  EXPECT_THAT(Errors(OfVenv()), HasSubstr("loader.unreachable"));
  env.Torch("2.9.1", "13.0");
  EXPECT_EQ(Errors(OfVenv()), "");
  host_.Remove(env.Site("torch*"));
  env.Write("jit/load.py", "ctypes.CDLL(find('libnvrtc.so.13'))\n");
  EXPECT_EQ(Ids(OfVenv()), "");
}

TEST_F(DoctorLibraries, ALibraryThatIsNotOnTheHost) {
  const FakeVenv env(host_);
  const std::string mpi = host_.Library("/root/gone/libmpi.so.40");
  env.Module("fine/ops", {.source = "int cuInit(); int f() { return cuInit(); }",
                          .needs = {host_.Library("/root/gone/libcuda.so.1")}});
  host_.Library(env.Site("fine/bootstrap_mpi.so.3"), {.needs = {mpi}});
  env.Module("fine/mpi_extra", {.needs = {mpi}});
  env.Write("fine/extras.py", "try:\n    from . import mpi_extra\nexcept ImportError:\n    pass\n");
  env.Package("fine", "1.0");
  EXPECT_EQ(Ids(OfVenv()), "");

  env.Runtime(13);
  const std::string ops =
      env.Module("broken/ops", {.needs = {host_.Library("/root/gone/libnuma.so.1"),
                                          host_.Library("/root/gone/libcudart.so.12")}});
  env.Package("broken", "2.0");
  EXPECT_FALSE(host_.Loads(ops));
  const v1::Report report = OfVenv();
  EXPECT_EQ(Errors(report), "loader.missing loader.missing");
  EXPECT_TRUE(Says(report, "loader.missing",
                   {"broken 2.0 needs libnuma.so.1", "apt-get install libnuma1", "has only",
                    "libcudart.so.13", "no path change can help"}));

  // The driver's library is optional only while there is no GPU.
  host_.SimulateGpus();
  host_.Remove("/usr/lib/libcuda.so*");
  host_.RunLdconfig();
  EXPECT_TRUE(Says(OfVenv(), "loader.missing", {"libcuda.so.1"}));
}

TEST_F(DoctorLibraries, ABadCopyThatShadowsAGoodOne) {
  const std::string good =
      host_.Library("/opt/new/libnvJitLink.so.12", {.source = "void link_12_4() {}"});
  host_.Library("/opt/old/libnvJitLink.so.12", {.source = "void link_12_1() {}"});
  const std::string source = "void link_12_4(); void f() { link_12_4(); }";
  const std::string sparse = host_.Library(
      "/opt/libcusparse.so.12", {.source = source, .needs = {good}, .runpath = "/opt/new"});
  host_.Program("/opt/server", {.source = "int main() {}", .needs = {sparse}, .runpath = "/opt"});
  host_.Write("/etc/default/server", "# Paths\nLD_LIBRARY_PATH=/opt/old\n");
  host_.Unit("EnvironmentFile=/etc/default/server\nExecStart=/opt/server");

  const Strings old_first = {"LD_LIBRARY_PATH=/opt/old"};
  EXPECT_FALSE(host_.Loads(sparse, old_first));
  const v1::Report report = host_.Doctor({.unit = "server", .elf = sparse});
  EXPECT_EQ(Errors(report), "loader.shadowed");
  EXPECT_TRUE(Says(report, "loader.shadowed",
                   {"/opt/old/libnvJitLink.so.12", "/etc/default/server:2", good}));
  // The program binds lazily, so it starts, and dies at the call.
  EXPECT_EQ(Errors(host_.Doctor()), "loader.shadowed");

  // An RPATH beats LD_LIBRARY_PATH, and a RUNPATH does not.
  host_.Library(sparse, {.source = source, .needs = {good}, .rpath = "/opt/new"});
  EXPECT_TRUE(host_.Loads(sparse, old_first));
  EXPECT_EQ(Ids(OfFile(sparse, old_first)), "");

  // With no good copy anywhere, it is the symbol that is at fault.
  host_.Library(good, {.source = "void link_12_3() {}"});
  EXPECT_EQ(Errors(OfFile(sparse, old_first)), "abi.symbol");
  EXPECT_TRUE(Says(OfFile(sparse, old_first), "abi.symbol", {"link_12_3"}));
}

TEST_F(DoctorLibraries, AnOldTorchDoesNotPreloadItsWayPastABadCopy) {
  const FakeVenv env(host_);
  const std::string good = host_.Library(env.Site("nvidia/nvjitlink/lib/libnvJitLink.so.12"),
                                         {.source = "void link_12_4() {}"});
  host_.Library("/opt/old/libnvJitLink.so.12");
  for (const auto& [version, errors] : {std::pair("2.4.1.post100", "loader.shadowed"),
                                        {"2.5.1", "loader.shadowed"},
                                        {"2.9.1", ""}}) {
    env.Torch(version, "12.4");
    host_.Library(env.Site("torch/lib/libc10.so"),
                  {.source = "void link_12_4(); void* p = link_12_4;",
                   .needs = {good},
                   .runpath = Parent(good)});
    env.Package("torch", version);
    EXPECT_EQ(Errors(OfVenv({"LD_LIBRARY_PATH=/opt/old"})), errors) << version;
  }
}

TEST_F(DoctorLibraries, WhatAPackageLoadsAtImportIsNeverOptional) {
  const FakeVenv env(host_);
  const LibrarySpec broken = {.needs = {host_.Library("/root/libnuma.so.1")}};
  host_.Library(env.Site("tool/libops.so"), broken);
  env.Write("tool/__init__.py");
  EXPECT_EQ(Ids(OfVenv()), "");
  env.Write("tool/__init__.py", "import ctypes\nctypes.CDLL(here + '/libops.so')\n");
  EXPECT_EQ(Errors(OfVenv()), "loader.missing");

  env.Module("tool/ext1", broken);
  env.Module("tool/ext2");
  env.Write("tool/__init__.py", "from . import ext1, ext2\n");
  EXPECT_EQ(Errors(OfVenv()), "loader.missing");
  host_.Remove(env.Site("tool/ext2*"));
  env.Write("tool/__init__.py", "try:\n    from . import ext1\nexcept ImportError:\n    raise\n");
  EXPECT_EQ(Errors(OfVenv()), "loader.missing");
}

TEST_F(DoctorLibraries, ThePartsOfCublasFromTwoReleases) {
  const FakeVenv env(host_);
  const std::string folder = env.Site("nvidia/cublas/lib");
  const std::string blas = host_.Library(
      folder + "/libcublas.so.12",
      {.needs = {host_.Library(folder + "/libcublasLt.so.12")}, .runpath = "$ORIGIN"});
  env.Record("nvidia-cublas-cu12", "12.8.4.1", "nvidia/cublas");
  env.Module("maths/ops", {.needs = {blas}, .runpath = folder});
  host_.Library("/opt/system/libcublasLt.so.12.4.5.8", {.soname = "libcublasLt.so.12"});
  host_.Link("/opt/system/libcublasLt.so.12", "libcublasLt.so.12.4.5.8");
  EXPECT_EQ(Ids(OfVenv()), "");
  const v1::Report report = OfVenv({"LD_LIBRARY_PATH=/opt/system"});
  EXPECT_EQ(Ids(report), "loader.mixed");
  EXPECT_TRUE(Says(report, "loader.mixed", {"12.8.4.1", "12.4.5.8"}));
}

TEST_F(DoctorLibraries, StubsAndCompatAheadOfTheDriver) {
  host_.SimulateGpus();
  const std::string stubs = "/usr/local/cuda/lib64/stubs";
  const std::string user =
      host_.Library("/opt/user.so", {.needs = {host_.Library(stubs + "/libcuda.so.1")}});
  EXPECT_EQ(Ids(OfFile(user, {"LIBRARY_PATH=" + stubs})), "");
  const v1::Report report = OfFile(user, {"LD_LIBRARY_PATH=" + stubs});
  EXPECT_EQ(Errors(report), "loader.stub");
  EXPECT_TRUE(Says(report, "loader.stub", {"LD_LIBRARY_PATH", "lib/libcuda.so.1"}));

  for (const auto& [version, ids] : {std::pair("575.57.08", "loader.stub"), {"590.44.01", ""}}) {
    const std::string compat = Format("/opt/{}/compat", version);
    host_.Link(compat + "/libcuda.so.1", host_.Library(Format("{}/libcuda.so.{}", compat, version),
                                                       {.soname = "libcuda.so.1"}));
    EXPECT_EQ(Ids(OfFile(user, {"LD_LIBRARY_PATH=" + compat})), ids) << version;
  }
}

TEST_F(DoctorLibraries, AnExtensionForAnotherTorch) {
  const FakeVenv env(host_);
  env.Torch("2.9.1");
  const std::string ops = env.SglKernel();
  // None of these lacks a symbol: one is weak, one is Python's, and one is loaded globally first.
  env.Module("other/weak", {.source = "void maybe() __attribute__((weak)); void* "
                                      "PyLong_FromLong(); void* p[] = {maybe, PyLong_FromLong};"});
  host_.Library(env.Site("other/libshared.so"), {.source = "void shared() {}"});
  env.Module("other/late", {.source = "void shared(); void* p = shared;"});
  env.Write("other/load.py", "ctypes.CDLL('libshared.so', ctypes.RTLD_GLOBAL)\n");
  env.Package("other", "1.0");
  const Strings torch_first = {"LD_LIBRARY_PATH=" + env.Site("torch/lib")};
  EXPECT_TRUE(host_.Loads(ops, torch_first));
  EXPECT_EQ(Ids(OfVenv()), "");

  env.Torch("2.10.0");
  EXPECT_FALSE(host_.Loads(ops, torch_first));
  for (const v1::Report& report :
       {OfVenv(), host_.Doctor({.python = "/opt/env/bin/python"}), OfFile(ops)}) {
    ASSERT_EQ(Errors(report), "abi.symbol");
    EXPECT_EQ(report.findings(0).subject(), ops);
    EXPECT_TRUE(Says(report, "abi.symbol",
                     {"sgl-kernel 0.3.21", "torch 2.10.0", "Parameter 4", "unsigned int, bool)",
                      "abi3", "same bytes"}));
  }

  host_.Write(ops, host_.Read(ops) + "\n");
  EXPECT_TRUE(Says(OfVenv(), "abi.symbol", {"Reinstall sgl-kernel"}));
  EXPECT_FALSE(Says(OfVenv(), "abi.symbol", {"same bytes"}));
}

TEST_F(DoctorLibraries, VersionsThatTheHostLacks) {
  const std::string libm =
      host_.Library("/root/new/libm.so.6",
                    {.source = "void future() {}", .version_script = "GLIBC_2.99 { future; };"});
  const std::string user = host_.Library(
      "/opt/user.so", {.source = "void future(); void* p = future;", .needs = {libm}});
  EXPECT_FALSE(host_.Loads(user));
  const v1::Report report = OfFile(user);
  ASSERT_EQ(Errors(report), "abi.version");
  EXPECT_TRUE(Says(report, "abi.version", {"GLIBC_2.99", "up to GLIBC_2."}));
  EXPECT_THAT(report.findings(0).subject(), ::testing::MatchesRegex("(/usr)?/lib.*/libm.so.6"));

  host_.Library(user, {.needs = {host_.Library("/root/old/libcudart.so.12")}});
  host_.Library("/usr/lib/libcudart.so.13");
  host_.Link("/usr/lib/libcudart.so.12", "libcudart.so.13");
  EXPECT_EQ(Errors(OfFile(user)), "abi.version");
  EXPECT_TRUE(Says(OfFile(user), "abi.version", {"libcudart.so.12 is really libcudart.so.13"}));
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
