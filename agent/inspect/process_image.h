// Simulates what glibc's loader would map and bind in one process. The real loader stops at the
// first fault; this goes on, so that all faults can be reported at once.
#pragma once

#include <functional>

#include "agent/inspect/loader_model.h"

namespace gpuform::agent {

// One reason for which the real loader would fail.
struct LoadFault {
  // A library is missing or damaged, or lacks a symbol version; or no library defines a symbol.
  enum class Kind { kNotFound, kDamaged, kVersion, kSymbol };

  Kind kind = Kind::kNotFound;
  // The index in the process of the file that needs it.
  int requester = 0;
  // For kVersion, the index of the library that lacks the version.
  int provider = -1;
  // The library's name; for kDamaged, its path.
  std::string library;
  // For kSymbol, the symbol. For kVersion, only its version is set.
  ElfSymbol symbol;
  // The requester loads without it, and opens it only when it is first called.
  bool is_late = false;
};

// The result of starting a program, or of one dlopen.
struct Load {
  // Indices of the file and all that it needs, breadth first. Empty if it was not found.
  std::vector<int> closure;
  std::vector<LoadFault> faults;
  // Some library was not found and has no substitute, so missing symbols may only be its own.
  bool has_missing_library = false;
};

// Copy an image to try a dlopen without keeping it. Copies share the model, so use them from one
// thread.
class ProcessImage {
 public:
  // Given a library that is not found, returns the path of a copy to continue with, or "". The
  // fault is still reported, but the faults behind it are found too.
  using FindSubstitute = std::function<std::string(const std::string&)>;

  // `model` must outlive it.
  explicit ProcessImage(LoaderModel& model, FindSubstitute find_substitute = nullptr)
      : model_(&model), find_substitute_(std::move(find_substitute)) {}

  // Discards what was loaded, and starts `program`. An empty path stands for a program that needs
  // only `libraries`.
  Load Start(const std::string& program, const Strings& libraries = {});
  // Makes Start resolve every function at once, like LD_BIND_NOW, and not at its first call.
  void BindEagerly() { eager_ = true; }
  // dlopen with RTLD_NOW, called by the file at index `caller`.
  Load Open(const std::string& name, bool global = false, int caller = 0);

  const std::vector<LoadedFile>& files() const { return files_; }
  // The files whose symbols a file of `load` sees.
  std::vector<int> Scope(const Load& load) const;
  // The index of the loaded file with that path, name or soname, or -1.
  int Find(std::string_view name) const;

 private:
  // Returns the index of the file for `name`, loading it if needed; or adds a fault and returns -1.
  int Map(const std::string& name, int requester, bool inherits_rpath, Load& load);
  // Extends the closure with all dependencies. Files below `first_new` were loaded earlier.
  void MapNeeds(size_t first_new, Load& load);
  // Adds a fault for each version and symbol that the newly loaded files cannot resolve.
  void Bind(size_t first_new, bool lazily, Load& load) const;

  LoaderModel* model_;
  FindSubstitute find_substitute_;
  bool eager_ = false;
  std::vector<LoadedFile> files_;
  // The global scope: the program, its libraries, and whatever was opened with RTLD_GLOBAL.
  std::vector<int> global_;
  // The files that need a library which was not found.
  std::vector<int> incomplete_;
};

}  // namespace gpuform::agent
