// A file that cannot be read costs one unknown check, and a request for what is not there is
// refused.
#include <sys/stat.h>

#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

int CountUnknownChecks(const v1::Report& report) {
  return static_cast<int>(
      std::ranges::count(report.checks(), v1::Check::UNKNOWN, &v1::Check::result));
}

TEST(DoctorInput, EachBadFileCostsOneUnknownCheckAndHidesNoOtherFault) {
  FakeHost host;
  const FakeVenv env(host);
  env.Torch("2.10.0");
  env.SglKernel();
  env.Module("bad/user",
             {.needs = {host.Library(env.Site("bad/libpart.so"))}, .runpath = "$ORIGIN"});
  env.Package("other", "1.0");
  env.FlashInfer();

  using Damage = std::function<void(const std::string& path)>;
  const auto content = [&](const std::string& bytes) -> Damage {
    return [&host, bytes](const std::string& path) { host.Write(path, bytes); };
  };
  const Damage fifo = [&](const std::string& path) {
    Must(MakeFolders(Parent(host.Outside(path))));
    ASSERT_EQ(mkfifo(host.Outside(path).c_str(), 0644), 0);
  };
  const Damage cut_short = content(host.Read(env.Site("bad/libpart.so")).substr(0, 900));
  const std::vector<std::pair<std::string, Damage>> cases = {
      {env.Site("bad/cut.abi3.so"), cut_short},
      {env.Site("bad/libpart.so"), cut_short},
      {env.Site("bad/noise.abi3.so"), content(std::string(900, '\0'))},
      {env.Site("bad/pipe.abi3.so"), fifo},
      {env.Site("bad/loop.abi3.so"), [&](const std::string& path) { host.Link(path, path); }},
      {env.Site("other-1.0.dist-info/RECORD"), cut_short},
      {env.Site("other-1.0.dist-info/RECORD"), fifo},
      {env.Site("other-1.0.dist-info/METADATA"), fifo},
      {"/root/.cache/flashinfer/0.6.7/120f/cached_ops/a/build.ninja", fifo},
      {"/etc/ld.so.cache", content(host.Read("/etc/ld.so.cache").substr(0, 90))},
  };
  for (const auto& [path, damage] : cases) {
    const bool existed = Exists(host.Outside(path));
    if (existed) host.Move(path, "/root/aside");
    damage(path);
    const v1::Report report = host.Doctor({.python = "/opt/env"});
    EXPECT_EQ(CountUnknownChecks(report), 1) << path;
    EXPECT_THAT(Errors(report), HasSubstr("abi.symbol")) << path;
    host.Remove(path);
    if (existed) host.Move("/root/aside", path);
  }
  EXPECT_EQ(CountUnknownChecks(host.Doctor({.python = "/opt/env"})), 0);
}

TEST(DoctorInput, WhatIsNotThereIsNamed) {
  FakeHost host;
  const std::vector<std::pair<DoctorCall, const char*>> cases = {
      {{.unit = "nothing"}, "there is no unit nothing.service"},
      {{.unit = "../x"}, "not the name of a service"},
      {{.pid = 99999}, "there is no process 99999"},
      {{.python = "/etc"}, "not a Python environment"},
      {{.elf = "/nothing"}, "does not exist"},
  };
  for (const auto& [call, words] : cases) {
    const StatusOr<v1::Report> refused = host.TryDoctor(call);
    EXPECT_TRUE(absl::IsInvalidArgument(refused.status())) << words;
    EXPECT_THAT(Said(refused), HasSubstr(words));
  }
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
