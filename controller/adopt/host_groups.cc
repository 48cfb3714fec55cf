#include "controller/adopt/host_groups.h"

#include <map>

#include "common/format.h"

namespace gpuform::controller {
namespace {

// One thing that a stack has, in the words that a difference is reported in.
struct StackFeature {
  // The name of the feature that this is part of, or empty. If a stack lacks the parent, only that
  // is reported.
  std::string parent;
  std::string name;
  // Empty for a thing that is only there or not.
  std::string value;
};

std::string OrNone(const std::string& text) { return text.empty() ? "none" : text; }

std::string ReleaseOf(const v1::Toolkit& toolkit) {
  return toolkit.release().empty() ? toolkit.version() : toolkit.release();
}

std::vector<StackFeature> FeaturesOf(const v1::Stack& stack) {
  std::vector<StackFeature> features = {
      {"", "the number of GPUs", OrNone(stack.requirements().gpu_count())},
      {"", "the compute capability", OrNone(stack.requirements().compute_capability())},
      {"", "the driver", OrNone(stack.requirements().driver())}};
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    const std::string name = "CUDA " + toolkit.version();
    features.push_back({"", name, ""});
    features.push_back({name, name, ReleaseOf(toolkit)});
    features.push_back(
        {name, "the path of " + name, toolkit.path().empty() ? "the usual one" : toolkit.path()});
    if (toolkit.ldconfig()) features.push_back({name, "a loader entry for " + name, ""});
    for (const std::string& component : toolkit.components())
      features.push_back({name, Format("{} in {}", component, name), ""});
  }
  features.push_back({"", "the default toolkit", OrNone(stack.default_toolkit())});
  for (const std::string& soname : stack.libraries())
    features.push_back({"", soname + " host-wide", ""});
  for (const v1::Headers& headers : stack.headers()) {
    for (const std::string& header : headers.need()) {
      features.push_back(
          {"CUDA " + headers.toolkit(),
           Format("{} linked from {} into {}", header, headers.from(), headers.toolkit()), ""});
    }
  }
  for (const v1::Python& python : stack.python()) {
    const std::string name = "the environment " + python.path();
    features.push_back({"", name, ""});
    features.push_back({name, "Python in " + python.path(), python.version()});
    features.push_back({name, "the CUDA of " + python.path(), OrNone(python.cuda())});
    // Wheels built for CUDA come first, since a long list of differences is cut short.
    for (const bool cuda : {true, false}) {
      for (const v1::Wheel& wheel : python.wheels()) {
        if (wheel.cuda().empty() != cuda)
          features.push_back(
              {name, Format("{} in {}", wheel.name(), python.path()), wheel.version()});
      }
    }
    for (const std::string& checkout : python.editable())
      features.push_back({name, Format("the checkout {} in {}", checkout, python.path()), ""});
  }
  for (const v1::Service& service : stack.services()) {
    const std::string& name = service.unit();
    features.push_back({"", name, ""});
    features.push_back({name, "the toolkit of " + name, OrNone(service.toolkit())});
    features.push_back({name, "the environment of " + name, OrNone(service.python())});
    features.push_back({name, "the health check of " + name, OrNone(service.ready().url())});
  }
  return features;
}

const StackFeature* FindFeature(const std::vector<StackFeature>& features,
                                const std::string& parent, const std::string& name) {
  const auto found = std::ranges::find_if(
      features, [&](const StackFeature& one) { return one.parent == parent && one.name == name; });
  return found == features.end() ? nullptr : &*found;
}

Strings Differences(const v1::Stack& baseline_stack, const v1::Stack& other_stack) {
  const std::vector<StackFeature> baseline = FeaturesOf(baseline_stack);
  const std::vector<StackFeature> other = FeaturesOf(other_stack);
  const auto only_here = [](const StackFeature& feature, const std::vector<StackFeature>& others) {
    return FindFeature(others, feature.parent, feature.name) == nullptr &&
           (feature.parent.empty() || FindFeature(others, "", feature.parent) != nullptr);
  };
  const auto with_value = [](const StackFeature& feature) {
    return feature.value.empty() ? feature.name : Format("{} ({})", feature.name, feature.value);
  };
  Strings lines;
  for (const StackFeature& feature : baseline) {
    const StackFeature* own = FindFeature(other, feature.parent, feature.name);
    if (only_here(feature, other)) lines.push_back("lacks " + with_value(feature));
    if (own != nullptr && own->value != feature.value)
      lines.push_back(Format("{} is {}, not {}", feature.name, own->value, feature.value));
  }
  for (const StackFeature& feature : other) {
    if (only_here(feature, baseline)) lines.push_back("also has " + with_value(feature));
  }
  if (lines.empty()) lines.emplace_back("a detail differs, which the two playbooks show");
  return lines;
}

// Clears the fields that a playbook's stack does not state, so that they cannot separate two hosts.
v1::Stack WithoutHostDetails(v1::Stack stack) {
  stack.clear_name();
  stack.clear_platform();
  return stack;
}

}  // namespace

std::vector<HostGroup> GroupHosts(const std::vector<HostReport>& reports) {
  std::vector<HostGroup> groups;
  std::map<std::string, size_t> group_by_stack;
  for (const auto& [host, report] : reports) {
    if (!report.has_stack()) continue;
    const v1::Stack stack = WithoutHostDetails(report.stack());
    const auto [place, is_new] = group_by_stack.emplace(stack.SerializeAsString(), groups.size());
    if (is_new) groups.push_back({.stack = stack});
    HostGroup& group = groups[place->second];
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
                           [](const HostGroup& group) { return group.hosts.size(); });
  for (HostGroup& group : groups) {
    if (&group != &groups.front())
      group.differences = Differences(groups.front().stack, group.stack);
    for (v1::Finding& finding : group.findings) {
      if (std::cmp_equal(finding.affects_size(), group.hosts.size())) finding.clear_affects();
    }
  }
  return groups;
}

Strings SummarizeStack(const v1::Stack& stack) {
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
