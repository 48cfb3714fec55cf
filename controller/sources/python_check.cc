#include "controller/sources/python_check.h"

#include <deque>

#include "common/optional_cuda.h"
#include "controller/playbook/python_version.h"
#include "controller/sources/wheel_cuda.h"

namespace gpuform::controller {
namespace {

// The shortest way from a package that the playbook names to `wheel`, both included.
Strings WayTo(const lock::Wheel& wheel, const lock::PythonPlatform& platform) {
  std::deque<Strings> ways = {{wheel.name()}};
  for (std::set<std::string> seen; !ways.empty(); ways.pop_front()) {
    const lock::Wheel* first = FindWheel(platform, ways.front().front());
    if (first == nullptr || first->asked()) return ways.front();
    for (const std::string& who : first->via()) {
      if (!seen.insert(who).second) continue;
      ways.push_back(ways.front());
      ways.back().insert(ways.back().begin(), who);
    }
  }
  return {wheel.name()};
}

std::string Describe(const lock::Wheel& wheel, const lock::PythonPlatform& platform) {
  Strings way = WayTo(wheel, platform);
  way.pop_back();
  std::reverse(way.begin(), way.end());
  return Format("{} {}{} is built {}", wheel.name(), wheel.version(),
                way.empty() ? "" : Format(" (pulled in by {})", Join(way, ", for ")),
                wheel.cpu_only() ? "without CUDA" : "for CUDA " + wheel.cuda());
}

bool IsWaived(const lock::Wheel& wheel, const std::vector<v1::Waiver>& accept) {
  return Any(accept, [&](const v1::Waiver& waiver) {
    return GlobMatches(waiver.id(), "python.cuda") &&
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
  std::vector<const lock::Wheel*> wrong;
  for (const lock::Wheel& wheel : platform.wheels()) {
    if (expected == 0 || (wheel.cuda().empty() && !wheel.cpu_only()) ||
        MajorsIn(wheel.cuda()).contains(expected)) {
      continue;
    }
    if (IsWaived(wheel, accept)) {
      notes.push_back(Describe(wheel, platform) + ", which is waived");
    } else if (!wheel.asked() && HasOptionalCuda(wheel.name())) {
      notes.push_back(Describe(wheel, platform) + "; only optional features use it");
    } else {
      wrong.push_back(&wheel);
    }
  }
  if (wrong.empty()) return notes;

  // Causes first: torch, and then those that no other wrong one pulled in.
  const auto distance = [&](const lock::Wheel* wheel) {
    const Strings way = WayTo(*wheel, platform);
    return wheel == torch ? 0 : std::ranges::count_if(wrong, [&](const lock::Wheel* other) {
      return Contains(way, other->name());
    });
  };
  std::multimap<int64_t, const lock::Wheel*> ordered;
  for (const lock::Wheel* wheel : wrong) ordered.emplace(distance(wheel), wheel);
  Strings causes;
  Strings followers;
  for (const auto& [steps, wheel] : ordered) {
    if (steps <= 1 || causes.empty()) {
      causes.push_back(Describe(*wheel, platform));
    } else {
      followers.push_back(wheel->name());
    }
  }
  if (!followers.empty()) causes.push_back("with them come " + JoinSome(followers));
  return Refused("the environment '{}' is for CUDA {}{}, but {}", spec.name,
                 spec.cuda.empty() ? torch->cuda() : spec.cuda,
                 spec.cuda.empty() ? Format(", as torch {} is", torch->version()) : "",
                 Join(causes, "; "))
      .Id("python.cuda")
      .Fix(
          "Give {} a build for CUDA {}: name its index under `indexes`, and its version under "
          "`overrides`. If it is never loaded, waive python.cuda for it under `accept`.",
          ordered.begin()->second->name(), expected);
}

Status CheckTorch(const PythonSpec& spec, const lock::PythonPlatform& platform,
                  const lock::Wheel* kept) {
  const lock::Wheel* torch = FindWheel(platform, "torch");
  if (torch == nullptr) return OkStatus();
  const auto names_torch = [](const PythonRequirement& one) { return one.name == "torch"; };
  for (const auto* list : {&spec.packages, &spec.no_deps}) {
    for (const PythonRequirement& asked : *list) {
      // Whether a marker holds is for uv to say.
      if (!names_torch(asked) || !asked.marker.empty()) continue;
      const bool wheel = asked.FileName().ends_with(".whl");
      if (wheel ? asked.FileName() == torch->file()
                : PythonVersion::Of(torch->version()).Meets(asked.specifier).value_or(true)) {
        continue;
      }
      return Refused("'{}' asks for {}, but `{}` replaces it with torch {}", spec.name,
                     asked.Line(wheel ? asked.FileName() : ""),
                     Any(spec.overrides, names_torch) ? "overrides" : "no_deps", torch->version())
          .Id("python.torch")
          .Fix("Make the two agree, or name torch only once.");
    }
  }
  if (kept == nullptr || !torch->asked() || kept->version() == torch->version()) return OkStatus();
  return Refused("the lock of '{}' has torch {}, and this change would replace it with {}{}",
                 spec.name, kept->version(), torch->version(),
                 torch->via().empty() ? "" : ", for " + Join(torch->via()))
      .Id("python.torch")
      .Fix("If that is meant, ask for torch=={}, or run `gpuform lock --upgrade`.",
           torch->version());
}

Status CheckHashes(const PythonSpec& spec, const lock::PythonPlatform& platform) {
  for (const PythonRequirement& asked : spec.packages) {
    const lock::Wheel* wheel = FindWheel(platform, asked.name);
    if (asked.hashes.empty() || wheel == nullptr || Contains(asked.hashes, wheel->sha256()) ||
        Contains(asked.hashes, wheel->source_sha256()) ||
        (!asked.marker.empty() &&
         (!asked.location.empty() ||
          !PythonVersion::Of(wheel->version()).Meets(asked.specifier).value_or(true)))) {
      continue;
    }
    return Corrupt("{} has SHA-256 {}, which its requirement does not list", wheel->file(),
                   wheel->sha256())
        .Id("artifact.hash")
        .Fix("If the file is the right one, add that hash to the requirement.");
  }
  return OkStatus();
}

}  // namespace gpuform::controller
