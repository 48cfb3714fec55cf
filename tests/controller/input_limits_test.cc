// Each limit in docs/limits.md that is on a playbook or an inventory.
#include <unistd.h>

#include "tests/controller/meaning.h"
#include "tests/limits.h"

namespace gpuform::controller {
namespace {

// *a9 stands for a billion.
std::string Laughs(const std::string& level) {
  return "x-0: &a0 {k: v}\n" + Repeated("x-{1}: &a{1} " + level + "\n", 9);
}
constexpr char kLists[] = "[*a{0}, *a{0}, *a{0}, *a{0}, *a{0}, *a{0}, *a{0}, *a{0}, *a{0}, *a{0}]";

class InputLimitsDeathTest : public testing::Test {
 protected:
  void RefusesPlaybook(const std::string& text, const std::string& said) {
    ExpectRefused([path = scratch_.Write("f", text)] { return PlaybookMeaning(path); }, said);
  }
  void RefusesInventory(const std::string& text, const std::string& said) {
    ExpectRefused([path = scratch_.Write("f", text)] { return InventoryMeaning(path); }, said);
  }
  void RefusesBoth(const std::string& text, const std::string& said) {
    RefusesPlaybook(text, said);
    RefusesInventory(text, said);
  }

  Scratch scratch_;
};

TEST_F(InputLimitsDeathTest, AFilesSize) {
  const std::string path = scratch_.Write("huge", "");
  ASSERT_EQ(truncate(path.c_str(), off_t{8} << 30), 0);
  ExpectRefused([&] { return PlaybookMeaning(path); }, "larger than the limit of 16.0 MiB");
  ExpectRefused([&] { return InventoryMeaning(path); }, "larger than the limit of 16.0 MiB");
  RefusesBoth("{" + std::string(15 << 20, '['), ":1:2000001: the file has over 2000000 brackets");
  RefusesInventory("[g]\nh " + std::string(2 << 20, 'a'), ":2:1: this line is over 1.0 MiB");
}

TEST_F(InputLimitsDeathTest, Nesting) {
  RefusesBoth("hosts: " + std::string(50000, '['), ":1:[0-9]+: this is nested more than 128 deep");
  RefusesBoth("x-0: &a0 1\n" + Repeated("x-{1}: &a{1} [*a{0}]\n", 500), ":129:.* nested more than");
  RefusesPlaybook("x-0: &a0 {}\n" + Repeated("x-{1}: &a{1} {{<<: *a{0}}}\n", 17) + "stack: *a17",
                  "too many maps are merged");
  RefusesInventory(Repeated("[g{0}:children]\ng{1}\n", 20000) + "[g20000]\nh",
                   "groups are nested more than 64 deep");
}

TEST_F(InputLimitsDeathTest, Aliases) {
  const std::string said = ":7:[0-9]+: with its aliases expanded, the file has over 2000000 values";
  RefusesPlaybook(Laughs(kLists) + "vars: {a: *a9}", said);
  RefusesPlaybook(Laughs(kLists) + "stack: {services: {smoke: {json: *a9}}}", said);
  RefusesBoth(Laughs("{{<<: " + std::string(kLists) + "}}") + "hosts: *a9", said);
  RefusesInventory(Laughs(kLists) + "all: {vars: {ansible_user: *a9}}", said);
  RefusesBoth("x-a: &a " + std::string(1 << 20, 'a') + "\nhosts: [" + Repeated("*a, ", 9999) + "]",
              ":2:[0-9]+: .* or 64.0 MiB");
  for (const char* circle : {"hosts: &a [*a]", "vars: &a {b: *a}", "hosts: &a {<<: *a}",
                             "all: &a {children: {b: *a}}"}) {
    RefusesBoth(circle, ":1:[0-9]+: this alias is inside its own anchor");
  }
}

TEST_F(InputLimitsDeathTest, Variables) {
  const std::string large = "vars: {a: " + std::string(100000, 'a') + "}\n";
  RefusesPlaybook(large + "stack: {libraries: '" + Repeated("${{a}}", 20) + "'}",
                  ":2:20: with its variables filled in, this value is over 1.0 MiB");
  RefusesPlaybook(large + "stack: {libraries: [" + Repeated("'${{a}}', ", 20000) + "]}",
                  ":2:8: .* the stack is over 32.0 MiB");
}

TEST(InputLimits, ReferencesThatMultiplyAreCutShort) {
  const Scratch scratch;
  const std::string text = "h ansible_host={{v9}}\n[all:vars]\nv0=a\n" +
                           Repeated("v{1}=" + Repeated("{{{{{{{{v{{0}}}}}}}}}}", 10) + "\n", 9);
  const Host host = Must(Inventory::Load(scratch.Write("hosts", text))).hosts.at(0);
  EXPECT_THAT(MessageOf(host.CheckTlsVariables()), HasSubstr("go in a circle, or are too many"));
}

TEST_F(InputLimitsDeathTest, Hosts) {
  RefusesInventory("hosts: ['a[0-59999]', 'b[0-59999]']",
                   ":1:23: this makes more than 100000 hosts");
  RefusesInventory("a[0:59999]\nb[0:59999]", ":2:1: this makes more than 100000 hosts");
  RefusesInventory("hosts: a" + Repeated("[1-1]", 100000), ":1:8: this is too long for a host's");
}

TEST_F(InputLimitsDeathTest, AllTheHostsTogether) {
  const std::string said = ":[0-9]+:[0-9]+: this is too much for so many hosts";
  const std::string variables = "{" + Repeated("v{0}: 1, ", 5000) + "}";
  RefusesInventory("hosts: a[0-9999]\ndefaults: {vars: " + variables + "}", said);
  RefusesInventory("groups: {g: {hosts: 'a[0-9999]', labels: " + variables + "}}", said);
  RefusesInventory("all: {hosts: 'a[0:9999]', vars: " + variables + "}", said);
  RefusesInventory("all: {hosts: {'a[0:9999]': " + variables + "}}", said);
  RefusesInventory("hosts: [" + Repeated("'a[0-999]', ", 10000) + "]", said);
  const std::string path =
      scratch_.Write("f", "accept: {reason: " + std::string(1 << 20, 'a') + "}");
  ExpectRefused([&] { return Said(Must(Playbook::Load(path)).Stacks(std::vector<Host>(2000))); },
                said);
}

TEST_F(InputLimitsDeathTest, TimesAndRequests) {
  RefusesPlaybook("rollout: {soak: 168h1s}", ":1:17: expected a time .* not '168h1s'");
  const std::string smoke = "stack: {services: {unit: a, smoke: {post: 'http://localhost/', json: ";
  const std::string said = "this is too large or too deep to send";
  RefusesPlaybook(smoke + std::string(40, '[') + std::string(40, ']') + "}}}", said);
  RefusesPlaybook(smoke + "[" + Repeated(std::string(1000, 'a') + ",", 1100) + "]}}}", said);
}

TEST_F(InputLimitsDeathTest, Lists) {
  RefusesPlaybook("stack: {toolkits: [" + Repeated("{{version: 13.{0}}}, ", 101) + "]}",
                  ":1:19: this list has over 100 entries");
  RefusesPlaybook("stack: {python: [" + Repeated("{{name: a{0}}}, ", 101) + "]}",
                  ":1:17: this list has over 100 entries");
  for (int i = 0; i < 8; ++i) {
    scratch_.Write(Format("r{}", i), i == 7 ? "tqdm" : Repeated(Format("-r r{}\n", i + 1), 20));
  }
  RefusesPlaybook("stack: {python: {name: a, path: /opt/a, version: 3.12, requirements: r0}}",
                  "this includes over 100 files");
}

TEST(InputLimits, OnlyTheFirstThousandProblemsAreShown) {
  const Scratch scratch;
  const Strings lines =
      Split(PlaybookMeaning(scratch.Write("f", Repeated("k{0}: 1\n", 3000))), "\n");
  ASSERT_EQ(lines.size(), 1001);
  EXPECT_THAT(lines[999], HasSubstr(":1000:1: unknown key 'k999'"));
  EXPECT_THAT(lines[1000], HasSubstr(":1001:1: the problems from here on are not shown"));
}

TEST(InputLimits, TheLargestFleetIsReadAndEachHostGetsItsOwnStack) {
  const Scratch scratch;
  const Inventory inventory = Must(Inventory::Load(scratch.Write(
      "i", "hosts: {'a[00000-99999]': {vars: {cuda: 13.0}}, a00007: {vars: {cuda: 12.8}}}")));
  EXPECT_EQ(inventory.hosts.size(), 100000);
  const Playbook playbook =
      Must(Playbook::Load(scratch.Write("p", "stack: {toolkits: {version: '${cuda}'}}")));
  Strings versions;
  for (const StackSpec& spec : Must(playbook.Stacks(Must(inventory.Select({"a0000[6-8]"}))))) {
    versions.push_back(spec.stack.toolkits(0).version());
  }
  EXPECT_THAT(versions, ElementsAre("13.0", "12.8", "13.0"));
}

}  // namespace
}  // namespace gpuform::controller
