#include "common/python_requirement.h"

#include <sys/utsname.h>

#include <map>

#include "common/python_version.h"

namespace gpuform {
namespace {

constexpr int kMaxMarkerDepth = 16;

// Splits a marker into names, operators, brackets and strings. A string keeps its first quote.
Strings MarkerTokens(std::string_view text) {
  Strings tokens;
  while (!(text = Trim(text)).empty()) {
    size_t length = 1;
    size_t skipped = 0;
    if (text[0] == '"' || text[0] == '\'') {
      length = text.find(text[0], 1);
      skipped = 1;
    } else if (StrContains("<>=!~", text.substr(0, 1))) {
      length = text.find_first_not_of("<>=!~");
    } else if (text[0] != '(' && text[0] != ')') {
      length = text.find_first_of(" \t()<>=!~\"'", 1);
    }
    const std::string& token = tokens.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(token.size() + skipped, text.size()));
  }
  return tokens;
}

bool IsQuotedToken(const std::string& token) {
  return token.starts_with('"') || token.starts_with('\'');
}

// Evaluates one marker by recursive descent. Holds may be called once.
class MarkerEvaluator {
 public:
  // `guess` is the answer to each comparison that cannot be made, such as of the kernel's release.
  MarkerEvaluator(const std::string& marker, const MarkerEnvironment& environment, bool guess)
      : guess_(guess),
        tokens_(MarkerTokens(marker)),
        sets_({{"extras", environment.extras}, {"dependency_groups", environment.groups}}) {
    const std::string& python = environment.python;
    // A requirement seldom turns on Python's patch level, which is taken to be a late one.
    values_ = {{"python_version", python},
               {"python_full_version", python + ".99"},
               {"implementation_version", python + ".99"},
               {"sys_platform", "linux"},
               {"platform_system", "Linux"},
               {"os_name", "posix"},
               {"platform_machine", environment.machine},
               {"implementation_name", "cpython"},
               {"platform_python_implementation", "CPython"},
               {"extra", environment.extra}};
  }

  std::optional<bool> Holds() {
    const bool holds = tokens_.empty() || Alternatives(0);
    return is_understood_ ? std::optional(holds) : std::nullopt;
  }

 private:
  std::string Next() { return next_ < tokens_.size() ? tokens_[next_++] : ""; }
  bool Take(const char* token) {
    const bool is_next = next_ < tokens_.size() && tokens_[next_] == token;
    if (is_next) ++next_;
    return is_next;
  }

  bool Alternatives(int depth) {
    bool any = Conditions(depth);
    while (Take("or")) any = Conditions(depth) || any;
    return any;
  }

  bool Conditions(int depth) {
    bool all = Comparison(depth);
    while (Take("and")) all = Comparison(depth) && all;
    return all;
  }

  bool IsKnown(const std::string& token) const {
    return IsQuotedToken(token) || values_.contains(token);
  }
  std::string ValueOfToken(const std::string& token) const {
    if (IsQuotedToken(token)) return token.substr(1);
    return values_.contains(token) ? values_.at(token) : "";
  }

  bool Comparison(int depth) {
    if (depth < kMaxMarkerDepth && Take("(")) {
      const bool inside = Alternatives(depth + 1);
      is_understood_ &= Take(")");
      return inside;
    }
    const std::string variable = Next();
    const std::string left = ValueOfToken(variable);
    const bool is_negated = Take("not");
    const std::string comparison = Next();
    const std::string operand = Next();
    if (comparison == "in" && sets_.contains(operand))
      return Contains(sets_.at(operand), ProjectName(left)) != is_negated;
    if (!IsKnown(variable) || !IsKnown(operand)) return guess_;
    const std::string right = ValueOfToken(operand);
    if (comparison == "in") return StrContains(right, left) != is_negated;
    if (const auto version = PythonVersion::Parse(left)) {
      if (const auto met = version->Meets(comparison + right)) return *met;
    }
    if (comparison != "==" && comparison != "!=") return guess_;
    const bool is_equal = left == (variable == "extra" ? ProjectName(right) : right);
    return is_equal == (comparison == "==");
  }

  const bool guess_;
  const Strings tokens_;
  const std::map<std::string, Strings> sets_;
  size_t next_ = 0;
  std::map<std::string, std::string> values_;
  bool is_understood_ = true;
};

// conda writes "3.11", "=3.11" or "3.11*" for PEP 440's "==3.11.*".
std::string CondaClause(std::string clause) {
  if (GlobMatches("=[0-9]*", clause)) clause.erase(0, 1);
  if (!GlobMatches("[0-9]*", clause)) return clause;
  return "==" + clause.substr(0, clause.find_last_not_of(".*") + 1) + ".*";
}

}  // namespace

std::optional<bool> MarkerHolds(const std::string& marker, const MarkerEnvironment& environment) {
  const std::optional<bool> at_least = MarkerEvaluator(marker, environment, false).Holds();
  return at_least == MarkerEvaluator(marker, environment, true).Holds() ? at_least : std::nullopt;
}

Requirement Requirement::FromMetadata(std::string_view line) {
  std::string_view wanted = line.substr(0, line.find(';'));
  Requirement requirement;
  requirement.marker = Trim(line.substr(std::min(wanted.size() + 1, line.size())));
  const std::string_view name = wanted.substr(0, wanted.find_first_of(" <>=!~([@"));
  requirement.name = ProjectName(name);
  wanted = Trim(wanted.substr(name.size()));
  if (const size_t close = wanted.find(']'); wanted.starts_with('[') && close != wanted.npos) {
    for (const std::string& extra : Split(wanted.substr(0, close), "[, "))
      requirement.extras.push_back(ProjectName(extra));
    wanted = Trim(wanted.substr(close + 1));
  }
  if (!wanted.starts_with('@')) requirement.specifier = Join(Split(wanted, "() "), "");
  const Strings tokens = MarkerTokens(requirement.marker);
  const auto extra = std::ranges::find(tokens, "extra");
  if (tokens.end() - extra > 2) requirement.extra = ProjectName(extra[2].substr(1));
  return requirement;
}

Requirement Requirement::FromConda(std::string_view line) {
  const Strings words = Split(line, " ");
  Requirement requirement = {.name = words.empty() ? "" : ProjectName(words[0])};
  if (words.size() < 2 || words[1] == "*") return requirement;
  Strings alternatives;
  for (const std::string& alternative : Split(words[1], "|")) {
    Strings clauses = Split(alternative, ",");
    std::ranges::transform(clauses, clauses.begin(), CondaClause);
    alternatives.push_back(Join(clauses, ","));
  }
  requirement.specifier = Join(alternatives, "|");
  return requirement;
}

bool Requirement::AppliesTo(const std::string& python) const {
  utsname names{};
  uname(&names);
  return MarkerHolds(marker, {python, names.machine, extra}).value_or(false);
}

bool Requirement::IsMetBy(const std::string& version) const {
  // A package's metadata may lack the +cu130 that a pin names, so builds are not told apart.
  const auto parsed = PythonVersion::Parse(version.substr(0, version.find('+')));
  if (!parsed || specifier.empty()) return true;
  return Any(Split(specifier, "|"), [&](const std::string& alternative) {
    return parsed->Meets(alternative.substr(0, alternative.find('+'))).value_or(true);
  });
}

bool Requirement::NeedsNewerThan(const std::string& version) const {
  return Any(Split(specifier, ",|"), [&](const std::string& clause) {
    const Strings bound = Split(clause.substr(0, clause.find(".*")), ">=~");
    return !clause.starts_with('<') && !clause.starts_with('!') && !bound.empty() &&
           PythonVersion::Of(version) < PythonVersion::Of(bound[0]);
  });
}

}  // namespace gpuform
