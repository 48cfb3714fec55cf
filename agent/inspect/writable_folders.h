// The folders of an environment in which its services may write. The environment lists them itself,
// in a file that is recorded like any other, so that each reader of its files can leave them out.
#pragma once

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// Makes `folders`, which are relative to the environment at `root`, and lists them there.
Status MakeWritableFolders(const std::string& root, const Strings& folders);
// Hands the listed folders, with all that they hold, to `users`. The first one owns them.
Status GrantWritableFolders(const std::string& root, const std::vector<uint32_t>& users);

class WritableFolders {
 public:
  // Has none for an environment that gpuform did not build.
  explicit WritableFolders(std::string root);

  // Whether `path`, which is relative to the environment, is such a folder or is in one.
  bool Holds(const std::string& path) const;
  // The same for a path that is relative to the folder of packages `site`.
  bool Holds(const std::string& site, const std::string& path) const;
  // Those that are there, relative to the environment.
  const Strings& folders() const { return folders_; }

 private:
  std::string root_;
  Strings folders_;
};

}  // namespace gpuform::agent
