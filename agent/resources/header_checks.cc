// Checks that each bridge is intact, and that each needed header compiles.
#include "agent/diagnose/compile_probes.h"
#include "agent/resources/headers.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

void CheckBridge(const NodePlan& plan, const v1::Bridge& bridge, Checklist& list) {
  const ToolkitState& toolkit = *plan.Toolkit(bridge.toolkit());
  const std::string lender = Parent(plan.Toolkit(bridge.donor())->Header("any"));
  std::vector<Damage> damage;
  for (const std::string& header : bridge.headers()) {
    const std::string link = toolkit.Header(header);
    if (!Exists(link)) {
      damage.push_back({header, "is missing"});
    } else if (ReadLink(link) != lender + "/" + header &&
               !(toolkit.spec.as_found() && RealPath(link) == RealPath(lender + "/" + header))) {
      damage.push_back({header, "is no longer a link into " + lender});
    } else if (!RealPath(link)) {
      damage.push_back({header, "leads nowhere"});
    }
  }
  list.Add(CheckId::kHeaderBridge, Format("{}/{}", toolkit.Name(), bridge.component()),
           damage.empty() ? v1::Check::PASS : v1::Check::FAIL,
           damage.empty() ? Format("{} are links into {}", DescribeBridge(bridge), lender)
                          : DescribeDamage(damage));
}

// Where the donor's header can be read before the switch.
std::string StagedHeader(const ToolkitState& donor, const std::string& header) {
  std::string built = donor.tree.folder() + "/include/" + header;
  if (!donor.existing || (!donor.tree.folder().empty() && Exists(built))) return built;
  return Format("{}/{}/{}", donor.existing_at, donor.Existing().include, header);
}

Probe HeaderProbe(const NodePlan& plan, const ToolkitState& toolkit, const std::string& header,
                  VerifyPhase phase) {
  Probe probe = {
      CheckId::kHeaderCompile, Format("{}/{}", toolkit.Name(), header), {}, toolkit.Fingerprint()};
  const bool has_nvcc = toolkit.PartWith("bin/nvcc") != nullptr;
  probe::Compile& compile = *probe.request.mutable_compile();
  compile = HeaderCompileRequest(RootOf(toolkit, phase), toolkit.include, has_nvcc, header);
  // A bridge's links dangle until the switch if the donor is new too, so the probe is told where
  // the lent headers are.
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (phase != VerifyPhase::kStaged || bridge.toolkit() != toolkit.spec.version()) continue;
    for (const std::string& lent : bridge.headers()) {
      (*compile.mutable_lent_headers())[lent] = StagedHeader(*plan.Toolkit(bridge.donor()), lent);
    }
  }
  return probe;
}

}  // namespace

void CheckHeaders(const NodePlan& plan, VerifyPhase phase, Checklist& list) {
  if (phase == VerifyPhase::kLive) {
    for (const v1::Bridge& bridge : plan.state.headers.bridges) CheckBridge(plan, bridge, list);
  }
  for (const v1::Headers& wanted : plan.stack().headers()) {
    const ToolkitState& toolkit = *plan.Toolkit(wanted.toolkit());
    if (!IsProbed(toolkit, phase)) continue;
    for (const std::string& header : wanted.need()) {
      list.probes.push_back(HeaderProbe(plan, toolkit, header, phase));
    }
  }
}

}  // namespace gpuform::agent
