// `gpuform match`: finds the versions of a package whose symbols fit a wheel.
#include <span>

#include "common/components.h"
#include "common/report/json.h"
#include "common/url.h"
#include "common/version.h"
#include "controller/cli/commands.h"
#include "controller/match/search.h"
#include "controller/operations/workspace.h"

namespace gpuform::controller {
namespace {

constexpr size_t kSymbolsShown = 3;
constexpr size_t kSymbolsListed = 50;

StatusOr<MatchRequest> ReadQuestion(const MatchOptions& options, const std::string& here) {
  MatchRequest question = {.limit = options.limit, .all = options.all};
  ASSIGN_OR_RETURN(question.wheel, ParseRequirement(options.wheel, here));
  ASSIGN_OR_RETURN(question.with, ParseRequirement(options.with, here));
  if (question.wheel.name == question.with.name) {
    return Invalid("a package cannot be matched with itself").Fix("Name another with --with.");
  }
  const Version python = Version::Of(options.python);
  if (python.size() < 2 || python[0] != 3)
    return Invalid("'{}' is not a Python version, such as 3.12", options.python);
  const Version glibc = Version::Of(options.glibc);
  if (glibc.size() != 2 || glibc[0] != 2)
    return Invalid("'{}' is not a version of glibc, such as 2.35", options.glibc);
  question.target = {options.platform.empty() ? ControllerPlatform() : options.platform,
                     python.Text(2), options.glibc};
  question.cuda_major = ParseCudaVersion(options.cuda).value_or(Version())[0];
  if (!options.cuda.empty() && (question.cuda_major < 10 || question.cuda_major > 99)) {
    return Invalid("'{}' is not a CUDA version, such as 13 or 13.0", options.cuda);
  }
  return question;
}

const char* VerdictOn(const Candidate& candidate) {
  if (candidate.fits()) return "fits";
  return candidate.error.ok() ? "no" : "unread";
}

std::string CandidateText(const Candidate& candidate, const std::string& project) {
  const Compatibility& fit = candidate.fit;
  std::string text = Format("{:7}{} {}", VerdictOn(candidate), project, candidate.wheel.version);
  if (!fit.cuda.empty()) text += Format(" (CUDA {})", fit.cuda);
  if (candidate.fits()) {
    text += fit.symbols == 0 ? ": neither takes a symbol from the other"
                             : ": " + Count(fit.symbols, "symbol") + " found";
  }
  text += "\n";
  const auto add = [&](std::string_view label, const std::string& line) {
    text += Format("         {:7}{}\n", label, line);
  };
  if (!candidate.same_as.empty()) {
    add("same",
        Format("{} the same bytes as {} {}{}", candidate.same_file ? "It is" : "Its libraries are",
               project, candidate.same_as, candidate.same_file ? "." : "'s."));
  }
  if (!candidate.error.ok()) add("why", MessageOf(candidate.error));
  for (size_t i = 0; i < fit.incompatibilities.size() && i < kSymbolsShown; ++i) {
    const Incompatibility& incompatibility = fit.incompatibilities[i];
    if (i == 0 || fit.incompatibilities[i - 1].summary != incompatibility.summary)
      add("why", incompatibility.summary);
    if (incompatibility.needs.empty()) continue;
    add("needs", incompatibility.needs);
    add("has", incompatibility.has.empty() ? "nothing like it" : incompatibility.has);
    if (!incompatibility.difference.empty()) add("cause", incompatibility.difference + ".");
  }
  if (fit.incompatibilities.size() > kSymbolsShown)
    add("", Format("and {} more", fit.incompatibilities.size() - kSymbolsShown));
  return text;
}

Json CandidateJson(const Candidate& candidate) {
  const std::vector<Incompatibility>& incompatibilities = candidate.fit.incompatibilities;
  const std::span listed(incompatibilities.data(),
                         std::min(incompatibilities.size(), kSymbolsListed));
  return {{"version", candidate.wheel.version},
          {"file", candidate.wheel.file},
          {"sha256", OrNull(candidate.wheel.sha256)},
          {"cuda", OrNull(candidate.fit.cuda)},
          {"fits", candidate.fits()},
          {"symbols", candidate.fit.symbols},
          {"same_as", OrNull(candidate.same_as)},
          {"error", candidate.error.ok() ? Json() : Json(Printable(MessageOf(candidate.error)))},
          {"reasons", ListOf(listed, [](const Incompatibility& one) -> Json {
             return {{"id", one.id},
                     {"summary", Printable(one.summary)},
                     {"needs", OrNull(Printable(one.needs))},
                     {"has", OrNull(Printable(one.has))},
                     {"difference", OrNull(Printable(one.difference))}};
           })}};
}

std::string PinnedRequirement(const PythonRequirement& wanted, const Wheel& wheel) {
  if (wanted.location.empty()) return Format("{}=={}", wanted.name, wheel.version);
  return Json(Printable(RedactUrl(wanted.location))).dump();
}

}  // namespace

StatusOr<int> RunMatch(const Options& options, Console& console) {
  const MatchOptions& given = options.match;
  const std::string here = RealPath(".").value_or("/");
  ASSIGN_OR_RETURN(const MatchRequest question, ReadQuestion(given, here));
  PackageLocations places = {.no_index = given.no_index};
  if (!given.index.empty()) places.index = ResolveLocation(given.index, here);
  for (const std::string& one : given.extra_indexes)
    places.extra_indexes.push_back(ResolveLocation(one, here));
  for (const std::string& one : given.find_links)
    places.find_links.push_back(ResolveLocation(one, here));
  WheelFinder finder(places);
  const Cache cache(CacheFolder(), console.progress());
  ASSIGN_OR_RETURN(const MatchResult answer, FindCompatibleVersions(question, finder, cache));

  const std::string& project = question.with.name;
  std::string text = Format("{} {} with {}\n", question.wheel.name, answer.wheel.version, project);
  for (const Candidate& candidate : answer.candidates) text += CandidateText(candidate, project);
  if (!answer.untried.empty()) {
    text += Format("Not tried: {}. See --all and --limit, or give --with a range.\n",
                   JoinSome(answer.untried));
  }
  const auto best = std::ranges::find_if(answer.candidates, &Candidate::fits);
  const bool found = best != answer.candidates.end();
  const std::string line =
      found ? Format("packages: [{}, {}]", PinnedRequirement(question.wheel, answer.wheel),
                     PinnedRequirement(question.with, best->wheel))
            : "";
  text += found ? Format("\nFor the playbook:\n  {}\n", line)
                : Format("\nNo {} that was tried fits.\n", project);
  console.Print(Printable(text), {{"wheel",
                                   {{"name", question.wheel.name},
                                    {"version", answer.wheel.version},
                                    {"file", answer.wheel.file}}},
                                  {"with", project},
                                  {"candidates", ListOf(answer.candidates, CandidateJson)},
                                  {"untried", answer.untried},
                                  {"best", found ? Json(best->wheel.version) : Json()},
                                  {"playbook", OrNull(line)}});
  return found ? 0 : 1;
}

}  // namespace gpuform::controller
