// A Python environment, read from its files: venv, uv, conda or the system's. Nothing is run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/python_requirement.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// An installed package, as its .dist-info, its .egg-info or conda's record describes it.
struct Distribution {
  // A line of its RECORD.
  struct File {
    // Relative to `site`.
    std::string path;
    // As RECORD has it: "sha256=" and base64. May be empty.
    std::string hash;
    std::optional<uint64_t> size;
  };

  std::string Label() const { return name + " " + version; }
  // The first counts a requirement under an extra too.
  bool Requires(const std::string& other) const;
  bool AlwaysRequires(const std::string& other) const;
  // Whether it is one of NVIDIA's wheels that hold libraries and no real Python code.
  bool IsLibraryOnlyWheel() const;
  // Whether it is such a wheel with one of CUDA's libraries, as opposed to tools or headers.
  bool IsCudaLibraryWheel() const;

  // As ProjectName gives it.
  std::string name;
  // With its wheel's label, such as +cu130, even where the metadata lacks that.
  std::string version;
  // The site-packages folder that it is in.
  std::string site;
  // Its .dist-info.
  std::string folder;
  std::vector<Requirement> requirements;
  std::vector<File> files;
  // Whether RECORD can be trusted. conda and the distributions change files after it was written.
  bool has_accurate_record = false;
  // For an editable install, as DirectUrl::checkout.
  std::string checkout;
  // It is one of conda's records. `site` is then the environment's prefix, and `folder` the record.
  bool is_conda = false;
  // Set only where it differs from `version`.
  std::string version_in_metadata;
};

// Where an environment is, without its contents.
struct PythonLocation {
  std::string prefix;
  // "venv", "uv", "conda" or "system".
  std::string kind;
  // X.Y.
  std::string version;
  // May be empty, or a dangling link.
  std::string interpreter;
  // Folders of packages, in the order of sys.path.
  Strings sites;
};

// `path` is an interpreter, an environment's folder or its site-packages; anything else is
// InvalidArgument. `home` adds the user's site, and `python_path` is the value of PYTHONPATH.
StatusOr<PythonLocation> LocatePython(const std::string& path, const std::string& home = "",
                                      const std::string& python_path = "");
// The site-packages folder that `file` is in, or "".
std::string SitePackagesOf(const std::string& file);
// Whether the environment has a well-known GPU package. Cheap: it only tests for folders.
bool HasGpuPackages(const PythonLocation& location);

// An environment's packages and libraries.
struct PythonEnvironment {
  // Never fails: what it cannot read is listed in `unreadable`.
  static PythonEnvironment Read(const PythonLocation& location);

  // The distribution with that name, and the one that installed the library at `path`. Null if
  // none.
  const Distribution* Find(const std::string& name) const;
  const Distribution* OwnerOf(const std::string& path) const;
  // The same for any file. It searches every package's list, so it is slower.
  const Distribution* OwnerOfFile(const std::string& path) const;
  // The distribution that has a module such as "triton.ops", or the nearest package above it. Null
  // if none.
  const Distribution* OwnerOfModule(const std::string& module) const;
  // Whether another distribution requires it, other than under an extra.
  bool IsDependency(const Distribution& package) const;
  // The first folder of that name on sys.path, or "".
  std::string PackageFolder(const std::string& name) const;

  PythonLocation location;
  std::vector<Distribution> distributions;
  // In a conda environment. Those that hold Python code are among `distributions` too.
  std::vector<Distribution> conda_packages;
  // Every file that is named like a shared library, with its owner's index or -1.
  std::map<std::string, int> libraries;
  // The reason for each path that could not be read.
  std::map<std::string, std::string> unreadable;
};

// A value that torch/version.py assigns, such as "cuda". Empty for None.
std::string TorchVersionField(const std::string& torch_folder, const std::string& name);

}  // namespace gpuform::agent
