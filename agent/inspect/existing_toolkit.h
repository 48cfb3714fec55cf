// Reads a toolkit that something else installed: by apt, rpm or the runfile, or as a conda
// environment or wheels. It needs no version.json.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Whether gpuform made the link at a path. Such links are not the toolkit's own.
using IsOurs = std::function<bool(const std::string&)>;

struct ExistingToolkit {
  // Where a path of a flat toolkit, such as include/cuda.h or lib/libcudart.so, is in this one.
  std::string Place(const std::string& flat_path) const;

  // With no links in it.
  std::string root;
  // "runfile", "conda" or "wheel". Only the package manager can tell that it is "apt" or "rpm".
  std::string layout;
  // X.Y and X.Y.Z. Empty where it does not say.
  std::string version;
  std::string release;
  // Those components' own versions that could be read.
  std::map<std::string, std::string> versions;
  // The real folders, below the root.
  std::string include = "include";
  std::string lib = "lib64";
  // Those that are whole enough to use.
  Strings components;
  // Its headers, libraries and programs by their flat paths, grouped by component. A header that
  // is a link into another toolkit is left out.
  std::vector<stored::Tree::Part> parts;
  std::string fingerprint;
};

StatusOr<ExistingToolkit> ReadExistingToolkit(const std::string& folder, const IsOurs& ours);

// Folders outside /usr/local/cuda-X.Y that may hold a toolkit.
Strings UnusualToolkitFolders(const Layout& layout);

}  // namespace gpuform::agent
