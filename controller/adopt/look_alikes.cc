#include "controller/adopt/look_alikes.h"

#include <map>

namespace gpuform::controller {
namespace {

// One thing that a stack has.
struct Trait {
  // The trait that it is a part of, which is all that is said if that is missing. Or empty.
  std::string within;
  std::string name;
  // Empty for a thing that is only there or not.
  std::string value;
};

std::string OrNone(const std::string& text) { return text.empty() ? "none" : text; }

std::string ReleaseOf(const v1::Toolkit& toolkit) {
  return toolkit.release().empty() ? toolkit.version() : toolkit.release();
}

std::vector<Trait> TraitsOf(const v1::Stack& stack) {
  std::vector<Trait> traits = {
      {"", "the number of GPUs", OrNone(stack.requirements().gpu_count())},
      {"", "the compute capability", OrNone(stack.requirements().compute_capability())},
      {"", "the driver", OrNone(stack.requirements().driver())}};
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    const std::string name = "CUDA " + toolkit.version();
    traits.push_back({"", name, ""});
    traits.push_back({name, name, ReleaseOf(toolkit)});
    traits.push_back(
        {name, "the path of " + name, toolkit.path().empty() ? "the usual one" : toolkit.path()});
    if (toolkit.ldconfig()) traits.push_back({name, "a loader entry for " + name, ""});
    for (const std::string& component : toolkit.components())
      traits.push_back({name, Format("{} in {}", component, name), ""});
  }
  traits.push_back({"", "the default toolkit", OrNone(stack.default_toolkit())});
  for (const std::string& soname : stack.libraries())
    traits.push_back({"", soname + " host-wide", ""});
  for (const v1::Headers& headers : stack.headers()) {
    for (const std::string& header : headers.need()) {
      traits.push_back(
          {"CUDA " + headers.toolkit(),
           Format("{} linked from {} into {}", header, headers.from(), headers.toolkit()), ""});
    }
  }
  for (const v1::Python& python : stack.python()) {
    const std::string name = "the environment " + python.path();
    traits.push_back({"", name, ""});
    traits.push_back({name, "Python in " + python.path(), python.version()});
    traits.push_back({name, "the CUDA of " + python.path(), OrNone(python.cuda())});
    // What is built for CUDA matters most, and a long list is cut short.
    for (const bool cuda : {true, false}) {
      for (const v1::Wheel& wheel : python.wheels()) {
        if (wheel.cuda().empty() != cuda)
          traits.push_back(
              {name, Format("{} in {}", wheel.name(), python.path()), wheel.version()});
      }
    }
    for (const std::string& checkout : python.editable())
      traits.push_back({name, Format("the checkout {} in {}", checkout, python.path()), ""});
  }
  for (const v1::Service& service : stack.services()) {
    const std::string& name = service.unit();
    traits.push_back({"", name, ""});
    traits.push_back({name, "the toolkit of " + name, OrNone(service.toolkit())});
    traits.push_back({name, "the environment of " + name, OrNone(service.python())});
    traits.push_back({name, "the health check of " + name, OrNone(service.ready().url())});
  }
  return traits;
}

const Trait* Find(const std::vector<Trait>& traits, const std::string& within,
                  const std::string& name) {
  const auto found = std::ranges::find_if(
      traits, [&](const Trait& one) { return one.within == within && one.name == name; });
  return found == traits.end() ? nullptr : &*found;
}

Strings Differences(const v1::Stack& usual_stack, const v1::Stack& odd_stack) {
  const std::vector<Trait> usual = TraitsOf(usual_stack);
  const std::vector<Trait> odd = TraitsOf(odd_stack);
  const auto only_here = [](const Trait& trait, const std::vector<Trait>& others) {
    return Find(others, trait.within, trait.name) == nullptr &&
           (trait.within.empty() || Find(others, "", trait.within) != nullptr);
  };
  const auto spelled = [](const Trait& trait) {
    return trait.value.empty() ? trait.name : Format("{} ({})", trait.name, trait.value);
  };
  Strings lines;
  for (const Trait& trait : usual) {
    const Trait* own = Find(odd, trait.within, trait.name);
    if (only_here(trait, odd)) lines.push_back("lacks " + spelled(trait));
    if (own != nullptr && own->value != trait.value)
      lines.push_back(Format("{} is {}, not {}", trait.name, own->value, trait.value));
  }
  for (const Trait& trait : odd) {
    if (only_here(trait, usual)) lines.push_back("also has " + spelled(trait));
  }
  if (lines.empty()) lines.emplace_back("a detail differs, which the two playbooks show");
  return lines;
}

// Without what no playbook says, so that it cannot part two hosts.
v1::Stack AsWritten(v1::Stack stack) {
  stack.clear_name();
  stack.clear_platform();
  return stack;
}

}  // namespace

std::vector<LookAlikes> GroupHosts(const std::vector<HostReport>& reports) {
  std::vector<LookAlikes> groups;
  std::map<std::string, size_t> places;
  for (const auto& [host, report] : reports) {
    if (!report.has_stack()) continue;
    const v1::Stack stack = AsWritten(report.stack());
    const auto [place, fresh] = places.emplace(stack.SerializeAsString(), groups.size());
    if (fresh) groups.push_back({.stack = stack});
    LookAlikes& group = groups[place->second];
    group.hosts.push_back(host);
    for (const v1::Finding& finding : report.findings()) {
      auto same = std::ranges::find_if(group.findings, [&](const v1::Finding& one) {
        return one.id() == finding.id() && one.summary() == finding.summary();
      });
      if (same == group.findings.end()) {
        same = group.findings.insert(same, finding);
        same->clear_affects();
      }
      if (!Contains(same->affects(), host)) same->add_affects(host);
    }
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [](const LookAlikes& group) { return group.hosts.size(); });
  for (LookAlikes& group : groups) {
    if (&group != &groups.front())
      group.differences = Differences(groups.front().stack, group.stack);
    for (v1::Finding& finding : group.findings) {
      if (std::cmp_equal(finding.affects_size(), group.hosts.size())) finding.clear_affects();
    }
  }
  return groups;
}

Strings Outline(const v1::Stack& stack) {
  Strings lines;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    lines.push_back(
        Format("CUDA {}{}: {}", ReleaseOf(toolkit),
               toolkit.version() == stack.default_toolkit() ? ", the default" : "",
               OrNone(JoinSome({toolkit.components().begin(), toolkit.components().end()}, 6))));
  }
  for (const v1::Headers& headers : stack.headers()) {
    lines.push_back(Format("{} linked from {} into {}",
                           JoinSome({headers.need().begin(), headers.need().end()}), headers.from(),
                           headers.toolkit()));
  }
  for (const v1::Python& python : stack.python()) {
    std::string line = Format("{}: Python {}, {}", python.path(), python.version(),
                              Count(python.wheels_size(), "package"));
    for (const v1::Wheel& wheel : python.wheels()) {
      if (wheel.name() == "torch") line += ", with torch " + wheel.version();
    }
    lines.push_back(line);
  }
  for (const v1::Service& service : stack.services()) lines.push_back(service.unit());
  if (lines.empty()) lines.emplace_back("no toolkit, environment or service was found");
  return lines;
}

}  // namespace gpuform::controller
