// inotify on a list of targets, and on the folders that lead to them, so that one which is
// missing, moved or replaced is noticed too. Use it from one thread.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "common/file.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

class FolderWatch {
 public:
  struct Hit {
    const watch::Target& target;
    // Something of the target itself came, went or was written; not just its times, its mode or a
    // folder above it.
    bool is_write = false;
  };

  explicit FolderWatch(uint32_t max_watches) : max_watches_(max_watches) {}

  // Replaces the targets. True if that added a watch, before which a write may have been missed.
  bool Arm(std::vector<watch::Target> targets);
  // To poll. Negative if the kernel gave none.
  int fd() const { return inotify_.get(); }
  // Passes on the events that are waiting, in order. False if the kernel has dropped some.
  bool Read(const std::function<void(const Hit&)>& on_hit);
  // Why some folders are not watched. Empty if all are.
  const std::string& trouble() const { return trouble_; }

 private:
  struct Interest {
    bool operator==(const Interest&) const = default;

    // Its index.
    size_t target = 0;
    // The folder's path; or for one above the target, the next name on the way.
    std::string text;
    bool is_above = false;
  };

  bool Add(const std::string& folder, uint32_t mask, const Interest& interest);
  void AddFolder(size_t target, const std::string& folder);
  void Dispatch(int watch, uint32_t mask, const std::string& name,
                const std::function<void(const Hit&)>& on_hit);

  const uint32_t max_watches_;
  Fd inotify_;
  std::vector<watch::Target> targets_;
  // By watch descriptor.
  std::map<int, std::vector<Interest>> interests_;
  std::string trouble_;
};

}  // namespace gpuform::agent
