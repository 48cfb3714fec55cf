#include "controller/playbook/inventory.h"

#include "tests/support.h"

namespace gpuform::controller {
namespace {

StatusOr<Inventory> ReadHosts(const std::string& text) {
  const Scratch scratch;
  return Inventory::Load(scratch.Write("inventory.yaml", text));
}

constexpr char kFleet[] = R"(
defaults: {user: ubuntu, port: 7000, vars: {venv: /default}}
hosts:
  gpu09.example.com: {labels: {rack: b2}, vars: {venv: /own}}
groups:
  blackwell:
    hosts: ["gpu[08-10].example.com"]
    vars: {venv: /group}
  hopper:
    hosts: {h1.example.com: {address: 192.0.2.1}}
)";

std::string Selected(const std::string& pattern) {
  const auto hosts = Must(ReadHosts(kFleet)).Select({pattern});
  if (!hosts.ok()) return Said(hosts);
  Strings names;
  for (const Host& host : *hosts) names.push_back(Split(host.name, ".")[0]);
  return Join(names, " ");
}

TEST(Inventory, AHostBeatsItsGroupWhichBeatsTheDefaults) {
  const std::vector<Host> hosts = Must(ReadHosts(kFleet)).hosts;
  ASSERT_EQ(hosts.size(), 4);
  EXPECT_EQ(hosts[0].variables.at("venv"), "/group");
  EXPECT_EQ(hosts[1].variables.at("venv"), "/own");
  EXPECT_EQ(hosts[3].variables.at("venv"), "/default");
  EXPECT_EQ(hosts[3].address, "192.0.2.1");
  EXPECT_EQ(hosts[3].port, 7000);
}

TEST(Inventory, SelectsByGroupGlobRangeAndLabel) {
  EXPECT_EQ(Selected("hopper,gpu1*"), "gpu10 h1");
  EXPECT_EQ(Selected("gpu[09-10].example.com"), "gpu09 gpu10");
  EXPECT_EQ(Selected("blackwell,!rack=b2"), "gpu08 gpu10");
  EXPECT_EQ(Selected("all,&rack=b*"), "gpu09");
  EXPECT_EQ(Selected("!blackwell"), "h1");
}

TEST(Inventory, ASlipNeverWidensASelection) {
  EXPECT_THAT(Selected("all,!hoper"), HasSubstr("Did you mean 'hopper'?"));
  EXPECT_THAT(Selected(""), HasSubstr("is empty"));
}

TEST(Inventory, ReadsLoginsAndDrainCommands) {
  const Scratch scratch;
  const std::vector<Host> hosts = Must(Inventory::Load(scratch.Write("i.yaml", R"yaml(
defaults:
  {user: ubuntu, transport: ssh, identity: keys/id,
   drain: {before: [./drain, "${host}", "${why}"], after: [resume], timeout: 2h}}
hosts:
  a: {vars: {why: "it's $(late)"}}
  b: {transport: agent, ssh_port: 2222, identity: ~/id, drain: {before: []}}
)yaml")))
                                      .hosts;
  const std::string folder = Parent(scratch.Path("i.yaml"));
  EXPECT_TRUE(hosts[0].over_ssh);
  EXPECT_EQ(hosts[0].ssh.user, "ubuntu");
  EXPECT_EQ(hosts[0].ssh.identity, folder + "/keys/id");
  EXPECT_THAT(hosts[0].drain.before, ElementsAre(folder + "/drain", "a", "it's $(late)"));
  EXPECT_FALSE(hosts[1].over_ssh);
  EXPECT_EQ(hosts[1].ssh.port, 2222);
  EXPECT_EQ(hosts[1].ssh.identity, "~/id");
  EXPECT_THAT(hosts[1].drain.before, IsEmpty());
  EXPECT_THAT(hosts[1].drain.after, ElementsAre("resume"));
  EXPECT_EQ(hosts[1].drain.timeout_seconds, 7200);
}

TEST(Inventory, ReadsLoginsAndDrainCommandsFromAnsible) {
  const Host host = Must(ReadHosts(R"(a:2222 ansible_user=ubuntu why='two words'
[all:vars]
gpuform_transport=ssh
ansible_ssh_private_key_file=~/id
gpuform_drain_before=drain ${host} {{ why }} 'and more'
)"))
                        .hosts[0];
  EXPECT_TRUE(host.over_ssh);
  EXPECT_EQ(host.ssh.user, "ubuntu");
  EXPECT_EQ(host.ssh.port, 2222);
  EXPECT_EQ(host.ssh.identity, "~/id");
  EXPECT_THAT(host.drain.before, ElementsAre("drain", "a", "two words", "and more"));
}

TEST(Inventory, NamesWhatIsWrong) {
  EXPECT_THAT(Said(ReadHosts("hosts: {a: {drain: {before: drain a}}}")), HasSubstr("no shell"));
  EXPECT_THAT(Said(ReadHosts("hosts: {a: {drain: {before: ['${hots}']}}}")), HasSubstr("'host'?"));
  EXPECT_THAT(Said(ReadHosts("hosts: ['gpu[9-1]']")),
              HasSubstr(":1:9: 'gpu[9-1]' has a bad range"));
  EXPECT_THAT(Said(ReadHosts("hosts: ['a[0-999][0-999]']")), HasSubstr("more than 100000 hosts"));
  EXPECT_THAT(Said(ReadHosts("hosts: ['a:7447']")), HasSubstr("A port goes in `port`"));
  EXPECT_THAT(Said(ReadHosts("hosts: {a: {adress: b}}")), HasSubstr("Did you mean 'address'?"));
}

}  // namespace
}  // namespace gpuform::controller
