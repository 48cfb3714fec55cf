#include "agent/resources/headers.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The headers of a library with device code prove nothing until a kernel uses them.
constexpr char kCurandKernel[] = R"(
#ifdef __CUDACC__
#include <curand_kernel.h>
__global__ void sample(float* out) {
  curandStatePhilox4_32_10_t state;
  curand_init(1, threadIdx.x, 0, &state);
  out[threadIdx.x] = curand_uniform(&state);
}
#endif
)";
constexpr char kPlainKernel[] = R"(
#ifdef __CUDACC__
__global__ void fill(float* out) { out[threadIdx.x] = 1; }
#endif
)";

void CheckBridge(const Draft& draft, const v1::Bridge& bridge, Checklist& list) {
  const ToolkitDraft& toolkit = *draft.Toolkit(bridge.toolkit());
  const std::string lender = Parent(draft.Toolkit(bridge.donor())->Header("any"));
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
  list.Add("header.bridge", Format("{}/{}", toolkit.Name(), bridge.component()),
           damage.empty() ? v1::Check::PASS : v1::Check::FAIL,
           damage.empty() ? Format("{} are links into {}", DescribeBridge(bridge), lender)
                          : DescribeDamage(damage));
}

std::string StagedHeader(const ToolkitDraft& donor, const std::string& header) {
  std::string built = donor.tree.folder() + "/include/" + header;
  if (!donor.existing || (!donor.tree.folder().empty() && Exists(built))) return built;
  return Format("{}/{}/{}", donor.existing_at, donor.existing->include, header);
}

Probe HeaderProbe(const Draft& draft, const ToolkitDraft& toolkit, const std::string& header,
                  Where where) {
  Probe probe = {
      "header.compile", Format("{}/{}", toolkit.Name(), header), {}, toolkit.Fingerprint()};
  probe::Compile& compile = *probe.request.mutable_compile();
  compile.set_toolkit(RootOf(toolkit, where));
  compile.set_include_folder(toolkit.include);
  compile.set_has_nvcc(toolkit.PartWith("bin/nvcc") != nullptr);
  // Some of cuRAND's headers compile only after curand_kernel.h, so the kernel comes first.
  const Component* component = ComponentWithHeader(header);
  const bool curand = component != nullptr && component->name == "curand";
  compile.set_source(
      Format("{}#include <{}>\nint main() {{}}\n", curand ? kCurandKernel : kPlainKernel, header));
  // Until the switch, a bridge's links do not lead to a donor that is new too.
  for (const v1::Bridge& bridge : draft.report.bridges()) {
    if (where != Where::kStaged || bridge.toolkit() != toolkit.spec.version()) continue;
    for (const std::string& lent : bridge.headers()) {
      (*compile.mutable_lent_headers())[lent] = StagedHeader(*draft.Toolkit(bridge.donor()), lent);
    }
  }
  return probe;
}

}  // namespace

void CheckHeaders(const Draft& draft, Where where, Checklist& list) {
  if (where == Where::kLive) {
    for (const v1::Bridge& bridge : draft.report.bridges()) CheckBridge(draft, bridge, list);
  }
  for (const v1::Headers& wanted : draft.stack.headers()) {
    const ToolkitDraft& toolkit = *draft.Toolkit(wanted.toolkit());
    if (!IsProbed(toolkit, where)) continue;
    for (const std::string& header : wanted.need()) {
      list.probes.push_back(HeaderProbe(draft, toolkit, header, where));
    }
  }
}

}  // namespace gpuform::agent
