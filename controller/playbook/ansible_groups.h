// Hosts, groups and variables as Ansible's files declare them, and the inventory that they make.
// Use it from one thread.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "controller/playbook/ansible_variables.h"

namespace gpuform::controller {

class AnsibleGroups {
 public:
  // Where a group is made a child. A later one has a higher number.
  struct Link {
    Place place;
    size_t number = 0;
  };
  struct Member {
    // What the inventory says, and what group_vars/ or host_vars/ says.
    AnsibleVariables variables;
    AnsibleVariables from_files;
    std::map<std::string, Link> parents;
    // For a group: it has a section of its own, and is not only named.
    bool declared = false;
    // For a host: its first mention.
    Place place;
  };
  using Members = std::map<std::string, Member>;

  // Finds the group, or adds it.
  Member& Group(const std::string& name) { return groups_[name]; }
  void AddChild(const std::string& parent, const std::string& child, const Place& place);
  // `pattern` may have ranges and an SSH port.
  void AddHosts(const std::string& group, const std::string& pattern,
                const AnsibleVariables& variables, const Place& place);

  Members& groups() { return groups_; }
  Members& hosts() { return hosts_; }

  // Applies Ansible's precedence. Hosts come in the order of their first mention. Complains of a
  // cycle among the groups. Call it once.
  Inventory Resolve();

 private:
  // A host's groups with all their ancestors, weakest first.
  using Lineage = std::vector<const Members::value_type*>;
  class Ranking;

  Members groups_ = {{"all", {.declared = true}}, {"ungrouped", {.declared = true}}};
  size_t links_ = 0;
  limits::Allowance allowance_;
  bool full_ = false;
  Members hosts_;
  Strings order_;
};

}  // namespace gpuform::controller
