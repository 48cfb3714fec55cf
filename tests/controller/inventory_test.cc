#include "controller/playbook/inventory.h"

#include "tests/support.h"

namespace gpuform {
namespace {

StatusOr<Inventory> Read(const std::string& text) {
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
  const auto hosts = Must(Read(kFleet)).Select({pattern});
  if (!hosts.ok()) return Said(hosts);
  Strings names;
  for (const Host& host : *hosts) names.push_back(Split(host.name, ".")[0]);
  return Join(names, " ");
}

TEST(Inventory, AHostBeatsItsGroupWhichBeatsTheDefaults) {
  const std::vector<Host> hosts = Must(Read(kFleet)).hosts;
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

TEST(Inventory, NamesWhatIsWrong) {
  EXPECT_THAT(Said(Read("hosts: ['gpu[9-1]']")), HasSubstr(":1:9: 'gpu[9-1]' has a bad range"));
  EXPECT_THAT(Said(Read("hosts: ['a[0-999][0-999]']")), HasSubstr("more than 100000 hosts"));
  EXPECT_THAT(Said(Read("hosts: ['a:7447']")), HasSubstr("A port goes in `port`"));
  EXPECT_THAT(Said(Read("hosts: {a: {adress: b}}")), HasSubstr("Did you mean 'address'?"));
}

}  // namespace
}  // namespace gpuform
