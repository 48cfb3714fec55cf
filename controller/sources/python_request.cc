#include "controller/sources/python_request.h"

#include <set>

#include "common/sha256.h"
#include "common/url.h"
#include "controller/sources/source_build.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Finds a locked file by its name: among the requirements that are URLs or paths, else in the
// indexes.
StatusOr<Wheel> LocateFile(const std::string& project, const std::string& file,
                           const PythonSpec& spec, WheelFinder& finder) {
  for (const auto* list : {&spec.overrides, &spec.no_deps, &spec.packages, &spec.constraints}) {
    for (const PythonRequirement& one : *list) {
      if (!one.location.empty() && one.FileName() == file) return WheelFinder::Direct(one);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<Wheel> files,
                   finder.Find(project, [&](const Wheel& wheel) { return wheel.file == file; }));
  if (!files.empty()) return files.front();
  return Refused("no index and no `find_links` of '{}' has {}", spec.name, file)
      .Id(FindingId::kArtifactDownload)
      .Fix("Use an index that has it, or run `gpuform lock --upgrade`.");
}

// Whether the file that a local wheel came from, or was built from, still has its locked hash.
bool IsUnchanged(const lock::Wheel& wheel, const PackageLocations& places, const Cache& cache) {
  const bool built = !wheel.source().empty();
  const std::string& file = built ? wheel.source() : wheel.file();
  Strings folders = places.find_links;
  folders.push_back(places.index);
  if (places.index_by_project.contains(wheel.name()))
    folders = {places.index_by_project.at(wheel.name())};
  Strings paths;
  for (const std::string& folder : folders) {
    if (!folder.starts_with('/')) continue;
    paths.push_back(Format("{}/{}/{}", folder, wheel.name(), file));
    paths.push_back(Format("{}/{}", folder, file));
  }
  const auto path = std::ranges::find_if(paths, Exists);
  // A file that is gone can still come from the cache, or from an index that replaced the folder.
  if (path == paths.end()) return paths.empty() || Exists(cache.Path(wheel.sha256()));
  return cache.HashOfLocal(*path).value_or("") == (built ? wheel.source_sha256() : wheel.sha256());
}

}  // namespace

StatusOr<lock::PythonRequest> PythonRequestOf(const PythonSpec& spec, const Cache& cache) {
  lock::PythonRequest request;
  request.set_name(spec.name);
  request.set_version(spec.version);
  request.set_cuda(spec.cuda);
  request.set_glibc(spec.glibc);
  std::set<std::string> places;
  for (const auto& [project, index] : spec.places.index_by_project)
    places.insert(project + " " + UrlWithoutSecrets(index));
  for (const auto& [list, field] : {std::pair(&spec.packages, request.mutable_packages()),
                                    {&spec.no_deps, request.mutable_no_deps()},
                                    {&spec.overrides, request.mutable_overrides()},
                                    {&spec.constraints, request.mutable_constraints()}}) {
    std::set<std::string> lines;
    for (const PythonRequirement& one : *list) {
      std::string line = one.Line(one.location.empty() ? "" : one.FileName());
      if (one.is_local()) {
        ASSIGN_OR_RETURN(const std::string sha256, cache.HashOfLocal(one.location));
        line += " sha256:" + sha256;
      } else if (!one.location.empty()) {
        places.insert(UrlWithoutSecrets(one.location));
      }
      if (!one.hashes.empty()) line += " hashes:" + Sha256Of(Join(one.hashes)).substr(0, 16);
      lines.insert(Printable(line));
    }
    field->Assign(lines.begin(), lines.end());
  }
  if (!places.empty()) request.set_places(Sha256Of(Join(places, "\n")).substr(0, 16));
  return request;
}

const lock::PythonPlatform* FindPlatform(const lock::Python* entry, const std::string& name) {
  if (entry == nullptr) return nullptr;
  for (const lock::PythonPlatform& platform : entry->platforms()) {
    if (platform.name() == name) return &platform;
  }
  return nullptr;
}

lock::Wheel ControllerInstaller(const lock::Python* entry) {
  const lock::PythonPlatform* own = FindPlatform(entry, ControllerPlatform());
  return own == nullptr ? lock::Wheel() : own->installer();
}

bool LocalWheelsUnchanged(const lock::Python& entry, const PythonSpec& spec, const Cache& cache) {
  for (const lock::PythonPlatform& platform : entry.platforms()) {
    for (const lock::Wheel& wheel : platform.wheels()) {
      if (wheel.local() && !IsUnchanged(wheel, spec.places, cache)) return false;
    }
  }
  return true;
}

StatusOr<uint64_t> FetchLocked(const lock::Wheel& pin, const PythonSpec& spec,
                               const lock::Wheel& uv, WheelFinder& finder, const Cache& cache) {
  return cache.Fetch(pin.sha256(), pin.file(), [&]() -> StatusOr<Address> {
    const bool built = !pin.source().empty();
    ASSIGN_OR_RETURN(Wheel file,
                     LocateFile(pin.name(), built ? pin.source() : pin.file(), spec, finder));
    if (!built) return file.address;
    file.sha256 = pin.source_sha256();
    ASSIGN_OR_RETURN(const auto builder, Uv::Prepare(uv, finder, cache));
    ASSIGN_OR_RETURN(const Wheel wheel, BuildWheel(file, spec.version, *builder, cache));
    if (wheel.sha256 == pin.sha256()) return wheel.address;
    return Refused("{} was built from {} for the lock, and a new build gives other bytes",
                   pin.file(), pin.source())
        .Id(FindingId::kArtifactHash)
        .Fix(
            "Apply from the controller that locked it, or run `gpuform lock --upgrade`. To share "
            "one build, put its wheel under `find_links`.");
  });
}

}  // namespace gpuform::controller
