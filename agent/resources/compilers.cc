// Asks for the OS packages without which nothing compiles on a stock host: the C++ compiler that
// nvcc and Triton call, and Python's headers.
#include "agent/resources/packages.h"
#include "agent/resources/python.h"
#include "agent/resources/resource.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/gpu_packages.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

struct CompileNeed {
  // The file that the node lacks, for messages.
  std::string file;
  // The packages that may have it, the likeliest first.
  Strings packages;
  // What compiles, in words.
  std::string user;
  // The stack is sure to fail without it.
  bool is_required = false;
  // The finding that its absence leads to.
  FindingId fault;
};

bool HasNvcc(const NodePlan& plan, const v1::Toolkit& spec) {
  const ToolkitState* toolkit = plan.Toolkit(spec.version());
  return Contains(spec.components(), "nvcc") ||
         (toolkit != nullptr && Contains(toolkit->Components(), "nvcc"));
}

// Whether the environment's interpreter is, or is about to be, the distribution's, without headers.
bool LacksPythonHeaders(const NodePlan& plan, const v1::Python& spec) {
  if (spec.has_standalone()) return false;
  const std::string name = "python" + spec.version();
  const auto real = RealPath(HostInterpreterOf(spec));
  const bool is_packaged =
      real ? Parent(*real) == "/usr/bin" : Contains(plan.stack().packages(), name);
  return is_packaged && !Exists(Format("/usr/include/{}/Python.h", name));
}

std::vector<CompileNeed> FindCompileNeeds(const NodePlan& plan) {
  const bool rpm = plan.snapshot().UsesRpm();
  const bool has_compiler = FindProgram("g++").ok();
  std::vector<CompileNeed> needs;
  const auto need_compiler = [&](const std::string& user, bool is_required) {
    if (has_compiler) return;
    needs.push_back({"g++", {rpm ? "gcc-c++" : "g++"}, user, is_required, FindingId::kToolkitHost});
  };
  for (const v1::Toolkit& toolkit : plan.stack().toolkits()) {
    if (toolkit.as_found()) continue;
    const auto is_for_it = [&](const v1::Headers& one) {
      return one.toolkit() == toolkit.version();
    };
    if (HasNvcc(plan, toolkit)) {
      need_compiler("nvcc " + toolkit.version(), true);
    } else if (Any(toolkit.components(), IsAddOn) || Any(plan.stack().headers(), is_for_it)) {
      need_compiler("testing the headers of CUDA " + toolkit.version(), true);
    }
  }
  for (const v1::Python& python : plan.stack().python()) {
    const auto compiler =
        std::ranges::find_if(python.wheels(), CompilesAtRunTime, &v1::Wheel::name);
    if (python.as_found() || compiler == python.wheels().end()) continue;
    const std::string user = Format("{} in '{}'", compiler->name(), python.name());
    const bool serves = Any(python.wheels(), [](auto& one) { return IsModelServer(one.name()); });
    need_compiler(user, serves);
    if (!LacksPythonHeaders(plan, python)) continue;
    // RHEL names the packages of its default Python without the minor version.
    Strings packages = {Format("python{}-{}", python.version(), rpm ? "devel" : "dev")};
    if (rpm && RealPath("/usr/bin/python3") == RealPath(HostInterpreterOf(python)))
      packages.emplace_back("python3-devel");
    needs.push_back({"Python.h", packages, user, serves, FindingId::kHeaderMissing});
  }
  return needs;
}

Status PlanCompileNeed(NodePlan& plan, const CompileNeed& need) {
  const bool is_waived = Any(plan.intent().waivers, [&](const v1::Waiver& waiver) {
    return GlobMatches(waiver.id(), Name(need.fault));
  });
  if (is_waived || (!need.is_required && !plan.intent().wants_useful_packages)) return OkStatus();
  const PackageManager* manager = plan.snapshot().package_manager.get();
  if (manager != nullptr) {
    ASSIGN_OR_RETURN(const auto* installed, plan.snapshot().InstalledPackages());
    // Someone has taken the file away from its package. The doctor reports that.
    if (Any(need.packages, [&](auto& name) { return installed->contains(name); }))
      return OkStatus();
    ASSIGN_OR_RETURN(const auto available, manager->Available(need.packages));
    for (const std::string& name : need.packages) {
      if (!available.contains(name)) continue;
      plan.state.packages.for_compiling.emplace(name, need.user);
      plan.state.packages.must_compile |= need.is_required;
      return OkStatus();
    }
  }
  if (!need.is_required) return OkStatus();
  if (manager == nullptr) {
    return Refused("{} needs {}, and the node has neither that, nor apt or dnf", need.user,
                   need.file)
        .Id(need.fault)
        .Fix("Install it on the node.");
  }
  return Refused("{} needs {}, and the node's repositories have no {}", need.user, need.file,
                 need.packages.front())
      .Id(FindingId::kPackagesMissing)
      .Fix("{}", HowToFindPackages(plan));
}

Status PlanCompilers(NodePlan& plan) {
  // A rollback needs no network, and a node that repairs itself installs no package.
  const Intent& intent = plan.intent();
  if (intent.IsRollback() || intent.SparesOtherServices() || plan.stack().from_repair())
    return OkStatus();
  Strings refused;
  for (const CompileNeed& need : FindCompileNeeds(plan)) {
    if (Contains(refused, need.packages.front())) continue;
    const Status planned = PlanCompileNeed(plan, need);
    if (need.is_required && !plan.Require(planned)) refused.push_back(need.packages.front());
  }
  return OkStatus();
}

}  // namespace

Resource CompilersResource() { return {.plan = PlanCompilers, .plans_alone = true}; }

}  // namespace gpuform::agent
