#include "agent/planning/node_policy.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

StatusOr<NodePolicy> PolicyOf(const std::string& rules) {
  return NodePolicy::Parse("policy.yaml", "version: 1\n" + rules);
}

TEST(NodePolicy, AKeyThatIsLeftOutSetsNoLimitAndAnEmptyListAllowsNothing) {
  const NodePolicy policy = Must(PolicyOf("units: []"));
  EXPECT_EQ(Said(policy.CheckWritable("write")), "ok");
  EXPECT_EQ(Said(policy.CheckPlace("/etc", "write")), "ok");
  EXPECT_EQ(Said(policy.CheckPackage("curl", "install")), "ok");
  EXPECT_THAT(Said(policy.CheckUnit("a.service", "restart it")),
              HasSubstr("not let gpuform restart it: `units` at policy.yaml:2 allows none"));
}

TEST(NodePolicy, AFolderCoversWhatIsBelowItAndAWildcardOneName) {
  const NodePolicy policy = Must(PolicyOf("folders: [/none/envs/, /none/*/.cache, /none/cuda-*]"));
  for (const char* place : {"/none/envs", "/none/envs/a/b", "/none/me/.cache/x", "/none/cuda-13/a"})
    EXPECT_EQ(Said(policy.CheckPlace(place, "write")), "ok") << place;
  for (const char* place : {"/none", "/none/envs2", "/none/a/b/.cache", "/none/cuda"})
    EXPECT_EQ(IdOf(policy.CheckPlace(place, "write")), "policy.denied") << place;
  EXPECT_EQ(Said(Must(PolicyOf("folders: /")).CheckPlace("/none", "write")), "ok");
}

TEST(NodePolicy, ASourceMustHaveAnEntrysSchemeHostAndPortAndBeBelowItsPath) {
  const NodePolicy policy = Must(PolicyOf(
      "artifacts: ['https://Store.example.com/a/', 'http://*.example.net', 'http://[::1]:81']"));
  const auto allows = [&](const char* text) {
    const auto url = WebUrl::Parse(text);
    return url && policy.CheckSource(*url, "fetch").ok();
  };
  for (const char* url :
       {"https://store.example.com/a/x?y=/..", "https://store.example.com:443/a/x",
        "http://a.b.example.net/x", "http://[::1]:81/x"})
    EXPECT_TRUE(allows(url)) << url;
  for (const char* url :
       {"http://store.example.com/a/x", "https://store.example.com:444/a/x",
        "https://store.example.com/ab/x", "https://store.example.com/a/../x",
        "https://store.example.com/a/%2e%2E/x", "https://store.example.com.example.org/a/x",
        "https://store.example.com@example.org/a/x", "http://example.org/.example.net",
        "http://example.org?.example.net", "http://example.org#.example.net",
        "http://example.org\\@a.example.net", "http://1:81/x"})
    EXPECT_FALSE(allows(url)) << url;
  for (const char* entry : {"store.example.com", "s3://bucket", "https://me:pw@example.com"})
    EXPECT_EQ(IdOf(PolicyOf(Format("artifacts: ['{}']", entry)).status()), "policy.invalid");
}

TEST(NodePolicy, ASourcesPathMatchesHoweverItIsEscapedButNoEscapeLeadsOutOfIt) {
  for (const char* folder : {"b/k=v+1..2", "b/k%3dv%2B1..2"}) {
    const NodePolicy policy = Must(PolicyOf(Format("artifacts: https://example.com/{}", folder)));
    const auto allows = [&](const std::string& path) {
      return policy.CheckSource(WebUrl{"https", false, "example.com", 443, path}, "fetch").ok();
    };
    for (const char* path : {"/b/k%3Dv%2B1..2/x", "/b/k=v+1..2/x", "/%62/k=v+1..2/x%2Fy"})
      EXPECT_TRUE(allows(path)) << folder << " " << path;
    for (const char* path :
         {"", "/b/k=v+1..2", "/b/k=v+1..23/x", "/b/k=v%201..2/x", "/b/k%253Dv+1..2/x",
          "/b%2Fk=v+1..2/x", "/b/k=v+1..2%2Fx", "//b/k=v+1..2/x", "/b/k=v+1..2/%2e%2e/x",
          "/b/k=v+1..2/x%2F..%2F..%2Fy", "/b/k=v+1..2/%252e%252e/x"})
      EXPECT_FALSE(allows(path)) << folder << " " << path;
  }
}

TEST(NodePolicy, AUnitNeedsNoSuffixAndMatchesWhole) {
  const NodePolicy policy = Must(PolicyOf("units: [sglang, 'vllm@*.service', 'a\\x2db']"));
  for (const char* unit : {"sglang.service", "vllm@0.service", "a\\x2db.service"})
    EXPECT_EQ(Said(policy.CheckUnit(unit, "restart")), "ok") << unit;
  EXPECT_FALSE(policy.CheckUnit("sglang2.service", "restart").ok());
}

TEST(NodePolicy, AnyLimitKeepsTheDriverOutOfReachUntilThePolicySaysOtherwise) {
  for (const auto& [rules, may_change, may_reboot] :
       {std::tuple("command_users: []", true, true),
        {"packages: ['nvidia-*']", false, false},
        {"units: [vllm]", false, false},
        {"folders: [/opt]", false, false},
        {"driver: never", false, false},
        {"packages: []\ndriver: reload", true, false},
        {"packages: []\ndriver: reboot", true, true}}) {
    const NodePolicy policy = Must(PolicyOf(rules));
    EXPECT_EQ(policy.CheckDriver("change it").ok(), may_change) << rules;
    EXPECT_EQ(policy.AllowsReboot(), may_reboot) << rules;
  }
  EXPECT_THAT(Said(PolicyOf("driver: true")), HasSubstr("must be never, reload or reboot"));
}

TEST(NodePolicy, ReadsAFileAsEditorsSaveIt) {
  const auto policy =
      NodePolicy::Parse("p", "\xEF\xBB\xBF---\r\n# ours\r\nversion: 1 \r\nread_only: Yes\r\n");
  EXPECT_THAT(Said(Must(policy).CheckWritable("write")), HasSubstr("p:4 has `read_only: true`"));
}

TEST(NodePolicy, NoMistakeIsReadAsPermission) {
  for (const auto& [text, why] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "needs the line `version: 1`"},
           {"read_only: true", "needs the line `version: 1`"},
           {"version: one", "p:1: `version` must be 1"},
           {"version: 2\nnew_key: 1", "it has version 2"},
           {"version: 1\nunit: [a]", "p:2: there is no key `unit`. Did you mean 'units'?"},
           {"version: 1\nunits: [a]\nunits: ['*']", "p:3: `units` is given twice"},
           {"version: 1\nunits:", "To allow none, write []"},
           {"version: 1\nunits: a, b", "is not one name"},
           {"version: 1\nunits: [[a]]", "must be plain text"},
           {"version: 1\nread_only:", "must be true or false"},
           {"version: 1\nread_only: maybe", "must be true or false"},
           {"version: 1\nfolders: [opt]", "not an absolute path"},
           {"version: 1\nfolders: [/opt/../etc]", "not an absolute path"},
           {"version: 1\nunits: [a", "not valid YAML"},
           {"version: 1\n---\nread_only: true", "more than one YAML document"},
           {",", "p:"},
           {std::string(5000, '['), "not valid YAML"}}) {
    const Status status = NodePolicy::Parse("p", text).status();
    EXPECT_EQ(IdOf(status), "policy.invalid") << text;
    EXPECT_THAT(Said(status), HasSubstr(why));
  }
}

}  // namespace
}  // namespace gpuform::agent
