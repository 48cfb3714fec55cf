// What a playbook asks of a Python environment, and where its packages may come from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

// A requirement as pip takes it: a name with versions, the URL or path of a wheel or a source, or a
// git repository.
struct PythonRequirement {
  bool is_local() const { return location.starts_with('/'); }
  bool is_git() const { return location.starts_with("git+"); }
  // The last part of the location. For a repository, its revision and subdirectory follow.
  std::string FileName() const;
  // The requirement as a PEP 508 line, with `place` in place of its location.
  std::string Line(const std::string& place) const;

  // The normalised project name. Empty for a source package whose name only its build can tell.
  std::string name;
  // Such as "[all]", with the brackets.
  std::string extras;
  std::string specifier;
  std::string marker;
  // A URL, or an absolute path on the controller.
  std::string location;
  // SHA-256 hashes. If there are any, the file must have one of them.
  Strings hashes;
  // For a repository: the branch, tag or commit, and the package's folder. Either may be empty.
  std::string revision;
  std::string subdirectory;
};

// Parses one requirement. A relative path starts at `folder`. No error shows a URL's credentials.
StatusOr<PythonRequirement> ParseRequirement(std::string_view line, const std::string& folder);

// Returns a URL as it is, and a path or a file: URL as an absolute path, starting at `folder`.
std::string ResolveLocation(const std::string& text, const std::string& folder);

// Where an environment's packages come from. Each location is a URL or an absolute path.
struct PackageLocations {
  friend auto operator<=>(const PackageLocations&, const PackageLocations&) = default;

  // The main index. Empty for the one that pip is configured with.
  std::string index;
  bool no_index = false;
  Strings extra_indexes;
  Strings find_links;
  // Maps a project to the only index that it may come from.
  std::map<std::string, std::string> index_by_project;
};

inline constexpr char kOldestGlibc[] = "2.34";

// What the controller needs to lock and fetch one environment.
struct PythonSpec {
  std::string name;
  std::string version;
  std::string cuda;
  std::string glibc = kOldestGlibc;
  std::vector<PythonRequirement> packages;
  std::vector<PythonRequirement> no_deps;
  std::vector<PythonRequirement> overrides;
  std::vector<PythonRequirement> constraints;
  PackageLocations places;
  // The absolute path of each pylock.toml, uv.lock and pyproject.toml, and the extras to take.
  Strings projects;
  Strings extras;
  // RFC 3339, in UTC. Empty for no limit.
  std::string exclude_newer;
  // The absolute paths of the requirements files that it was read from.
  Strings requirement_files;
  // "file:line:column", for errors that only the resolver can find.
  std::string where;
};

// Adds what a pip requirements file says to `spec`. Returns its problems, each with file and line.
// A project's file is only noted, since it takes uv or a platform to read it.
Strings ReadRequirementsFile(const std::string& path, PythonSpec& spec);

}  // namespace gpuform::controller
