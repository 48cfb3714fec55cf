#include "agent/resources/add_ons.h"

#include "agent/diagnose/compile_probes.h"
#include "common/components.h"

namespace gpuform::agent {
namespace {

// The libraries that cuDNN opens only once it is asked to compute. Later releases have more, which
// are loaded if they are there.
Strings RequiredCudnnParts(uint32_t major) {
  return Split(major < 9
                   ? "ops_infer ops_train cnn_infer cnn_train adv_infer adv_train"
                   : "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled",
               " ");
}

Probe AddOnLoadProbe(const ToolkitState& toolkit, const std::string& folder,
                     const std::string& name, const Version& version, const std::string& soname) {
  Probe probe = {CheckId::kToolkitLibrary,
                 Format("{}/{}", toolkit.Name(), soname),
                 {},
                 toolkit.Fingerprint(),
                 true};
  probe::Load& load = *probe.request.mutable_load();
  Strings others = toolkit.Closure(soname);
  std::erase(others, soname);
  for (const std::string& part : name == "cudnn" ? RequiredCudnnParts(version[0]) : Strings())
    AddOnce(others, Format("libcudnn_{}.so.{}", part, version[0]));
  for (const std::string& other : others) load.add_preload(folder + "/" + other);
  load.set_library(folder + "/" + soname);
  load.set_add_on(name);
  load.set_add_on_version(version.Text(3));
  load.set_cuda_major(Version::Of(toolkit.spec.version())[0]);
  return probe;
}

// The toolkit's own files of an add-on, as patterns for a shell.
std::string FilePatternsOf(const ExistingToolkit& found, const Component& add_on) {
  return Format("{}* and {}[._]*", found.PathOf("include/" + add_on.name),
                found.PathOf("lib/" + add_on.libraries.front()));
}

}  // namespace

std::string AddOnVersion(const ToolkitState& toolkit, const std::string& name) {
  for (const stored::Tree::Part& part : toolkit.tree.parts()) {
    if (part.artifact().component() == name) return Version::Of(part.artifact().version()).Text(3);
  }
  const auto own = toolkit.Existing().add_ons.find(name);
  return own == toolkit.Existing().add_ons.end() ? "" : own->second;
}

bool HasAddOn(const ToolkitState& toolkit, const std::string& entry) {
  const std::string version = AddOnVersion(toolkit, FindComponent(entry)->name);
  const Version asked = VersionAskedOf(entry);
  // Only an archive's name has cuDNN's fourth field.
  const Version known = Version::Of(asked.Text(std::min<size_t>(asked.size(), 3)));
  return !version.empty() && Version::Of(version).StartsWith(known);
}

Status CheckOwnAddOns(const ToolkitState& toolkit) {
  const ExistingToolkit& found = toolkit.Existing();
  for (const std::string& entry : toolkit.spec.components()) {
    const Component* add_on = FindComponent(entry);
    if (add_on == nullptr || !found.add_ons.contains(add_on->name) || HasAddOn(toolkit, entry))
      continue;
    const std::string& version = found.add_ons.at(add_on->name);
    const std::string move =
        Format("{} out of the toolkit, and apply again{}", FilePatternsOf(found, *add_on),
               toolkit.spec.source() == "existing" ? " with a source that installs" : "");
    if (version.empty()) {
      return Refused(
                 "{} has a part of {} that gpuform did not install, and two copies cannot be mixed",
                 found.root, add_on->name)
          .Id(FindingId::kToolkitMismatch)
          .Fix("Complete it by hand. Or move {}.", move);
    }
    return Refused("{} has {} {}, which gpuform did not install, and the playbook asks for {}",
                   found.root, add_on->name, version, entry)
        .Id(FindingId::kToolkitMismatch)
        .Fix("To keep it, write {}=={}. To replace it, move {}.", add_on->name, version, move);
  }
  return OkStatus();
}

void CheckAddOns(const ToolkitState& toolkit, VerifyPhase phase, Checklist& list) {
  const std::string& root = RootOf(toolkit, phase);
  for (const std::string& entry : toolkit.spec.components()) {
    if (!IsAddOn(entry)) continue;
    const Component& add_on = *FindComponent(entry);
    const std::string version = AddOnVersion(toolkit, add_on.name);
    // toolkit.components or toolkit.files reports one that is gone.
    if (version.empty()) continue;
    const std::string stem = add_on.libraries.front() + ".so";
    const std::string soname = Format("{}.{}", stem, Version::Of(version)[0]);
    list.probes.push_back(AddOnLoadProbe(toolkit, root + "/" + toolkit.lib, add_on.name,
                                         Version::Of(version), soname));
    Probe probe = {CheckId::kToolkitCompile,
                   Format("{}/{}", toolkit.Name(), add_on.name),
                   {},
                   toolkit.Fingerprint()};
    // A copy that someone else installed need not have the unversioned name.
    const bool is_own = toolkit.Existing().add_ons.contains(add_on.name);
    *probe.request.mutable_compile() = AddOnCompileRequest(
        root, toolkit.include, toolkit.lib, is_own ? soname : stem, add_on.name, version);
    list.probes.push_back(probe);
  }
}

}  // namespace gpuform::agent
