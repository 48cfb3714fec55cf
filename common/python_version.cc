#include "common/python_version.h"

#include "common/text.h"

namespace gpuform {
namespace {

std::optional<int64_t> TakeNumber(std::string_view& rest) {
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  if (digits.empty() || digits.size() > 18) return std::nullopt;
  rest.remove_prefix(digits.size());
  return static_cast<int64_t>(ParseNumber(digits).value_or(0));
}

// Removes one of `words` and its number from the front of `rest`, as in ".post1" and "rc2".
std::optional<int64_t> TakeLabelledNumber(std::string_view& rest, const Strings& words) {
  const auto skip_separator = [](std::string_view& text) {
    if (!text.empty() && StrContains("._-", text.substr(0, 1))) text.remove_prefix(1);
  };
  std::string_view text = rest;
  skip_separator(text);
  for (const std::string& word : words) {
    if (!text.starts_with(word)) continue;
    text.remove_prefix(word.size());
    rest = text;
    skip_separator(text);
    const auto number = TakeNumber(text);
    if (number) rest = text;
    return number.value_or(0);
  }
  return std::nullopt;
}

// How many numbers a version's release is written with.
size_t CountReleaseNumbers(std::string_view text) {
  return Split(text.substr(0, text.find_first_not_of("0123456789.!")), ".").size();
}

}  // namespace

std::optional<PythonVersion> PythonVersion::Parse(std::string_view text) {
  const std::string lower = Lower(Trim(text));
  std::string_view rest = lower;
  PythonVersion version;
  if (rest.starts_with('v')) rest.remove_prefix(1);
  auto number = TakeNumber(rest);
  if (number && rest.starts_with('!')) {
    version.epoch_ = *number;
    rest.remove_prefix(1);
    number = TakeNumber(rest);
  }
  if (!number) return std::nullopt;
  while (number) {
    version.release_.push_back(*number);
    std::string_view next = rest.substr(rest.starts_with('.') ? 1 : rest.size());
    number = TakeNumber(next);
    if (number) rest = next;
  }
  while (!version.release_.empty() && version.release_.back() == 0) version.release_.pop_back();
  for (const auto& [stage, words] : {std::pair(kAlpha, Strings{"alpha", "a"}),
                                     {kBeta, {"beta", "b"}},
                                     {kCandidate, {"rc", "c", "preview", "pre"}}}) {
    if (const auto marked = TakeLabelledNumber(rest, words)) {
      version.stage_ = stage;
      version.stage_number_ = *marked;
      break;
    }
  }
  version.post_ = TakeLabelledNumber(rest, {"post", "rev", "r"}).value_or(-1);
  if (GlobMatches("-[0-9]*", std::string(rest))) {
    rest.remove_prefix(1);
    version.post_ = TakeNumber(rest).value_or(0);
  }
  version.dev_ = TakeLabelledNumber(rest, {"dev"}).value_or(kNotDev);
  if (version.dev_ != kNotDev && version.stage_ == kFinal && version.post_ < 0) {
    version.stage_ = kOnlyDev;
  }
  if (rest.empty()) return version;
  if (rest[0] != '+' || !IsWord(rest.substr(1), "._-")) return std::nullopt;
  version.local_ = Join(Split(rest.substr(1), "._-"), ".");
  return version;
}

bool PythonVersion::HasSamePrefix(const PythonVersion& other, size_t count) const {
  std::vector<int64_t> own = release_;
  std::vector<int64_t> others = other.release_;
  own.resize(count);
  others.resize(count);
  return epoch_ == other.epoch_ && own == others;
}

std::optional<bool> PythonVersion::MeetsClause(const std::string& clause) const {
  const std::string comparison = clause.substr(0, clause.find_first_not_of("<>=!~"));
  std::string text(Trim(clause.substr(comparison.size())));
  const bool equality = comparison == "==" || comparison == "!=" || comparison == "===";
  const bool prefix = equality && text.ends_with(".*");
  if (prefix) text.resize(text.size() - 2);
  const auto bound = Parse(text);
  if (!bound) return std::nullopt;
  PythonVersion own = *this;
  if (bound->local_.empty()) own.local_.clear();
  if (equality)
    return (prefix ? HasSamePrefix(*bound, CountReleaseNumbers(text)) : own == *bound) ==
           (comparison != "!=");
  // <2.11 does not take 2.11rc1, nor does >2.11 take 2.11.post1.
  const bool same_release = epoch_ == bound->epoch_ && release_ == bound->release_;
  if (comparison == "<") {
    return own < *bound && !(same_release && is_prerelease() && !bound->is_prerelease());
  }
  if (comparison == ">") return own > *bound && !(same_release && post_ >= 0 && bound->post_ < 0);
  if (comparison == "<=") return own <= *bound;
  if (comparison == ">=") return own >= *bound;
  if (comparison == "~=" && CountReleaseNumbers(text) > 1)
    return own >= *bound && HasSamePrefix(*bound, CountReleaseNumbers(text) - 1);
  return std::nullopt;
}

std::optional<bool> PythonVersion::Meets(std::string_view specifier) const {
  bool all = true;
  for (const std::string& clause : Split(specifier, ",")) {
    const auto met = MeetsClause(std::string(Trim(clause)));
    if (!met) return std::nullopt;
    all &= *met;
  }
  return all;
}

}  // namespace gpuform
