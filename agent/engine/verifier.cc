#include "agent/engine/verifier.h"

#include "agent/engine/goals.h"
#include "agent/host/machine.h"
#include "agent/host/sandbox.h"
#include "agent/resources/headers.h"
#include "agent/resources/loader.h"
#include "agent/resources/packages.h"
#include "agent/resources/python.h"
#include "agent/resources/requirements.h"
#include "agent/resources/retirement.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

constexpr char kNoDriver[] = "libcuda.so.1: cannot open";

std::string Digest(const Probe& probe, const stored::Evidence& evidence) {
  Sha256 digest;
  digest.AddField(ProgramVersion());
  digest.AddField(probe.request.SerializeAsString());
  digest.AddField(probe.fingerprint);
  for (const std::string& input : evidence.inputs())
    digest.AddField(std::to_string(StampOf(input)));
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

stored::Evidence RunAnew(const Probe& probe) {
  probe::Result result = probe.run ? probe.run() : RunInSandbox(probe.request);
  if (probe.may_lack_driver &&
      (probe.request.has_program() ? Mentions(result.evidence(), kNoDriver)
                                   : result.evidence().starts_with(kNoDriver))) {
    result = ProbeResult(v1::Check::SKIPPED, "it needs the driver, and this node has none");
  }
  stored::Evidence evidence;
  *evidence.mutable_check() =
      MakeCheck(probe.id, probe.subject, result.result(), result.evidence());
  *evidence.mutable_inputs() = result.inputs();
  evidence.set_digest(Digest(probe, evidence));
  return evidence;
}

void List(const Draft& draft, Where where, Checklist& list) {
  if (where == Where::kServices) return CheckServiceHealth(draft, list);
  if (where == Where::kLive) {
    CheckRequirements(draft, list);
    CheckPackages(draft, list);
    CheckRetirements(draft, list);
    CheckGoals(draft, list);
  }
  if (where != Where::kRehearsed) {
    CheckToolkits(draft, where, list);
    CheckHeaders(draft, where, list);
  }
  if (where == Where::kLive) CheckLoader(draft, list);
  if (where == Where::kStaged) return;
  CheckEnvironments(draft, where, list);
  CheckServiceSettings(draft, list);
}

// Without `progress` it runs no probe.
Verdict Gather(const Draft& draft, const std::vector<Where>& places,
               const std::vector<stored::Evidence>& earlier, const Progress* progress,
               bool sends_requests = true) {
  Checklist list;
  for (const Where where : places) List(draft, where, list);
  const std::vector<uint32_t> targets = TargetCapabilities(draft);
  const std::string access = AccessOf(draft);
  Verdict verdict = {.checks = list.settled};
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
             one.digest() == Digest(probe, one);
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
    const stored::Evidence evidence = cached ? *reusable : RunAnew(probe);
    verdict.checks.emplace_back(evidence.check()).set_cached(cached);
    // A failed smoke request is kept for the watch, which cannot send its own.
    if (evidence.check().result() == v1::Check::PASS || probe.id == "service.smoke")
      verdict.evidence.push_back(evidence);
  }
  const auto order = [](const v1::Check& check) {
    const Strings families = {"requires", "packages", "toolkit", "header",
                              "loader",   "python",   "service"};
    const auto family =
        std::find(families.begin(), families.end(), check.id().substr(0, check.id().find('.'))) -
        families.begin();
    // The cache follows from the loader's other entries.
    return std::tuple<ptrdiff_t, bool, std::string_view>(family, check.id() == "loader.cache",
                                                         check.subject());
  };
  std::stable_sort(verdict.checks.begin(), verdict.checks.end(),
                   [&](const auto& a, const auto& b) { return order(a) < order(b); });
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

}  // namespace gpuform
