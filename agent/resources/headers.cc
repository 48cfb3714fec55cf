#include "agent/resources/headers.h"

#include "agent/resources/existing.h"
#include "agent/resources/packages.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kInclude = "include/";

const stored::Tree::Part* PartWithHeader(const ToolkitDraft& toolkit, const std::string& header) {
  const auto* part = toolkit.PartWith("include/" + header);
  return part != nullptr ? part : toolkit.PartWith("include/cccl/" + header);
}

const v1::Bridge* BridgeWith(const v1::Report& report, const std::string& toolkit,
                             const std::string& header) {
  for (const v1::Bridge& bridge : report.bridges()) {
    if (bridge.toolkit() == toolkit && Contains(bridge.headers(), header)) return &bridge;
  }
  return nullptr;
}

// Null if no toolkit has the header. The same major beats another, then the nearest minor wins.
const ToolkitDraft* FindDonor(const Draft& draft, const v1::Headers& wanted,
                              const std::string& header) {
  const auto distance = [&](const ToolkitDraft& toolkit) {
    const Version a = Version::Of(toolkit.spec.version());
    const Version b = Version::Of(wanted.toolkit());
    return std::pair(a[0] != b[0], std::abs((a[0] * 100L + a[1]) - (b[0] * 100L + b[1])));
  };
  const ToolkitDraft* donor = nullptr;
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (PartWithHeader(toolkit, header) == nullptr) continue;
    if (!wanted.from().empty() && wanted.from() != toolkit.spec.version()) continue;
    if (donor == nullptr || distance(toolkit) < distance(*donor)) donor = &toolkit;
  }
  return donor;
}

// The X.Y that the node borrows the header from now, or "".
std::string LiveDonor(const Draft& draft, const v1::Headers& wanted, const std::string& header) {
  const std::string target = ReadLink(draft.Toolkit(wanted.toolkit())->Header(header)).value_or("");
  const std::string prefix = draft.layout.Toolkit("");
  if (!target.starts_with(prefix)) return "";
  return target.substr(prefix.size(), target.find('/', prefix.size()) - prefix.size());
}

Error NoDonor(const Draft& draft, const v1::Headers& wanted, const std::string& header) {
  const Component* component = ComponentWithHeader(header);
  const std::string name = component == nullptr ? "its component" : component->name;
  if (const std::string was = LiveDonor(draft, wanted, header);
      !was.empty() && (wanted.from().empty() || wanted.from() == was) &&
      wanted.via() != v1::Headers::INSTALL) {
    return Refused("CUDA {} lends {} to CUDA {}, so it must stay in the playbook with its {}", was,
                   header, wanted.toolkit(), name)
        .Id("header.bridge")
        .Fix("Keep it, or give CUDA {} its own {} with `via: install`.", wanted.toolkit(), name);
  }
  const std::string lenders = wanted.via() == v1::Headers::INSTALL ? "the playbook allows no bridge"
                              : wanted.from().empty() ? "no other toolkit has it to lend"
                                                      : Format("nor has CUDA {}", wanted.from());
  return Refused("CUDA {} has no {}, and {}", wanted.toolkit(), header, lenders)
      .Id("header.missing")
      .Fix("Check the name, or add {} to the components of {}.", name,
           wanted.from().empty() ? "a toolkit" : "CUDA " + wanted.from());
}

std::string BridgeSummary(const v1::Bridge& bridge) {
  return Format("bridge {} into CUDA {}{}", DescribeBridge(bridge), bridge.toolkit(),
                bridge.reason().empty() ? "" : ", since " + bridge.reason());
}

std::string WhyNotInstalled(const Draft& draft, const ToolkitDraft& toolkit,
                            const std::string& name) {
  const Component* component = FindComponent(name);
  if (toolkit.spec.source() == "existing") return "`source: existing` installs nothing";
  if (component == nullptr) return Format("{} is not a component that gpuform can install", name);
  if (!IsPackaged(toolkit)) return Format("its source has no {} for this release", name);
  return "the node's repositories have no " +
         PackagesOf(draft, *component, toolkit.spec.version()).back();
}

// The target of the link by which a toolkit that is as found has that header of the donor's, or
// had it when it was recorded. Empty if there is none.
std::string FoundLink(const Draft& draft, const ToolkitDraft& toolkit, const ToolkitDraft& donor,
                      const std::string& header) {
  if (!toolkit.spec.as_found()) return "";
  const std::string path = toolkit.existing->Place("include/" + header);
  const auto lent = RealPath(donor.Header(header));
  if (lent && RealPath(path) == lent) return ReadLink(path).value_or("");
  return draft.Owned(path) == nullptr ? "" : donor.Header(header);
}

Status PlanBridge(Draft& draft, const v1::Headers& wanted, const std::string& header) {
  const ToolkitDraft& toolkit = *draft.Toolkit(wanted.toolkit());
  if (PartWithHeader(toolkit, header) != nullptr ||
      BridgeWith(draft.report, wanted.toolkit(), header) != nullptr) {
    return OkStatus();
  }
  const ToolkitDraft* donor = FindDonor(draft, wanted, header);
  if (donor == nullptr || wanted.via() == v1::Headers::INSTALL) {
    const std::string lender =
        wanted.from().empty() ? LiveDonor(draft, wanted, header) : wanted.from();
    if (Contains(draft.stack.retired(), lender) && Exists(draft.layout.Toolkit(lender))) {
      draft.borrowers[lender].push_back(
          Format("a bridge lends its {} to CUDA {}", header, wanted.toolkit()));
      return OkStatus();
    }
    return NoDonor(draft, wanted, header);
  }
  const stored::Tree::Part& part = *PartWithHeader(*donor, header);
  const std::string& name = part.artifact().component();
  if (const Component* component = FindComponent(name); component && component->tied_to_compiler) {
    return Refused("{} belongs to {}, whose headers only work with their own compiler", header,
                   name)
        .Id("header.bridge")
        .Fix("Add {} to the components of CUDA {}.", name, wanted.toolkit());
  }

  v1::Bridge bridge;
  bridge.set_toolkit(wanted.toolkit());
  bridge.set_component(name);
  bridge.set_donor(donor->spec.version());
  bridge.set_donor_release(donor->Release());
  if (wanted.via() == v1::Headers::AUTO) bridge.set_reason(WhyNotInstalled(draft, toolkit, name));
  const bool is_kept =
      !draft.stack.from_repair() && !FoundLink(draft, toolkit, *donor, header).empty();
  std::map<std::string, std::string> links;
  for (const v1::File& file : part.contents().files()) {
    if (!file.path().starts_with(kInclude)) continue;
    const std::string lent = file.path().substr(kInclude.size());
    const std::string found = FoundLink(draft, toolkit, *donor, lent);
    if (is_kept && found.empty()) continue;
    links[file.path()] = found.empty() ? donor->Header(lent) : found;
    if (toolkit.PartWith(file.path()) != nullptr ||
        BridgeWith(draft.report, wanted.toolkit(), lent) != nullptr) {
      return Refused("CUDA {} has {}'s {} from another release, and two releases cannot be mixed",
                     wanted.toolkit(), name, lent)
          .Id("header.bridge")
          .Fix("Take {} out of `need`: that release of {} does not have it.", header, name);
    }
    bridge.add_headers(lent);
  }
  *draft.report.add_bridges() = bridge;
  // In gpuform's own toolkits a bridge is part of the tree.
  if (!toolkit.existing) return OkStatus();
  RETURN_IF_ERROR(AddLinks(draft, toolkit, links,
                           {.resource = "headers",
                            .what = Format("the bridge of {} into CUDA {}", name, wanted.toolkit()),
                            .summary = BridgeSummary(bridge)}));
  return OkStatus();
}

}  // namespace

Status PlanBridges(Draft& draft) {
  for (const v1::Headers& wanted : draft.stack.headers()) {
    for (const std::string& header : wanted.need()) {
      Status planned = PlanBridge(draft, wanted, header);
      // On a live stack, the header's own check shows what is wrong.
      if (!planned.ok() && draft.purpose != Draft::Purpose::kVerify) return planned;
    }
  }
  return OkStatus();
}

void AddBridgeChanges(Draft& draft, const v1::Report& live) {
  const auto has = [](const v1::Report& report, const v1::Bridge& bridge) {
    return std::any_of(report.bridges().begin(), report.bridges().end(), [&](const auto& other) {
      return other.toolkit() == bridge.toolkit() && DescribeBridge(other) == DescribeBridge(bridge);
    });
  };
  // Any other is a goal, and so has a line already.
  const auto in_tree = [&](const v1::Bridge& bridge) {
    const ToolkitDraft* toolkit = draft.Toolkit(bridge.toolkit());
    return toolkit != nullptr && !toolkit->existing;
  };
  for (const v1::Bridge& bridge : live.bridges()) {
    if (has(draft.report, bridge) || !in_tree(bridge)) continue;
    draft.AddChange("headers",
                    Format("stop lending {} to CUDA {}", DescribeBridge(bridge), bridge.toolkit()));
  }
  for (const v1::Bridge& bridge : draft.report.bridges()) {
    if (has(live, bridge) || !in_tree(bridge)) continue;
    Strings paths;
    for (const std::string& header : bridge.headers()) {
      paths.push_back(draft.Toolkit(bridge.toolkit())->Header(header));
    }
    draft.AddChange("headers", BridgeSummary(bridge), paths);
  }
}

std::string DescribeBridge(const v1::Bridge& bridge) {
  return Format("{} of {} from CUDA {}", Count(bridge.headers_size(), "header"), bridge.component(),
                bridge.donor_release());
}

}  // namespace gpuform::agent
