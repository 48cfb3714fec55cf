#include "controller/sources/wheel_finder.h"

#include "common/url.h"
#include "controller/sources/pip_config.h"

namespace gpuform::controller {
namespace {

Address AsIndex(const std::string& location) {
  return WheelFinder::At(UrlBelow(ToUrl(location), ""));
}

}  // namespace

Address WheelFinder::At(const std::string& location) {
  Address address = ConfiguredIndexes(location).value_or(std::vector<Address>(1)).front();
  address.url = ToUrl(location);
  return address;
}

Wheel WheelFinder::Direct(const PythonRequirement& requirement) {
  Wheel wheel = {.file = requirement.FileName(), .address = At(requirement.location)};
  ReadFileName(wheel);
  if (requirement.hashes.size() == 1) wheel.sha256 = requirement.hashes[0];
  return wheel;
}

StatusOr<std::vector<Address>> WheelFinder::Indexes() {
  const std::lock_guard lock(mutex_);
  if (indexes_.empty() && !places_.no_index) {
    ASSIGN_OR_RETURN(indexes_, ConfiguredIndexes(places_.index));
    for (const std::string& extra : places_.extra_indexes) indexes_.push_back(AsIndex(extra));
  }
  return indexes_;
}

Status WheelFinder::AddFrom(const Address& place, bool flat, const std::string& project,
                            const Filter& wanted, std::vector<Wheel>& found) {
  const std::pair key(place.url, project);
  std::unique_lock lock(mutex_);
  if (!pages_.contains(key)) {
    lock.unlock();
    ASSIGN_OR_RETURN(std::vector<Wheel> files, ListFiles(place, project, flat));
    lock.lock();
    pages_.emplace(key, std::move(files));
  }
  std::ranges::copy_if(pages_[key], std::back_inserter(found), wanted);
  return OkStatus();
}

StatusOr<std::vector<Wheel>> WheelFinder::Find(const std::string& project, const Filter& wanted,
                                               bool everywhere) {
  std::vector<Wheel> found;
  if (const auto own = places_.index_by_project.find(project);
      own != places_.index_by_project.end()) {
    RETURN_IF_ERROR(AddFrom(AsIndex(own->second), false, project, wanted, found));
    return found;
  }
  for (const std::string& place : places_.find_links) {
    RETURN_IF_ERROR(AddFrom(At(place), true, project, wanted, found));
    if (!found.empty() && !everywhere) return found;
  }
  ASSIGN_OR_RETURN(const std::vector<Address> indexes, Indexes());
  for (const Address& index : indexes) {
    const Status listed = AddFrom(index, false, project, wanted, found);
    // An index in an object store answers 403 for a project that it lacks.
    if (!absl::IsPermissionDenied(listed) || &index == indexes.data()) RETURN_IF_ERROR(listed);
    if (!found.empty() && !everywhere) break;
  }
  return found;
}

}  // namespace gpuform::controller
