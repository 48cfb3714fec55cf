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
  // The line that makes a group the child of another. `number` rises in reading order.
  struct Link {
    FilePosition place;
    size_t number = 0;
  };
  // A host or a group.
  struct Member {
    // Set in the inventory itself.
    AnsibleVariables variables;
    // Set in group_vars/ or host_vars/.
    AnsibleVariables from_files;
    std::map<std::string, Link> parents;
    // For a group: it has a section of its own, and is not only named.
    bool declared = false;
    // For a host: its first mention.
    FilePosition place;
  };
  using Members = std::map<std::string, Member>;

  // Returns the group of that name, which is added if it is new.
  Member& Group(const std::string& name) { return groups_[name]; }
  void AddChild(const std::string& parent, const std::string& child, const FilePosition& place);
  // Adds the hosts of `pattern`, which may have ranges and an SSH port. Errors go to `place`.
  void AddHosts(const std::string& group, const std::string& pattern,
                const AnsibleVariables& variables, const FilePosition& place);

  Members& groups() { return groups_; }
  Members& hosts() { return hosts_; }

  // Gives each host its variables by Ansible's precedence. Hosts come in the order of their first
  // mention. Reports a cycle among the groups as an error. Call it once.
  Inventory Resolve();

 private:
  // A host's groups with all their ancestors, weakest first.
  using Lineage = std::vector<const Members::value_type*>;
  class Ranking;

  Members groups_ = {{"all", {.declared = true}}, {"ungrouped", {.declared = true}}};
  size_t link_count_ = 0;
  limits::MemoryBudget budget_;
  bool too_many_hosts_ = false;
  Members hosts_;
  Strings host_order_;
};

}  // namespace gpuform::controller
