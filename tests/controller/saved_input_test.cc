// Playbooks and inventories as people and their tools save them.
#include <functional>

#include "tests/controller/meaning.h"

namespace gpuform::controller {
namespace {

constexpr char kPlaybook[] = R"(version: 1
name: ours
hosts: [blackwell]
vars: {venv: /opt/ml}
stack:
  requires:
    gpus:
      count: 8
      compute_capability: 12.0
    driver: 580
  toolkits:
    - version: 12.8
      as_found: true
    - version: 13.0
      source: pypi
      components: [nvcc]
      ldconfig: false
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]
  headers:
    - toolkit: 13.0
      need: [curand.h]
      from: 12.8
  packages: [libnuma1]
  python:
    - name: ml
      path: ${venv}
      version: 3.10
      cuda: 13.0
      glibc: 2.40
      as_found: false
      requirements: [requirements.txt]
      packages: [sglang==0.5.9]
      no_deps: [flashinfer-python]
      overrides: [torch==2.9.1]
      editable: [/src/ours]
      find_links: [/wheels]
      index: none
      indexes:
        https://wheels.example.com/cu130: [torch]
      imports: [sgl_kernel]
  services:
    - unit: sglang
      toolkit: 13.0
      python: ml
      as_found: false
      restart: never
      environment:
        GREETING: grüß 🙂
      ready:
        get: http://127.0.0.1:30000/health
        status: 204
        timeout: 90
      smoke:
        post: http://127.0.0.1:30000/generate
        json:
          stream: false
          text: "2 + 2 ="
        expect:
          status: 201
          within: 60
rollout:
  canary: 2
  soak: 600
  wave: 25%
  max_unavailable: 3
  max_unavailable_per:
    rack: 1
  max_failures: 4
drift:
  action: repair
  restart: true
accept:
  - id: python.files
    reason: local patch
)";

constexpr char kInventory[] = R"(version: 1
defaults:
  user: ubuntu
  transport: ssh
  ssh_port: 2222
groups:
  blackwell:
    hosts: ["gpu[1-2].example.com"]
    port: 7000
    vars:
      cuda: 12.10
    drain:
      before: [drain]
      after: [resume]
      timeout: 90
hosts:
  gpu2.example.com:
    labels:
      site: Zürich
)";

constexpr char kAnsibleYaml[] = R"(all:
  children:
    blackwell:
      hosts:
        gpu1.example.com:
      vars:
        cuda: 12.10
        site: Zürich
        ansible_port: 2222
        ansible_group_priority: 2
        gpuform_port: 7000
        gpuform_transport: ssh
        gpuform_drain_timeout: 90
)";

constexpr char kAnsibleIni[] = R"([blackwell]
gpu1.example.com cuda=12.10 site=Zürich
[blackwell:vars]
ansible_port=2222
ansible_group_priority=2
gpuform_port=7000
gpuform_transport=ssh
gpuform_drain_timeout=90
)";

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string Encoded(const std::string& text, const std::string& encoding) {
  const Scratch scratch;
  return Must(Tool({"iconv", "-f", "UTF-8", "-t", encoding, scratch.Write("text", text)}));
}

using Saver = std::function<std::string(const std::string&)>;

// For any kind of file.
std::map<std::string, Saver> Savers() {
  std::map<std::string, Saver> savers = {
      {"BOM", [](auto& text) { return "\ufeff" + text; }},
      {"CRLF", [](auto& text) { return Replaced(text, "\n", "\r\n"); }},
      {"CR", [](auto& text) { return Replaced(text, "\n", "\r"); }},
      {"no last line end", [](auto& text) { return std::string(Trim(text)); }},
      {"trailing spaces", [](auto& text) { return Replaced(text, "\n", "  \n"); }},
      {"trailing tabs", [](auto& text) { return Replaced(text, "\n", "\t\n"); }},
      {"blank lines", [](auto& text) { return "\n" + Replaced(text, "\n", "\n\n  \n"); }},
      {"comments", [](auto& text) { return "# a: [\n" + Replaced(text, "\n", "\n# it's\n"); }}};
  for (const std::string wide : {"UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"}) {
    savers[wide] = [wide](auto& text) { return Encoded(text, wide); };
    savers[wide + " from Windows"] = [wide](auto& text) {
      return Encoded("\ufeff" + Replaced(text, "\n", "\r\n"), wide);
    };
  }
  return savers;
}

std::map<std::string, Saver> YamlSavers() {
  std::map<std::string, Saver> savers = Savers();
  savers["---"] = [](auto& text) { return "---\n" + text; };
  savers["--- at both ends"] = [](auto& text) { return "# Ours.\n--- # 1\n" + text + "---\n"; };
  savers["a directive"] = [](auto& text) { return "%YAML 1.2\n---\n" + text + "...\n"; };
  savers["comments after values"] = [](auto& text) { return Replaced(text, "\n", " # a: b\n"); };
  savers["indented"] = [](auto& text) { return "  " + Replaced(text, "\n", "\n  "); };
  savers["all merged"] = [](auto& text) { return "<<:\n  " + Replaced(text, "\n", "\n  "); };
  return savers;
}

// Each of `spellings` stands in turn for `value` after `key`.
struct Row {
  std::string key;
  std::string value;
  Strings spellings;
};

Strings Whole(const std::string& number) {
  return {number + ".0", "'" + number + "'", "\" " + number + ".0\""};
}
Strings Dotted(const std::string& version) {
  return {"'" + version + "'", "\"" + version + " \"", "!!str " + version};
}
Row OneForAList(const std::string& key, const std::string& item) {
  return {key, "[" + item + "]", {item, "[" + item + ", ]", "\n              - " + item}};
}
Strings True() { return {"True", "TRUE", "yes", "Yes", "on", "y", "1", "'true'"}; }
Strings False() { return {"False", "FALSE", "no", "NO", "off", "n", "0", "\"false\""}; }

class SavedInput : public testing::Test {
 protected:
  using Reader = std::function<std::string(const std::string&)>;

  SavedInput() { scratch_.Write("requirements.txt", "numpy<3\n"); }

  void ExpectSame(const Reader& read, const std::string& clean,
                  const std::map<std::string, Saver>& savers, const std::vector<Row>& rows) {
    const std::string meaning = read(clean);
    for (const auto& [name, save] : savers) EXPECT_EQ(read(save(clean)), meaning) << name;
    for (const auto& [key, value, spellings] : rows) {
      for (const std::string& spelling : spellings) {
        EXPECT_EQ(read(Replaced(clean, key + value + "\n", key + spelling + "\n")), meaning)
            << key << spelling;
      }
    }
  }

  Scratch scratch_;
  const Reader playbook_ = [this](auto& text) {
    return PlaybookMeaning(scratch_.Write("f", text));
  };
  const Reader inventory_ = [this](auto& text) {
    return InventoryMeaning(scratch_.Write("f", text));
  };
};

TEST_F(SavedInput, TheCleanPlaybookMeansWhatItSays) {
  for (const char* part : {"hosts=blackwell uses_variables=true",
                           "canary: 2",
                           "soak_seconds: 600",
                           "max_failures: 4",
                           R"(gpu_count: "8")",
                           R"(compute_capability: "12.0")",
                           R"(driver: "580")",
                           R"(default_toolkit: "13.0")",
                           R"(from: "12.8")",
                           R"(version: "3.10")",
                           R"(path: "/opt/ml")",
                           "[numpy<3, sglang==0.5.9] [flashinfer-python] [torch==2.9.1]",
                           "glibc=2.40 index= no_index=true links=/wheels own=torch",
                           "status: 204",
                           "status: 201",
                           "timeout_seconds: 90",
                           R"({\"stream\":false,\"text\":\"2 + 2 =\"})",
                           "never_restart: true",
                           "as_found: true",
                           "repair: true restart: true",
                           R"(reason: "local patch")"}) {
    EXPECT_THAT(playbook_(kPlaybook), HasSubstr(part));
  }
}

TEST_F(SavedInput, APlaybookMeansTheSameHoweverItIsSaved) {
  ExpectSame(playbook_, kPlaybook, YamlSavers(),
             {{"version: ", "1", Whole("1")},
              {"count: ", "8", Whole("8")},
              {"driver: ", "580", Whole("580")},
              {"status: ", "204", Whole("204")},
              {"status: ", "201", Whole("201")},
              {"canary: ", "2", Whole("2")},
              {"max_unavailable: ", "3", Whole("3")},
              {"rack: ", "1", Whole("1")},
              {"max_failures: ", "4", Whole("4")},
              {"wave: ", "25%", {"'25%'", "25 %", "25.0%"}},
              {"timeout: ", "90", {"90.0", "90s", "'1m 30s'", "1M30S"}},
              {"within: ", "60", {"60.0", "1m", "1 m"}},
              {"soak: ", "600", {"600.0", "10m"}},
              {"compute_capability: ",
               "12.0",
               {"'12.0'", "12", "120", "sm_120", "SM_120f", "sm120", "12.0a", "compute_120"}},
              {"version: ", "13.0", Dotted("13.0")},
              {"version: ", "3.10", Dotted("3.10")},
              {"cuda: ", "13.0", Dotted("13.0")},
              {"glibc: ", "2.40", Dotted("2.40")},
              {"default_toolkit: ", "13.0", {"13", "'13'", "\"13.0\"", "13.0.1"}},
              {" toolkit: ", "13.0", {"13", "'13.0'"}},
              {"from: ", "12.8", {"12", "'12.8'"}},
              {"as_found: ", "true", True()},
              {"as_found: ", "false", False()},
              {"ldconfig: ", "false", False()},
              {"restart: ", "true", True()},
              {"stream: ", "false", {"False", "FALSE"}},
              {"source: ", "pypi", {"PyPI", "' pypi'"}},
              {"restart: ", "never", {"Never"}},
              {"action: ", "repair", {"REPAIR"}},
              {"index: ", "none", {"None"}},
              OneForAList("hosts: ", "blackwell"),
              OneForAList("components: ", "nvcc"),
              OneForAList("libraries: ", "libnvrtc.so.13"),
              OneForAList("need: ", "curand.h"),
              OneForAList("packages: ", "libnuma1"),
              OneForAList("requirements: ", "requirements.txt"),
              OneForAList("packages: ", "sglang==0.5.9"),
              OneForAList("no_deps: ", "flashinfer-python"),
              OneForAList("overrides: ", "torch==2.9.1"),
              OneForAList("editable: ", "/src/ours"),
              OneForAList("find_links: ", "/wheels"),
              OneForAList("cu130: ", "torch"),
              OneForAList("imports: ", "sgl_kernel")});
}

TEST_F(SavedInput, OneEntryNeedsNoDash) {
  for (const std::string key : {"toolkit: ", "name: ml", "unit: ", "id: "}) {
    EXPECT_EQ(playbook_(Replaced(kPlaybook, "- " + key, "  " + key)), playbook_(kPlaybook)) << key;
  }
}

TEST_F(SavedInput, AnchorsAndMergeKeysStandForWhatTheyName) {
  EXPECT_EQ(playbook_(R"(
x-a: &a {source: pypi, components: &parts [nvrtc], ldconfig: no}
x-b: &b {source: apt, mirror: /m}
stack:
  toolkits:
    - {ldconfig: yes, <<: [*a, *b], version: &new 13.0}
    - {<<: *b, version: 12.8, components: *parts}
  default_toolkit: *new)"),
            playbook_(R"(
stack:
  toolkits:
    - {version: 13.0, source: pypi, components: [nvrtc], ldconfig: true, mirror: /m}
    - {version: 12.8, source: apt, components: [nvrtc], mirror: /m}
  default_toolkit: 13.0)"));
  EXPECT_EQ(inventory_("x-a: &a {port: 1, user: u}\nhosts: {a: *a, b: {port: 2, <<: *a}}"),
            "a at :1 in ; agent u@:0 ; drain  /  / 3600;\n"
            "b at :2 in ; agent u@:0 ; drain  /  / 3600;\n");
  EXPECT_EQ(inventory_("all: {hosts: {a: &a {v: 1, w: 1}, b: {w: 2, <<: *a}}}"),
            inventory_("a v=1 w=1\nb v=1 w=2"));
}

TEST_F(SavedInput, ComparisonsTakeEverySpellingOfTheirBounds) {
  for (const auto& [written, read] : Variables{{">=sm_90", ">=9.0"},
                                               {">= 90, < SM_120", ">=9.0,<12.0"},
                                               {">=9", ">=9"},
                                               {">0", ">0"},
                                               {"<=8.99", "<=8.99"},
                                               {"<=12", "<=12"}}) {
    EXPECT_THAT(playbook_("stack: {requires: {gpus: {compute_capability: '" + written + "'}}}"),
                HasSubstr("compute_capability: \"" + read + "\""));
  }
  EXPECT_THAT(playbook_("stack: {requires: {gpus: '>=4.0', driver: '>=580.0, <=590.0'}}"),
              AllOf(HasSubstr("\">=4\""), HasSubstr("\">=580,<=590.0\"")));
  for (const std::string none : {"0", "0.0", "0S", "0 m"}) {
    EXPECT_EQ(playbook_("rollout: {canary: 0, soak: " + none + "}"),
              playbook_("rollout: {canary: 0}"));
  }
}

TEST_F(SavedInput, ARequirementsFileMeansTheSameHoweverItIsSaved) {
  const Reader read = [&](const std::string& text) {
    scratch_.Write("requirements.txt", text);
    return playbook_(kPlaybook);
  };
  EXPECT_THAT(read("numpy<3\ntqdm\n"), HasSubstr("[numpy<3, tqdm, sglang"));
  ExpectSame(read, "numpy<3\ntqdm\n", Savers(), {});
}

TEST_F(SavedInput, AnInventoryMeansTheSameHoweverItIsSaved) {
  const std::string shared =
      " at :7000 in blackwell; ssh ubuntu@:2222 ; drain drain / resume / 90;";
  EXPECT_EQ(inventory_(kInventory), "gpu1.example.com" + shared + " cuda=12.10\ngpu2.example.com" +
                                        shared + " site=Zürich cuda=12.10\n");
  ExpectSame(inventory_, kInventory, YamlSavers(),
             {{"version: ", "1", Whole("1")},
              {"ssh_port: ", "2222", Whole("2222")},
              {"port: ", "7000", Whole("7000")},
              {"timeout: ", "90", {"90.0", "1m30s"}},
              {"transport: ", "ssh", {"SSH", "'ssh'"}},
              {"cuda: ", "12.10", {"'12.10'", "\"12.10\""}},
              OneForAList("hosts: ", "\"gpu[1-2].example.com\""),
              OneForAList("before: ", "drain"),
              OneForAList("after: ", "resume")});
}

TEST_F(SavedInput, AnAnsibleInventoryMeansTheSameHoweverItIsSaved) {
  const auto rows = [](const std::string& sign) {
    return std::vector<Row>{{"ansible_port" + sign, "2222", Whole("2222")},
                            {"priority" + sign, "2", Whole("2")},
                            {"gpuform_port" + sign, "7000", Whole("7000")},
                            {"timeout" + sign, "90", Whole("90")},
                            {"transport" + sign, "ssh", {"SSH", "'ssh'"}}};
  };
  for (const char* clean : {kAnsibleYaml, kAnsibleIni}) {
    EXPECT_EQ(inventory_(clean),
              "gpu1.example.com at :7000 in blackwell; ssh @:2222 ; drain  /  / 90;"
              " cuda=12.10 site=Zürich cuda=12.10 site=Zürich\n");
  }
  ExpectSame(inventory_, kAnsibleIni, Savers(), rows("="));
  ExpectSame(inventory_, kAnsibleYaml, YamlSavers(), rows(": "));
  ExpectSame(
      inventory_, kAnsibleYaml, {},
      {{"hosts:", "\n        gpu1.example.com:", {" gpu1.example.com", " [gpu1.example.com]"}}});

  const Reader with_variables = [&](const std::string& text) {
    scratch_.Write("group_vars/all.yml", text);
    return inventory_("h");
  };
  EXPECT_THAT(with_variables("cuda: 12.10\n"), HasSubstr(" cuda=12.10\n"));
  ExpectSame(with_variables, "cuda: 12.10\n", YamlSavers(), {});
}

TEST_F(SavedInput, WhatIsAmbiguousOrBrokenGetsItsCauseAndItsLine) {
  const std::string smoke = "stack:\n services:\n  unit: a\n  smoke:\n   post: http://localhost\n";
  for (const auto& [text, said] : Variables{
           {"stack:\n toolkits:\n  version: 13", ":3:12: '13' could be any CUDA 13.x"},
           {"stack:\n toolkits: [{version: 13.0}, {version: 13.1}]\n default_toolkit: 13",
            ":3:19: '13' could be any CUDA 13.x"},
           {"stack:\n toolkits:\n  version: 13,0", ":3:12: '13,0' is not a CUDA version"},
           {"stack:\n default_toolkit: [13.0]", ":2:19: expected one value here, not a list"},
           {"stack:\n requires:\n  gpus: {compute_capability: 120.0}", ":3:30: '120.0' is not"},
           {"stack:\n requires:\n  gpus: 4, 8", ":3:9: a comma means 'and'"},
           {"rollout:\n canary: 1.000", ":2:10: expected a whole number"},
           {smoke + "   json: {stream: no}", ":6:19: in a request, no could be a flag or text"},
           {smoke + "   json: '{\"a\": 1}'", ":6:10: this would be sent as one string"},
           {"name: a\nhosts:\n#  - gpu1\n", ":2:1: the list of hosts is empty"},
           {"name: a\naccept:\n id: abi.*\n reason: \"ours\nstack: {}\n", ":4:10: a quote is not"},
           {"name: a\nhosts: ['a, b]\n", ":2:9: a quote is not closed"},
           {"{\"name\": \"a\"},\n", ":1:14: this is not valid YAML: this is out of place"},
           {"name: a\naccept: {id: abi.*, reason: caf\xe9}", ":2:32: this text is not UTF-8"},
           {"# caf\xe9\nname: a", ":1:6: this text is not UTF-8"},
           {"name: a\naccept: {id: abi.*, reason: \"a\\_b\"}", ":2:29: this text is not UTF-8"},
           {"name: a\n\u00a0\u00a0hosts: b", ":2:1: there is a no-break or invisible space"},
           {std::string("name: a\nhosts: b\0", 17), ":2:9: there is a control character"},
           {Encoded("\ufeffname: a\n", "UTF-16LE") + "#",
            ":2:1: this text is not UTF-8, UTF-16 or"},
           {"name: a\n---\nname: b", ":3:1: a second document starts here"}}) {
    EXPECT_THAT(playbook_(text), HasSubstr(said)) << text;
  }
  for (const auto& [text, said] : Variables{
           {"groups:\n g:\n  hosts: a, b", ":3:10: 'a, b' is not a host name. Write several as"},
           {"[g]\nh owner=M\xfcller", ":2:10: this text is not UTF-8"},
           {"all:\n vars:\n  a: \"b\n hosts: c\n", ":3:6: a quote is not closed"}}) {
    EXPECT_THAT(inventory_(text), HasSubstr(said)) << text;
  }
}

TEST_F(SavedInput, OddCharactersInProseAreNoMistake) {
  EXPECT_THAT(playbook_("accept: {id: abi.*, reason: voir ticket\u00a0:\u00a0123}"),
              HasSubstr("voir ticket"));
  for (const char* text : {"[g]\nh owner=Müller", "all:\n hosts: h\n vars: {motd: a:\u00a0é}"})
    EXPECT_THAT(inventory_(text), testing::Not(HasSubstr(" is "))) << text;
}

}  // namespace
}  // namespace gpuform::controller
