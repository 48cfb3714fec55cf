#include "controller/playbook/ansible_groups.h"

namespace gpuform {
namespace {

constexpr size_t kMostHosts = 100000;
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
    if (colons == 0 || colons > 2 || Mentions(inner, "::")) return {inner, port};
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
  const auto number = ParseNumber(text.substr(negative ? 1 : 0));
  if (number && *number <= INT64_MAX) return static_cast<int64_t>(*number) * (negative ? -1 : 1);
  found->second.place.Complain(Format("`{}` must be a whole number.", kPriority));
  return 1;
}

void Overlay(const AnsibleVariables& stronger, AnsibleVariables& variables) {
  for (const auto& [name, value] : stronger) variables[name] = value;
}

}  // namespace

void AnsibleGroups::AddChild(const std::string& parent, const std::string& child,
                             const Place& place) {
  Group(parent);
  Member& member = Group(child);
  if (child == "all" || Lineage({parent}).contains(child)) {
    return place.Complain(Format("{} cannot be a child of {}: the group would contain itself.",
                                 QuoteName(child), QuoteName(parent)));
  }
  member.parents.insert(parent);
}

void AnsibleGroups::AddHosts(const std::string& group, const std::string& pattern,
                             const AnsibleVariables& variables, const Place& place) {
  Group(group);
  auto [ranges, port] = SplitPort(pattern);
  // A range with no start begins at 0.
  for (size_t at = ranges.find("[:"); at != std::string::npos; at = ranges.find("[:", at)) {
    ranges.insert(at + 1, 1, '0');
  }
  const auto names = QuoteName(pattern) == "this" ? Strings{""} : ExpandRanges(ranges);
  if (!names.ok()) return place.Complain(MessageOf(names.status()));
  for (const std::string& name : *names) {
    if (!IsHostName(name) || std::count(name.begin(), name.end(), ':') == 1) {
      return place.Complain(Format("{} is not a host name or an IP address.", QuoteName(pattern)));
    }
    if (!hosts_.contains(name)) {
      if (hosts_.size() == kMostHosts) {
        return place.Complain(Format("this makes more than {} hosts.", kMostHosts));
      }
      order_.push_back(name);
      if (!port.empty()) hosts_[name].variables["ansible_port"] = {port, place};
    }
    Member& host = hosts_[name];
    if (group != "all" && group != "ungrouped") host.parents.insert(group);
    Overlay(variables, host.variables);
  }
}

std::set<std::string> AnsibleGroups::Lineage(std::set<std::string> names) const {
  Strings unvisited(names.begin(), names.end());
  while (!unvisited.empty()) {
    const Member& group = groups_.at(unvisited.back());
    unvisited.pop_back();
    for (const std::string& parent : group.parents) {
      if (names.insert(parent).second) unvisited.push_back(parent);
    }
  }
  return names;
}

std::map<std::string, std::pair<int, int64_t>> AnsibleGroups::Ranks() const {
  std::map<std::string, std::pair<int, int64_t>> ranks;
  for (const auto& [name, group] : groups_) {
    ranks[name] = {name == "all" ? 0 : 1, Priority(group.variables)};
  }
  // A group's depth is its longest path from `all`. This ends, since there are no cycles.
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto& [name, group] : groups_) {
      for (const std::string& parent : group.parents) {
        if (ranks[name].first > ranks[parent].first) continue;
        ranks[name].first = ranks[parent].first + 1;
        changed = true;
      }
    }
  }
  return ranks;
}

Inventory AnsibleGroups::Resolve() const {
  const auto ranks = Ranks();
  Inventory inventory;
  for (const auto& [name, group] : groups_) inventory.groups.insert(name);
  // Select knows `all` by itself. As a group, it would make the glob a* pick every host.
  inventory.groups.erase("all");
  for (const std::string& name : order_) {
    const Member& member = hosts_.at(name);
    Host& host = inventory.hosts.emplace_back(Host{.name = name});
    host.groups =
        Lineage(member.parents.empty() ? std::set<std::string>{"ungrouped"} : member.parents);
    host.groups.erase("all");
    Strings groups(host.groups.begin(), host.groups.end());
    groups.emplace_back("all");
    std::sort(groups.begin(), groups.end(), [&](const std::string& a, const std::string& b) {
      return std::tie(ranks.at(a), a) < std::tie(ranks.at(b), b);
    });
    AnsibleVariables variables;
    for (const std::string& group : groups) Overlay(groups_.at(group).variables, variables);
    variables.erase(kPriority);
    for (const std::string& group : groups) Overlay(groups_.at(group).from_files, variables);
    Overlay(member.variables, variables);
    Overlay(member.from_files, variables);
    ApplyAnsibleVariables(std::move(variables), host);
  }
  return inventory;
}

}  // namespace gpuform
