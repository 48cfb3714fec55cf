// Looks for a project's files in the locations that a playbook or a command line names. It fetches
// each page once. Safe to call from many threads.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "controller/playbook/python_spec.h"
#include "controller/sources/simple_index.h"

namespace gpuform::controller {

class WheelFinder {
 public:
  using Filter = std::function<bool(const Wheel&)>;

  // Does no I/O.
  explicit WheelFinder(PackageLocations places) : places_(std::move(places)) {}

  const PackageLocations& places() const { return places_; }
  // The address of a URL or a path, with pip's proxy and certificate authority.
  static Address At(const std::string& location);
  // The file that a direct requirement names.
  static Wheel Direct(const PythonRequirement& requirement);
  // The indexes that serve any project, the main one first. Empty with `index: none`.
  StatusOr<std::vector<Address>> Indexes();

  // Returns the project's files that pass `wanted`, from the first location that has any: only the
  // project's own index if it has one, else `find_links` and then the indexes. With `everywhere`,
  // from all those locations, in that order.
  StatusOr<std::vector<Wheel>> Find(const std::string& project, const Filter& wanted,
                                    bool everywhere = false);

 private:
  Status AddFrom(const Address& place, bool flat, const std::string& project, const Filter& wanted,
                 std::vector<Wheel>& found);

  const PackageLocations places_;
  std::mutex mutex_;
  std::vector<Address> indexes_;
  // The listings fetched so far, by URL and project.
  std::map<std::pair<std::string, std::string>, std::vector<Wheel>> pages_;
};

}  // namespace gpuform::controller
