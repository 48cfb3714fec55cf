#include "controller/sources/origins.h"

#include "common/folder.h"
#include "controller/sources/driver_pins.h"
#include "controller/sources/locked_wheels.h"
#include "controller/sources/nvidia_compat.h"
#include "controller/sources/python_locker.h"
#include "controller/sources/python_request.h"

namespace gpuform::controller {
namespace {

std::vector<lock::Wheel> EveryWheelOf(const lock::PythonPlatform& locked) {
  std::vector<lock::Wheel> wheels(locked.wheels().begin(), locked.wheels().end());
  wheels.push_back(locked.installer());
  if (locked.has_pip()) wheels.push_back(locked.pip());
  return wheels;
}

void StoreLocations(const PythonSpec& spec, origins::Environment& stored) {
  for (const auto* list : {&spec.overrides, &spec.no_deps, &spec.packages, &spec.constraints}) {
    for (const PythonRequirement& one : *list) {
      if (one.location.empty()) continue;
      origins::Environment::Direct& direct = *stored.add_direct();
      direct.set_name(one.name);
      direct.set_location(one.location);
      direct.set_revision(one.revision);
      direct.set_subdirectory(one.subdirectory);
    }
  }
  const PackageLocations& places = spec.places;
  stored.set_index(places.index);
  stored.set_no_index(places.no_index);
  stored.mutable_extra_indexes()->Assign(places.extra_indexes.begin(), places.extra_indexes.end());
  stored.mutable_find_links()->Assign(places.find_links.begin(), places.find_links.end());
  for (const auto& [project, index] : places.index_by_project)
    (*stored.mutable_index_by_project())[project] = index;
  stored.mutable_projects()->Assign(spec.projects.begin(), spec.projects.end());
  stored.mutable_extras()->Assign(spec.extras.begin(), spec.extras.end());
}

// Has only what it takes to find a locked file again. The other machine's folders of wheels and
// projects are left out unless this one has them too, since an index may have the same files.
PythonSpec SpecFromOrigin(const origins::Environment& stored) {
  const lock::PythonRequest& request = stored.entry().request();
  PythonSpec spec = {.name = request.name(),
                     .version = request.version(),
                     .cuda = request.cuda(),
                     .glibc = request.glibc(),
                     .extras = {stored.extras().begin(), stored.extras().end()},
                     .exclude_newer = request.exclude_newer()};
  for (const origins::Environment::Direct& direct : stored.direct()) {
    spec.packages.push_back({.name = direct.name(),
                             .location = direct.location(),
                             .revision = direct.revision(),
                             .subdirectory = direct.subdirectory()});
  }
  PackageLocations& places = spec.places;
  places.index = stored.index();
  places.no_index = stored.no_index();
  places.extra_indexes = {stored.extra_indexes().begin(), stored.extra_indexes().end()};
  places.find_links = {stored.find_links().begin(), stored.find_links().end()};
  for (const auto& [project, index] : stored.index_by_project())
    places.index_by_project[project] = index;
  spec.projects = {stored.projects().begin(), stored.projects().end()};
  const auto is_missing = [](const std::string& at) { return at.starts_with('/') && !Exists(at); };
  std::erase_if(places.find_links, is_missing);
  std::erase_if(spec.projects, is_missing);
  return spec;
}

}  // namespace

template <typename Entry>
void OriginsBuilder::AddArchives(const Entry& entry, const std::string& platform,
                                 const std::string& source, const std::string& mirror) {
  for (const lock::Platform& locked : entry.platforms()) {
    if (locked.name() != platform) continue;
    for (const lock::Artifact& pin : locked.artifacts()) {
      if (!known_.insert(pin.sha256()).second) continue;
      origins::Archive& archive = (*origins_.mutable_archives())[pin.sha256()];
      *archive.mutable_pin() = pin;
      archive.set_source(source);
      archive.set_mirror(mirror);
    }
  }
}

void OriginsBuilder::AddEnvironment(const PythonSpec& spec, const std::string& platform) {
  const lock::Python* entry = FindLockEntry(lock_, spec, cache_).value_or(nullptr);
  const lock::PythonPlatform* locked = FindPlatform(entry, platform);
  if (locked == nullptr) return;
  const size_t known_before = known_.size();
  for (const lock::Wheel& wheel : EveryWheelOf(*locked)) known_.insert(wheel.sha256());
  if (locked->has_interpreter()) known_.insert(locked->interpreter().sha256());
  if (known_.size() == known_before) return;
  origins::Environment& stored = *origins_.add_environments();
  *stored.mutable_entry() = *entry;
  stored.set_platform(platform);
  StoreLocations(spec, stored);
}

void OriginsBuilder::Add(const StackSpec& spec, const std::string& platform) {
  for (int i = 0; i < spec.stack.toolkits_size(); ++i) {
    const ToolkitSpec& toolkit = spec.toolkits[i];
    // A request has one more entry for each release that some hosts had already.
    const std::string request = toolkit.request.SerializeAsString();
    for (const lock::Toolkit& entry : lock_.toolkits()) {
      if (entry.request().SerializeAsString() != request) continue;
      AddArchives(entry, platform, spec.stack.toolkits(i).source(), toolkit.mirror);
    }
  }
  if (spec.stack.driver().source() == v1::Driver::COMPAT) {
    if (const lock::Driver* entry = FindDriverPin(lock_, DriverRequestOf(spec.stack.driver())))
      AddArchives(*entry, platform, "", spec.driver.mirror);
  }
  for (const PythonSpec& environment : EnvironmentsToLock(spec))
    AddEnvironment(environment, platform);
}

OriginFetcher::OriginFetcher(const origins::Origins& origins, const Cache& cache)
    : sources_(cache) {
  for (const origins::Environment& environment : origins.environments())
    AddEnvironment(environment);
  for (const auto& [sha256, archive] : origins.archives()) {
    Source* const source =
        archive.source().empty() ? nullptr : &sources_.Get(archive.source(), archive.mirror());
    downloads_[sha256].fetch = [&cache, source, pin = archive.pin(), mirror = archive.mirror()] {
      return cache.Fetch(pin.sha256(), BaseName(pin.file()), [&] {
        return source == nullptr ? LocateCompat(mirror, pin) : source->Locate(pin);
      });
    };
  }
}

void OriginFetcher::AddEnvironment(const origins::Environment& environment) {
  const lock::PythonPlatform* locked = FindPlatform(&environment.entry(), environment.platform());
  if (locked == nullptr) return;
  const PythonSpec spec = SpecFromOrigin(environment);
  const auto files = std::make_shared<LockedWheels>(spec, environment.entry(), locked->name(),
                                                    sources_.Finder(spec.places), sources_.cache());
  const auto add = [&](const auto& pin) {
    downloads_[pin.sha256()].fetch = [files, pin] { return files->Fetch(pin); };
  };
  for (const lock::Wheel& wheel : EveryWheelOf(*locked)) add(wheel);
  if (locked->has_interpreter()) add(locked->interpreter());
}

Status OriginFetcher::Fetch(const std::string& sha256) {
  const auto found = downloads_.find(sha256);
  if (found == downloads_.end()) return NotFound("the rollout does not say where it came from");
  Download& download = found->second;
  std::call_once(download.once, [&] { download.result = download.fetch().status(); });
  return download.result;
}

}  // namespace gpuform::controller
