#include "controller/match/search.h"

#include "common/catalogue.h"
#include "common/python_version.h"

namespace gpuform::controller {
namespace {

// Once a candidate is compatible, the search stops at one with a larger compressed library.
constexpr uint64_t kLargeLibraryBytes = 128 << 20;

// The best wheel of each version that meets `wanted`, newest first. Pre-releases count only if
// there is nothing else.
StatusOr<std::vector<Wheel>> MatchingVersions(const PythonRequirement& wanted,
                                              const WheelTarget& target, WheelFinder& finder) {
  if (!wanted.location.empty()) {
    const Wheel wheel = WheelFinder::Direct(wanted);
    if (!wheel.is_source()) return std::vector{wheel};
    return Invalid("{} is not a wheel, and a source has no symbols yet", wheel.file);
  }
  ASSIGN_OR_RETURN(const std::vector<Wheel> files,
                   finder.Find(wanted.name, [](const Wheel&) { return true; }, true));
  const std::vector<Wheel> all = NewestFirst(files, target);
  std::vector<Wheel> wheels = all;
  const auto version = [](const Wheel& wheel) { return PythonVersion::Of(wheel.version); };
  std::erase_if(wheels, [&](const Wheel& one) {
    return !version(one).Meets(wanted.specifier).value_or(false);
  });
  const auto is_prerelease = [&](const Wheel& one) { return version(one).is_prerelease(); };
  if (!std::ranges::all_of(wheels, is_prerelease)) std::erase_if(wheels, is_prerelease);
  if (!wheels.empty()) return wheels;
  Strings versions;
  for (const Wheel& wheel : all) versions.push_back(wheel.version);
  std::string fix = Format("There is {}.", JoinSome(versions, 8));
  if (all.empty()) fix = "It has only other files. Check --python-version, --platform and --glibc.";
  if (files.empty()) fix = "Check its name, and the index.";
  return Invalid("there is no wheel of {} for Python {} on {}", wanted.Line(""), target.python,
                 target.machine())
      .Fix("{}", fix);
}

// The newest that is labelled with that major, else the newest that is not labelled with another.
const Wheel& ChooseForMajor(const std::vector<Wheel>& wheels, uint32_t major) {
  return *std::ranges::min_element(wheels, {}, [&](const Wheel& wheel) {
    const std::set<uint32_t> majors = MajorsIn(LabelledCuda(wheel));
    if (major == 0 || majors.contains(major)) return 0;
    return majors.empty() ? 1 : 2;
  });
}

// Candidates for another CUDA do not count towards the limit.
bool IsBelowLimit(const MatchRequest& request, const std::vector<Candidate>& tried) {
  const auto counts = [](const Candidate& one) {
    return one.fit.incompatibilities.empty() ||
           one.fit.incompatibilities[0].id != FindingId::kPythonCuda;
  };
  return std::cmp_less(std::ranges::count_if(tried, counts), request.limit);
}

StatusOr<Compatibility> CheckCandidate(WheelSymbols& fixed, StatusOr<WheelSymbols>& candidate,
                                       uint32_t major) {
  RETURN_IF_ERROR(candidate.status());
  if (candidate->libraries().empty()) {
    return Refused("{} has no compiled libraries", candidate->Name());
  }
  return CheckCompatibility(fixed, *candidate, major);
}

}  // namespace

StatusOr<MatchResult> FindCompatibleVersions(const MatchRequest& request, WheelFinder& finder,
                                             const Cache& cache) {
  ASSIGN_OR_RETURN(const std::vector<Wheel> own,
                   MatchingVersions(request.wheel, request.target, finder));
  // If the fixed wheel is given as a file, its ABI tag decides the Python version.
  WheelTarget target = request.target;
  const Strings fields = Split(own.front().file, "-");
  const std::string& abi = fields[fields.size() - 2];
  if (!request.wheel.location.empty() && GlobMatches("cp3*[0-9]", abi))
    target.python = "3." + abi.substr(3);
  ASSIGN_OR_RETURN(const std::vector<Wheel> wheels, MatchingVersions(request.with, target, finder));
  ASSIGN_OR_RETURN(WheelSymbols fixed,
                   WheelSymbols::Open(ChooseForMajor(own, request.cuda_major), cache));
  if (fixed.libraries().empty()) {
    return Invalid("{} has no compiled libraries, so there are no symbols to match", fixed.Name())
        .Fix("Its metadata says which versions it needs, and `gpuform lock` follows that.");
  }

  MatchResult result = {fixed.wheel()};
  std::map<std::string, size_t> by_libraries;
  for (const Wheel& wheel : wheels) {
    if (!result.untried.empty() || !IsBelowLimit(request, result.candidates)) {
      result.untried.push_back(wheel.version);
      continue;
    }
    Candidate candidate = {wheel};
    auto symbols = WheelSymbols::Open(wheel, cache);
    if (symbols.ok() && !symbols->libraries().empty()) {
      candidate.wheel = symbols->wheel();
      const auto [first, is_new] =
          by_libraries.emplace(symbols->LibrariesKey(), result.candidates.size());
      if (!is_new) {
        const Wheel& identical = result.candidates[first->second].wheel;
        candidate.same_as = identical.version;
        candidate.same_file =
            !identical.sha256.empty() && identical.sha256 == candidate.wheel.sha256;
      }
      if (!request.all && symbols->libraries().back().packed_size > kLargeLibraryBytes &&
          Any(result.candidates, std::mem_fn(&Candidate::fits))) {
        result.untried.push_back(wheel.version);
        continue;
      }
    }
    const auto fit = CheckCandidate(fixed, symbols, request.cuda_major);
    candidate.error = fit.status();
    if (fit.ok()) candidate.fit = *fit;
    result.candidates.push_back(candidate);
  }
  return result;
}

}  // namespace gpuform::controller
