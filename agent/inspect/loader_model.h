// Finds the file that glibc's loader would pick for a name, without running anything. It keeps the
// files that it has opened, so use it from one thread.
#pragma once

#include <map>
#include <memory>

#include "agent/inspect/loader_config.h"
#include "common/elf.h"

namespace gpuform::agent {

// One ELF file, however many paths lead to it.
struct Binary {
  // elf.Imports(), computed on first use.
  const std::vector<ElfSymbol>& imports() const;

  ElfFile elf;
  // Its path with links resolved.
  std::string real;
  mutable std::optional<std::vector<ElfSymbol>> known_imports;
};

// The step of the loader's search that found a file. kSubstitute is not the loader's: see
// ProcessImage.
enum class Route {
  kByPath,
  kPreload,
  kRpath,
  kLibraryPath,
  kRunpath,
  kCache,
  kSystem,
  kSubstitute
};

// A file in one process.
struct LoadedFile {
  const Binary* binary = nullptr;
  // The path by which the loader opened it.
  std::string path;
  Route route = Route::kByPath;
  // For kRpath and kRunpath, the file that has the tag; for kLibraryPath, the folder.
  std::string via;
  // The names by which it was requested.
  Strings names;
  // The index in its process of the file whose RPATH it inherits, or -1.
  int parent = -1;
  // The indices of the files that its DT_NEEDED entries resolved to.
  std::vector<int> needs;
};

class LoaderModel {
 public:
  // The loader's inputs. The first two are the values of LD_LIBRARY_PATH and LD_PRELOAD.
  struct Settings {
    std::string library_path;
    std::string preload;
    std::string working_directory = "/";
    std::string cache = "/etc/ld.so.cache";
    std::string preload_file = "/etc/ld.so.preload";
  };

  explicit LoaderModel(Settings settings);

  // Opens a file, once. NotFound where the loader would go on to the next folder: the file is
  // missing, unreadable or for another processor. DataLoss where the loader would stop with an
  // error.
  StatusOr<const Binary*> Read(const std::string& path);
  // Whether Read has passed over `path` because it is for another processor.
  bool IsForOtherProcessor(const std::string& path) const { return Contains(foreign_, path); }

  // Returns every file that could serve `name` for `files[requester]`, in search order, or with
  // `first_only` just the one that the loader takes. A result with no binary is a damaged file.
  // `files[0]` is the program.
  std::vector<LoadedFile> Search(const std::string& name, const std::vector<LoadedFile>& files,
                                 int requester, bool first_only);

  // The entries of LD_PRELOAD, then those of /etc/ld.so.preload.
  Strings Preloads() const;
  // The folders of LD_LIBRARY_PATH.
  const Strings& library_path() const { return library_path_; }
  const LoaderCache& cache() const { return cache_; }
  // Set if the cache could not be read. The loader then does without it.
  const Status& cache_error() const { return cache_error_; }
  // The files and folders that searches so far were not permitted to read.
  const Strings& denied() const { return denied_; }
  // Such as "2.36". Empty if there is no libc.
  const std::string& glibc() const { return glibc_; }

 private:
  class Searcher;

  StatusOr<const Binary*> ReadUncached(const std::string& path);
  // Replaces $ORIGIN, $LIB and $PLATFORM, and makes the result absolute.
  std::string ExpandTokens(std::string text, const std::string& origin) const;
  Strings SplitSearchPath(const std::string& list, std::string_view separators,
                          const std::string& origin) const;
  // Those of `folder` and its subfolders for this processor that exist, in search order.
  const Strings& ExistingSubfolders(const std::string& folder);

  Settings settings_;
  // The value of $LIB.
  std::string lib_token_;
  Strings system_folders_;
  Strings library_path_;
  // Subfolders for this processor, best first, ending with "".
  Strings subfolders_ = {""};
  LoaderCache cache_;
  Status cache_error_;
  std::string glibc_;
  Strings denied_;
  Strings foreign_;
  std::map<std::string, Strings> existing_subfolders_;
  std::map<std::string, StatusOr<const Binary*>> by_path_;
  std::map<std::pair<uint64_t, uint64_t>, std::unique_ptr<Binary>> by_inode_;
};

}  // namespace gpuform::agent
