#include "agent/inspect/cdi_specs.h"

#include <cerrno>

#include "agent/inspect/document.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The version of the driver that the file `path` belongs to, or "". Other libraries in a spec, such
// as libnvidia-egl-gbm.so.1.1.2, have versions of their own.
std::string DriverOfLibrary(const std::string& path) {
  const std::string name = BaseName(path);
  for (const std::string_view stem : {"libcuda.so.", "libnvidia-ml.so."}) {
    if (name.starts_with(stem) && Version::Of(name.substr(stem.size()))[0] >= 100)
      return name.substr(stem.size());
  }
  return "";
}

void NoteIfMissing(const std::string& path, google::protobuf::RepeatedPtrField<std::string>& list) {
  if (path.starts_with('/') && !RealPath(path) && errno != EACCES && !Contains(list, path))
    *list.Add() = path;
}

void ReadContainerEdits(const Document& edits, facts::CdiSpec& spec) {
  for (const Document& mount : ValueAt(edits, "mounts")) {
    const std::string path = TextAt(mount, "hostPath");
    NoteIfMissing(path, *spec.mutable_missing_files());
    if (spec.driver().empty()) spec.set_driver(DriverOfLibrary(path));
  }
  for (const Document& hook : ValueAt(edits, "hooks")) {
    NoteIfMissing(TextAt(hook, "path"), *spec.mutable_missing_files());
    if (Contains(TextsAt(hook, "args"), "enable-cuda-compat")) spec.set_enables_compat(true);
  }
  for (const Document& node : ValueAt(edits, "deviceNodes")) {
    // With its type and number, the engine makes a device file without looking at the host's.
    if (node.contains("type") && node.contains("major")) continue;
    NoteIfMissing(TextAt(node, node.contains("hostPath") ? "hostPath" : "path"),
                  *spec.mutable_missing_devices());
  }
}

// Unset for another vendor's.
std::optional<facts::CdiSpec> ReadCdiSpec(const std::string& path) {
  facts::CdiSpec spec;
  spec.set_path(path);
  const StatusOr<Document> document = ReadDocument(path);
  if (!document.ok() || TextAt(*document, "kind").empty()) {
    if (!StrContains(BaseName(path), "nvidia")) return std::nullopt;
    spec.set_damage(document.ok() ? "it has no `kind`" : MessageOf(document.status()));
    spec.set_is_unreadable(absl::IsPermissionDenied(document.status()));
    return spec;
  }
  const std::string kind = TextAt(*document, "kind");
  if (!IsNvidiaCdiDevice(kind + "=all")) return std::nullopt;
  const std::string version = TextAt(*document, "cdiVersion");
  spec.set_version(version.substr(version.starts_with('v') ? 1 : 0));
  ReadContainerEdits(ValueAt(*document, "containerEdits"), spec);
  for (const Document& device : ValueAt(*document, "devices")) {
    spec.add_devices(kind + "=" + TextAt(device, "name"));
    ReadContainerEdits(ValueAt(device, "containerEdits"), spec);
  }
  return spec;
}

// Podman ignores a spec whose version it does not know. Distributions build it with the CDI library
// that they have, so only the combinations that are known to fail are listed.
bool IsTooNewFor(const facts::CdiSpec& spec, const Version& podman) {
  return podman.size() > 0 && podman[0] < 5 && Version::Of(spec.version()) >= Version::Of("0.7");
}

}  // namespace

bool IsNvidiaCdiDevice(const std::string& device) {
  return GlobMatches("nvidia.com/*=*", device) || GlobMatches("[!/]*.nvidia.com/*=*", device);
}

CdiSpecs ReadCdiSpecs(const Strings& folders) {
  CdiSpecs specs;
  for (const std::string& folder : folders) {
    for (const std::string& name : ListFolder(folder).value_or(Strings())) {
      if (!name.ends_with(".yaml") && !name.ends_with(".json")) continue;
      if (auto spec = ReadCdiSpec(Format("{}/{}", folder, name))) specs.push_back(*spec);
    }
  }
  for (auto spec = specs.begin(); spec != specs.end(); ++spec) {
    const auto overrides = [&](const facts::CdiSpec& later) {
      return Parent(later.path()) != Parent(spec->path()) && !spec->devices().empty() &&
             std::ranges::all_of(spec->devices(),
                                 [&](auto& device) { return Contains(later.devices(), device); });
    };
    if (const auto later = std::find_if(spec + 1, specs.end(), overrides); later != specs.end())
      spec->set_overridden_by(later->path());
  }
  return specs;
}

facts::Container::CdiDevice ResolveCdiDevice(const std::string& name, const CdiSpecs& specs,
                                             const Version& podman) {
  facts::Container::CdiDevice device;
  device.set_name(name);
  if (podman.size() > 0 && podman < Version::Of("3.2")) {
    device.set_why_unresolved(Format("Podman {} knows no CDI.", podman.Text(3)));
    return device;
  }
  Strings reasons;
  Strings others;
  for (const facts::CdiSpec& spec : specs) {
    if (spec.has_damage()) reasons.push_back(Format("{}: {}.", spec.path(), spec.damage()));
    for (const std::string& other : spec.devices()) AddOnce(others, other);
    if (!Contains(spec.devices(), name)) continue;
    if (IsTooNewFor(spec, podman)) {
      reasons.push_back(Format("{} has cdiVersion {}, and Podman {} ignores such a spec.",
                               spec.path(), spec.version(), podman.Text(3)));
    } else if (device.has_spec() && Parent(device.spec().path()) == Parent(spec.path())) {
      device.set_why_unresolved(Format("Both {} and {} have it, so the engine takes neither.",
                                       device.spec().path(), spec.path()));
      device.clear_spec();
      return device;
    } else {
      *device.mutable_spec() = spec;
    }
  }
  // A spec that this user may not read could be the one that counts.
  if (Any(specs, [](auto& spec) { return spec.is_unreadable(); })) {
    device.clear_spec();
    return device;
  }
  if (device.has_spec()) return device;
  if (reasons.empty() && others.empty()) reasons = {"The host has no CDI spec of NVIDIA's."};
  if (reasons.empty()) reasons = {Format("The host's specs have only {}.", JoinSome(others, 5))};
  device.set_why_unresolved(Join(reasons, " "));
  return device;
}

}  // namespace gpuform::agent
