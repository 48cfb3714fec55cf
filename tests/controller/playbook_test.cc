#include "controller/playbook/playbook.h"

#include "tests/support.h"

namespace gpuform::controller {
namespace {

StatusOr<StackSpec> Read(const std::string& text, const Variables& variables = {}) {
  const Scratch scratch;
  ASSIGN_OR_RETURN(const Playbook playbook, Playbook::Load(scratch.Write("p.yaml", text)));
  ASSIGN_OR_RETURN(const auto stacks, playbook.Stacks({{.name = "h", .variables = variables}}));
  return stacks[0];
}

std::string Meaning(const std::string& text) {
  const StackSpec spec = Must(Read(text));
  std::string meaning = spec.stack.ShortDebugString();
  for (const ToolkitSpec& toolkit : spec.toolkits) meaning += toolkit.request.ShortDebugString();
  return meaning;
}

TEST(Playbook, VersionsAreTextAndOnlyTheDefaultIsRegistered) {
  const v1::Stack stack =
      Must(Read("stack: {toolkits: [{version: 13.0.1}, {version: 12.10}], default_toolkit: 13.0}"))
          .stack;
  EXPECT_EQ(stack.toolkits(0).version(), "12.10");
  EXPECT_FALSE(stack.toolkits(0).ldconfig());
  EXPECT_TRUE(stack.toolkits(1).ldconfig());
}

TEST(Playbook, EveryErrorComesAtOnceWithItsPlace) {
  const Strings errors = Split(Said(Read(R"(name: a
name: b
stack:
  toolkit: []
  toolkits:
    - version: 13
      source: pipy
    - version: 12.8
      components: [curnad, nvidia_driver]
      ldconfig: maybe
  default_toolkit: 13.1
  libraries: nvrtc
  headers:
    - {toolkit: 12.8, need: [crt/host_config.h, cub/cub.cuh, curnad.h], via: bridge}
)")),
                               "\n");
  EXPECT_THAT(errors,
              ElementsAre(HasSubstr("p.yaml:2:1: 'name' is given twice"),
                          HasSubstr(":4:3: unknown key 'toolkit'. Did you mean 'toolkits'?"),
                          HasSubstr(":6:16: '13' could be any CUDA 13.x"),
                          HasSubstr(":7:15: 'pipy' is not allowed here"),
                          HasSubstr(":9:20: unknown component 'curnad'. Did you mean 'curand'?"),
                          HasSubstr(":9:28: 'nvidia_driver' belongs to the driver"),
                          HasSubstr(":10:17: expected true or false"),
                          HasSubstr(":11:20: CUDA 13.1 is not under `toolkits`"),
                          HasSubstr(":12:14: 'nvrtc' is not a soname"), HasSubstr("belongs to crt"),
                          HasSubstr("belongs to cccl"), HasSubstr("Did you mean 'curand.h'?")));
}

TEST(Playbook, SpellingAndOrderDoNotChangeItsMeaning) {
  const std::string clean =
      "stack:\n  toolkits:\n    - {version: 13.0, components: [nvcc, curand], ldconfig: true}\n";
  for (const char* variant :
       {"\xef\xbb\xbf---\r\nstack:  \r\n  toolkits:\r\n    version: '13.0'\r\n"
        "    components: [libcurand, NVCC]\r\n    ldconfig: Yes\r\n",
        "x-base: &base {components: [curand, cuda_nvcc], ldconfig: no}\n"
        "stack: {toolkits: [{<<: *base, version: 13.0, ldconfig: on}]}"}) {
    EXPECT_EQ(Meaning(variant), Meaning(clean));
  }
}

TEST(Playbook, TheInventorysVariablesWin) {
  const std::string text = "vars: {cuda: 12.8}\nstack:\n  toolkits:\n    - version: ${cuda}\n";
  EXPECT_EQ(Must(Read(text)).stack.toolkits(0).version(), "12.8");
  EXPECT_EQ(Must(Read(text, {{"cuda", "13.0"}})).stack.toolkits(0).version(), "13.0");
  EXPECT_THAT(Said(Read("vars: {cuda: 1}\nstack: {default_toolkit: '${cudda}'}")),
              HasSubstr("Did you mean 'cuda'?"));
}

TEST(Playbook, ViaDecidesWhatIsAskedOfTheSource) {
  const auto request = [](const std::string& via) {
    return Must(
               Read("stack: {toolkits: {version: 13.0, components: nvcc}, headers: {toolkit: 13.0, "
                    "need: curand_kernel.h, via: " +
                    via + "}}"))
        .toolkits[0]
        .request;
  };
  EXPECT_THAT(request("install").components(), ElementsAre("curand", "nvcc"));
  EXPECT_THAT(request("auto").optional(), ElementsAre("curand"));
  EXPECT_THAT(request("bridge").components(), ElementsAre("nvcc"));
  EXPECT_THAT(request("bridge").optional(), IsEmpty());
}

TEST(Playbook, EverySpellingOfACapabilityIsTheSame) {
  for (const std::string spelling : {"12.0", "'12.0'", "12", "120", "sm_120", "SM_120f"}) {
    const auto spec =
        Must(Read("stack: {requires: {gpus: {compute_capability: " + spelling + "}}}"));
    EXPECT_EQ(spec.stack.requirements().compute_capability(), "12.0") << spelling;
  }
  EXPECT_THAT(Said(Read("stack: {requires: {driver: 580+}}")),
              HasSubstr("not a number or a comparison"));
}

TEST(Playbook, APackageIsOnlyANameAndNeverTheDriver) {
  for (const std::string name : {"libnuma1-", "-oDebug=1", "./mine.deb", "a b", "a=1"}) {
    EXPECT_THAT(Said(Read("stack: {packages: ['" + name + "']}")),
                HasSubstr("not a package's name"));
  }
  EXPECT_THAT(Said(Read("stack: {packages: nvidia-driver-580-open}")), HasSubstr("with `driver`"));
  EXPECT_EQ(Said(Read("stack: {packages: [g++, nvidia-container-toolkit]}")), "ok");
}

TEST(Playbook, BrokenFilesGetAPlaceAndNoCrash) {
  for (const std::string& text :
       Strings{"", "- a", "a: [", "name: a\n---\nname: b", "stack: &a {<<: [*a, *a]}", "? [a]\n: b",
               "stack: {toolkits: [[1]]}", "version: 2", "hosts: []", std::string(9999, '[')}) {
    EXPECT_THAT(Said(Read(text)), testing::ContainsRegex("p.yaml:[0-9]+:[0-9]+: ")) << text;
  }
}

}  // namespace
}  // namespace gpuform::controller
