// Faults of a toolkit's bridges: headers that are links into another toolkit.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using FoundBridge = facts::Toolkit::Bridge;

// The components that a bridge's headers belong to.
struct BridgedComponents {
  // The toolkit's own packages for them.
  Strings packages;
  // The header by which a playbook names each.
  Strings main_headers;
  // Some of them work only with their own release's compiler.
  bool is_tied_to_compiler = false;
};

BridgedComponents ComponentsOfBridge(const FoundBridge& bridge, const facts::Toolkit& toolkit,
                                     const facts::Machine& machine) {
  BridgedComponents components;
  for (const std::string& header : bridge.headers()) {
    const Component* component = ComponentWithHeader(header);
    if (component == nullptr) continue;
    AddOnce(components.packages, DevelopmentPackage(*component, toolkit.version(), machine));
    AddOnce(components.main_headers, component->headers.front());
    components.is_tied_to_compiler |= component->tied_to_compiler;
  }
  return components;
}

// A compile with the headers tells something only if one without them passes.
bool HeadersFailToCompile(const ProbedToolkit& probed) {
  return Passed(probed.kernel) && HasFailed(probed.headers);
}

std::string DescribeBridgeState(const FoundBridge& bridge, const ProbedToolkit& probed,
                                bool is_tied_to_compiler) {
  const Strings dangling(bridge.dangling().begin(), bridge.dangling().end());
  if (!dangling.empty())
    return Format("{} of them {} nowhere: {}.", dangling.size(),
                  dangling.size() == 1 ? "leads" : "lead", JoinSome(dangling));
  if (HeadersFailToCompile(probed)) return "They do not compile: " + EvidenceOf(probed.headers);
  if (Passed(probed.headers))
    return "They still compile, but nothing records them, and they break when the donor goes.";
  if (is_tied_to_compiler) return "Some of them work only with their own release's compiler.";
  return "Whether they compile was not tried.";
}

// `is_managed` is whether gpuform made all of the bridge's links.
void ReportBridge(const FoundBridge& bridge, bool is_managed, const ProbedToolkit& probed,
                  const facts::Machine& machine, Severity max_severity, FindingSet& findings) {
  const BridgedComponents components = ComponentsOfBridge(bridge, probed.toolkit, machine);
  const bool is_tied = components.is_tied_to_compiler;
  const bool dangles = !bridge.dangling().empty();
  const bool is_broken =
      dangles || HeadersFailToCompile(probed) || (is_tied && HasFailed(probed.kernel));
  std::string fix = "Apply the playbook again.";
  if (!is_managed) {
    fix = Format(
        "Remove the links first, since a copy would write through them. Then {}, or let a "
        "playbook's `headers` keep the bridge.",
        components.packages.empty() ? "install the toolkit's own"
                                    : InstallCommand(components.packages, machine));
  }
  v1::Finding& finding = findings.Add(
      std::max(ErrorIf(is_broken), max_severity), FindingId::kHeaderBridge,
      probed.name + "/include",
      Format("{} borrows {} from {}{}", probed.name, Count(bridge.headers_size(), "header"),
             bridge.donor(),
             bridge.donor_release().empty() ? "" : Format(" (CUDA {})", bridge.donor_release())),
      DescribeBridgeState(bridge, probed, is_tied), fix);
  const Strings headers(bridge.headers().begin(), bridge.headers().end());
  AddDetail(finding, "links", JoinSome(headers));
  AddInvolved(finding, headers);
  AddInvolved(finding, {bridge.donor()});
  AddInvolved(finding, probed.Paths());
  // Headers that were linked by hand often fail only for want of the rest of their component.
  const bool can_be_completed =
      !dangles && !is_tied && !is_managed && !components.main_headers.empty();
  if (HeadersFailToCompile(probed) && can_be_completed)
    OfferRemedy(finding, v1::Remedy::LEND, probed.name, components.main_headers, bridge.donor());
}

}  // namespace

void FindBridgeFaults(const ProbedToolkit& probed, const facts::Machine& machine,
                      Severity max_severity, const std::set<std::string>& own_links,
                      FindingSet& findings) {
  const facts::Toolkit& toolkit = probed.toolkit;
  const std::string include = toolkit.real() + "/" + toolkit.include_folder() + "/";
  for (const FoundBridge& bridge : toolkit.bridges()) {
    const bool is_managed = std::ranges::all_of(
        bridge.headers(), [&](auto& header) { return own_links.contains(include + header); });
    // Links within one release are how some installers lay a toolkit out.
    const bool is_same_release = Version::Of(bridge.donor_release()).Text(2) == toolkit.version();
    const bool is_sound = is_same_release || (is_managed && !HeadersFailToCompile(probed));
    if (!is_sound || !bridge.dangling().empty())
      ReportBridge(bridge, is_managed, probed, machine, max_severity, findings);
  }
}

}  // namespace gpuform::agent
