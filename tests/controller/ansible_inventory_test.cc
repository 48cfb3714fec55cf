#include "controller/playbook/inventory.h"
#include "controller/playbook/playbook.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

using Files = std::map<std::string, std::string>;

StatusOr<Inventory> ReadTree(const Files& files, const std::string& name = "hosts") {
  const Scratch scratch;
  for (const auto& [file, text] : files) scratch.Write(file, text);
  return Inventory::Load(scratch.Path(name));
}

StatusOr<Inventory> ReadAnsible(const std::string& text) { return ReadTree({{"hosts", text}}); }

Variables VariablesOf(const std::string& text) {
  return Must(ReadAnsible(text)).hosts.at(0).variables;
}

std::string SelectedFrom(const std::string& text, const std::string& pattern = "all") {
  const auto hosts = Must(ReadAnsible(text)).Select({pattern});
  if (!hosts.ok()) return Said(hosts);
  Strings names;
  for (const Host& host : *hosts) names.push_back(host.name.substr(0, host.name.find(".example")));
  return Join(names, " ");
}

constexpr char kIni[] = R"(; The fleet.
login.example.com:2222
gpu01.example.com
[gpu:children]
blackwell  # Declared below.
hopper
[blackwell]
gpu[01:03].example.com cuda=13.0
gpu02.example.com rack=b2 ansible_host=192.0.2.2 gpuform_port=7000
[hopper]
h1.example.com mac=aa:bb
[2001:db8::1]:2222
[gpu:vars]
cuda = 12.10
)";

constexpr char kYaml[] = R"(---
ungrouped:
  hosts: login.example.com:2222
gpu:
  vars: {cuda: 12.10, mounts: [/a], limits: {a: 1}}
  children:
    blackwell:
      hosts:
        gpu[01:03].example.com: &new {cuda: 13.0}
        gpu02.example.com: {<<: *new, rack: b2, ansible_host: 192.0.2.2, gpuform_port: 7000}
    hopper:
hopper:
  hosts:
    h1.example.com: {mac: "aa:bb"}
    "[2001:db8::1]:2222":
)";

TEST(AnsibleInventory, IniAndYamlGiveTheSameFleet) {
  for (const char* text : {kIni, kYaml}) {
    EXPECT_EQ(SelectedFrom(text), "login gpu01 gpu02 gpu03 h1 2001:db8::1");
    EXPECT_EQ(SelectedFrom(text, "ungrouped"), "login");
    EXPECT_EQ(SelectedFrom(text, "rack=b2"), "gpu02");
    const std::vector<Host> hosts = Must(ReadAnsible(text)).hosts;
    EXPECT_EQ(hosts[0].port, kDefaultPort);
    EXPECT_EQ(hosts[0].variables, (Variables{{"ansible_port", "2222"}}));
    EXPECT_THAT(hosts[1].groups, ElementsAre("blackwell", "gpu"));
    EXPECT_EQ(hosts[1].variables, (Variables{{"cuda", "13.0"}}));
    EXPECT_EQ(hosts[2].address, "192.0.2.2");
    EXPECT_EQ(hosts[2].port, 7000);
    EXPECT_EQ(hosts[4].variables.at("cuda"), "12.10");
  }
}

TEST(AnsibleInventory, ReadsWhatAnsibleInventoryPrints) {
  const Host host = Must(ReadAnsible(R"({
    "_meta": {"hostvars": {"a.example.com": {
      "cuda": 13.0, "key": {"__ansible_vault": "x"}, "raw": {"__ansible_unsafe": "{{ cuda }}"}}}},
    "all": {"children": ["ungrouped", "gpu"]},
    "gpu": {"children": ["hopper"]},
    "hopper": {"hosts": ["a.example.com"]}})"))
                        .hosts.at(0);
  EXPECT_THAT(host.groups, ElementsAre("gpu", "hopper"));
  EXPECT_EQ(host.variables, (Variables{{"cuda", "13.0"}, {"raw", "{{ cuda }}"}}));
}

TEST(AnsibleInventory, ExpandsRangesAndTellsPortsFromAddresses) {
  EXPECT_EQ(
      SelectedFrom("n[01:05:2]:22\n[a:b]-[:1]:22\n[192.0.2.1]:22\n2001:db8::[8:9]\n2001:db8::22"),
      "n01 n03 n05 a-0 a-1 b-0 b-1 192.0.2.1 2001:db8::8 2001:db8::9 2001:db8::22");
}

TEST(AnsibleInventory, QuotesAsAnsibleDoes) {
  EXPECT_EQ(
      VariablesOf(R"(h a="x # y" b='p "q"' c=u\ v d="[1, 'a']" e=[x] f= g=None i=1#2)"),
      (Variables{
          {"a", "x # y"}, {"b", "p \"q\""}, {"c", "u v"}, {"e", "[x]"}, {"f", ""}, {"i", "1"}}));
  EXPECT_EQ(VariablesOf("h\n[all:vars]\na='x' # c\nb=13.0 # c\nc=x # c\nd={'k': 1}\ne=k=v"),
            (Variables{{"a", "x"}, {"b", "13.0"}, {"c", "x # c"}, {"e", "k=v"}}));
}

TEST(AnsibleInventory, GoesByContentWhateverTheNameOrLineEnds) {
  const auto ini = ReadTree({{"a.yaml", "\xef\xbb\xbf[g]\r\nh v=1\r\n"}}, "a.yaml");
  const auto yaml = ReadTree({{"a.ini", "\xef\xbb\xbfg:\r\n hosts:\r\n  h: {v: 1}\r\n"}}, "a.ini");
  EXPECT_EQ(Must(ini).hosts.at(0).variables.at("v"), "1");
  EXPECT_EQ(Must(yaml).hosts.at(0).variables.at("v"), "1");
}

TEST(AnsibleInventory, ASlipInGpuformsFormatGetsGpuformsError) {
  EXPECT_THAT(Said(ReadAnsible("host: {a: {port: 1}}")), HasSubstr("Did you mean 'hosts'?"));
  EXPECT_THAT(Said(ReadAnsible("group: {g: {hosts: [a]}}")), HasSubstr("Did you mean 'groups'?"));
  EXPECT_THAT(Said(ReadAnsible("default: {vars: {a: 1}}\nhost: [a]")),
              HasSubstr("mean 'defaults'?"));
  EXPECT_THAT(Said(ReadAnsible("g: {hosts: {a: }}\nhosts: {b: }")), HasSubstr("unknown key 'g'"));
  EXPECT_THAT(Said(ReadAnsible("hosts\n  - a")), HasSubstr("expected keys with values"));
  EXPECT_THAT(Said(ReadAnsible("hosts:[a]")), HasSubstr("expected keys with values"));
  EXPECT_THAT(Said(ReadAnsible("hosts: [a")), HasSubstr("not valid YAML"));
  EXPECT_THAT(Said(ReadAnsible("# Nothing.")), HasSubstr("the file is empty"));
}

TEST(AnsibleInventory, DepthBeatsPriorityWhichBeatsTheAlphabet) {
  EXPECT_EQ(VariablesOf("[a]\nh own=h\n[b]\nh\n[c]\nh\n[z:children]\na\nb\nc\n"
                        "[all:vars]\ntop=all\nparent=all\n"
                        "[z:vars]\nansible_group_priority=9\nparent=z\ndepth=z\n"
                        "[a:vars]\nansible_group_priority=2\npriority=a\nown=a\n"
                        "[b:vars]\ndepth=b\nname=b\n[c:vars]\nname=c\npriority=c\n"),
            (Variables{{"top", "all"},
                       {"parent", "z"},
                       {"depth", "b"},
                       {"priority", "a"},
                       {"name", "c"},
                       {"own", "h"}}));
}

TEST(AnsibleInventory, FilesOfVariablesBeatTheInventoryAtTheirLevel) {
  const auto inventory = ReadTree({
      {"hosts", "[g]\nh.example.com c=host d=host\n[g:vars]\na=inline\nlist=1\nkey=1"},
      {"group_vars/all", "a: all\nb: all"},
      {"group_vars/all.yml", "unread: 1"},
      {"group_vars/g/1.yml", "b: first\nc: g\nlist: [1]\nkey: !vault |\n  $ANSIBLE_VAULT;1.1\n"},
      {"group_vars/g/2/more.yaml", "b: first\nb: g"},
      {"group_vars/g/empty.yml", "---\n"},
      {"group_vars/g/notes.md", "["},
      {"group_vars/g/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3132"},
      {"host_vars/h.example.com.json", R"({"d": "file"})"},
  });
  EXPECT_EQ(Must(inventory).hosts.at(0).variables,
            (Variables{{"a", "all"}, {"b", "g"}, {"c", "host"}, {"d", "file"}}));
}

TEST(AnsibleInventory, AFolderIsItsFilesInOrder) {
  const auto inventory = ReadTree({{"hosts/1.yml", "g: {hosts: {h: {a: 1}}}"},
                                   {"hosts/2/more", "h a=2\n[top:children]\ng"},
                                   {"hosts/README.md", "Not an inventory."},
                                   {"hosts/group_vars/top.yml", "b: 3"}});
  EXPECT_EQ(Must(inventory).hosts.at(0).variables, (Variables{{"a", "2"}, {"b", "3"}}));
  EXPECT_THAT(Said(ReadTree({{"hosts/own.yaml", "hosts: [a]"}})), HasSubstr("the file itself"));
  EXPECT_THAT(Said(ReadTree({{"hosts/.keep", ""}})), HasSubstr("no file in the folder"));
}

TEST(AnsibleInventory, AnAddressMayReferToVariables) {
  const std::string text = "h\n[all:vars]\nzone={{ top }}\ntop=example.com\nansible_host=";
  EXPECT_EQ(Must(ReadAnsible(text + "{{inventory_hostname}}.{{ zone }}")).hosts[0].address,
            "h.example.com");
  EXPECT_EQ(Must(ReadAnsible("h ansible_ssh_host=192.0.2.1")).hosts[0].address, "192.0.2.1");
  const auto refusal = [&](const char* address) {
    const Host host = Must(ReadAnsible(text + address)).hosts[0];
    EXPECT_EQ(host.CheckTlsVariables(), host.CheckSshVariables());
    return MessageOf(host.CheckTlsVariables());
  };
  EXPECT_THAT(refusal("{{ zone | lower }}"),
              HasSubstr(":5:1: gpuform cannot work out `ansible_host` for h: it needs more Jinja"));
  EXPECT_THAT(refusal("{{ ip }}"), HasSubstr("'ip' is not set"));
  EXPECT_THAT(refusal("{{ ansible_host }}"), HasSubstr("in a circle"));
  EXPECT_THAT(refusal("{{ ansible_password }}\nansible_password=s3cret"),
              AllOf(HasSubstr("or a secret"), Not(HasSubstr("s3cret"))));
  EXPECT_EQ(refusal("{{ ip }}\nansible_ssh_host=192.0.2.1"), "");
  EXPECT_THAT(Said(ReadAnsible(text + "h:22")), HasSubstr("goes in `gpuform_port`"));
}

TEST(AnsibleInventory, JinjaFailsOnlyWhatUsesIt) {
  const Inventory inventory = Must(ReadAnsible(R"(all:
  hosts:
    plain: {nic: eth0, rack: a, other: "{{ lookup('env', 'X') }}"}
    literal: {nic: !unsafe "{{ x }}", rack: a}
    fact: {nic: "{{ ansible_default_ipv4.interface }}", rack: b}
    indirect: {nic: "{{ other }}", other: "{% if x %}a{% endif %}", rack: b}
    vault: {nic: !vault "$ANSIBLE_VAULT", rack: b}
    label: {nic: eth0, rack: "{{ a.b }}"}
    drain: {rack: b, gpuform_drain_before: "drain {{ a | b }}", gpuform_port: "{{ a.b }}"}
)"));
  const Scratch scratch;
  const Playbook playbook = Must(Playbook::Load(scratch.Write("p.yaml", R"(
vars: {nic: lo}
stack: {services: {unit: a, environment: {NCCL_SOCKET_IFNAME: "${nic}"}}}
rollout: {max_unavailable_per: {rack: 1}})")));
  Strings refused;
  for (const Host& host : inventory.hosts) {
    if (!playbook.Stacks({host}).ok()) refused.push_back(host.name);
    EXPECT_EQ(host.drain.problem.ok(), host.name != "drain");
    EXPECT_EQ(host.CheckTlsVariables().ok(), host.name != "drain");
    EXPECT_TRUE(host.CheckSshVariables().ok());
  }
  EXPECT_THAT(refused, ElementsAre("fact", "indirect", "vault", "label"));
  EXPECT_THAT(Said(inventory.Select({"!rack=b"})), HasSubstr("`rack` for label"));
  EXPECT_EQ(Must(inventory.Select({"!rack=b,!label"})).size(), 2U);
}

TEST(AnsibleInventory, PasswordsReachNeitherVariablesNorMessages) {
  EXPECT_EQ(VariablesOf("h ansible_ssh_pass=s3cret ansible_become_password='{{ sudo }}' "
                        "sudo=s3cret copy='{{ ansible_ssh_pass }}'"),
            (Variables{{"copy", "{{ ansible_ssh_pass }}"}}));
  for (const char* text :
       {"h ansible_password=my s3cret", "h ansible_password='s3cret", "ansible_password=s3cret[",
        "h\n[all:vars]\nansible_password s3cret", "[g:children]\nansible_password=s3cret",
        "me:s3cret@h", "all: {hosts: h ansible_password=s3cret}",
        "all: {vars: {ansible_password: *s3cret}}", "all: {ansible_password:s3cret}"}) {
    EXPECT_THAT(Said(ReadAnsible(text)), AllOf(HasSubstr("hosts:"), Not(HasSubstr("s3cret"))))
        << text;
  }
}

TEST(AnsibleInventory, RunsNoScriptOrPlugin) {
  for (const char* text : {"#!/bin/sh\necho {}", "plugin: constructed", "$ANSIBLE_VAULT;1.1\n31"}) {
    EXPECT_THAT(Said(ReadAnsible(text)), HasSubstr("--list --yaml"));
  }
}

TEST(AnsibleInventory, NamesEveryProblemWithItsPlace) {
  EXPECT_THAT(Said(ReadTree({{"hosts",
                              "[gpu]\nh gpuform_port=0\nn[9:1]\n[gpus:vars]\n[gpu:var]\n"
                              "[a:children]\nb\n[b:children]\n a"},
                             {"group_vars/gpu.yml", "- a"}})),
              AllOf(HasSubstr("hosts:2:3: `gpuform_port` must"), HasSubstr(":3:1: 'n[9:1]' has a"),
                    HasSubstr(":4:1: no section declares 'gpus' as a group. Did you mean 'gpu'?"),
                    HasSubstr(":5:1: expected [group]"), HasSubstr(":9:2: 'a' cannot be a child"),
                    HasSubstr("gpu.yml:1:1: expected keys")));
  EXPECT_THAT(Said(ReadAnsible("all: {host: {a: }}")), HasSubstr("Did you mean 'hosts'?"));
  EXPECT_THAT(Said(ReadAnsible("all: &a {children: {x: *a, y: *a}}")), HasSubstr("its own anchor"));
}

TEST(AnsibleInventory, ColonsJoinTerms) {
  EXPECT_EQ(SelectedFrom(kIni, "ungrouped:blackwell"), "login gpu01 gpu02 gpu03");
  EXPECT_EQ(SelectedFrom(kIni, "gpu:!hopper:!rack=b2"), "gpu01 gpu03");
  EXPECT_EQ(SelectedFrom(kIni, "gpu:&gpu[02:03].example.com"), "gpu02 gpu03");
  EXPECT_EQ(SelectedFrom(kIni, "gpu[01:02].example.com:h1*"), "gpu01 gpu02 h1");
  EXPECT_EQ(SelectedFrom(kIni, "2001:db8::1,mac=aa:bb"), "h1 2001:db8::1");
  EXPECT_EQ(SelectedFrom(kIni, "hopper:!2001:db8::1"), "h1");
  EXPECT_THAT(SelectedFrom(kIni, "gpu:!hoper"), HasSubstr("Did you mean 'hopper'?"));
  EXPECT_THAT(SelectedFrom(kIni, "2001:db8::2"), HasSubstr("matches '2001:db8::2'"));
  for (const char* slip : {":", ":!hopper", "gpu:!"}) {
    EXPECT_THAT(SelectedFrom(kIni, slip), HasSubstr("no host, group or label"));
  }
}

}  // namespace
}  // namespace gpuform::controller
