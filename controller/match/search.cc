#include "controller/match/search.h"

#include "controller/playbook/python_version.h"

namespace gpuform::controller {
namespace {

// Once one candidate fits, those with more packed libraries than this are left.
constexpr uint64_t kLarge = 128 << 20;

StatusOr<std::vector<Wheel>> Versions(const PythonRequirement& wanted, const WheelTarget& target,
                                      WheelFinder& finder) {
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
  const auto early = [&](const Wheel& one) { return version(one).is_prerelease(); };
  if (!std::ranges::all_of(wheels, early)) std::erase_if(wheels, early);
  if (!wheels.empty()) return wheels;
  Strings versions;
  for (const Wheel& wheel : all) versions.push_back(wheel.version);
  return Invalid("there is no wheel of {} for Python {} on {}", wanted.Line(""), target.python,
                 target.machine())
      .Fix("{}", files.empty() ? "Check its name, and the index."
                 : all.empty()
                     ? "It has only other files. Check --python-version, --platform and --glibc."
                     : Format("There is {}.", JoinSome(versions, 8)));
}

// The newest that is labelled with that major, else the newest that is not labelled with another.
const Wheel& Choose(const std::vector<Wheel>& wheels, uint32_t major) {
  return *std::ranges::min_element(wheels, {}, [&](const Wheel& wheel) {
    const std::set<uint32_t> majors = MajorsIn(LabelledCuda(wheel));
    return major == 0 || majors.contains(major) ? 0 : majors.empty() ? 1 : 2;
  });
}

bool HasRoom(const MatchQuestion& question, const std::vector<Candidate>& tried) {
  const auto counts = [](const Candidate& one) {
    return one.fit.misfits.empty() || one.fit.misfits[0].id != "python.cuda";
  };
  return std::cmp_less(std::ranges::count_if(tried, counts), question.limit);
}

}  // namespace

StatusOr<MatchAnswer> Search(const MatchQuestion& question, WheelFinder& finder,
                             const Cache& cache) {
  ASSIGN_OR_RETURN(const std::vector<Wheel> own, Versions(question.wheel, question.target, finder));
  // A wheel that is named by its file says itself what it is for.
  WheelTarget target = question.target;
  const Strings fields = Split(own.front().file, "-");
  const std::string& abi = fields[fields.size() - 2];
  if (!question.wheel.location.empty() && GlobMatches("cp3*[0-9]", abi))
    target.python = "3." + abi.substr(3);
  ASSIGN_OR_RETURN(const std::vector<Wheel> wheels, Versions(question.with, target, finder));
  ASSIGN_OR_RETURN(WheelSymbols fixed, WheelSymbols::Open(Choose(own, question.cuda_major), cache));
  if (fixed.libraries().empty()) {
    return Invalid("{} has no compiled libraries, so there are no symbols to match", fixed.Name())
        .Fix("Its metadata says which versions it needs, and `gpuform lock` follows that.");
  }

  MatchAnswer answer = {fixed.wheel()};
  std::map<std::string, size_t> by_libraries;
  for (const Wheel& wheel : wheels) {
    if (!answer.untried.empty() || !HasRoom(question, answer.candidates)) {
      answer.untried.push_back(wheel.version);
      continue;
    }
    Candidate candidate = {wheel};
    auto symbols = WheelSymbols::Open(wheel, cache);
    if (symbols.ok() && !symbols->libraries().empty()) {
      candidate.wheel = symbols->wheel();
      const auto [first, is_new] =
          by_libraries.emplace(symbols->LibrariesKey(), answer.candidates.size());
      if (!is_new) {
        const Wheel& twin = answer.candidates[first->second].wheel;
        candidate.same_as = twin.version;
        candidate.same_file = !twin.sha256.empty() && twin.sha256 == candidate.wheel.sha256;
      }
      if (!question.all && symbols->libraries().back().packed_size > kLarge &&
          Any(answer.candidates, std::mem_fn(&Candidate::fits))) {
        answer.untried.push_back(wheel.version);
        continue;
      }
    }
    const auto fit = !symbols.ok() ? symbols.status()
                     : symbols->libraries().empty()
                         ? StatusOr<Fit>(Refused("{} has no compiled libraries", symbols->Name()))
                         : Judge(fixed, *symbols, question.cuda_major);
    candidate.error = fit.status();
    if (fit.ok()) candidate.fit = *fit;
    answer.candidates.push_back(candidate);
  }
  return answer;
}

}  // namespace gpuform::controller
