// What people write.
#include "common/cuda_releases.h"
#include "common/python_version.h"
#include "common/url.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/playbook.h"
#include "controller/playbook/rollout_section.h"
#include "tests/fuzz/targets.h"

namespace gpuform::fuzz {

using namespace controller;

namespace {

// Every refusal says where.
void RequirePlace(const Status& status) {
  Require(status.ok() || GlobMatches("/*:[1-9]*:[1-9]*: *", Printable(MessageOf(status))));
}

void PlaybookFile(const std::string& input) {
  PutParts({"/p.yaml", "/requirements.txt"}, input);
  const auto playbook = Playbook::Load("/p.yaml");
  RequirePlace(playbook.status());
  if (!playbook.ok()) return;
  const auto stacks = playbook->Stacks({{.name = "a"}, {.name = "b"}});
  RequirePlace(stacks.status());
  // What is accepted can be sent to a node.
  if (stacks.ok()) Require(v1::Stack().ParseFromString(stacks->back().stack.SerializeAsString()));
}

void InventoryFile(const std::string& input) {
  PutParts({"/hosts", "/group_vars/all.yml"}, input);
  const auto inventory = Inventory::Load("/hosts");
  RequirePlace(inventory.status());
  if (!inventory.ok()) return;
  for (const Host& host : inventory->hosts) Require(IsHostName(host.name));
  Require(inventory->Select({"all"})->size() == inventory->hosts.size());
}

void HostPattern(const std::string& input) {
  static const Inventory kFleet = {
      .hosts = {{.name = "gpu01", .groups = {"gpu"}, .labels = {{"rack", "b:2"}}},
                {.name = "gpu02", .groups = {"gpu", "new"}},
                {.name = "2001:db8::1"}},
      .groups = {"gpu", "new", "empty"}};
  const auto hosts = kFleet.Select({input});
  if (!hosts.ok()) return;
  const auto fewer = kFleet.Select({input, "!new"});
  Require(fewer.ok() && fewer->size() <= hosts->size() &&
          !Any(*fewer, [](const Host& host) { return host.name == "gpu02"; }));
}

void Requirements(const std::string& input) {
  PutParts({"/a.txt", "/b.txt"}, input);
  Put("/w/a-1-py3-none-any.whl", "");
  PythonSpec spec;
  ReadRequirementsFile("/a.txt", spec);
  for (const PythonRequirement& one : spec.packages) {
    // Each becomes one line of what the resolver reads.
    Require(!StrContains(one.Line(""), "\n"));
    one.FileName();
  }
}

// Versions, times and other single values. The second line is a constraint on the first.
void Values(const std::string& input) {
  const std::string value = input.substr(0, input.find('\n'));
  const std::string constraint = input.substr(value.size());
  if (const auto version = Version::Parse(value)) {
    Require(Version::Parse(version->Text(version->size())) == version);
    Require(Satisfies(*version, value) == true);
    Satisfies(*version, constraint);
  }
  if (const auto version = PythonVersion::Parse(value)) {
    Require(version->Meets("==" + value) == true);
    version->Meets(constraint);
  }
  if (const auto seconds = ParseSeconds(value)) {
    Require(ParseSeconds(std::to_string(*seconds)) == seconds);
  }
  if (const auto capability = ParseCapability(value)) {
    Require(ParseCapability(CapabilityText(*capability)) == capability);
  }
  if (const auto share = ParseShare(value)) Require(ShareOf(*share, 10) >= 1);
  Require(Printable(Printable(input)) == Printable(input));
  CudaMajorOf(value);
  RedactUrl(value);
  if (const auto url = ParseLoopbackUrl(value)) Require(url->path.starts_with('/'));
  SpellingHint(value, {constraint});
}

}  // namespace

Targets PlaybookTargets() {
  return {{"host_pattern", HostPattern},
          {"inventory", InventoryFile},
          {"playbook", PlaybookFile},
          {"requirements", Requirements},
          {"values", Values}};
}

}  // namespace gpuform::fuzz
