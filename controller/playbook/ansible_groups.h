// Hosts, groups and variables as Ansible's files declare them, and the inventory that they make.
// Use it from one thread.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "controller/playbook/ansible_variables.h"

namespace gpuform {

class AnsibleGroups {
 public:
  struct Member {
    // What the inventory says, and what group_vars/ or host_vars/ says.
    AnsibleVariables variables;
    AnsibleVariables from_files;
    std::set<std::string> parents;
  };
  using Members = std::map<std::string, Member>;

  // Finds the group, or adds it.
  Member& Group(const std::string& name) { return groups_[name]; }
  // Complains, and adds no link, if it would close a cycle.
  void AddChild(const std::string& parent, const std::string& child, const Place& place);
  // `pattern` may have ranges and an SSH port.
  void AddHosts(const std::string& group, const std::string& pattern,
                const AnsibleVariables& variables, const Place& place);

  Members& groups() { return groups_; }
  Members& hosts() { return hosts_; }

  // Applies Ansible's precedence. Hosts come in the order of their first mention.
  Inventory Resolve() const;

 private:
  // `names` and all their ancestors.
  std::set<std::string> Lineage(std::set<std::string> names) const;
  // Each group's place among the others; a higher one's variables win.
  std::map<std::string, std::pair<int, int64_t>> Ranks() const;

  Members groups_ = {{"all", {}}, {"ungrouped", {}}};
  Members hosts_;
  Strings order_;
};

}  // namespace gpuform
