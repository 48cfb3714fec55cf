#include "agent/verifying/verifier.h"

#include "agent/host/file_system.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/requirements.h"
#include "agent/resources/resource.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// The start of the loader's message on a node without a driver.
constexpr char kNoDriverError[] = "libcuda.so.1: cannot open";

constexpr char kLoaderCache[] = "/etc/ld.so.cache";
constexpr size_t kMaxParallelProbes = 8;

// A toolkit's library is loaded by its path, so the loader's cache only gives it what it needs from
// the system. Only those entries count as inputs, or each ldconfig would void all such evidence.
std::string LibrariesFromLoaderCache(const Probe& probe, const stored::Evidence& evidence,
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

// Covers all that the probe's result depends on. Evidence is reused only while this stays the same.
std::string DigestOfInputs(const Probe& probe, const stored::Evidence& evidence,
                           const LoaderCache& cache) {
  Sha256 digest;
  digest.AddField(ProgramVersion());
  digest.AddField(probe.request.SerializeAsString());
  digest.AddField(probe.fingerprint);
  for (const std::string& input : evidence.inputs()) {
    digest.AddField(input == kLoaderCache && probe.id == CheckId::kToolkitLibrary
                        ? LibrariesFromLoaderCache(probe, evidence, cache)
                        : std::to_string(StampOf(input)));
  }
  return digest.Finish();
}

// The modes of the folders above the stack, which decide whether an ordinary user reaches it.
std::string ModesOfParentFolders(const NodePlan& plan) {
  Strings folders = {plan.layout().Trees(), plan.layout().LibraryLinks(), plan.layout().prefix};
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (toolkit.existing) folders.push_back(toolkit.existing->PathOf("lib"));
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

stored::Evidence RunProbe(const Probe& probe, const LoaderCache& cache) {
  probe::Result result = probe.run ? probe.run() : RunInSandbox(probe.request);
  if (probe.may_lack_driver && StrContains(result.evidence(), kNoDriverError)) {
    result = ProbeResult(v1::Check::SKIPPED, "it needs the driver, and this node has none");
  }
  stored::Evidence evidence;
  *evidence.mutable_check() =
      MakeCheck(ParseCheckId(result.check_id()).value_or(probe.id), probe.subject, result.result(),
                result.evidence(), result.reason());
  *evidence.mutable_inputs() = result.inputs();
  evidence.set_digest(DigestOfInputs(probe, evidence, cache));
  return evidence;
}

// Runs the probes whose answers are empty. Imports and requests take turns: they may use the GPUs.
void RunUnansweredProbes(const std::vector<Probe>& probes, const LoaderCache& cache,
                         std::vector<stored::Evidence>& answers) {
  std::vector<size_t> parallel;
  std::vector<size_t> serial;
  for (size_t i = 0; i < probes.size(); ++i) {
    const probe::Request& request = probes[i].request;
    if (answers[i].has_check()) continue;
    const bool needs_no_gpu = request.has_compile() || request.has_load() || request.has_driver();
    if (needs_no_gpu && !probes[i].run) {
      parallel.push_back(i);
    } else {
      serial.push_back(i);
    }
  }
  // Compiling takes longest, so it starts first.
  std::ranges::stable_partition(parallel,
                                [&](size_t i) { return probes[i].request.has_compile(); });
  const auto run = [&](size_t i) { answers[i] = RunProbe(probes[i], cache); };
  InParallel(parallel.size(), ProcessorsUpTo(kMaxParallelProbes),
             [&](size_t i) { run(parallel[i]); });
  std::ranges::for_each(serial, run);
}

// Keeps the evidence for toolkits that are no longer live, so that a rollback need not probe them.
void KeepEvidenceForRollback(const std::vector<stored::Evidence>& earlier, Verdict& verdict) {
  for (const stored::Evidence& one : earlier) {
    const v1::Check& old = one.check();
    const Area area = InfoOf(old).area;
    if (area != Area::kToolkit && area != Area::kHeaders) continue;
    const auto is_same = [&](auto& now) {
      return now.id() == old.id() && now.subject() == old.subject();
    };
    if (!Any(verdict.checks, is_same)) verdict.evidence.push_back(one);
  }
}

void SortChecks(std::vector<v1::Check>& checks) {
  std::ranges::stable_sort(checks, {}, [](const v1::Check& check) {
    // The loader's cache is listed after the entries from which it is made.
    return std::tuple<Area, bool, std::string_view>(
        InfoOf(check).area, check.id() == CheckId::kLoaderCache, check.subject());
  });
}

// Which of the probes that have no reusable evidence are run.
enum class Probing { kAll, kAllButSmoke, kNone };

// Asks each resource for its checks, and aims the probes at the stack's GPUs.
Checklist ListChecks(const NodePlan& plan, const std::vector<VerifyPhase>& phases) {
  Checklist list;
  for (const VerifyPhase phase : phases) {
    for (const Resource& resource : Resources()) {
      if (Contains(resource.phases, phase)) resource.check(plan, phase, list);
    }
  }
  const std::vector<uint32_t> targets = TargetCapabilities(plan);
  const std::string modes = ModesOfParentFolders(plan);
  for (Probe& probe : list.probes) {
    probe.fingerprint += modes;
    probe::Request& request = probe.request;
    if (request.has_compile())
      request.mutable_compile()->mutable_capabilities()->Assign(targets.begin(), targets.end());
    if (request.has_load())
      request.mutable_load()->mutable_capabilities()->Assign(targets.begin(), targets.end());
  }
  return list;
}

// The earlier result of `probe`, if its inputs are unchanged. Null if there is none.
const stored::Evidence* FindReusable(const Probe& probe,
                                     const std::vector<stored::Evidence>& earlier,
                                     const LoaderCache& cache, Probing probing) {
  for (const stored::Evidence& one : earlier) {
    const v1::Check& check = one.check();
    // A failure is tried again, unless it is that of a smoke request and none may be sent.
    const bool is_reusable = check.result() == v1::Check::PASS || probing == Probing::kAllButSmoke;
    if (check.id() == probe.id && check.subject() == probe.subject && is_reusable &&
        one.digest() == DigestOfInputs(probe, one, cache))
      return &one;
  }
  return nullptr;
}

const char* ProgressLineOf(VerifyPhase phase) {
  constexpr std::array kLines = {"verifying what was built", "importing in the new stack",
                                 "verifying the live stack", "sending the smoke request"};
  return kLines.at(static_cast<size_t>(phase));
}

Verdict RunChecks(const NodePlan& plan, const std::vector<VerifyPhase>& phases,
                  const std::vector<stored::Evidence>& earlier, Probing probing,
                  const ProgressCallback& progress = nullptr) {
  Checklist list = ListChecks(plan, phases);
  Verdict verdict = {.checks = list.settled};
  const LoaderCache cache = ReadLoaderCache(kLoaderCache).value_or(LoaderCache());
  std::vector<Probe> probes;
  // One for each of `probes`, empty until it has run.
  std::vector<stored::Evidence> answers;
  for (Probe& probe : list.probes) {
    if (const stored::Evidence* reusable = FindReusable(probe, earlier, cache, probing)) {
      answers.emplace_back(*reusable).mutable_check()->set_cached(true);
    } else if (probing == Probing::kAllButSmoke && probe.id == CheckId::kServiceSmoke) {
      verdict.checks.push_back(MakeCheck(probe.id, probe.subject, v1::Check::SKIPPED,
                                         "the watch does not send it; `gpuform status` does"));
      continue;
    } else {
      verdict.had_gaps = true;
      if (probing == Probing::kNone) continue;
      answers.emplace_back();
    }
    probes.push_back(std::move(probe));
  }
  if (verdict.had_gaps && progress) progress(ProgressLineOf(phases[0]));
  RunUnansweredProbes(probes, cache, answers);
  for (stored::Evidence& evidence : answers) {
    const v1::Check& check = verdict.checks.emplace_back(evidence.check());
    evidence.mutable_check()->clear_cached();
    // A failed smoke request is kept for the watch, which cannot send its own.
    if (check.result() == v1::Check::PASS || check.id() == CheckId::kServiceSmoke)
      verdict.evidence.push_back(std::move(evidence));
  }
  if (phases[0] == VerifyPhase::kLive) KeepEvidenceForRollback(earlier, verdict);
  SortChecks(verdict.checks);
  return verdict;
}

}  // namespace

bool Verdict::Passed(const Waivers& waivers) const {
  return !Any(checks, [&](const v1::Check& check) { return FailsUnwaived(waivers, check); });
}

Verdict Verify(const NodePlan& plan, VerifyPhase phase,
               const std::vector<stored::Evidence>& earlier, const ProgressCallback& progress) {
  return RunChecks(plan, {phase}, earlier, Probing::kAll, progress);
}

Verdict VerifyAll(const NodePlan& plan, const std::vector<stored::Evidence>& earlier,
                  const ProgressCallback& progress) {
  return RunChecks(plan, {VerifyPhase::kLive, VerifyPhase::kServices}, earlier, Probing::kAll,
                   progress);
}

Verdict VerifyUnattended(const NodePlan& plan, const std::vector<stored::Evidence>& earlier) {
  return RunChecks(plan, {VerifyPhase::kLive, VerifyPhase::kServices}, earlier,
                   Probing::kAllButSmoke);
}

Verdict CompareFiles(const NodePlan& plan) {
  return RunChecks(plan, {VerifyPhase::kLive}, {}, Probing::kNone);
}

Verdict RecallEvidence(const NodePlan& plan, const std::vector<stored::Evidence>& earlier) {
  return RunChecks(plan, {VerifyPhase::kLive, VerifyPhase::kServices}, earlier, Probing::kNone);
}

}  // namespace gpuform::agent
