#include "common/service_command.h"

#include "controller/playbook/playbook.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

StatusOr<v1::Stack> StackWithService(const std::string& entry) {
  const Scratch scratch;
  const std::string text = "stack:\n  services:\n    - " + entry;
  ASSIGN_OR_RETURN(const Playbook playbook, Playbook::Load(scratch.Write("p.yaml", text)));
  ASSIGN_OR_RETURN(const auto stacks, playbook.Stacks({{.name = "h"}}));
  return stacks[0].stack;
}

TEST(ServiceCommand, ARangeGivesEachInstanceItsOwnEntry) {
  const v1::Stack stack = Must(StackWithService(R"(unit: vllm@[0-2]
      user: serve
      command: [vllm, "800${instance}", 0.90, 007, 1e3, on, "", "$${instance}"]
      environment: {CUDA_VISIBLE_DEVICES: "${instance}"}
      ready: {get: "http://localhost:800${instance}/health"}
      smoke:
        get: http://localhost:800${instance}/
        expect:
          json:
            choices[0].text: {contains: Thursday}
            choices.0.finish_reason: length
            gpu: ${instance}
            error: {equals: null}
            id: {})"));
  ASSERT_EQ(stack.services_size(), 3);
  const v1::Service& last = stack.services(2);
  EXPECT_EQ(last.unit(), "vllm@2.service");
  EXPECT_THAT(last.command(),
              ElementsAre("vllm", "8002", "0.90", "007", "1e3", "on", "", "${instance}"));
  EXPECT_EQ(last.environment(0).value(), "2");
  EXPECT_EQ(last.ready().url(), "http://localhost:8002/health");
  Strings fields;
  for (const v1::Service::Field& one : last.smoke().fields())
    fields.push_back(Format("{} ={} ~{}", one.path(), one.equals(), one.contains()));
  EXPECT_THAT(fields,
              ElementsAre("choices[0].text = ~Thursday", "choices.0.finish_reason =\"length\" ~",
                          "gpu =2 ~", "error =null ~", "id = ~"));
}

TEST(ServiceCommand, EachMistakeIsNamed) {
  for (const auto& [keys, why] : std::initializer_list<std::pair<const char*, const char*>>{
           {"unit: s, command: [a]", "needs `user`"},
           {"unit: s, user: u", "`user` needs `command`"},
           {"unit: s, user: u, command: /bin/a b", "item of a list"},
           {"unit: s, user: u, command: [a b]", "item of a list"},
           {"unit: s, user: u, command: []", "needs a program"},
           {"unit: s, user: u, command: [A=1, a]", "under `environment`"},
           {"unit: s, user: u, command: [a, null]", "Write \"null\""},
           {"unit: s, user: u, command: [a, {b: 1}]", "not a map"},
           {"unit: s, user: 'u v', command: [a]", "not the name or number"},
           {"unit: s, user: u, command: [a], as_found: true", "cannot be `as_found`"},
           {"unit: s, user: u, command: [a], working_directory: b", "absolute path"},
           {"unit: s, user: u, command: [a, '${instance}']", "'instance' is not set"},
           {"unit: 's[0-1]'", "not a range"},
           {"unit: 's@[1-0]'", "not a range"},
           {"unit: 's@[0-999]'", "at most 256"},
           {"unit: s, smoke: {get: 'http://localhost', expect: {json: {a..b: 1}}}", "field's path"},
           {"unit: s, smoke: {get: 'http://localhost', expect: {json: {a: {has: 1}}}}",
            "unknown key 'has'"},
           {"unit: s, smoke: {get: 'http://localhost', expect: {json: {a: {contains: ''}}}}",
            "any answer would pass"}}) {
    EXPECT_THAT(Said(StackWithService(Format("{{{}}}", keys))), HasSubstr(why)) << keys;
  }
}

TEST(ServiceCommand, OnlyKeysAndLoginsCountAsSecrets) {
  EXPECT_THAT(SecretWordsOf(Split("vllm --api-key k --max-num-batched-tokens 8 --tokenizer t "
                                  "--hf_token=t https://u:p@example.com --ssl-keyfile /k",
                                  " ")),
              ElementsAre(2, 7, 8));
  EXPECT_THAT(
      SecretWordsOf({"env", "HF_TOKEN=t", "MAX_TOKENS=8", "a", "--api-key", "k", "l", "-tp", "8"}),
      ElementsAre(1, 5, 6));
  EXPECT_THAT(
      SecretWordsOf({"sh", "-c", "exec a --api-key k", "export HF_TOKEN='t'; a", "a --port 1"}),
      ElementsAre(2, 3));
}

}  // namespace
}  // namespace gpuform::controller
