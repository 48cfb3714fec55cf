#include "agent/host/answer_fields.h"
#include "agent/host/machine.h"
#include "agent/planning/node_policy.h"
#include "agent/planning/request_validation.h"
#include "agent/resources/instance_restarts.h"
#include "agent/resources/units.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

v1::Service ServiceRunning(const Strings& command, const std::string& unit = "a.service") {
  v1::Service service;
  service.set_unit(unit);
  service.set_user("root");
  service.mutable_command()->Assign(command.begin(), command.end());
  return service;
}

TEST(OwnUnit, NoArgumentEndsItsLineOrIsExpanded) {
  const std::string text =
      UnitText(ServiceRunning({"/bin/a", "x\nUser=b", "", "$A 5%", ";", "\\"}), "/root", {});
  EXPECT_THAT(text, HasSubstr(R"(ExecStart="/bin/a" "x\x0aUser=b" "" "$$A 5%%" ";" "\\")"
                              "\nUser=root\n"));
  EXPECT_THAT(UnitText(ServiceRunning({"@a"}), "/root", {}),
              HasSubstr("ExecStart=/usr/bin/env \"@a\"\n"));
}

TEST(OwnUnit, OnlyAUserWithoutAHomeGetsOne) {
  const v1::Service service = ServiceRunning({"a"});
  EXPECT_THAT(UnitText(service, "/root", {}), testing::Not(HasSubstr("HOME")));
  EXPECT_THAT(UnitText(service, "/var/lib/gpuform-home/b", {}),
              HasSubstr("StateDirectory=gpuform-home/b\n"));
}

TEST(OwnUnit, RemembersTheUnitThatItReplaced) {
  const v1::Service service = ServiceRunning({"a"});
  EXPECT_FALSE(ReplacedUnitIn(UnitText(service, "/root", {})));
  const ReplacedUnit old = {.was_running = true,
                            .own_path = "/a b/5%:/\"c\"",
                            .uid = 7,
                            .program = "/p q",
                            .caches = {{"/a 1%", "torch's extensions"}, {"/b", "Triton"}}};
  const ReplacedUnit read =
      ReplacedUnitIn(UnitText(service, "/root", old)).value_or(ReplacedUnit());
  EXPECT_TRUE(read.was_running);
  EXPECT_FALSE(read.had_drop_in);
  EXPECT_EQ(read.own_path, old.own_path);
  EXPECT_EQ(read.uid, old.uid);
  EXPECT_EQ(read.program, old.program);
  EXPECT_EQ(read.caches, old.caches);
}

TEST(OwnUnit, ADropInMayTuneItButNotChangeWhatRuns) {
  EXPECT_FALSE(OverridesCommand("[Service]\nMemoryMax=1G\n#User=b\nEnvironmentFile=/a\n"));
  EXPECT_TRUE(OverridesCommand("[Service]\nExecStart=\n"));
  EXPECT_TRUE(OverridesCommand("[Service]\n User = b\n"));
}

TEST(OwnUnit, EveryMissingAccountIsNamedAtOnce) {
  v1::Stack stack;
  *stack.add_services() = ServiceRunning({"a"});
  EXPECT_EQ(Said(RequireAccounts(stack)), "ok");
  stack.mutable_services(0)->set_group("no-such-group");
  for (const char* user : {"no-such-user", "3999999"})
    (*stack.add_services() = ServiceRunning({"a"}, "b.service")).set_user(user);
  EXPECT_EQ(IdOf(RequireAccounts(stack)), "service.user");
  EXPECT_EQ(MessageOf(RequireAccounts(stack)),
            "the node has no group no-such-group (for a.service), and no user 3999999 (for "
            "b.service), and no user no-such-user (for b.service)");
}

TEST(OwnUnit, TheAgentChecksTheEntryAgain) {
  const auto id_after = [](const std::function<void(v1::Service&)>& edit) {
    v1::PlanRequest request;
    request.mutable_stack()->set_name("test");
    request.mutable_stack()->set_platform(kPlatform);
    edit(*request.mutable_stack()->add_services() = ServiceRunning({"a"}));
    return IdOf(CheckRequest(request));
  };
  EXPECT_EQ(id_after([](v1::Service&) {}), "");
  const std::vector<std::function<void(v1::Service&)>> edits = {
      [](v1::Service& one) { one.clear_user(); },
      [](v1::Service& one) { one.clear_command(); },
      [](v1::Service& one) { one.set_group("a\nb"); },
      [](v1::Service& one) { one.set_working_directory("/a\nb"); },
      [](v1::Service& one) { one.set_as_found(true); },
      [](v1::Service& one) { one.set_unit("a@.service"); },
      [](v1::Service& one) { one.add_command(std::string(1, '\0')); },
      [](v1::Service& one) { one.add_command(std::string(20000, 'a')); },
      [](v1::Service& one) { one.mutable_smoke()->add_fields()->set_path("a["); }};
  for (const auto& edit : edits) EXPECT_EQ(id_after(edit), "stack.invalid");
}

TEST(CommandPolicy, AllowsNoMoreThanBeforeUnlessRootSaysSo) {
  const auto said = [](const std::string& rules, const Strings& accounts = {"serve"}) {
    return Said(Must(NodePolicy::Parse("p", "version: 1\n" + rules))
                    .CheckCommand(accounts, "/none/system/a.service", "run it"));
  };
  EXPECT_EQ(said(""), "ok");
  EXPECT_EQ(said("packages: []"), "ok");
  EXPECT_THAT(said("units: ['*']"), HasSubstr("p:2 limits `units`"));
  EXPECT_THAT(said("folders: [/opt]"), HasSubstr("p:2 limits `folders`"));
  EXPECT_THAT(said("command_users: []"), HasSubstr("allows none"));
  EXPECT_EQ(said("units: [a]\nfolders: []\ncommand_users: [serve]"), "ok");
  EXPECT_THAT(said("command_users: [serve]", {"root"}), HasSubstr("allows only serve"));
  EXPECT_THAT(said("command_users: [serve]", {"serve", "disk"}), HasSubstr("allows only serve"));
}

std::vector<v1::Service> InstancesOn(const Strings& ports, const Strings& gpus) {
  std::vector<v1::Service> instances;
  for (size_t i = 0; i < ports.size(); ++i) {
    v1::Service& one = instances.emplace_back(ServiceRunning({"a"}, Format("a@{}", i)));
    one.mutable_ready()->set_url("http://localhost:" + ports[i]);
    one.add_environment()->set_name("CUDA_VISIBLE_DEVICES");
    one.mutable_environment(0)->set_value(gpus[i]);
  }
  return instances;
}

TEST(InstanceTurns, NoInstanceMayNeedWhatAnotherStillHolds) {
  const auto before = InstancesOn({"80", "81"}, {"0", "1"});
  EXPECT_EQ(WhyEntriesForbidTurns(before, before), "");
  EXPECT_EQ(WhyEntriesForbidTurns(before, InstancesOn({"90", "91"}, {"0,2", "1,3"})), "");
  EXPECT_EQ(WhyEntriesForbidTurns(before, InstancesOn({"81", "82"}, {"0", "1"})),
            "a@0 takes the port of a@1");
  EXPECT_EQ(WhyEntriesForbidTurns(before, InstancesOn({"80", "81"}, {"0,1", "2,3"})),
            "a@0 takes a GPU of a@1");
  EXPECT_THAT(WhyEntriesForbidTurns(before, InstancesOn({"80", "80"}, {"0", "1"})),
              HasSubstr("does not tell them apart"));
}

std::string WrongIn(const std::string& body, const std::string& path, const std::string& equals,
                    const std::string& contains = "") {
  v1::Service::Request request;
  v1::Service::Field& field = *request.add_fields();
  field.set_path(path);
  field.set_equals(equals);
  field.set_contains(contains);
  UnitSecrets secrets("");
  secrets.AddVariable("HF_TOKEN", "hf_\"abcdef");
  return DescribeWrongFields(request, body, secrets);
}

TEST(AnswerFields, ComparesAFieldWithItsType) {
  const std::string body = R"({"a":[{"t":"Thursd\u0061y","n":4,"z":null}],"b.c":true})";
  for (const char* path : {"a[0].t", "a.0.t", "$.a[-1]['t']", ".a[0].t"})
    EXPECT_EQ(WrongIn(body, path, "", "Thursday"), "") << path;
  EXPECT_EQ(WrongIn(body, "a[0].n", "4.0"), "");
  EXPECT_EQ(WrongIn(body, "a[0].z", "null"), "");
  EXPECT_EQ(WrongIn(body, R"(["b.c"])", "true"), "");
  EXPECT_EQ(WrongIn(body, "a[0].n", R"("4")"), R"(has a[0].n = 4, not "4")");
  EXPECT_EQ(WrongIn(body, "a[0].z", "", "nul"), R"(has a[0].z = null, which lacks "nul")");
  for (const char* path : {"a[1]", "a[-2]", "a[-0]", "a.t", "a[0].t[0]", "x"})
    EXPECT_THAT(WrongIn(body, path, ""), HasSubstr(Format("lacks the field {}:", path)));
}

TEST(AnswerFields, SaysWhatIsNoJsonAndQuotesLittle) {
  EXPECT_EQ(WrongIn("<html>\xff", "a", ""), "is not JSON: <html>\\xff");
  EXPECT_EQ(WrongIn("", "a", ""), "is not JSON: it is empty");
  EXPECT_THAT(WrongIn(std::string(100000, '['), "a", ""), HasSubstr("nested more than"));
  EXPECT_THAT(WrongIn("\"" + std::string(1 << 20, 'a'), "a", ""), HasSubstr("1 MiB"));
  EXPECT_LT(WrongIn("[\"" + std::string(9000, 'a') + "\"]", "[0]", "1").size(), 300);
  EXPECT_EQ(WrongIn(R"({"a":"it is hf_\"abcdef"})", "a", "1"),
            R"x(has a = "it is (hidden)", not 1)x");
  EXPECT_EQ(WrongIn(R"({"api_key":"abc"})", "api_key", "1"), "has api_key = (hidden), not 1");
}

}  // namespace
}  // namespace gpuform::agent
