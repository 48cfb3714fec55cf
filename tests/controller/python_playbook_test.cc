#include "common/python_version.h"
#include "controller/playbook/playbook.h"
#include "controller/playbook/rollout_section.h"
#include "controller/sources/wheel_tags.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

StatusOr<StackSpec> ReadPython(const std::string& text, const Scratch& scratch = Scratch()) {
  ASSIGN_OR_RETURN(const Playbook playbook, Playbook::Load(scratch.Write("p.yaml", text)));
  ASSIGN_OR_RETURN(const auto stacks, playbook.Stacks({{.name = "h"}}));
  return stacks[0];
}

Strings Lines(const std::vector<PythonRequirement>& requirements) {
  Strings lines;
  for (const PythonRequirement& one : requirements) lines.push_back(one.Line(one.location));
  return lines;
}

TEST(PythonSection, ReadsEveryKindOfRequirement) {
  const Scratch scratch;
  const std::string wheel = scratch.Write("w/Our_Tool-1.0-py3-none-any.whl", "");
  scratch.Write(
      "more/base.txt",
      "--extra-index-url=https://a.example/x\nnumpy<3 \\\n  --hash=sha256:" + std::string(64, 'a'));
  scratch.Write("requirements.txt", "# Ours.\r\n-r more/base.txt\n\ntqdm  # bars\n");
  const StackSpec spec = Must(ReadPython(R"(
vars: {cu: cu130}
stack:
  python:
    - name: ml
      path: /opt//ml/
      version: 3.10
      requirements: requirements.txt
      packages:
        - SGLang[all, srt] (>= 0.5, <0.6); python_version > '3'
        - ./w/Our_Tool-1.0-py3-none-any.whl
        - https://a.example/k-1%2Bcu130-py3-none-any.whl?a=b;c
      indexes: {"https://a.example/${cu}": Torch}
)",
                                         scratch));
  EXPECT_EQ(spec.stack.python(0).version(), "3.10");
  EXPECT_EQ(spec.stack.python(0).path(), "/opt/ml");
  const PythonSpec& python = spec.python[0];
  EXPECT_THAT(Lines(python.packages),
              ElementsAre("numpy<3", "tqdm", "sglang[all,srt]>=0.5,<0.6 ; python_version > '3'",
                          "our-tool @ " + wheel,
                          "k @ https://a.example/k-1%2Bcu130-py3-none-any.whl?a=b;c"));
  EXPECT_THAT(python.packages[0].hashes, ElementsAre(std::string(64, 'a')));
  EXPECT_EQ(python.packages[4].FileName(), "k-1+cu130-py3-none-any.whl");
  EXPECT_EQ(python.places.index_by_project.at("torch"), "https://a.example/cu130");
  EXPECT_THAT(python.places.extra_indexes, ElementsAre("https://a.example/x"));
}

TEST(PythonSection, EveryErrorComesAtOnceWithItsPlace) {
  const Scratch scratch;
  scratch.Write("r.txt", "fine\n-e .\n--trusted-host x\n");
  EXPECT_THAT(Split(Said(ReadPython(R"(stack:
  python:
    - name: a
      path: /opt/a
      version: 3
      packages: [torch>=2.8,<2.11, "hg+https://me:s3cret@a.example/x"]
      imports: [sgl-kernel]
      requirements: r.txt
    - {name: a, path: /opt/a/b, version: 3.12, glibc: 2.28, editable: src}
    - {name: c, path: /opt/c, packages: x}
rollout: {max_unavailable: 0, canary: 0, soak: 1m}
drift: {action: repiar}
)",
                                    scratch)),
                    "\n"),
              ElementsAre(HasSubstr(":5:16: expected a Python version"),
                          HasSubstr(":6:29: '<2.11' is not a requirement"),
                          AllOf(HasSubstr("is not a git repository"), Not(HasSubstr("s3cret"))),
                          HasSubstr(":7:17: 'sgl-kernel' is not a module's name"),
                          HasSubstr("r.txt:3: gpuform cannot act"),
                          HasSubstr("two environments are named 'a'"), HasSubstr("overlaps /opt/a"),
                          HasSubstr("glibc from 2.34"), HasSubstr("an absolute path"),
                          HasSubstr(":10:7: 'version' is needed"), HasSubstr("a number of hosts"),
                          HasSubstr("only canaries soak"), HasSubstr("Did you mean 'repair'?")));
}

TEST(PythonSection, AnEnvironmentWithNothingInItIsAnError) {
  const Scratch scratch;
  scratch.Write("empty.txt", "");
  scratch.Write("pins.txt", "torch==2.9.1\n");
  scratch.Write("options.txt", "# torch\n\n--no-index\n-c pins.txt\n-r empty.txt\n");
  scratch.Write("includes.txt", "-r pins.txt\n");
  const auto read = [&](const std::string& keys) {
    return ReadPython("stack: {python: {name: a, path: /opt/a, version: 3.12, " + keys + "}}",
                      scratch);
  };
  for (const char* keys : {"requirements: empty.txt", "requirements: options.txt",
                           "requirements: [pins.txt, empty.txt], packages: tqdm"}) {
    EXPECT_THAT(Said(read(keys)), HasSubstr(".txt names no package")) << keys;
  }
  for (const char* keys : {"imports: os", "packages: []", "overrides: torch==2.9.1"})
    EXPECT_THAT(Said(read(keys)), HasSubstr("would be empty")) << keys;
  for (const char* keys : {"requirements: includes.txt", "requirements: [pins.txt, pins.txt]",
                           "no_deps: tqdm", "editable: /srv/app", "as_found: true"}) {
    EXPECT_TRUE(read(keys).ok()) << keys;
  }
}

TEST(ServiceSection, HasDefaultsAndKeepsTextAsText) {
  const v1::Service service = Must(ReadPython(R"(stack:
  toolkits: {version: 13.0.1}
  services:
    - unit: sglang
      toolkit: 13.0
      environment: {Z: "50% \"of\" $HOME\n", A: 1.10, EMPTY: }
      ready: {get: "http://[::1]:30000/health"}
      smoke:
        post: http://localhost/generate
        json: {text: "2 + 2\n", n: 4, s: "4", p: .9, on: true, t: 'true', v: 1.2.3, l: [~, -1e3, 007]}
        expect: {contains: 4, within: 1h30s}
)"))
                                  .stack.services(0);
  EXPECT_EQ(service.unit(), "sglang.service");
  EXPECT_EQ(service.toolkit(), "13.0");
  EXPECT_EQ(service.environment(0).value(), "1.10");
  EXPECT_EQ(service.environment(2).value(), "50% \"of\" $HOME\n");
  EXPECT_EQ(service.ready().timeout_seconds(), 1200);
  EXPECT_EQ(service.smoke().status(), 200);
  EXPECT_EQ(service.smoke().timeout_seconds(), 3630);
  EXPECT_EQ(
      service.smoke().body(),
      R"({"text":"2 + 2\u000a","n":4,"s":"4","p":0.9,"on":true,"t":"true","v":"1.2.3","l":[null,-1e3,"007"]})");
}

TEST(ServiceSection, RefusesWhatCouldNotWork) {
  const auto said = [](const std::string& keys) {
    return Said(ReadPython(Format("stack: {{services: [{{unit: s, {}}}]}}", keys)));
  };
  for (const char* url : {"https://127.0.0.1/", "http://192.0.2.1/", "http://127.0.0.1.example/",
                          "http://127.0.0.1@a.example/", "http://127.0.0.1:80@a.example/",
                          "http://localhost:0/", "http://127.0.0.256/"}) {
    EXPECT_THAT(said(Format("ready: {{get: '{}'}}", url)), HasSubstr("own loopback")) << url;
  }
  EXPECT_EQ(said("ready: {get: 'http://127.1.2.3:80'}"), "ok");
  EXPECT_THAT(said("ready: {get: 'http://localhost', timeout: soon}"), HasSubstr("such as 90s"));
  EXPECT_THAT(said("python: ml"), HasSubstr("no environment"));
  EXPECT_THAT(said("toolkit: 13.0"), HasSubstr("not under `toolkits`"));
  EXPECT_THAT(said("environment: {A-B: 1}"), HasSubstr("not a variable's name"));
  EXPECT_THAT(said(R"(environment: {A: "\0"})"), HasSubstr("NUL"));
  EXPECT_THAT(said("smoke: {json: {}}"), HasSubstr("either `get` or `post`"));
  EXPECT_THAT(said("smoke: {post: 'http://localhost', json: &a [*a, *a]}"),
              HasSubstr("its own anchor"));
  EXPECT_THAT(said("}, {unit: s.service"), HasSubstr("listed twice"));
  EXPECT_THAT(said("}, {unit: ../s"), HasSubstr("not a service's name"));
}

TEST(Rollout, AShareIsRoundedDownButNeverToNone) {
  const Scratch scratch;
  const Playbook playbook =
      Must(Playbook::Load(scratch.Write("p.yaml", "rollout: {max_unavailable: 25%}")));
  EXPECT_EQ(ShareOf(playbook.policy().max_unavailable(), 11), 2);
  EXPECT_EQ(ShareOf(playbook.policy().max_unavailable(), 2), 1);
}

TEST(PythonVersion, IsOrderedAndComparedAsPipDoes) {
  const Strings rising = Split("1.0.dev1 1.0a1 1.0rc1 1.0 1.0+cu130 1.0.post1 1.2 1.10 1!0.1", " ");
  for (size_t i = 1; i < rising.size(); ++i)
    EXPECT_TRUE(PythonVersion::Of(rising[i - 1]) < PythonVersion::Of(rising[i])) << rising[i];
  const PythonVersion torch = PythonVersion::Of("2.9.1+cu130");
  for (const char* met :
       {"", "==2.9.1", "==2.9.1.0+cu130", "==2.9.*", "~=2.8", ">=2.8,<2.11", "<=2.9.1"})
    EXPECT_EQ(torch.Meets(met), true) << met;
  for (const char* unmet : {"==2.9.1+cu128", "==2.9", "~=2.8.0", "!=2.*", ">2.9.1"})
    EXPECT_EQ(torch.Meets(unmet), false) << unmet;
  for (const char* malformed : {"=2.9", "2.9", ">=x", "~=2", ">=2.*"})
    EXPECT_EQ(torch.Meets(malformed), std::nullopt) << malformed;
  EXPECT_EQ(PythonVersion::Of("2.11rc1").Meets("<2.11"), false);
}

TEST(WheelTags, TheMostSpecificWheelThatRunsIsChosen) {
  std::vector<Wheel> wheels;
  const auto best_with = [&](const std::string& tag) {
    wheels.push_back({.file = "a-1-" + tag + ".whl"});
    ReadFileName(wheels.back());
    const Wheel* best = BestWheelFor(wheels, {"linux-x86_64", "3.12", "2.34"});
    return best == nullptr ? "" : best->file;
  };
  for (const char* tag :
       {"cp313-abi3-linux_x86_64", "cp311-cp311-linux_x86_64", "cp312-cp312t-linux_x86_64",
        "py2-none-any", "py3-none-musllinux_1_2_x86_64", "py3-none-manylinux_2_35_x86_64",
        "py3-none-linux_aarch64"}) {
    EXPECT_EQ(best_with(tag), "");
  }
  for (const char* tag : {"py2.py3-none-any", "py3-none-manylinux1_x86_64",
                          "cp39-abi3-manylinux_2_28_x86_64", "cp312-cp312-manylinux2014_x86_64",
                          "cp312-cp312-manylinux_2_34_x86_64.manylinux_2_39_x86_64"}) {
    EXPECT_THAT(best_with(tag), HasSubstr(tag));
  }
}

}  // namespace
}  // namespace gpuform::controller
