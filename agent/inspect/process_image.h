// What one process has loaded, as glibc's loader would have it. Copy it to try another dlopen.
//
// The real loader stops at the first fault. This one goes on, so that all come at once.
#pragma once

#include <functional>

#include "agent/inspect/loader_model.h"

namespace gpuform::agent {

struct LoadFault {
  enum class Kind { kNotFound, kDamaged, kVersion, kSymbol };

  Kind kind = Kind::kNotFound;
  // Indices in the process: who asked; and for kVersion, who lacks it.
  int asker = 0;
  int provider = -1;
  // The library's name; for kDamaged, its path.
  std::string library;
  // For kVersion only its version is set.
  ElfSymbol symbol;
};

struct Load {
  // Indices of the file and all that it needs, breadth first. Empty if it was not found.
  std::vector<int> closure;
  std::vector<LoadFault> faults;
  // Some library was not found and has no stand-in, so its symbols are missing too.
  bool has_gap = false;
};

class ProcessImage {
 public:
  // Given a name that is not found, returns a file to go on with in its place, or "".
  using StandIn = std::function<std::string(const std::string&)>;

  // `model` must outlive it.
  explicit ProcessImage(LoaderModel& model, StandIn stand_in = nullptr)
      : model_(&model), stand_in_(std::move(stand_in)) {}

  // Begins afresh. With no path, a program that needs only `libraries`.
  Load Start(const std::string& program, const Strings& libraries = {});
  // A program finds its functions only as it calls them. This makes Start look for all at once.
  void BindEagerly() { eager_ = true; }
  // dlopen with RTLD_NOW, called by the file at index `caller`.
  Load Open(const std::string& name, bool global = false, int caller = 0);

  const std::vector<LoadedFile>& files() const { return files_; }
  // The files whose symbols a file of `load` sees.
  std::vector<int> Scope(const Load& load) const;
  // -1 if no file answers to that name.
  int Find(std::string_view name) const;

 private:
  int Map(const std::string& name, int asker, bool inherits, Load& load);
  void MapNeeds(size_t first_new, Load& load);
  void Bind(size_t first_new, bool lazily, Load& load) const;

  LoaderModel* model_;
  StandIn stand_in_;
  bool eager_ = false;
  std::vector<LoadedFile> files_;
  std::vector<int> global_;
  // Files that need one that is not there.
  std::vector<int> incomplete_;
};

}  // namespace gpuform::agent
