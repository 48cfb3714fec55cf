#include "controller/playbook/ansible_groups.h"

#include <set>

#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

using limits::Allowance;

constexpr size_t kLongestName = 1000;
constexpr char kPriority[] = "ansible_group_priority";

// Parts "name:22" and "[2001:db8::1]:22". The port is empty where there is none.
std::pair<std::string, std::string> SplitPort(const std::string& pattern) {
  const size_t colon = pattern.rfind(':');
  if (colon == std::string::npos || !ParseNumber(pattern.substr(colon + 1))) return {pattern, ""};
  const std::string name = pattern.substr(0, colon);
  const std::string port = pattern.substr(colon + 1);
  if (name.starts_with('[') && name.ends_with(']')) {
    const std::string inner = name.substr(1, name.size() - 2);
    // One or two colons make a range.
    const auto colons = std::count(inner.begin(), inner.end(), ':');
    if (colons == 0 || colons > 2 || StrContains(inner, "::")) return {inner, port};
  }
  bool in_range = false;
  for (const char c : name) {
    if (c == '[' || c == ']') in_range = c == '[';
    if (c == ':' && !in_range) return {pattern, ""};  // An IPv6 address.
  }
  return {name, port};
}

int64_t Priority(const AnsibleVariables& variables) {
  const auto found = variables.find(kPriority);
  if (found == variables.end()) return 1;
  const std::string text = found->second.text.value_or("");
  const bool negative = text.starts_with('-');
  const auto number = ParseWhole(text.substr(negative ? 1 : 0));
  if (number && *number <= INT64_MAX) return static_cast<int64_t>(*number) * (negative ? -1 : 1);
  found->second.place.Complain(Format("`{}` must be a whole number.", kPriority));
  return 1;
}

void Overlay(const AnsibleVariables& stronger, AnsibleVariables& variables) {
  for (const auto& [name, value] : stronger) variables[name] = value;
}

// A host keeps each as a variable and as a label.
uint64_t BytesOf(const AnsibleVariables& variables) {
  uint64_t bytes = 0;
  for (const auto& [name, value] : variables) {
    bytes += 2 * (Allowance::kEntry + name.size() + (value.text ? value.text->size() : 0));
  }
  return bytes;
}

void ComplainOfCycle(const std::string& child, const std::string& parent, const Place& place) {
  place.Complain(Format("{} cannot be a child of {}: the group would contain itself.",
                        QuoteName(child), QuoteName(parent)));
}

}  // namespace

// Each group's place among the others; a higher one's variables win.
class AnsibleGroups::Ranking {
 public:
  explicit Ranking(const Members& groups) : groups_(groups) {
    for (const auto& [name, group] : groups) Depth(name);
  }

  Lineage LineageOf(const Strings& parents) const {
    std::set<std::string_view> seen = {"all"};
    Lineage lineage = {&*groups_.find("all")};
    const auto add = [&](const std::string& name) {
      if (seen.insert(name).second) lineage.push_back(&*groups_.find(name));
    };
    for (const std::string& parent : parents) add(parent);
    for (size_t i = 0; i < lineage.size(); ++i) {
      for (const auto& [parent, link] : lineage[i]->second.parents) add(parent);
    }
    std::sort(lineage.begin(), lineage.end(), [&](const auto* a, const auto* b) {
      return std::tie(ranks_.at(a->first), a->first) < std::tie(ranks_.at(b->first), b->first);
    });
    return lineage;
  }

 private:
  struct Step {
    std::string child;
    std::string parent;
    Link link;
  };

  // Its longest path from `all`.
  size_t Depth(const std::string& name) {
    if (ranks_.contains(name)) return ranks_.at(name).first;
    const Member& group = groups_.at(name);
    size_t depth = name == "all" ? 0 : 1;
    for (const auto& [parent, link] : group.parents) {
      path_.push_back({name, parent, link});
      if (sound_ && !ClosesCycle() && IsShallow(path_.size())) {
        depth = std::max(depth, Depth(parent) + 1);
        IsShallow(depth);
      }
      path_.pop_back();
    }
    ranks_[name] = {depth, Priority(group.variables)};
    return depth;
  }

  bool ClosesCycle() {
    const auto start = std::ranges::find(path_, path_.back().parent, &Step::child);
    if (start == path_.end()) return false;
    const Step& last = *std::ranges::max_element(start, path_.end(), {},
                                                 [](const Step& step) { return step.link.number; });
    ComplainOfCycle(last.child, last.parent, last.link.place);
    sound_ = false;
    return true;
  }

  bool IsShallow(size_t depth) {
    if (depth <= limits::kGroupNesting) return true;
    if (std::exchange(sound_, false)) {
      path_.back().link.place.Complain(
          Format("groups are nested more than {} deep here.", limits::kGroupNesting));
    }
    return false;
  }

  const Members& groups_;
  // Depth and priority.
  std::map<std::string, std::pair<size_t, int64_t>> ranks_;
  std::vector<Step> path_;
  // False after a complaint.
  bool sound_ = true;
};

void AnsibleGroups::AddChild(const std::string& parent, const std::string& child,
                             const Place& place) {
  Group(parent);
  if (child == "all") return ComplainOfCycle(child, parent, place);
  Group(child).parents.emplace(parent, Link{place, ++links_});
}

void AnsibleGroups::AddHosts(const std::string& group, const std::string& pattern,
                             const AnsibleVariables& variables, const Place& place) {
  Group(group);
  if (full_ || allowance_.used_up()) return;
  auto [ranges, port] = SplitPort(pattern);
  // A range with no start begins at 0.
  for (size_t at = ranges.find("[:"); at < kLongestName; at = ranges.find("[:", at)) {
    ranges.insert(at + 1, 1, '0');
  }
  const auto names = QuoteName(pattern) == "this" ? Strings{""} : ExpandRanges(ranges);
  if (!names.ok()) return place.Complain(MessageOf(names.status()));
  const uint64_t each = Allowance::kMention + group.size() + port.size() + BytesOf(variables);
  if (!allowance_.Spend(names->size() * each, place)) return;
  for (const std::string& name : *names) {
    if (!IsHostName(name) || std::count(name.begin(), name.end(), ':') == 1) {
      return place.Complain(Format("{} is not a host name or an IP address.", QuoteName(pattern)));
    }
    if (!hosts_.contains(name)) {
      full_ = hosts_.size() == limits::kHosts;
      if (full_) {
        return place.Complain(Format("this makes more than {} hosts.", limits::kHosts));
      }
      order_.push_back(name);
      hosts_[name].place = place;
      if (!port.empty()) hosts_[name].variables["ansible_port"] = {port, place};
    }
    Member& host = hosts_[name];
    if (group != "all" && group != "ungrouped") host.parents.try_emplace(group);
    Overlay(variables, host.variables);
  }
}

Inventory AnsibleGroups::Resolve() {
  const Ranking ranking(groups_);
  if (full_) return {};
  // Hosts of the same groups share this work, and none is built until all are known to fit.
  std::map<Strings, std::pair<Lineage, uint64_t>> known;
  std::vector<const Lineage*> lineages;
  for (const std::string& name : order_) {
    const Member& member = hosts_.at(name);
    const auto [found, added] =
        known.try_emplace(member.parents.empty() ? Strings{"ungrouped"} : KeysOf(member.parents));
    auto& [lineage, bytes] = found->second;
    if (added) {
      lineage = ranking.LineageOf(found->first);
      for (const auto* group : lineage) {
        bytes += Allowance::kEntry + group->first.size() + BytesOf(group->second.variables) +
                 BytesOf(group->second.from_files);
      }
    }
    if (!allowance_.Spend(bytes + BytesOf(member.from_files), member.place)) return {};
    lineages.push_back(&lineage);
  }

  Inventory inventory;
  for (const auto& [name, group] : groups_) inventory.groups.insert(name);
  // Select knows `all` by itself. As a group, it would make the glob a* pick every host.
  inventory.groups.erase("all");
  for (size_t i = 0; i < order_.size() && !allowance_.used_up(); ++i) {
    const Member& member = hosts_.at(order_[i]);
    Host& host = inventory.hosts.emplace_back(Host{.name = order_[i]});
    AnsibleVariables variables;
    for (const auto* group : *lineages[i]) {
      if (group->first != "all") host.groups.insert(group->first);
      Overlay(group->second.variables, variables);
    }
    variables.erase(kPriority);
    for (const auto* group : *lineages[i]) Overlay(group->second.from_files, variables);
    Overlay(member.variables, variables);
    Overlay(member.from_files, variables);
    ApplyAnsibleVariables(std::move(variables), host, allowance_);
  }
  return inventory;
}

}  // namespace gpuform::controller
