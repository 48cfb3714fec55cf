// A Python environment, read from its files: venv, uv, conda or the system's. Nothing is run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

struct Distribution {
  struct File {
    // Relative to `site`.
    std::string path;
    // As RECORD has it: "sha256=" and base64. May be empty.
    std::string hash;
    std::optional<uint64_t> size;
  };
  struct Requirement {
    std::string name;
    // Set for "name==version".
    std::string pin;
    bool is_extra = false;
  };

  std::string Label() const { return name + " " + version; }
  bool Requires(const std::string& other) const;
  // NVIDIA's wheels of bare libraries.
  bool IsRuntime() const;

  // As ProjectName gives it.
  std::string name;
  std::string version;
  std::string site;
  // Its .dist-info.
  std::string folder;
  std::vector<Requirement> requirements;
  std::vector<File> files;
  // False where the installer's RECORD does not describe the files, as conda's does not.
  bool is_exact = false;
  // For an editable install.
  std::string checkout;
};

// Where an environment is, without its contents.
struct PythonLocation {
  std::string prefix;
  // "venv", "uv", "conda" or "system".
  std::string kind;
  // X.Y.
  std::string version;
  // May be empty, or lead nowhere.
  std::string interpreter;
  // Folders of packages, in the order of sys.path.
  Strings sites;
};

// `path` is an interpreter, an environment's folder or its site-packages.
StatusOr<PythonLocation> LocatePython(const std::string& path, const std::string& home = "",
                                      const std::string& python_path = "");
// The site-packages folder that `file` is in, or "".
std::string SiteOf(const std::string& file);
// Whether it has a package that is made for GPUs. It only lists folders.
bool HasGpuPackages(const PythonLocation& location);

struct PythonEnvironment {
  static PythonEnvironment Read(const PythonLocation& location);

  // Null where there is none.
  const Distribution* Find(const std::string& name) const;
  const Distribution* OwnerOf(const std::string& path) const;
  // The first folder of that name on sys.path, or "".
  std::string PackageFolder(const std::string& name) const;

  PythonLocation location;
  std::vector<Distribution> distributions;
  // Every file that is named like a shared library, with its owner's index or -1.
  std::map<std::string, int> libraries;
  // What could not be read: its path, and why.
  std::map<std::string, std::string> unreadable;
};

// A value that torch/version.py assigns, such as "cuda". Empty for None.
std::string TorchVersionField(const std::string& torch_folder, const std::string& name);

}  // namespace gpuform::agent
