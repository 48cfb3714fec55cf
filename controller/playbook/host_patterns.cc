// Picks hosts from an inventory. A term costs what it matches, not what the inventory has.
#include "controller/playbook/inventory.h"

namespace gpuform::controller {
namespace {

// Positions in the inventory.
using Picked = std::vector<size_t>;

class HostIndex {
 public:
  explicit HostIndex(const std::vector<Host>& hosts) : hosts_(hosts) {
    for (size_t i = 0; i < hosts.size(); ++i) {
      names_[hosts[i].name].push_back(i);
      for (const std::string& group : hosts[i].groups) groups_[group].push_back(i);
    }
  }

  // In order, and each once.
  Picked Matching(const std::string& term) {
    Picked picked;
    if (const size_t equals = term.find('='); equals != std::string::npos) {
      Collect(Label(term.substr(0, equals)), term.substr(equals + 1), picked);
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
  using Table = std::map<std::string, Picked>;

  static Strings NamesInRange(const std::string& term) {
    if (!StrContains(term, "[") || term.find_first_of("*?") != std::string::npos) return {};
    return ExpandRanges(term).value_or(Strings());
  }

  static void Collect(const Table& table, const std::string& glob, Picked& picked) {
    const std::string start = glob.substr(0, glob.find_first_of("*?[\\"));
    for (auto row = table.lower_bound(start); row != table.end() && row->first.starts_with(start);
         ++row) {
      if (GlobMatches(glob, row->first)) {
        picked.insert(picked.end(), row->second.begin(), row->second.end());
      }
      if (start == glob) return;
    }
  }

  // Made when it is first asked for, since every one of Ansible's variables is a label.
  const Table& Label(const std::string& name) {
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
  // An empty piece is part of an IPv6 address, or a slip that must not widen the selection.
  return Contains(pieces, "") ? Strings{term} : pieces;
}

std::string WithoutSign(const std::string& term) {
  return term.substr(term[0] == '!' || term[0] == '&' ? 1 : 0);
}

// Ansible also joins terms with colons. An IPv6 address or a label's value has colons of its own,
// so what matches a host as it stands is left whole.
Strings Terms(const Strings& patterns, HostIndex& index) {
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

}  // namespace

StatusOr<std::vector<Host>> Inventory::Select(const Strings& patterns) const {
  if (patterns.empty()) return hosts;
  HostIndex index(hosts);
  const Strings terms = Terms(patterns, index);
  // An empty variable in a script must not mean the whole fleet.
  if (terms.empty()) return Invalid("the list of hosts is empty");
  struct Votes {
    bool added = false;
    bool removed = false;
    size_t kept = 0;
  };
  std::vector<Votes> votes(hosts.size());
  bool adds = false;
  size_t filters = 0;
  Strings removing_labels;
  for (const std::string& whole : terms) {
    const std::string term = WithoutSign(whole);
    const Picked picked = index.Matching(term);
    if (picked.empty() && term != "all" && !groups.contains(term)) {
      Strings names(groups.begin(), groups.end());
      for (const Host& host : hosts) names.push_back(host.name);
      return Invalid("no host, group or label in the inventory matches '{}'", Printable(term))
          .Fix("{}", Suggest(term, names));
    }
    adds |= term == whole;
    if (whole[0] == '!' && StrContains(term, "="))
      AddOnce(removing_labels, term.substr(0, term.find('=')));
    filters += whole[0] == '&' ? 1 : 0;
    for (const size_t i : picked) {
      votes[i].added |= term == whole;
      votes[i].removed |= whole[0] == '!';
      votes[i].kept += whole[0] == '&' ? 1 : 0;
    }
  }
  std::vector<Host> selected;
  for (size_t i = 0; i < hosts.size(); ++i) {
    if ((votes[i].added || !adds) && !votes[i].removed && votes[i].kept == filters) {
      // With such a label unresolved, it may be one of the hosts that were to be left out.
      RETURN_IF_ERROR(hosts[i].CheckVariables(removing_labels));
      selected.push_back(hosts[i]);
    }
  }
  return selected;
}

}  // namespace gpuform::controller
