// Compares gpuform's reader of Ansible's inventories with the real `ansible-inventory`.
#include <nlohmann/json.hpp>

#include "controller/playbook/inventory.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace ansible_reference {
namespace {

using nlohmann::json;

// For each host, a line for each of its groups and variables.
using HostFacts = std::map<std::string, std::set<std::string>>;

void AddMembers(const json& listing, const std::string& group, const std::string& ancestor,
                HostFacts& facts) {
  const json members = listing.value(group, json::object());
  for (const json& host : members.value("hosts", json::array())) {
    facts[host.get<std::string>()].insert("in " + ancestor);
  }
  for (const json& child : members.value("children", json::array())) {
    AddMembers(listing, child.get<std::string>(), ancestor, facts);
  }
}

HostFacts ReadWithAnsible(const Scratch& scratch, const std::string& path) {
  const json listing = json::parse(Must(Tool(
      {"env", "LC_ALL=C.UTF-8", "HOME=" + scratch.Path("home"),
       "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=1", "ansible-inventory", "-i", path, "--list"})));
  HostFacts facts;
  for (const auto& [group, members] : listing.items()) {
    if (group != "_meta" && group != "all") AddMembers(listing, group, group, facts);
  }
  for (const auto& [host, variables] : listing.at("_meta").at("hostvars").items()) {
    for (const auto& [name, value] : variables.items()) {
      // gpuform keeps only variables that have a single value.
      if (value.is_structured() || value.is_null()) continue;
      facts[host].insert(name + "=" +
                         (value.is_string() ? value.get<std::string>() : value.dump()));
    }
  }
  return facts;
}

HostFacts ReadWithGpuform(const std::string& path) {
  HostFacts facts;
  for (const Host& host : Must(Inventory::Load(path)).hosts) {
    for (const std::string& group : host.groups) facts[host.name].insert("in " + group);
    for (const auto& [name, value] : host.variables) {
      facts[host.name].insert(Format("{}={}", name, value));
    }
  }
  return facts;
}

// `files` are names with their text, and `inventory` is the file or folder that -i would name.
void ExpectSameAsAnsible(const Variables& files, const std::string& inventory, size_t host_count) {
  const Scratch scratch;
  for (const auto& [name, text] : files) scratch.Write(name, text);
  const HostFacts expected = ReadWithAnsible(scratch, scratch.Path(inventory));
  EXPECT_EQ(expected.size(), host_count);
  EXPECT_EQ(ReadWithGpuform(scratch.Path(inventory)), expected);
}

TEST(AnsibleReference, IniGivesTheSameHostsGroupsAndVariables) {
  ExpectSameAsAnsible({{"hosts", R"(; The fleet.
login.example.com:2222
[gpu:children]
blackwell  # Declared below.
hopper
[blackwell]
gpu[01:05:2].example.com cuda=13.0
gpu03.example.com rack=b2 ansible_host=192.0.2.2 motd="two words" # A comment.
[hopper]
h[a:b].example.com mac=aa:bb mounts="['/a', '/b']" escaped=a\ b nothing=None
[2001:db8::1]:2200
[gpu:vars]
cuda = 12.8
quoted='in quotes'
text=a value # and no comment
[all:vars]
site=Zürich
rack=unknown
)"}},
                      "hosts", 7);
}

TEST(AnsibleReference, YamlGivesTheSameHostsGroupsAndVariables) {
  ExpectSameAsAnsible({{"hosts.yml", R"(all:
  hosts:
    login.example.com:2222:
  vars: {site: Zürich, limits: 1}
gpu:
  vars: {cuda: "12.10", mounts: [/a], limits: {a: 1}}
  children:
    blackwell:
      hosts:
        gpu[01:03].example.com: &new {cuda: 13.0, rack: b1}
        gpu02.example.com: {<<: *new, rack: b2, site: null}
    hopper:
hopper:
  hosts:
    h1.example.com: {mac: "aa:bb"}
    "[2001:db8::1]:2222":
)"}},
                      "hosts.yml", 6);
}

TEST(AnsibleReference, AFolderGivesVariablesTheSamePrecedence) {
  ExpectSameAsAnsible(
      {{"fleet/1-hosts", R"([a]
one host_line=host host_file=host
two
[b]
one
[c]
one
[parent:children]
a
[parent:vars]
depth=parent
group_file=parent
[a:vars]
depth=a
by_name=a
by_priority=a
group_file=a
[b:vars]
by_name=b
by_priority=b
[c:vars]
ansible_group_priority=0
by_priority=c
)"},
       {"fleet/2-more.yml", "b:\n  hosts: {two: {later: yes please}, three: }\n"},
       {"fleet/notes.md", "four\n"},
       {"fleet/group_vars/all.yml", "group_file: all\nhost_line: all\nfiles: all\n"},
       {"fleet/group_vars/a/1.yml", "files: first\n"},
       {"fleet/group_vars/a/2.json", R"({"files": "second"})"},
       {"fleet/host_vars/one", "host_file: file\n"}},
      "fleet", 3);
}

}  // namespace
}  // namespace ansible_reference
}  // namespace gpuform::controller
