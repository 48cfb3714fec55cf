#include "controller/sources/python_request.h"

#include <set>

#include "common/sha256.h"
#include "common/url.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Whether the file that a local wheel came from, or was built from, still has its locked hash.
bool IsUnchanged(const lock::Wheel& wheel, const PythonSpec& spec, const Cache& cache) {
  if (wheel.source().starts_with("./")) {
    return Any(SourcesInProjects(wheel, spec), [&](const std::string& path) {
      return cache.HashOfLocal(path).value_or("") == wheel.source_sha256();
    });
  }
  const PackageLocations& places = spec.places;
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
  request.set_exclude_newer(spec.exclude_newer);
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
  for (const std::string& project : spec.projects) {
    ASSIGN_OR_RETURN(const std::string sha256, cache.HashOfLocal(project));
    request.add_packages(
        Printable(Format("{}[{}] sha256:{}", BaseName(project), Join(spec.extras, ","), sha256)));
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
      if (wheel.local() && !IsUnchanged(wheel, spec, cache)) return false;
    }
  }
  return true;
}

Strings SourcesInProjects(const lock::Wheel& wheel, const PythonSpec& spec) {
  Strings paths;
  if (!wheel.source().starts_with("./")) return paths;
  for (const std::string& project : spec.projects) {
    const std::string folder = RealPath(Parent(project)).value_or(Parent(project));
    if (const std::string path = ResolveLocation(wheel.source(), folder); Exists(path))
      paths.push_back(path);
  }
  return paths;
}

Strings ProjectSources(const lock::Python& entry, const PythonSpec& spec) {
  Strings paths;
  for (const lock::PythonPlatform& platform : entry.platforms()) {
    for (const lock::Wheel& wheel : platform.wheels()) {
      for (const std::string& path : SourcesInProjects(wheel, spec)) AddOnce(paths, path);
    }
  }
  return paths;
}

}  // namespace gpuform::controller
