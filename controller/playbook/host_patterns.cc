// Inventory::Select. Hosts are indexed first, so the cost of a term depends on how many hosts it
// matches and not on the size of the inventory.
#include "controller/playbook/inventory.h"

namespace gpuform::controller {
namespace {

// Indexes into Inventory::hosts.
using HostIndexes = std::vector<size_t>;

// Finds hosts by name, group or label.
class HostIndex {
 public:
  explicit HostIndex(const std::vector<Host>& hosts) : hosts_(hosts) {
    for (size_t i = 0; i < hosts.size(); ++i) {
      names_[hosts[i].name].push_back(i);
      for (const std::string& group : hosts[i].groups) groups_[group].push_back(i);
    }
  }

  // Returns the hosts that a term without its sign matches, each once, in the inventory's order.
  HostIndexes Matching(const std::string& term) {
    HostIndexes picked;
    if (const size_t equals = term.find('='); equals != std::string::npos) {
      Collect(LabelTable(term.substr(0, equals)), term.substr(equals + 1), picked);
    } else if (const Strings range = NamesInRange(term); !range.empty()) {
      for (const std::string& name : range) Collect(names_, name, picked);
    } else {
      Collect(names_, term == "all" ? "*" : term, picked);
      Collect(groups_, term, picked);
    }
    std::sort(picked.begin(), picked.end());
    picked.erase(std::unique(picked.begin(), picked.end()), picked.end());
    return picked;
  }

 private:
  using Table = std::map<std::string, HostIndexes>;

  static Strings NamesInRange(const std::string& term) {
    if (!StrContains(term, "[") || term.find_first_of("*?") != std::string::npos) return {};
    return ExpandRanges(term).value_or(Strings());
  }

  // Adds the hosts of each row that matches `glob`. Only rows with its literal prefix are visited.
  static void Collect(const Table& table, const std::string& glob, HostIndexes& picked) {
    const std::string start = glob.substr(0, glob.find_first_of("*?[\\"));
    for (auto row = table.lower_bound(start); row != table.end() && row->first.starts_with(start);
         ++row) {
      if (GlobMatches(glob, row->first)) {
        picked.insert(picked.end(), row->second.begin(), row->second.end());
      }
      if (start == glob) return;
    }
  }

  // Hosts by their value of one label. Built on first use, as each Ansible variable is a label.
  const Table& LabelTable(const std::string& name) {
    const auto [table, added] = labels_.try_emplace(name);
    for (size_t i = 0; added && i < hosts_.size(); ++i) {
      const auto label = hosts_[i].labels.find(name);
      if (label != hosts_[i].labels.end()) table->second[label->second].push_back(i);
    }
    return table->second;
  }

  const std::vector<Host>& hosts_;
  Table names_;
  Table groups_;
  std::map<std::string, Table> labels_;
};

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
  // An empty piece is part of an IPv6 address, or a typo that must not widen the selection.
  return Contains(pieces, "") ? Strings{term} : pieces;
}

std::string WithoutSign(const std::string& term) {
  return term.substr(term[0] == '!' || term[0] == '&' ? 1 : 0);
}

// Splits at commas and blanks, and at colons as Ansible does. An IPv6 address or a label's value
// has colons of its own, so a term that matches a host as it stands is left whole.
Strings SplitIntoTerms(const Strings& patterns, HostIndex& index) {
  Strings terms;
  std::set<std::string> seen;
  for (const std::string& listed : Split(Join(patterns, ","), ", \t\r\n")) {
    for (const std::string& whole : SplitAtColons(listed, true)) {
      const bool splits = StrContains(whole, ":") && index.Matching(WithoutSign(whole)).empty();
      for (const std::string& term : splits ? SplitAtColons(whole, false) : Strings{whole}) {
        if (seen.insert(term).second) terms.push_back(term);
      }
    }
  }
  return terms;
}

// Combines the hosts that the terms match. The order of the terms does not matter.
class Selection {
 public:
  explicit Selection(size_t host_count) : matches_(host_count) {}

  // `sign` is the term's first character: ! excludes, & intersects, and any other adds.
  void Apply(char sign, const HostIndexes& picked) {
    if (sign == '!') {
      for (const size_t i : picked) matches_[i].excluded = true;
    } else if (sign == '&') {
      ++intersections_;
      for (const size_t i : picked) ++matches_[i].intersections;
    } else {
      has_adding_term_ = true;
      for (const size_t i : picked) matches_[i].added = true;
    }
  }

  // With only ! and & terms, the selection starts from every host.
  bool Includes(size_t host) const {
    const Matches& matches = matches_[host];
    return (matches.added || !has_adding_term_) && !matches.excluded &&
           matches.intersections == intersections_;
  }

 private:
  struct Matches {
    bool added = false;
    bool excluded = false;
    size_t intersections = 0;
  };

  std::vector<Matches> matches_;
  bool has_adding_term_ = false;
  size_t intersections_ = 0;
};

Status NoMatch(const Inventory& inventory, const std::string& term) {
  Strings names(inventory.groups.begin(), inventory.groups.end());
  for (const Host& host : inventory.hosts) names.push_back(host.name);
  return Invalid("no host, group or label in the inventory matches '{}'", Printable(term))
      .Fix("{}", SpellingHint(term, names));
}

}  // namespace

StatusOr<std::vector<Host>> Inventory::Select(const Strings& patterns) const {
  if (patterns.empty()) return hosts;
  HostIndex index(hosts);
  const Strings terms = SplitIntoTerms(patterns, index);
  // An empty variable in a script must not mean the whole fleet.
  if (terms.empty()) return Invalid("the list of hosts is empty");

  Selection selection(hosts.size());
  Strings excluding_labels;
  for (const std::string& signed_term : terms) {
    const std::string term = WithoutSign(signed_term);
    const HostIndexes picked = index.Matching(term);
    if (picked.empty() && term != "all" && !groups.contains(term)) return NoMatch(*this, term);
    selection.Apply(signed_term[0], picked);
    if (signed_term[0] == '!' && StrContains(term, "=")) {
      AddOnce(excluding_labels, term.substr(0, term.find('=')));
    }
  }

  std::vector<Host> selected;
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (!selection.Includes(i)) continue;
    // If such a label is unresolved, this may be one of the hosts that were to be left out.
    RETURN_IF_ERROR(hosts[i].CheckVariables(excluding_labels));
    selected.push_back(hosts[i]);
  }
  return selected;
}

}  // namespace gpuform::controller
