// Finds the file that glibc's loader would pick for a name, without running anything. It keeps the
// files that it has opened, so use it from one thread.
#pragma once

#include <map>
#include <memory>

#include "agent/inspect/loader_config.h"
#include "common/elf.h"

namespace gpuform::agent {

// One file, however many paths lead to it.
struct Binary {
  const std::vector<ElfSymbol>& imports() const;

  ElfFile elf;
  // With no links in it.
  std::string real;
  mutable std::optional<std::vector<ElfSymbol>> known_imports;
};

// How a file came to be loaded.
enum class Route { kByPath, kPreload, kRpath, kLibraryPath, kRunpath, kCache, kSystem, kStandIn };

struct LoadedFile {
  const Binary* binary = nullptr;
  // As the loader opened it.
  std::string path;
  Route route = Route::kByPath;
  // For kRpath and kRunpath, the file that has the tag; for kLibraryPath, the folder.
  std::string via;
  // The names by which it was asked for.
  Strings names;
  // Indices in its process: the file whose RPATH it inherits, or -1; and what it needs.
  int parent = -1;
  std::vector<int> needs;
};

class LoaderModel {
 public:
  struct Settings {
    std::string library_path;
    std::string preload;
    std::string working_directory = "/";
    std::string cache = "/etc/ld.so.cache";
    std::string preload_file = "/etc/ld.so.preload";
  };

  explicit LoaderModel(Settings settings);

  // NotFound where the loader would go on to the next folder, as it does past a file for another
  // processor. DataLoss for a file at which it stops with an error.
  StatusOr<const Binary*> Read(const std::string& path);

  // Every file that could serve `name` for `files[asker]`, in search order. The loader takes the
  // first; one with no binary is damaged. `files[0]` is the program.
  std::vector<LoadedFile> Search(const std::string& name, const std::vector<LoadedFile>& files,
                                 int asker, bool first_only);

  // From LD_PRELOAD and /etc/ld.so.preload.
  Strings Preloads() const;
  // The folders of LD_LIBRARY_PATH.
  const Strings& library_path() const { return library_path_; }
  const LoaderCache& cache() const { return cache_; }
  // Set if the cache could not be read. The loader then does without it.
  const Status& cache_error() const { return cache_error_; }
  // Files that are there, but that this user may not read.
  const Strings& denied() const { return denied_; }
  // Such as "2.36". Empty if there is no libc.
  const std::string& glibc() const { return glibc_; }

 private:
  std::string Expand(std::string text, const std::string& origin) const;
  Strings Folders(const std::string& list, std::string_view separators,
                  const std::string& origin) const;
  const Strings& Variants(const std::string& folder);

  Settings settings_;
  std::string lib_token_;
  Strings system_folders_;
  Strings library_path_;
  // Subfolders for this processor, best first, ending with "".
  Strings subfolders_ = {""};
  LoaderCache cache_;
  Status cache_error_;
  std::string glibc_;
  Strings denied_;
  std::map<std::string, Strings> variants_;
  std::map<std::string, StatusOr<const Binary*>> by_path_;
  std::map<std::pair<uint64_t, uint64_t>, std::unique_ptr<Binary>> by_inode_;
};

}  // namespace gpuform::agent
