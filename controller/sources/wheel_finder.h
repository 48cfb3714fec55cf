// Looks for a project's files in the places that a playbook or a command line names. It fetches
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

  // It does no I/O yet.
  explicit WheelFinder(PackagePlaces places) : places_(std::move(places)) {}

  const PackagePlaces& places() const { return places_; }
  // A URL or path, with pip's proxy and authority.
  static Address At(const std::string& location);
  // The file that a direct requirement names.
  static Wheel Direct(const PythonRequirement& requirement);
  // Those that serve any project, the main one first.
  StatusOr<std::vector<Address>> Indexes();

  // What `wanted` takes, from the first place that has any: the project's own index if it has one,
  // else `find_links` and then the indexes. With `everywhere`, from them all in that order.
  StatusOr<std::vector<Wheel>> Find(const std::string& project, const Filter& wanted,
                                    bool everywhere = false);

 private:
  Status AddFrom(const Address& place, bool flat, const std::string& project, const Filter& wanted,
                 std::vector<Wheel>& found);

  const PackagePlaces places_;
  std::mutex mutex_;
  std::vector<Address> indexes_;
  // By place and project.
  std::map<std::pair<std::string, std::string>, std::vector<Wheel>> pages_;
};

}  // namespace gpuform::controller
