#include "controller/playbook/ansible_groups.h"

#include <set>

#include "controller/playbook/scalars.h"

namespace gpuform::controller {
namespace {

using limits::MemoryBudget;

constexpr size_t kMaxNameLength = 1000;
constexpr char kPriority[] = "ansible_group_priority";

// Splits "name:22" or "[2001:db8::1]:22" into name and port. The port is empty if there is none.
std::pair<std::string, std::string> SplitPort(const std::string& pattern) {
  const size_t colon = pattern.rfind(':');
  if (colon == std::string::npos || !ParseNumber(pattern.substr(colon + 1))) return {pattern, ""};
  const std::string name = pattern.substr(0, colon);
  const std::string port = pattern.substr(colon + 1);
  if (name.starts_with('[') && name.ends_with(']')) {
    const std::string inner = name.substr(1, name.size() - 2);
    // Brackets with one or two colons are a range, such as [01:09:2], and not an IPv6 address.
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

// A group's `ansible_group_priority`, which is 1 by default.
int64_t Priority(const AnsibleVariables& variables) {
  const auto found = variables.find(kPriority);
  if (found == variables.end()) return 1;
  const std::string text = found->second.text.value_or("");
  const bool negative = text.starts_with('-');
  const auto number = ParseWholeNumber(text.substr(negative ? 1 : 0));
  if (number && *number <= INT64_MAX) return static_cast<int64_t>(*number) * (negative ? -1 : 1);
  found->second.place.AddError(Format("`{}` must be a whole number.", kPriority));
  return 1;
}

void Overlay(const AnsibleVariables& stronger, AnsibleVariables& variables) {
  for (const auto& [name, value] : stronger) variables[name] = value;
}

// The memory that these variables take in one host, which keeps each as a label too.
uint64_t BytesOf(const AnsibleVariables& variables) {
  uint64_t bytes = 0;
  for (const auto& [name, value] : variables) {
    bytes +=
        2 * (MemoryBudget::kBytesPerEntry + name.size() + (value.text ? value.text->size() : 0));
  }
  return bytes;
}

void ReportCycle(const std::string& child, const std::string& parent, const FilePosition& place) {
  place.AddError(Format("{} cannot be a child of {}: the group would contain itself.",
                        QuoteName(child), QuoteName(parent)));
}

}  // namespace

// Orders groups as Ansible does: by depth, then priority, then name. A later group's variables win.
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
  struct Edge {
    std::string child;
    std::string parent;
    Link link;
  };

  // Returns the length of the group's longest path from `all`, and records it in `ranks_`.
  size_t Depth(const std::string& name) {
    if (ranks_.contains(name)) return ranks_.at(name).first;
    const Member& group = groups_.at(name);
    size_t depth = name == "all" ? 0 : 1;
    for (const auto& [parent, link] : group.parents) {
      path_.push_back({name, parent, link});
      if (valid_ && !ClosesCycle() && CheckDepth(path_.size())) {
        depth = std::max(depth, Depth(parent) + 1);
        CheckDepth(depth);
      }
      path_.pop_back();
    }
    ranks_[name] = {depth, Priority(group.variables)};
    return depth;
  }

  // Whether the last edge of `path_` closes a cycle. The edge that was read last gets the error.
  bool ClosesCycle() {
    const auto start = std::ranges::find(path_, path_.back().parent, &Edge::child);
    if (start == path_.end()) return false;
    const Edge& last = *std::ranges::max_element(start, path_.end(), {},
                                                 [](const Edge& step) { return step.link.number; });
    ReportCycle(last.child, last.parent, last.link.place);
    valid_ = false;
    return true;
  }

  // Returns false if `depth` is over the limit, and reports that once.
  bool CheckDepth(size_t depth) {
    if (depth <= limits::kGroupNesting) return true;
    if (std::exchange(valid_, false)) {
      path_.back().link.place.AddError(
          Format("groups are nested more than {} deep here.", limits::kGroupNesting));
    }
    return false;
  }

  const Members& groups_;
  // Each group's depth and priority.
  std::map<std::string, std::pair<size_t, int64_t>> ranks_;
  // The edges that Depth is following, from child to parent.
  std::vector<Edge> path_;
  // False once a cycle or too deep a nesting has been reported.
  bool valid_ = true;
};

void AnsibleGroups::AddChild(const std::string& parent, const std::string& child,
                             const FilePosition& place) {
  Group(parent);
  if (child == "all") return ReportCycle(child, parent, place);
  Group(child).parents.emplace(parent, Link{place, ++link_count_});
}

void AnsibleGroups::AddHosts(const std::string& group, const std::string& pattern,
                             const AnsibleVariables& variables, const FilePosition& place) {
  Group(group);
  if (too_many_hosts_ || budget_.used_up()) return;
  auto [ranges, port] = SplitPort(pattern);
  // A range with no start begins at 0.
  for (size_t at = ranges.find("[:"); at < kMaxNameLength; at = ranges.find("[:", at)) {
    ranges.insert(at + 1, 1, '0');
  }
  // ExpandRanges would quote a bad pattern. An empty name fails below, with no quotation.
  const auto names = IsSafeToQuote(pattern) ? ExpandRanges(ranges) : Strings{""};
  if (!names.ok()) return place.AddError(MessageOf(names.status()));
  const uint64_t bytes_per_host =
      MemoryBudget::kBytesPerHostName + group.size() + port.size() + BytesOf(variables);
  if (!budget_.Spend(names->size() * bytes_per_host, place)) return;
  for (const std::string& name : *names) {
    if (!IsHostWithoutPort(name)) {
      return place.AddError(Format("{} is not a host name or an IP address.", QuoteName(pattern)));
    }
    if (!hosts_.contains(name)) {
      too_many_hosts_ = hosts_.size() == limits::kHosts;
      if (too_many_hosts_) {
        return place.AddError(Format("this makes more than {} hosts.", limits::kHosts));
      }
      host_order_.push_back(name);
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
  if (too_many_hosts_) return {};
  // Hosts with the same parents share one lineage. No host is built until all are known to fit the
  // memory budget.
  std::map<Strings, std::pair<Lineage, uint64_t>> lineages_by_parents;
  std::vector<const Lineage*> lineages;
  for (const std::string& name : host_order_) {
    const Member& member = hosts_.at(name);
    const auto [found, added] = lineages_by_parents.try_emplace(
        member.parents.empty() ? Strings{"ungrouped"} : KeysOf(member.parents));
    auto& [lineage, bytes] = found->second;
    if (added) {
      lineage = ranking.LineageOf(found->first);
      for (const auto* group : lineage) {
        bytes += MemoryBudget::kBytesPerEntry + group->first.size() +
                 BytesOf(group->second.variables) + BytesOf(group->second.from_files);
      }
    }
    if (!budget_.Spend(bytes + BytesOf(member.from_files), member.place)) return {};
    lineages.push_back(&lineage);
  }

  Inventory inventory;
  for (const auto& [name, group] : groups_) inventory.groups.insert(name);
  // Select knows `all` by itself. As a group, it would make the glob a* pick every host.
  inventory.groups.erase("all");
  for (size_t i = 0; i < host_order_.size() && !budget_.used_up(); ++i) {
    const Member& member = hosts_.at(host_order_[i]);
    Host& host = inventory.hosts.emplace_back(Host{.name = host_order_[i]});
    AnsibleVariables variables;
    for (const auto* group : *lineages[i]) {
      if (group->first != "all") host.groups.insert(group->first);
      Overlay(group->second.variables, variables);
    }
    variables.erase(kPriority);
    for (const auto* group : *lineages[i]) Overlay(group->second.from_files, variables);
    Overlay(member.variables, variables);
    Overlay(member.from_files, variables);
    ApplyAnsibleVariables(std::move(variables), host, budget_);
  }
  return inventory;
}

}  // namespace gpuform::controller
