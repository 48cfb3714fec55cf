// Reads pylock.toml, the standard lock of a Python project (PEP 751). uv turns uv.lock and
// pyproject.toml into this form, but reads it only to install on the machine that it runs on.
#pragma once

#include "controller/playbook/python_spec.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {

// One package of a project. It has either `files` or a `source`.
struct ProjectPackage {
  std::string name;
  // May be empty if it has a `source`.
  std::string version;
  // The URL of the index that it was found on. May be empty.
  std::string index;
  // Its wheels for any platform, and its source archive.
  std::vector<Wheel> files;
  // A folder, an archive or a repository.
  std::optional<PythonRequirement> source;
  // For a repository: the commit that its revision stood for.
  std::string commit;
};

// Returns the packages that are for `target`, with `extras` and the lock's default groups. Relative
// paths start at `folder`. InvalidArgument if the text is malformed, or is a lock for other hosts.
// `is_for_target` says that it is known to be for these, whichever wheels it has.
StatusOr<std::vector<ProjectPackage>> ParsePylock(const std::string& text,
                                                  const std::string& folder,
                                                  const WheelTarget& target, const Strings& extras,
                                                  bool is_for_target = false);

// What uv's resolution of a pyproject.toml does not tell.
struct PyprojectSettings {
  // The project itself is installed, as by `uv sync`.
  bool is_package = false;
  // It names an index to use in place of the public one.
  bool has_default_index = false;
  // The URL of each of its indexes, by name.
  std::map<std::string, std::string> indexes;
  // The packages that it takes from one of those.
  Strings from_own_index;
  // The extras that it asks of each dependency.
  std::map<std::string, Strings> extras_of;
  // The versions of uv that may read it. Empty for any.
  std::string uv_specifier;
};
// InvalidArgument if the text is malformed, or the project is not for that Python X.Y.
StatusOr<PyprojectSettings> ParsePyproject(const std::string& text, const std::string& python);

}  // namespace gpuform::controller
