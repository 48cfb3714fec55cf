// service.*, and whether a service would survive a restart and a reboot.
#include <google/protobuf/text_format.h>

#include "agent/diagnose/faults.h"
#include "common/findings.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

TEST(DoctorServiceFacts, WhatSurvivesARestartAndAReboot) {
  constexpr char kRuns[] = R"(unit { active_state: "active" enabled: true } running { pid: 7 })";
  constexpr char kStopped[] = R"(unit { active_state: "inactive" enabled: true })";
  using Fault = std::optional<std::pair<FindingId, const char*>>;
  struct Case {
    // Text of a facts::Subject.
    const char* subject;
    // An id and a subject.
    Fault of_host;
    Fault of_service;
    const char* answers;
  };
  const std::vector<Case> cases = {
      {kRuns, {}, {}, "YES YES YES"},
      {kRuns, {{FindingId::kDriverMismatch, "the driver"}}, {}, "YES NO YES"},
      {kRuns, {{FindingId::kDriverMismatch, kFabricManagerSubject}}, {}, "YES NO NO"},
      {kRuns, {{FindingId::kDriverReboot, "6.1.0-30"}}, {}, "YES YES NO"},
      {kRuns, {{FindingId::kGpuHealth, "0000:01:00.0"}}, {}, "YES NO YES"},
      {kRuns, {{FindingId::kPackagesState, "dpkg"}}, {}, "YES YES YES"},
      {kRuns, {}, {{FindingId::kAbiSymbol, "ops.so"}}, "YES NO NO"},
      {kStopped, {}, {{FindingId::kAbiSymbol, "ops.so"}}, "NO NO NO"},
      {kStopped, {}, {}, "NO YES YES"},
      {R"(unit { active_state: "failed" enabled: true })", {}, {}, "NO UNKNOWN UNKNOWN"},
      {R"(unit { active_state: "active" } running { pid: 7 })", {}, {}, "YES YES NO"},
      {"running { pid: 7 }", {}, {}, "YES YES NO"},
      {R"(root: "/proc/7/root" running { pid: 7 })", {}, {}, "YES YES UNKNOWN"},
  };
  const auto findings_with = [](const Fault& fault) {
    FindingSet findings;
    if (fault) findings.Add(kError, fault->first, fault->second, "", "", "");
    return findings;
  };
  for (const Case& one : cases) {
    facts::Subject subject;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(one.subject, &subject));
    FindingSet own = findings_with(one.of_service);
    EXPECT_EQ(
        AnswersOf(AssessService(subject, {}, {}, std::nullopt, findings_with(one.of_host), own)),
        one.answers)
        << "row " << &one - cases.data();
  }
}

TEST(DoctorServices, AWrapperScriptIsFollowed) {
  FakeHost host;
  const FakeVenv env(host, "/srv/app/.venv");
  env.Torch("2.10.0");
  env.SglKernel();
  host.WriteProgram("/srv/app/start.sh", R"sh(#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"   # Its own folder.
ROOT=${APP_ROOT:-/srv/app}
source "$ROOT/.venv/bin/activate"
export CUDA_HOME=$ROOT/cuda HF_TOKEN=hunter2
echo "starting; now" && exec numactl --interleave=all python -m server "$@"
)sh");
  for (const char* program : {"/usr/bin/env", "/usr/bin/bash", "/usr/bin/numactl"})
    host.WriteProgram(program, host.Read("/usr/bin/python3.11"));
  host.Unit("ExecStart=/srv/app/start.sh --port 1");
  const v1::Report report = host.Doctor();
  ASSERT_EQ(report.services_size(), 1);
  EXPECT_EQ(report.services(0).python(), "/srv/app/.venv");
  ASSERT_EQ(Errors(report), "abi.symbol");
  EXPECT_EQ(Join(report.findings(0).affects()), "server.service");
  EXPECT_TRUE(Says(report, "toolkit.link", {"/srv/app/start.sh:6"}));
  // This host has no systemd to say whether it runs.
  EXPECT_EQ(AnswersOf(report.services(0)), "UNKNOWN NO NO");
  EXPECT_THAT(report.SerializeAsString(), Not(HasSubstr("hunter2")));
}

// The drift watch ties a unit to a drift by the paths that its findings involve.
TEST(DoctorServices, AProgramThatHasVanishedIsInvolvedInTheFault) {
  FakeHost host;
  host.Unit("ExecStart=/opt/venv/bin/vllm serve");
  const v1::Report report = host.Doctor({.unit = "server"});
  EXPECT_TRUE(Any(report.findings(), [](const v1::Finding& finding) {
    return finding.id() == FindingId::kServiceEnvironment && Involves(finding, "/opt/venv");
  })) << report.DebugString();
}

TEST(DoctorServices, SettingsThatAServiceLacks) {
  FakeHost host;
  const FakeVenv env(host);
  env.FlashInfer();
  env.Package("sglang", "0.5.9");
  host.Write("/root/.bashrc", "\nexport CUDA_HOME=/usr/local/cuda-13.0\n");
  const std::string start = "\nExecStart=/opt/env/bin/python -m sglang.launch_server";
  host.Unit("Environment=http_proxy=http://me:hunter2@proxy.example.com" + start);
  const v1::Report report = host.Doctor();
  EXPECT_TRUE(Says(report, "service.environment",
                   {"only at /opt/env/bin/ninja", "/root/.bashrc:2",
                    "http_proxy (/etc/systemd/system/server.service:2)"}));
  EXPECT_THAT(report.SerializeAsString(), Not(HasSubstr("hunter2")));

  host.Unit(
      "Environment=http_proxy=http://proxy.example.com no_proxy=127.0.0.1 "
      "PATH=/opt/env/bin:/usr/bin CUDA_HOME=/opt" +
      start);
  EXPECT_THAT(Ids(host.Doctor()), Not(HasSubstr("service.environment")));

  host.Remove("/opt/env");
  EXPECT_TRUE(
      Says(host.Doctor(), "service.environment", {"/opt/env/bin/python, which does not exist"}));
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
