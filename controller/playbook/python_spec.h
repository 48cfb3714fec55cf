// What a playbook asks of a Python environment, and where its packages may come from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

// A line as pip takes it: a name with versions, or the URL or path of a wheel or of its source.
struct PythonRequirement {
  bool is_local() const { return location.starts_with('/'); }
  // The last part of the location.
  std::string FileName() const;
  // PEP 508, with `place` for the location.
  std::string Line(const std::string& place) const;

  // Normalised. Empty for a source that only its build can name.
  std::string name;
  // With the brackets.
  std::string extras;
  std::string specifier;
  std::string marker;
  // A URL, or an absolute path on the controller.
  std::string location;
  // SHA-256s, of which its file must have one.
  Strings hashes;
};

// A relative path starts at `folder`. No error shows a URL's credentials.
StatusOr<PythonRequirement> ParseRequirement(std::string_view line, const std::string& folder);

// A URL stays as it is, and a path becomes absolute.
std::string PlaceFrom(const std::string& text, const std::string& folder);

// Each is a URL or an absolute path.
struct PackagePlaces {
  friend auto operator<=>(const PackagePlaces&, const PackagePlaces&) = default;

  // Empty for the one that pip is configured with.
  std::string index;
  bool no_index = false;
  Strings extra_indexes;
  Strings find_links;
  // A project, and the only index that it comes from.
  std::map<std::string, std::string> own_indexes;
};

inline constexpr char kOldestGlibc[] = "2.34";

struct PythonSpec {
  std::string name;
  std::string version;
  std::string cuda;
  std::string glibc = kOldestGlibc;
  std::vector<PythonRequirement> packages;
  std::vector<PythonRequirement> no_deps;
  std::vector<PythonRequirement> overrides;
  std::vector<PythonRequirement> constraints;
  PackagePlaces places;
  // The absolute paths of the requirements files that it was read from.
  Strings requirement_files;
  // "file:line:column", for errors that only the resolver can find.
  std::string where;
};

// Adds what a pip requirements file says to `spec`. Returns its problems, each with file and line.
Strings ReadRequirementsFile(const std::string& path, PythonSpec& spec);

}  // namespace gpuform::controller
