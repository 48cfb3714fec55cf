// What a change and its soak make of the GPUs, by how they were before.
#include <google/protobuf/text_format.h>

#include "agent/verifying/gpu_report.h"
#include "common/findings.h"
#include "common/folder.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Two GPUs. `second` is merged into the second one's health, and `rest` into the whole.
probe::Gpus TwoGpus(const std::string& second = "", const std::string& rest = "") {
  probe::Gpus gpus;
  constexpr char kHealth[] = "nvlinks: 18 peers: 1 recovery: NONE uncorrected_errors: 0";
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      Format(R"(driver: "580.105.08" log {{ result: PASS last_sequence: 100 }}
                gpus {{ bus_id: "a" health {{ {0} }} }} gpus {{ bus_id: "b" health {{ {0} {1} }} }} {2})",
             kHealth, second, rest),
      &gpus));
  return gpus;
}

std::string LoggedXid(int code, const char* error_class, int sequence) {
  return Format(
      R"(log {{ xids {{ bus_id: "b" code: {} error_class: {} count: 1 sequence: {} }} }})", code,
      error_class, sequence);
}

// The state that a verified report gets, and the summaries of the errors that count.
std::string Judged(const std::optional<probe::Gpus>& before, const probe::Gpus& now,
                   const Waivers& waivers = {}) {
  v1::Report report;
  report.set_state(v1::Report::VERIFIED);
  AddGpuHealth(now, before, waivers, report);
  Strings parts = {v1::Report::State_Name(report.state())};
  for (const v1::Finding& finding : report.findings()) {
    if (Blocks(finding)) parts.push_back(finding.summary());
  }
  return Join(parts, ": ");
}

TEST(GpuLosses, WhatIsWorseThanBeforeFails) {
  EXPECT_EQ(Judged(TwoGpus(), TwoGpus()), "VERIFIED");
  EXPECT_EQ(Judged(TwoGpus(), TwoGpus("nvlinks: 17")), "FAILED: the GPU at b has lost NVLinks");
  EXPECT_EQ(Judged(TwoGpus(), TwoGpus("peers: 0")), "FAILED: the GPU at b can reach fewer peers");
  EXPECT_EQ(Judged(TwoGpus(), TwoGpus("recovery: DRAIN")), "FAILED: the GPU at b must be reset");
  EXPECT_EQ(Judged(TwoGpus("uncorrected_errors: 1"), TwoGpus("uncorrected_errors: 2")),
            "FAILED: the GPU at b has new uncorrected ECC errors");
  EXPECT_EQ(Judged(TwoGpus(), TwoGpus("fabric: IN_PROGRESS")),
            "FAILED: GPUs have not joined the NVSwitch fabric");
  EXPECT_EQ(Judged(TwoGpus("fabric: READY", "gpus { health { fabric: FAILED } }"),
                   TwoGpus("fabric: FAILED", "gpus { health { fabric: FAILED } }")),
            "FAILED: the GPU at b has left the NVSwitch fabric");
  EXPECT_EQ(Judged(TwoGpus("remapped_rows: 0"), TwoGpus("remapped_rows: 1 remap_pending: true")),
            "VERIFIED");

  probe::Gpus one_left = TwoGpus();
  one_left.mutable_gpus()->RemoveLast();
  one_left.mutable_gpus(0)->mutable_health()->set_peers(0);
  EXPECT_EQ(Judged(TwoGpus(), one_left), "FAILED: the GPU at b is gone");
}

TEST(GpuLosses, AnOldFaultFailsAStatusButNoChange) {
  for (const probe::Gpus& sick : {TwoGpus("recovery: REBOOT"), TwoGpus("remap_failed: true"),
                                  TwoGpus("", LoggedXid(79, "REBOOT", 90))}) {
    EXPECT_EQ(Judged(sick, sick), "VERIFIED");
    EXPECT_THAT(Judged(std::nullopt, sick), testing::StartsWith("FAILED"));
  }
}

TEST(GpuLosses, OnlyANewXidThatIsNotHarmlessFails) {
  const probe::Gpus before = TwoGpus("", LoggedXid(119, "RESET", 90));
  EXPECT_EQ(Judged(before, before), "VERIFIED");
  EXPECT_EQ(Judged(before, TwoGpus("", LoggedXid(119, "RESET", 101))),
            "FAILED: the GPU at b has logged Xid 119");
  EXPECT_EQ(Judged(before, TwoGpus("", LoggedXid(199, "OTHER", 101))),
            "FAILED: the GPU at b has logged Xid 199");
  EXPECT_EQ(Judged(before, TwoGpus("", LoggedXid(13, "APPLICATION", 101))), "VERIFIED");
  EXPECT_EQ(Judged(before, TwoGpus("", LoggedXid(63, "NOTICE", 101))), "VERIFIED");

  Waivers waivers;
  waivers.Add()->set_id("gpu.xid");
  EXPECT_EQ(Judged(before, TwoGpus("", LoggedXid(119, "RESET", 101)), waivers), "VERIFIED");
}

TEST(GpuLosses, NvmlThatStopsAnsweringIsNotHealthy) {
  const probe::Gpus silent = TwoGpus("", R"(nvml_error: "any words" nvml_reason: NO_ANSWER)");
  EXPECT_EQ(Judged(TwoGpus(), silent), "FAILED: gpu.nvml could not tell for the GPUs");
  EXPECT_EQ(Judged(silent, silent), "VERIFIED");
  EXPECT_EQ(Judged(std::nullopt, silent), "PENDING");
  EXPECT_EQ(Judged(std::nullopt, TwoGpus("", "log { result: UNKNOWN }")), "PENDING");
}

TEST(GpuLosses, ARolloutKeepsWhatItSawBeforeItsFirstChange) {
  const Scratch scratch;
  const Layout layout = Layout::Below(scratch.Path());
  ASSERT_TRUE(MakeFolders(scratch.Path() + "/run").ok());
  const auto judged = [&](const probe::Gpus& now) {
    return Judged(RecallGpusBefore(layout, "first"), now);
  };
  const std::string xid = LoggedXid(119, "RESET", 101) + "log { last_sequence: 101 }";
  RememberGpusBefore(layout, "first", /*is_rollback=*/false, TwoGpus());
  RememberGpusBefore(layout, "first", /*is_rollback=*/true, TwoGpus("", xid));
  EXPECT_EQ(judged(TwoGpus("", xid)), "FAILED: the GPU at b has logged Xid 119");

  // The rollout is resumed. The Xid is no longer new, but what the GPU has lost still counts.
  RememberGpusBefore(layout, "first", /*is_rollback=*/false, TwoGpus("nvlinks: 0", xid));
  EXPECT_EQ(judged(TwoGpus("", xid)), "VERIFIED");
  EXPECT_EQ(judged(TwoGpus("nvlinks: 0", xid)), "FAILED: the GPU at b has lost NVLinks");

  EXPECT_FALSE(RecallGpusBefore(layout, "second"));
  RememberGpusBefore(layout, "second", /*is_rollback=*/false, TwoGpus());
  EXPECT_FALSE(RecallGpusBefore(layout, "first"));
}

}  // namespace
}  // namespace gpuform::agent
