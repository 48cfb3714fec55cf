#include "controller/playbook/inventory.h"

#include <cctype>

namespace gpuform {
namespace {

constexpr size_t kMostHosts = 100000;

// The values of what stands between one pair of brackets. Empty if it is no range.
Strings RangeValues(const std::string& range) {
  const Strings ends = Split(range, "-:");
  if (ends.size() != 2 && ends.size() != 3) return {};
  const uint64_t step = ends.size() == 3 ? ParseNumber(ends[2]).value_or(0) : 1;
  const auto is_letter = [](const std::string& end) {
    return end.size() == 1 && std::isalpha(static_cast<unsigned char>(end[0])) != 0;
  };
  const bool letters = is_letter(ends[0]) && is_letter(ends[1]);
  const auto first = letters ? std::optional<uint64_t>(ends[0][0]) : ParseNumber(ends[0]);
  const auto last = letters ? std::optional<uint64_t>(ends[1][0]) : ParseNumber(ends[1]);
  Strings values;
  if (!first || !last || step == 0 || step > kMostHosts) return values;
  for (uint64_t value = *first; value <= *last && values.size() <= kMostHosts; value += step) {
    values.push_back(letters ? std::string(1, static_cast<char>(value))
                             : Format("{:0{}}", value, ends[0].size()));
  }
  return values;
}

bool Matches(const Host& host, const std::string& term, const std::set<std::string>& range) {
  if (const size_t equals = term.find('='); equals != std::string::npos) {
    const auto label = host.labels.find(term.substr(0, equals));
    return label != host.labels.end() && GlobMatches(term.substr(equals + 1), label->second);
  }
  if (!range.empty()) return range.contains(host.name);
  return term == "all" || GlobMatches(term, host.name) ||
         std::any_of(host.groups.begin(), host.groups.end(),
                     [&](const std::string& group) { return GlobMatches(term, group); });
}

// Cuts `term` at each colon outside brackets; with `signed_only`, at those before a ! or an &.
Strings SplitAtColons(const std::string& term, bool signed_only) {
  Strings pieces(1);
  bool in_range = false;
  for (size_t at = 0; at < term.size(); ++at) {
    if (term[at] == '[' || term[at] == ']') in_range = term[at] == '[';
    const bool before_sign = term[at + 1] == '!' || term[at + 1] == '&';
    if (term[at] == ':' && !in_range && (before_sign || !signed_only)) {
      pieces.emplace_back();
    } else {
      pieces.back() += term[at];
    }
  }
  // An empty piece is part of an IPv6 address, or a slip that must not widen the selection.
  return Contains(pieces, "") ? Strings{term} : pieces;
}

std::set<std::string> NamesInRange(const std::string& term) {
  if (!Mentions(term, "[") || term.find_first_of("*?") != std::string::npos) return {};
  const Strings names = ExpandRanges(term).value_or(Strings());
  return {names.begin(), names.end()};
}

// Ansible also joins terms with colons. An IPv6 address or a label's value has colons of its own,
// so what matches a host as it stands is left whole.
Strings Terms(const Strings& patterns, const std::vector<Host>& hosts) {
  Strings terms;
  for (const std::string& listed : Split(Join(patterns, ","), ", ")) {
    for (const std::string& whole : SplitAtColons(listed, true)) {
      const std::string term = whole.substr(whole[0] == '!' || whole[0] == '&' ? 1 : 0);
      const std::set<std::string> range = NamesInRange(term);
      const bool matches = std::any_of(
          hosts.begin(), hosts.end(), [&](const Host& host) { return Matches(host, term, range); });
      const Strings pieces = matches ? Strings{whole} : SplitAtColons(whole, false);
      terms.insert(terms.end(), pieces.begin(), pieces.end());
    }
  }
  return terms;
}

}  // namespace

bool IsHostName(const std::string& name) {
  return IsWord(name, "._-:") && name.size() <= 253 && name[0] != '.' && name[0] != '-';
}

StatusOr<Strings> ExpandRanges(const std::string& pattern) {
  const size_t open = pattern.find('[');
  if (open == std::string::npos) return Strings{pattern};
  const size_t close = pattern.find(']', open);
  const Strings values = close == std::string::npos
                             ? Strings()
                             : RangeValues(pattern.substr(open + 1, close - open - 1));
  if (values.empty()) return Invalid("'{}' has a bad range. Write it as gpu[01-36].", pattern);
  ASSIGN_OR_RETURN(const Strings tails, ExpandRanges(pattern.substr(close + 1)));
  if (values.size() * tails.size() > kMostHosts) {
    return Invalid("'{}' is more than {} hosts.", pattern, kMostHosts);
  }
  Strings names;
  for (const std::string& value : values) {
    for (const std::string& tail : tails) names.push_back(pattern.substr(0, open) + value + tail);
  }
  return names;
}

StatusOr<std::vector<Host>> Inventory::Select(const Strings& patterns) const {
  const Strings terms = Terms(patterns, hosts);
  // An empty variable in a script must not mean the whole fleet.
  if (terms.empty() && !patterns.empty()) return Invalid("the list of hosts is empty");
  std::vector<bool> added(hosts.size());
  std::vector<bool> removed(hosts.size());
  bool adds = false;
  for (const std::string& whole : terms) {
    const char sign = whole[0] == '!' || whole[0] == '&' ? whole[0] : '+';
    const std::string term = sign == '+' ? whole : whole.substr(1);
    const std::set<std::string> range = NamesInRange(term);
    adds |= sign == '+';
    bool known = term == "all" || groups.contains(term);
    for (size_t i = 0; i < hosts.size(); ++i) {
      const bool matches = Matches(hosts[i], term, range);
      known |= matches;
      if (sign == '+' && matches) added[i] = true;
      if (sign != '+' && matches == (sign == '!')) removed[i] = true;
    }
    if (known) continue;
    Strings names(groups.begin(), groups.end());
    for (const Host& host : hosts) names.push_back(host.name);
    return Invalid("no host, group or label in the inventory matches '{}'", Printable(term))
        .Fix("{}", Suggest(term, names));
  }
  std::vector<Host> selected;
  for (size_t i = 0; i < hosts.size(); ++i) {
    if ((added[i] || !adds) && !removed[i]) selected.push_back(hosts[i]);
  }
  return selected;
}

}  // namespace gpuform
