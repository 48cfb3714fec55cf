// Reads a 64-bit little-endian ELF file as the loader does: by its segments, hash tables and
// relocations. It maps the file and touches only the pages that it needs, so a library of a
// gigabyte costs next to nothing. Safe on hostile files. Immutable once opened.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/mapped_file.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// A dynamic symbol. Its views point into the ElfFile that it came from, and must not outlive it.
struct ElfSymbol {
  std::string_view name;
  // Empty for an unversioned symbol.
  std::string_view version;
  // For an import with a version: the library that is meant to have it.
  std::string_view library;
  // An import that may stay unresolved.
  bool weak = false;
  // An import that is only called, so that lazy binding resolves it at the first call, not at load.
  bool lazy = false;
};

class ElfFile {
 public:
  // A symbol version that this file requires of one of its libraries, such as GLIBC_2.34.
  struct VersionNeed {
    std::string_view library;
    std::string_view version;
    bool weak = false;
  };

  // Unimplemented for a 32-bit file. DataLoss for one that is not ELF, or is cut short.
  static StatusOr<ElfFile> Open(const std::string& path);
  // Whether the file starts like an ELF file. Cheaper than Open, since it maps nothing.
  static bool HasMagic(const std::string& path);

  // Whether it is for the processor that this program runs on.
  bool is_native() const;
  bool is_program() const { return is_program_; }
  bool is_dynamic() const { return !strings_.empty(); }
  // Linked with -z now: the loader resolves every import at load.
  bool binds_now() const { return binds_now_; }
  // Linked with -z nodefaultlib.
  bool skips_default_folders() const { return skips_default_folders_; }
  const std::string& interpreter() const { return interpreter_; }
  const std::string& soname() const { return soname_; }
  const Strings& needed() const { return needed_; }
  // The unexpanded text of the tags. With a RUNPATH, rpath() is empty, since the loader ignores it.
  const std::optional<std::string>& rpath() const { return rpath_; }
  const std::optional<std::string>& runpath() const { return runpath_; }

  // The accessors below read the mapping. If another process can truncate the file, call them
  // inside MappedFile::Read.
  const MappedFile& file() const { return file_; }
  const std::vector<VersionNeed>& version_needs() const { return version_needs_; }
  // The symbol versions that this file defines.
  const std::vector<std::string_view>& versions() const { return versions_; }

  // The symbols that its relocations take from other files.
  std::vector<ElfSymbol> Imports() const;
  // Whether the loader would bind `wanted` to this file. `hash` is HashOf(wanted.name).
  bool Defines(const ElfSymbol& wanted, uint32_t hash) const;
  bool Defines(const ElfSymbol& wanted) const { return Defines(wanted, HashOf(wanted.name)); }
  // The GNU hash. Compute it once to look one symbol up in many files.
  static uint32_t HashOf(std::string_view name);
  void ForEachExport(const std::function<void(const ElfSymbol&)>& visit) const;

  // Returns the contents of the section of that name. Empty if there is none.
  std::string_view Section(std::string_view name) const;
  std::string_view bytes() const { return file_.bytes(); }

 private:
  class Parser;
  struct VersionEntry {
    std::string_view name;
    std::string_view library;
  };
  ElfSymbol SymbolAt(uint32_t index) const;
  bool IsExported(uint32_t index) const;
  uint16_t VersionIndex(uint32_t index) const;
  uint32_t SymbolCount() const;
  // Calls `visit` with each symbol in the hash chain of `name`, until it returns true.
  template <typename Visit>
  bool SearchChain(std::string_view name, uint32_t hash, Visit visit) const;

  MappedFile file_;
  uint16_t machine_ = 0;
  bool is_program_ = false;
  bool binds_now_ = false;
  bool skips_default_folders_ = false;
  std::string interpreter_;
  std::string soname_;
  Strings needed_;
  std::optional<std::string> rpath_;
  std::optional<std::string> runpath_;
  std::vector<VersionNeed> version_needs_;
  std::vector<std::string_view> versions_;
  std::vector<VersionEntry> version_table_;
  // The dynamic tables. One whose size the file does not give runs to the end of its segment.
  std::string_view strings_;
  std::string_view symbols_;
  std::string_view symbol_versions_;
  std::string_view gnu_hash_;
  std::string_view sysv_hash_;
  std::string_view relocations_;
  std::string_view call_relocations_;
};

}  // namespace gpuform
