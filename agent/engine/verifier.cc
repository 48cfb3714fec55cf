#include "agent/engine/verifier.h"

#include "agent/engine/goals.h"
#include "agent/host/file_system.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/requirements.h"
#include "agent/resources/resources.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr char kNoDriver[] = "libcuda.so.1: cannot open";

constexpr char kLoaderCache[] = "/etc/ld.so.cache";
constexpr size_t kMaxProbes = 8;

// A toolkit's library is loaded by its path, so the loader's cache only gives it what it needs from
// the system. Were the whole cache an input, each ldconfig would have every library loaded again.
std::string WhatTheCacheGave(const Probe& probe, const stored::Evidence& evidence,
                             const LoaderCache& cache) {
  const probe::Load& load = probe.request.load();
  std::string given;
  for (const std::string& input : evidence.inputs()) {
    const auto entry = cache.find(BaseName(input));
    if (entry != cache.end() && input != load.library() && !Contains(load.preload(), input))
      given += entry->second + "\n";
  }
  return given;
}

std::string Digest(const Probe& probe, const stored::Evidence& evidence, const LoaderCache& cache) {
  Sha256 digest;
  digest.AddField(ProgramVersion());
  digest.AddField(probe.request.SerializeAsString());
  digest.AddField(probe.fingerprint);
  for (const std::string& input : evidence.inputs()) {
    digest.AddField(input == kLoaderCache && probe.id == "toolkit.library"
                        ? WhatTheCacheGave(probe, evidence, cache)
                        : std::to_string(StampOf(input)));
  }
  return digest.Finish();
}

// The modes of the folders above the stack, which decide whether an ordinary user reaches it.
std::string AccessOf(const Draft& draft) {
  Strings folders = {draft.layout.Trees(), draft.layout.LibraryLinks(), draft.layout.prefix};
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (toolkit.existing) folders.push_back(toolkit.existing->Place("lib"));
  }
  std::string modes;
  for (const std::string& folder : folders) {
    for (std::string path = folder; path != "/"; path = Parent(path)) {
      struct stat info{};
      if (stat(path.c_str(), &info) == 0) modes += Format("{:o} ", info.st_mode);
    }
  }
  return modes;
}

stored::Evidence RunAnew(const Probe& probe, const LoaderCache& cache) {
  probe::Result result = probe.run ? probe.run() : RunInSandbox(probe.request);
  if (probe.may_lack_driver &&
      (probe.request.has_program() ? StrContains(result.evidence(), kNoDriver)
                                   : result.evidence().starts_with(kNoDriver))) {
    result = ProbeResult(v1::Check::SKIPPED, "it needs the driver, and this node has none");
  }
  stored::Evidence evidence;
  *evidence.mutable_check() = MakeCheck(result.check_id().empty() ? probe.id : result.check_id(),
                                        probe.subject, result.result(), result.evidence());
  *evidence.mutable_inputs() = result.inputs();
  evidence.set_digest(Digest(probe, evidence, cache));
  return evidence;
}

// Runs the probes whose answers are empty. Imports and requests take turns: they may use the GPUs.
void RunMissing(const std::vector<Probe>& probes, const LoaderCache& cache,
                std::vector<stored::Evidence>& answers) {
  std::vector<size_t> together;
  std::vector<size_t> in_turn;
  for (size_t i = 0; i < probes.size(); ++i) {
    const probe::Request& request = probes[i].request;
    const bool is_plain = request.has_compile() || request.has_load() || request.has_driver();
    if (!answers[i].has_check()) (is_plain && !probes[i].run ? together : in_turn).push_back(i);
  }
  // Compiling takes longest.
  std::ranges::stable_partition(together,
                                [&](size_t i) { return probes[i].request.has_compile(); });
  const auto run = [&](size_t i) { answers[i] = RunAnew(probes[i], cache); };
  InParallel(together.size(), ProcessorsUpTo(kMaxProbes), [&](size_t i) { run(together[i]); });
  std::ranges::for_each(in_turn, run);
}

// What was proved of a toolkit that is not live now spares a rollback from proving it again.
void KeepForRollback(const std::vector<stored::Evidence>& earlier, Verdict& verdict) {
  for (const stored::Evidence& one : earlier) {
    const v1::Check& old = one.check();
    if (!old.id().starts_with("toolkit.") && !old.id().starts_with("header.")) continue;
    const auto is_same = [&](auto& now) {
      return now.id() == old.id() && now.subject() == old.subject();
    };
    if (!Any(verdict.checks, is_same)) verdict.evidence.push_back(one);
  }
}

void SortChecks(std::vector<v1::Check>& checks) {
  static const Strings kFamilies = {"requires", "driver", "packages", "toolkit",
                                    "header",   "loader", "python",   "service"};
  std::ranges::stable_sort(checks, {}, [](const v1::Check& check) {
    const auto family = std::ranges::find(kFamilies, check.id().substr(0, check.id().find('.')));
    // The cache follows from the loader's other entries.
    return std::tuple<ptrdiff_t, bool, std::string_view>(
        family - kFamilies.begin(), check.id() == "loader.cache", check.subject());
  });
}

// Without `progress` it runs no probe.
Verdict Gather(const Draft& draft, const std::vector<Where>& places,
               const std::vector<stored::Evidence>& earlier, const Progress* progress,
               bool sends_requests = true) {
  Checklist list;
  for (const Where where : places) {
    if (where == Where::kLive) CheckGoals(draft, list);
    AddChecks(draft, where, list);
  }
  const std::vector<uint32_t> targets = TargetCapabilities(draft);
  const std::string access = AccessOf(draft);
  Verdict verdict = {.checks = list.settled};
  const LoaderCache cache = ReadLoaderCache(kLoaderCache).value_or(LoaderCache());
  std::vector<Probe> probes;
  std::vector<stored::Evidence> answers;
  for (Probe& probe : list.probes) {
    probe.fingerprint += access;
    probe::Request& request = probe.request;
    if (request.has_compile())
      request.mutable_compile()->mutable_capabilities()->Assign(targets.begin(), targets.end());
    if (request.has_load())
      request.mutable_load()->mutable_capabilities()->Assign(targets.begin(), targets.end());
    const auto reusable = std::find_if(earlier.begin(), earlier.end(), [&](const auto& one) {
      return one.check().id() == probe.id && one.check().subject() == probe.subject &&
             (one.check().result() == v1::Check::PASS || !sends_requests) &&
             one.digest() == Digest(probe, one, cache);
    });
    const bool cached = reusable != earlier.end();
    if (!cached && !sends_requests && probe.id == "service.smoke") {
      verdict.checks.push_back(MakeCheck(probe.id, probe.subject, v1::Check::SKIPPED,
                                         "the watch does not send it; `gpuform status` does"));
      continue;
    }
    if (!cached && !std::exchange(verdict.had_gaps, true) && progress != nullptr) {
      constexpr std::array kDoing = {"verifying what was built", "importing in the new stack",
                                     "verifying the live stack", "sending the smoke request"};
      (*progress)(kDoing.at(static_cast<size_t>(places[0])));
    }
    if (!cached && progress == nullptr) continue;
    probes.push_back(std::move(probe));
    answers.push_back(cached ? *reusable : stored::Evidence());
    if (cached) answers.back().mutable_check()->set_cached(true);
  }
  RunMissing(probes, cache, answers);
  for (stored::Evidence& evidence : answers) {
    const v1::Check& check = verdict.checks.emplace_back(evidence.check());
    evidence.mutable_check()->clear_cached();
    // A failed smoke request is kept for the watch, which cannot send its own.
    if (check.result() == v1::Check::PASS || check.id() == "service.smoke")
      verdict.evidence.push_back(std::move(evidence));
  }
  if (places[0] == Where::kLive) KeepForRollback(earlier, verdict);
  SortChecks(verdict.checks);
  return verdict;
}

}  // namespace

bool Verdict::Passed(const Waivers& waivers, const Strings& except) const {
  return !Any(checks,
              [&](auto& check) { return !Contains(except, check.id()) && Fails(waivers, check); });
}

Verdict Verify(const Draft& draft, Where where, const std::vector<stored::Evidence>& earlier,
               const Progress& progress) {
  return Gather(draft, {where}, earlier, &progress);
}

Verdict VerifyAll(const Draft& draft, const std::vector<stored::Evidence>& earlier,
                  const Progress& progress) {
  return Gather(draft, {Where::kLive, Where::kServices}, earlier, &progress);
}

Verdict VerifyUnattended(const Draft& draft, const std::vector<stored::Evidence>& earlier) {
  const Progress silent = [](const std::string&) {};
  return Gather(draft, {Where::kLive, Where::kServices}, earlier, &silent, false);
}

Verdict CompareFiles(const Draft& draft) { return Gather(draft, {Where::kLive}, {}, nullptr); }

Verdict Recall(const Draft& draft, const std::vector<stored::Evidence>& earlier) {
  return Gather(draft, {Where::kLive, Where::kServices}, earlier, nullptr);
}

}  // namespace gpuform::agent
