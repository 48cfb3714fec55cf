#include "controller/sources/python_check.h"

#include <deque>

#include "common/gpu_packages.h"
#include "common/python_version.h"
#include "controller/sources/wheel_cuda.h"

namespace gpuform::controller {
namespace {

// The shortest chain of dependencies from a package that the playbook names to `wheel`, inclusive.
Strings DependencyChain(const lock::Wheel& wheel, const lock::PythonPlatform& platform) {
  std::deque<Strings> chains = {{wheel.name()}};
  for (std::set<std::string> seen; !chains.empty(); chains.pop_front()) {
    const lock::Wheel* first = FindWheel(platform, chains.front().front());
    if (first == nullptr || first->asked()) return chains.front();
    for (const std::string& parent : first->via()) {
      if (!seen.insert(parent).second) continue;
      chains.push_back(chains.front());
      chains.back().insert(chains.back().begin(), parent);
    }
  }
  return {wheel.name()};
}

std::string DescribeBuild(const lock::Wheel& wheel, const lock::PythonPlatform& platform) {
  Strings chain = DependencyChain(wheel, platform);
  chain.pop_back();
  std::reverse(chain.begin(), chain.end());
  return Format("{} {}{} is built {}", wheel.name(), wheel.version(),
                chain.empty() ? "" : Format(" (pulled in by {})", Join(chain, ", for ")),
                wheel.cpu_only() ? "without CUDA" : "for CUDA " + wheel.cuda());
}

// Nothing can be run while locking, so a build for another CUDA is refused only if it is sure to be
// loaded: the playbook asks for it, it is known to be, it is built on torch, or torch needs it.
bool IsSureToLoad(const lock::Wheel& wheel, const lock::Wheel* torch) {
  return wheel.asked() || IsAlwaysLoaded(wheel.name()) || Contains(wheel.via(), "torch") ||
         (torch != nullptr && Contains(torch->via(), wheel.name()));
}

bool IsWaived(const lock::Wheel& wheel, const std::vector<v1::Waiver>& accept) {
  return Any(accept, [&](const v1::Waiver& waiver) {
    return GlobMatches(waiver.id(), Name(FindingId::kPythonCuda)) &&
           (waiver.subject().empty() || GlobMatches(waiver.subject(), wheel.name()));
  });
}

}  // namespace

const lock::Wheel* FindWheel(const lock::PythonPlatform& platform, const std::string& name) {
  for (const lock::Wheel& wheel : platform.wheels()) {
    if (wheel.name() == name) return &wheel;
  }
  return nullptr;
}

uint32_t ExpectedMajor(const PythonSpec& spec, const lock::Wheel* torch) {
  const auto majors = MajorsIn(!spec.cuda.empty() || torch == nullptr ? spec.cuda : torch->cuda());
  return majors.size() == 1 ? *majors.begin() : 0;
}

StatusOr<Strings> CheckCuda(const PythonSpec& spec, const lock::PythonPlatform& platform,
                            const std::vector<v1::Waiver>& accept) {
  const lock::Wheel* torch = FindWheel(platform, "torch");
  const uint32_t expected = ExpectedMajor(spec, torch);
  Strings notes;
  std::vector<const lock::Wheel*> mismatched;
  for (const lock::Wheel& wheel : platform.wheels()) {
    if (expected == 0 || (wheel.cuda().empty() && !wheel.cpu_only()) ||
        MajorsIn(wheel.cuda()).contains(expected)) {
      continue;
    }
    if (IsWaived(wheel, accept)) {
      notes.push_back(DescribeBuild(wheel, platform) + ", which is waived");
    } else if (!IsSureToLoad(wheel, torch)) {
      notes.push_back(DescribeBuild(wheel, platform) + "; each host will try whether that matters");
    } else {
      mismatched.push_back(&wheel);
    }
  }
  if (mismatched.empty()) return notes;

  // Report the root causes first: torch, then the wheels that no other mismatched wheel pulled in.
  const auto mismatches_in_chain = [&](const lock::Wheel* wheel) {
    const Strings chain = DependencyChain(*wheel, platform);
    return wheel == torch ? 0 : std::ranges::count_if(mismatched, [&](const lock::Wheel* other) {
      return Contains(chain, other->name());
    });
  };
  std::multimap<int64_t, const lock::Wheel*> ordered;
  for (const lock::Wheel* wheel : mismatched) ordered.emplace(mismatches_in_chain(wheel), wheel);
  Strings causes;
  Strings dependents;
  for (const auto& [steps, wheel] : ordered) {
    if (steps <= 1 || causes.empty()) {
      causes.push_back(DescribeBuild(*wheel, platform));
    } else {
      dependents.push_back(wheel->name());
    }
  }
  if (!dependents.empty()) causes.push_back("with them come " + JoinSome(dependents));
  return Refused("the environment '{}' is for CUDA {}{}, but {}", spec.name,
                 spec.cuda.empty() ? torch->cuda() : spec.cuda,
                 spec.cuda.empty() ? Format(", as torch {} is", torch->version()) : "",
                 Join(causes, "; "))
      .Id(FindingId::kPythonCuda)
      .Fix(
          "Give {} a build for CUDA {}: name its index under `indexes`. "
          "If it is never loaded, waive python.cuda for it under `accept`.",
          ordered.begin()->second->name(), expected);
}

Status CheckTorch(const PythonSpec& spec, const lock::PythonPlatform& platform,
                  const lock::Wheel* kept) {
  const lock::Wheel* torch = FindWheel(platform, "torch");
  if (torch == nullptr) return OkStatus();
  const auto names_torch = [](const PythonRequirement& one) { return one.name == "torch"; };
  for (const auto* list : {&spec.packages, &spec.no_deps}) {
    for (const PythonRequirement& asked : *list) {
      // Only uv can evaluate a marker, so a line that has one is not checked.
      if (!names_torch(asked) || !asked.marker.empty()) continue;
      const bool wheel = asked.FileName().ends_with(".whl");
      if (wheel ? asked.FileName() == torch->file()
                : PythonVersion::Of(torch->version()).Meets(asked.specifier).value_or(true)) {
        continue;
      }
      return Refused("'{}' asks for {}, but `{}` replaces it with torch {}", spec.name,
                     asked.Line(wheel ? asked.FileName() : ""),
                     Any(spec.overrides, names_torch) ? "overrides" : "no_deps", torch->version())
          .Id(FindingId::kPythonTorch)
          .Fix("Make the two agree, or name torch only once.");
    }
  }
  if (kept == nullptr || !torch->asked() || kept->version() == torch->version()) return OkStatus();
  return Refused("the lock of '{}' has torch {}, and this change would replace it with {}{}",
                 spec.name, kept->version(), torch->version(),
                 torch->via().empty() ? "" : ", for " + Join(torch->via()))
      .Id(FindingId::kPythonTorch)
      .Fix("If that is meant, ask for torch=={}, or run `gpuform lock --upgrade`.",
           torch->version());
}

Status CheckHashes(const PythonSpec& spec, const lock::PythonPlatform& platform) {
  for (const PythonRequirement& asked : spec.packages) {
    const lock::Wheel* wheel = FindWheel(platform, asked.name);
    if (asked.hashes.empty() || wheel == nullptr) continue;
    const bool is_listed =
        Contains(asked.hashes, wheel->sha256()) || Contains(asked.hashes, wheel->source_sha256());
    // A line with a marker may be meant for another platform, and so for another file.
    const bool may_be_for_another_file =
        !asked.marker.empty() &&
        (!asked.location.empty() ||
         !PythonVersion::Of(wheel->version()).Meets(asked.specifier).value_or(true));
    if (is_listed || may_be_for_another_file) {
      continue;
    }
    return Corrupt("{} has SHA-256 {}, which its requirement does not list", wheel->file(),
                   wheel->sha256())
        .Id(FindingId::kArtifactHash)
        .Fix("If the file is the right one, add that hash to the requirement.");
  }
  return OkStatus();
}

}  // namespace gpuform::controller
