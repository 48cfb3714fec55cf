#include "agent/inspect/probes.h"
#include "agent/resources/existing.h"
#include "agent/resources/toolkit.h"
#include "common/components.h"

namespace gpuform::agent {
namespace {

// Of a toolkit that is as found, only what the stack lists must work.
bool IsVouchedFor(const ToolkitDraft& toolkit, const std::string& component) {
  return !toolkit.spec.as_found() || Contains(toolkit.spec.components(), component);
}

void CheckFiles(const Draft& draft, const ToolkitDraft& toolkit, Checklist& list) {
  std::vector<Damage> damage = toolkit.scan.damage;
  // A bridge has a check of its own.
  for (const v1::Bridge& bridge : draft.report.bridges()) {
    if (bridge.toolkit() != toolkit.spec.version()) continue;
    for (const std::string& header : bridge.headers()) {
      std::erase_if(damage, [&](const Damage& one) { return one.path == "include/" + header; });
    }
  }
  if (!damage.empty()) {
    list.Add("toolkit.files", toolkit.Name(), v1::Check::FAIL, DescribeDamage(damage));
    return;
  }
  std::string evidence =
      Format("{} {} CUDA {} {}", Count(toolkit.scan.files, "file"),
             toolkit.existing ? "added to" : "of", toolkit.Release(),
             draft.hash_all ? "match their hashes" : "are unchanged since they were hashed");
  if (!toolkit.scan.extras.empty()) evidence += "; added by hand: " + JoinSome(toolkit.scan.extras);
  list.Add("toolkit.files", toolkit.Name(), v1::Check::PASS, evidence);
}

void CheckCompiler(const ToolkitDraft& toolkit, Where where, Checklist& list) {
  if (!IsVouchedFor(toolkit, "nvcc") ||
      (!Contains(toolkit.Components(), "nvcc") && toolkit.PartWith("bin/nvcc") == nullptr)) {
    list.Add("toolkit.compile", toolkit.Name(), v1::Check::SKIPPED,
             "the stack asks for no nvcc from it");
    return;
  }
  Probe probe = {"toolkit.compile", toolkit.Name(), {}, toolkit.Fingerprint()};
  probe::Compile& compile = *probe.request.mutable_compile();
  const std::string& root = RootOf(toolkit, where);
  const std::string lib = root + "/" + toolkit.lib;
  compile.set_toolkit(root);
  compile.set_has_nvcc(true);
  compile.set_source(kTestKernel);
  for (const std::string& flag : Strings{"-L" + lib, "-L" + lib + "/stubs", "-lcudart", "-lcuda"}) {
    compile.add_link_flags(flag);
  }
  // It gets no link stub, so it may have only the runtime that nvcc links by itself.
  if (toolkit.spec.as_found()) {
    compile.mutable_link_flags()->DeleteSubrange(1, 3);
    compile.add_link_flags("-Xlinker=--unresolved-symbols=ignore-all");
  }
  list.probes.push_back(probe);
}

void CheckLibraries(const ToolkitDraft& toolkit, Where where, Checklist& list) {
  for (const std::string& soname : toolkit.Sonames()) {
    const Component* component = ComponentWithLibrary(soname);
    if (component == nullptr || !IsVouchedFor(toolkit, component->name)) continue;
    Probe probe = {"toolkit.library",
                   Format("{}/{}", toolkit.Name(), soname),
                   {},
                   toolkit.Fingerprint(),
                   true};
    probe::Load& load = *probe.request.mutable_load();
    for (const std::string& name : toolkit.Closure(soname)) {
      (name == soname ? *load.mutable_library() : *load.add_preload()) =
          Format("{}/{}/{}", RootOf(toolkit, where), toolkit.lib, name);
    }
    load.set_compile_with_nvrtc(component->name == "nvrtc");
    list.probes.push_back(probe);
  }
}

}  // namespace

void CheckToolkits(const Draft& draft, Where where, Checklist& list) {
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (!IsProbed(toolkit, where)) continue;
    if (toolkit.existing) CheckExisting(toolkit, list);
    if (where == Where::kLive && !toolkit.tree.folder().empty()) CheckFiles(draft, toolkit, list);
    CheckCompiler(toolkit, where, list);
    CheckLibraries(toolkit, where, list);
  }
}

}  // namespace gpuform::agent
