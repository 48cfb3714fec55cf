#include "agent/inspect/gpu_jobs.h"

#include <google/protobuf/text_format.h>

#include "tests/support.h"

namespace gpuform::agent {
namespace {

// The jobs' process ids, or "idle", or "none" for a GPU that has no job and is not idle.
std::string UseOf(const std::string& facts) {
  probe::Gpus::Gpu gpu;
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(facts, &gpu));
  const Strings commands = {"", "Xorg", "nvidia-cuda-mps", "gnome-shell", "python3"};
  FindJobs([&](uint32_t pid) { return commands.at(pid); }, gpu);
  Strings jobs;
  for (const uint32_t pid : gpu.jobs()) jobs.push_back(std::to_string(pid));
  EXPECT_EQ(gpu.idle(), gpu.why_not_idle().empty());
  if (gpu.idle()) return "idle";
  return jobs.empty() ? "none" : Join(jobs);
}

TEST(GpuJobs, WhatNvmlHasNotSaidIsNotIdle) {
  EXPECT_EQ(UseOf("lists_processes: true used_bytes: 4000000"), "idle");
  EXPECT_EQ(UseOf("lists_processes: true"), "none");
  EXPECT_EQ(UseOf("used_bytes: 0"), "none");
  // A process of another container, with only a context.
  EXPECT_EQ(UseOf("lists_processes: true used_bytes: 500000000"), "none");
}

TEST(GpuJobs, ADesktopIsNoJobButARendererIs) {
  const std::string known = "lists_processes: true used_bytes: 400000000 ";
  EXPECT_EQ(UseOf(known + "processes { pid: 1 only_draws: true bytes: 2000000000 }"), "idle");
  EXPECT_EQ(UseOf(known + "processes { pid: 3 only_draws: true bytes: 300000000 }"), "idle");
  EXPECT_EQ(UseOf(known + "processes { pid: 4 only_draws: true bytes: 9000000000 }"), "4");
  EXPECT_EQ(UseOf(known + "processes { pid: 2 } processes { pid: 4 }"), "4");
}

TEST(GpuJobs, NoTestRunsWhereItCouldGetNoContext) {
  const std::string known = "lists_processes: true used_bytes: 0 ";
  EXPECT_EQ(UseOf(known + "compute_mode: 3"), "idle");
  EXPECT_EQ(UseOf(known + "compute_mode: 3 processes { pid: 2 }"), "none");
  EXPECT_EQ(UseOf(known + "compute_mode: 2"), "none");
  EXPECT_EQ(UseOf(known + "health { mig_mode: true }"), "none");
  EXPECT_EQ(UseOf(known + "health { recovery: RESET }"), "none");
}

}  // namespace
}  // namespace gpuform::agent
