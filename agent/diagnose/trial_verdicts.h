// Says what each step of a trial shows. The isolation withholds the network, the GPUs and whatever
// a unit prepares, so a failure that may come from those shows nothing about the subject. Pure.
#pragma once

#include <vector>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct JudgedStep {
  enum class Verdict { kWorked, kFailed, kCpuOnly, kUnfinished, kInconclusive };

  // What the step did, for people, as in "import torch".
  std::string Action() const;
  bool HasFailed() const { return verdict == Verdict::kFailed; }
  bool HasLoaded() const { return verdict == Verdict::kWorked || verdict == Verdict::kCpuOnly; }

  const facts::Trial::Step* step;
  Verdict verdict = Verdict::kInconclusive;
  // Why it is inconclusive or unfinished.
  std::string why;
  // The subject depends on it: the plan said so, or its entry uses that module.
  bool is_needed = false;
  // It is inconclusive because it failed for want of a GPU.
  bool needs_gpu = false;
  // Some finding accounts for its failure.
  bool is_explained = false;
};

// The result points into `trial`. `host_has_gpu` tells whether a missing driver is a fault.
std::vector<JudgedStep> JudgeTrial(const facts::Trial& trial, const facts::Subject& subject,
                                   bool host_has_gpu);

// The first other host that the step tried to reach, or "".
std::string RemoteHostOf(const facts::Trial::Step& step);
// Whether the unit's ProtectSystem, ReadOnlyPaths or the like keep it from writing at `path`.
bool IsReadOnlyForUnit(const facts::Subject& subject, const std::string& path);
// Whether its variables say that it is meant to run on the CPU.
bool AsksForCpu(const facts::Subject& subject);

}  // namespace gpuform::agent
