// Checks each toolkit's files, that its compiler works, and that its libraries load.
#include "agent/diagnose/compile_probes.h"
#include "agent/resources/add_ons.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/toolkit.h"
#include "common/components.h"

namespace gpuform::agent {
namespace {

// Of a toolkit that is as found, only what the stack lists must work.
bool MustWork(const ToolkitState& toolkit, const std::string& component) {
  return !toolkit.spec.as_found() || Contains(toolkit.spec.components(), component);
}

void CheckToolkitFiles(const NodePlan& plan, const ToolkitState& toolkit, Checklist& list) {
  std::vector<Damage> damage = toolkit.scan.damage;
  // A bridge has a check of its own.
  for (const v1::Bridge& bridge : plan.state.headers.bridges) {
    if (bridge.toolkit() != toolkit.spec.version()) continue;
    for (const std::string& header : bridge.headers()) {
      std::erase_if(damage, [&](const Damage& one) { return one.path == "include/" + header; });
    }
  }
  if (!damage.empty()) {
    list.Add(CheckId::kToolkitFiles, toolkit.Name(), v1::Check::FAIL, DescribeDamage(damage));
    return;
  }
  std::string evidence = Format(
      "{} {} CUDA {} {}", Count(toolkit.scan.files, "file"), toolkit.existing ? "added to" : "of",
      toolkit.Release(),
      plan.intent().hash_all ? "match their hashes" : "are unchanged since they were hashed");
  if (!toolkit.scan.extras.empty()) evidence += "; added by hand: " + JoinSome(toolkit.scan.extras);
  list.Add(CheckId::kToolkitFiles, toolkit.Name(), v1::Check::PASS, evidence);
}

void CheckCompiler(const ToolkitState& toolkit, VerifyPhase phase, Checklist& list) {
  if (!MustWork(toolkit, "nvcc") ||
      (!Contains(toolkit.Components(), "nvcc") && toolkit.PartWith("bin/nvcc") == nullptr)) {
    list.Add(CheckId::kToolkitCompile, toolkit.Name(), v1::Check::SKIPPED,
             "the stack asks for no nvcc from it");
    return;
  }
  Probe probe = {CheckId::kToolkitCompile, toolkit.Name(), {}, toolkit.Fingerprint()};
  // A toolkit that is as found gets no link stub, so it may have only the runtime that nvcc links
  // by itself.
  const KernelLinking linking =
      toolkit.spec.as_found() ? KernelLinking::kRuntimeOnly : KernelLinking::kLikeAFramework;
  *probe.request.mutable_compile() =
      KernelCompileRequest(RootOf(toolkit, phase), toolkit.lib, linking);
  list.probes.push_back(probe);
}

void CheckLibraries(const ToolkitState& toolkit, VerifyPhase phase, Checklist& list) {
  for (const std::string& soname : toolkit.Sonames()) {
    const Component* component = ComponentWithLibrary(soname);
    if (component == nullptr || !MustWork(toolkit, component->name)) continue;
    Probe probe = {CheckId::kToolkitLibrary,
                   Format("{}/{}", toolkit.Name(), soname),
                   {},
                   toolkit.Fingerprint(),
                   true};
    probe::Load& load = *probe.request.mutable_load();
    for (const std::string& name : toolkit.Closure(soname)) {
      (name == soname ? *load.mutable_library() : *load.add_preload()) =
          Format("{}/{}/{}", RootOf(toolkit, phase), toolkit.lib, name);
    }
    load.set_compile_with_nvrtc(component->name == "nvrtc");
    list.probes.push_back(probe);
  }
}

}  // namespace

void CheckToolkits(const NodePlan& plan, VerifyPhase phase, Checklist& list) {
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (!IsProbed(toolkit, phase)) continue;
    if (toolkit.existing) CheckExisting(toolkit, list);
    if (phase == VerifyPhase::kLive && !toolkit.tree.folder().empty())
      CheckToolkitFiles(plan, toolkit, list);
    CheckCompiler(toolkit, phase, list);
    CheckLibraries(toolkit, phase, list);
    CheckAddOns(toolkit, phase, list);
  }
}

}  // namespace gpuform::agent
