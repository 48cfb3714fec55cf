#include "agent/resources/headers.h"

#include "agent/diagnose/package_names.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/packages.h"
#include "agent/resources/resource.h"
#include "agent/resources/toolkit.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kInclude = "include/";

// CUDA 13 has the headers of CCCL in a folder of their own. Null if the toolkit lacks the header.
const stored::Tree::Part* PartWithHeader(const ToolkitState& toolkit, const std::string& header) {
  const auto* part = toolkit.PartWith("include/" + header);
  return part != nullptr ? part : toolkit.PartWith("include/cccl/" + header);
}

const v1::Bridge* BridgeWith(const NodePlan& plan, const std::string& toolkit,
                             const std::string& header) {
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (bridge.toolkit() == toolkit && Contains(bridge.headers(), header)) return &bridge;
  }
  return nullptr;
}

// The toolkit to borrow the header from, or null if none has it. One of the same major version is
// preferred, and then the nearest.
const ToolkitState* FindDonor(const NodePlan& plan, const v1::Headers& wanted,
                              const std::string& header) {
  const auto distance = [&](const ToolkitState& toolkit) {
    const Version a = Version::Of(toolkit.spec.version());
    const Version b = Version::Of(wanted.toolkit());
    return std::pair(a[0] != b[0], std::abs((a[0] * 100L + a[1]) - (b[0] * 100L + b[1])));
  };
  const ToolkitState* donor = nullptr;
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (PartWithHeader(toolkit, header) == nullptr) continue;
    if (!wanted.from().empty() && wanted.from() != toolkit.spec.version()) continue;
    if (donor == nullptr || distance(toolkit) < distance(*donor)) donor = &toolkit;
  }
  return donor;
}

// The X.Y that the node borrows the header from now, or "".
std::string LiveDonor(const NodePlan& plan, const v1::Headers& wanted, const std::string& header) {
  const std::string target = ReadLink(plan.Toolkit(wanted.toolkit())->Header(header)).value_or("");
  const std::string prefix = plan.layout().Toolkit("");
  if (!target.starts_with(prefix)) return "";
  return target.substr(prefix.size(), target.find('/', prefix.size()) - prefix.size());
}

Error NoDonorError(const NodePlan& plan, const v1::Headers& wanted, const std::string& header) {
  const Component* component = ComponentWithHeader(header);
  if (component == nullptr) component = AddOnWithFile("include/" + header);
  const std::string name = component == nullptr ? "its component" : component->name;
  if (const std::string was = LiveDonor(plan, wanted, header);
      !was.empty() && (wanted.from().empty() || wanted.from() == was) &&
      wanted.via() != v1::Headers::INSTALL) {
    return Refused("CUDA {} lends {} to CUDA {}, so it must stay in the playbook with its {}", was,
                   header, wanted.toolkit(), name)
        .Id(FindingId::kHeaderBridge)
        .Fix("Keep it, or give CUDA {} its own {} with `via: install`.", wanted.toolkit(), name);
  }
  std::string lenders = "no other toolkit has it to lend";
  if (!wanted.from().empty()) lenders = Format("neither has CUDA {}", wanted.from());
  if (wanted.via() == v1::Headers::INSTALL) lenders = "the playbook allows no bridge";
  return Refused("CUDA {} has no {}, and {}", wanted.toolkit(), header, lenders)
      .Id(FindingId::kHeaderMissing)
      .Fix("Check the name, or add {} to the components of {}.", name,
           wanted.from().empty() ? "a toolkit" : "CUDA " + wanted.from());
}

std::string BridgeSummary(const v1::Bridge& bridge) {
  return Format("bridge {} into CUDA {}{}", DescribeBridge(bridge), bridge.toolkit(),
                bridge.reason().empty() ? "" : ", since " + bridge.reason());
}

// Why the component `name` is borrowed, though installing it would be better.
std::string WhyNotInstalled(const NodePlan& plan, const ToolkitState& toolkit,
                            const std::string& name) {
  const Component* component = FindComponent(name);
  if (toolkit.spec.source() == "existing") return "`source: existing` installs nothing";
  if (component == nullptr) return Format("{} is not a component that gpuform can install", name);
  if (component->is_add_on) return Format("{} is not among its components", name);
  if (!IsPackaged(toolkit)) return Format("its source has no {} for this release", name);
  return "the node's repositories have no " +
         ToolkitPackages(*component, toolkit.spec.version(), plan.snapshot().UsesRpm()).back();
}

// For a toolkit that is as found: the target of its link to the donor's header, whether the link is
// there now or was recorded earlier. Otherwise "".
std::string ExistingBridgeLink(const NodePlan& plan, const ToolkitState& toolkit,
                               const ToolkitState& donor, const std::string& header) {
  if (!toolkit.spec.as_found()) return "";
  const std::string path = toolkit.Existing().PathOf("include/" + header);
  const auto lent = RealPath(donor.Header(header));
  if (lent && RealPath(path) == lent) return ReadLink(path).value_or("");
  return plan.snapshot().Owned(path) == nullptr ? "" : donor.Header(header);
}

// If the header's lender is being retired, the retirement refuses the change, and lists this bridge
// among the toolkit's other users. Otherwise the refusal comes from here.
Status HandleMissingDonor(NodePlan& plan, const v1::Headers& wanted, const std::string& header) {
  const std::string lender =
      wanted.from().empty() ? LiveDonor(plan, wanted, header) : wanted.from();
  if (!Contains(plan.stack().retired(), lender) || !Exists(plan.layout().Toolkit(lender)))
    return NoDonorError(plan, wanted, header);
  plan.state.headers.borrowers[lender].push_back(
      Format("a bridge lends its {} to CUDA {}", header, wanted.toolkit()));
  return OkStatus();
}

// Adds to `bridge` the headers of the donor's component that has `header`, and returns their links:
// flat path to target.
StatusOr<std::map<std::string, std::string>> LendHeaders(const NodePlan& plan,
                                                         const ToolkitState& donor,
                                                         const std::string& header,
                                                         v1::Bridge& bridge) {
  const ToolkitState& toolkit = *plan.Toolkit(bridge.toolkit());
  // A bridge that was made by hand is recorded as it is, and is not completed.
  const bool is_handmade =
      !plan.stack().from_repair() && !ExistingBridgeLink(plan, toolkit, donor, header).empty();
  std::map<std::string, std::string> links;
  for (const v1::File& file : PartWithHeader(donor, header)->contents().files()) {
    if (!file.path().starts_with(kInclude)) continue;
    const std::string lent = file.path().substr(kInclude.size());
    const std::string found = ExistingBridgeLink(plan, toolkit, donor, lent);
    if (is_handmade && found.empty()) continue;
    links[file.path()] = found.empty() ? donor.Header(lent) : found;
    if (toolkit.PartWith(file.path()) != nullptr ||
        BridgeWith(plan, bridge.toolkit(), lent) != nullptr) {
      return Refused("CUDA {} has {}'s {} from another release, and two releases cannot be mixed",
                     bridge.toolkit(), bridge.component(), lent)
          .Id(FindingId::kHeaderBridge)
          .Fix("Take {} out of `need`: that release of {} does not have it.", header,
               bridge.component());
    }
    bridge.add_headers(lent);
  }
  return links;
}

// Plans a bridge for `header`, unless the toolkit has it or an earlier bridge lends it.
Status PlanBridge(NodePlan& plan, const v1::Headers& wanted, const std::string& header) {
  const ToolkitState& toolkit = *plan.Toolkit(wanted.toolkit());
  if (PartWithHeader(toolkit, header) != nullptr ||
      BridgeWith(plan, wanted.toolkit(), header) != nullptr) {
    return OkStatus();
  }
  const ToolkitState* donor = FindDonor(plan, wanted, header);
  if (donor == nullptr || wanted.via() == v1::Headers::INSTALL)
    return HandleMissingDonor(plan, wanted, header);
  const std::string& name = PartWithHeader(*donor, header)->artifact().component();
  if (const Component* component = FindComponent(name); component && component->tied_to_compiler) {
    return Refused("{} belongs to {}, whose headers only work with their own compiler", header,
                   name)
        .Id(FindingId::kHeaderBridge)
        .Fix("Add {} to the components of CUDA {}.", name, wanted.toolkit());
  }

  v1::Bridge bridge;
  bridge.set_toolkit(wanted.toolkit());
  bridge.set_component(name);
  bridge.set_donor(donor->spec.version());
  bridge.set_donor_release(donor->Release());
  if (wanted.via() == v1::Headers::AUTO) bridge.set_reason(WhyNotInstalled(plan, toolkit, name));
  ASSIGN_OR_RETURN(const auto links, LendHeaders(plan, *donor, header, bridge));
  plan.state.headers.bridges.push_back(bridge);
  // In gpuform's own toolkits a bridge is part of the tree.
  if (!toolkit.existing) return OkStatus();
  return AddLinks(plan, toolkit, links,
                  {.resource = kHeadersResource,
                   .what = Format("the bridge of {} into CUDA {}", name, wanted.toolkit()),
                   .summary = BridgeSummary(bridge)});
}

Status PlanBridges(NodePlan& plan) {
  for (const v1::Headers& wanted : plan.stack().headers()) {
    for (const std::string& header : wanted.need())
      RETURN_IF_ERROR(PlanBridge(plan, wanted, header));
  }
  return OkStatus();
}

Status ObserveBridges(NodePlan& plan) {
  for (const v1::Headers& wanted : plan.stack().headers()) {
    // If a bridge cannot be made, the header's own check shows what is wrong.
    for (const std::string& header : wanted.need()) PlanBridge(plan, wanted, header).IgnoreError();
  }
  return OkStatus();
}

// Adds the plan's lines for the bridges that the new generation adds or drops.
Status AddBridgeChanges(NodePlan& plan) {
  if (plan.intent().generation == plan.snapshot().node.generation()) return OkStatus();
  NodePlan live = plan.ForLiveStack();
  RETURN_IF_ERROR(ObserveToolkitContents(live));
  RETURN_IF_ERROR(ObserveBridges(live));
  const auto has = [](const NodePlan& one, const v1::Bridge& bridge) {
    return Any(one.state.headers.bridges, [&](const v1::Bridge& other) {
      return other.toolkit() == bridge.toolkit() && other.component() == bridge.component() &&
             other.donor_release() == bridge.donor_release() &&
             other.headers_size() == bridge.headers_size();
    });
  };
  // A bridge into an existing toolkit is among the desired paths, and so has its line already.
  const auto in_tree = [&](const v1::Bridge& bridge) {
    const ToolkitState* toolkit = plan.Toolkit(bridge.toolkit());
    return toolkit != nullptr && !toolkit->existing;
  };
  for (const v1::Bridge& bridge : live.state.headers.bridges) {
    if (has(plan, bridge) || !in_tree(bridge)) continue;
    plan.AddChange(kHeadersResource,
                   Format("stop lending {} to CUDA {}", DescribeBridge(bridge), bridge.toolkit()));
  }
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (has(live, bridge) || !in_tree(bridge)) continue;
    Strings paths;
    for (const std::string& header : bridge.headers()) {
      paths.push_back(plan.Toolkit(bridge.toolkit())->Header(header));
    }
    plan.AddChange(kHeadersResource, BridgeSummary(bridge), paths);
  }
  return OkStatus();
}

}  // namespace

std::string DescribeBridge(const v1::Bridge& bridge) {
  return Format("{} of {} from CUDA {}", Count(bridge.headers_size(), "header"), bridge.component(),
                bridge.donor_release());
}

Resource HeadersResource() {
  return {.observe = ObserveBridges,
          .plan = PlanBridges,
          .plan_effects = AddBridgeChanges,
          .check = CheckHeaders,
          .phases = {VerifyPhase::kStaged, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
