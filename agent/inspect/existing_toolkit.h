// Reads a toolkit that gpuform did not install: one from apt, rpm or the runfile, a conda
// environment, or wheels. It works without a version.json.
//
// These layouts differ, so files are named by their flat path: the one that they would have in a
// toolkit with plain include/, lib/, bin/ and nvvm/ folders.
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

// Says whether gpuform made the link at a path. Such links do not count as part of the toolkit.
using IsManagedLink = std::function<bool(const std::string&)>;

// What was found in the toolkit's folder.
struct ExistingToolkit {
  // The absolute path in this toolkit of a flat path, such as include/cuda.h or lib/libcudart.so.
  std::string PathOf(const std::string& flat_path) const;

  // The toolkit's folder, with links resolved.
  std::string root;
  // "runfile", "conda" or "wheel". Only the package manager can tell that it is "apt" or "rpm".
  std::string layout;
  // X.Y and X.Y.Z. Each is empty if no file reveals it.
  std::string version;
  std::string release;
  // The versions of single components, by name, where a file reveals them.
  std::map<std::string, std::string> versions;
  // The folders of headers and libraries, relative to `root`, with links resolved.
  std::string include = "include";
  std::string lib = "lib64";
  // The components that are complete enough to use.
  Strings components;
  // Each add-on of which it has any file, with its X.Y.Z. That is empty if the add-on lacks its
  // main library or the header that states its version.
  std::map<std::string, std::string> add_ons;
  // Its headers, libraries and programs by their flat paths, grouped by component. A header that
  // is a link into another toolkit is left out.
  std::vector<stored::Tree::Part> parts;
  // Changes when any of those files does.
  std::string fingerprint;
};

// NotFound if `folder` is not a folder. A folder with no toolkit in it gives no components.
StatusOr<ExistingToolkit> ReadExistingToolkit(const std::string& folder, const IsManagedLink& ours);

// The folders in which toolkits are commonly installed by hand, by conda or by pip. They need not
// hold one. gpuform's own toolkits are left out.
Strings CandidateToolkitFolders(const Layout& layout);

}  // namespace gpuform::agent
