#include "agent/inspect/loader_model.h"

#include <sys/stat.h>

#include "common/findings.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// How glibc names this processor: the value of $PLATFORM, its glibc-hwcaps levels, and the names of
// the subfolders that older releases search.
struct Processor {
  std::string platform;
  Strings levels;
  Strings legacy;
};

Processor ThisProcessor() {
#if defined(__x86_64__)
  const bool v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool v3 = v2 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
                  __builtin_cpu_supports("fma");
  const bool v4 = v3 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
  const bool intel = __builtin_cpu_is("intel");
  Processor processor = {intel && v3 ? "haswell" : "x86_64"};
  if (v4) processor.levels.emplace_back("x86-64-v4");
  if (v3) processor.levels.emplace_back("x86-64-v3");
  if (v2) processor.levels.emplace_back("x86-64-v2");
  processor.legacy = {"tls", processor.platform};
  if (intel && v4) processor.legacy.emplace_back("avx512_1");
  processor.legacy.emplace_back("x86_64");
  return processor;
#else
  return {"aarch64", {}, {"tls", "aarch64", "atomics"}};
#endif
}

// What that glibc appends to each folder that it searches, best first, ending with "".
Strings Subfolders(const Version& glibc) {
  const Processor processor = ThisProcessor();
  Strings subfolders;
  if (glibc >= Version::Of("2.33")) {
    for (const std::string& level : processor.levels)
      subfolders.push_back("/glibc-hwcaps/" + level);
  }
  // Until 2.37 it also tried every combination of the older names.
  const size_t names = glibc < Version::Of("2.37") ? processor.legacy.size() : 0;
  for (size_t mask = size_t{1} << names; mask-- > 0;) {
    std::string subfolder;
    for (size_t i = 0; i < names; ++i) {
      if ((mask >> (names - 1 - i) & 1) != 0) subfolder += "/" + processor.legacy[i];
    }
    AddOnce(subfolders, subfolder);
  }
  return subfolders;
}

std::string GlibcOf(const ElfFile& libc) {
  Version newest;
  for (const std::string_view version : libc.versions()) {
    if (version.starts_with("GLIBC_")) newest = std::max(newest, Version::Of(version.substr(6)));
  }
  // A release that adds no symbol has no version of its own, but the banner names it.
  constexpr std::string_view kBanner = "release version ";
  const std::string_view text = libc.Section(".rodata");
  if (const size_t at = text.find(kBanner); at != std::string_view::npos) {
    const Strings words = Split(text.substr(at + kBanner.size(), 8), ".,\n");
    if (words.size() > 1) newest = std::max(newest, Version::Of(words[0] + "." + words[1]));
  }
  return newest.size() == 0 ? "" : newest.Text(2);
}

}  // namespace

const std::vector<ElfSymbol>& Binary::imports() const {
  if (!known_imports) known_imports = elf.Imports();
  return *known_imports;
}

LoaderModel::LoaderModel(Settings settings) : settings_(std::move(settings)) {
  const std::string multiarch = Format("lib/{}", kMultiarch);
  const bool debian = Exists(Format("/{}/libc.so.6", multiarch)) || !Exists("/lib64/libc.so.6");
  lib_token_ = debian ? multiarch : "lib64";
  system_folders_ = {"/" + lib_token_, "/usr/" + lib_token_};
  if (debian) system_folders_.insert(system_folders_.end(), {"/lib", "/usr/lib"});
  if (const auto libc = Read(system_folders_[0] + "/libc.so.6"); libc.ok()) {
    glibc_ = GlibcOf((*libc)->elf);
  }
  subfolders_ = Subfolders(Version::Of(glibc_));
  auto cache = ReadLoaderCache(settings_.cache, subfolders_);
  cache_error_ = cache.status();
  if (cache.ok()) cache_ = *std::move(cache);
  if (!settings_.library_path.empty())
    library_path_ = SplitSearchPath(settings_.library_path, ":;", "");
}

StatusOr<const Binary*> LoaderModel::Read(const std::string& path) {
  if (const auto known = by_path_.find(path); known != by_path_.end()) return known->second;
  return by_path_.emplace(path, ReadUncached(path)).first->second;
}

StatusOr<const Binary*> LoaderModel::ReadUncached(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) {
    if (errno == ELOOP) return Corrupt("{} is a loop of links", path);
    if (errno == EACCES) AddOnce(denied_, Parent(path));
    return NotFound("{} is not there", path);
  }
  std::unique_ptr<Binary>& binary = by_inode_[{info.st_dev, info.st_ino}];
  if (binary) return binary.get();
  auto elf = ElfFile::Open(path);
  if (absl::IsPermissionDenied(elf.status())) {
    AddOnce(denied_, path);
    return WithReason(NotFound("{} may not be read", path), v1::Check::ACCESS_DENIED);
  }
  if (absl::IsUnimplemented(elf.status()) || (elf.ok() && !elf->is_native())) {
    foreign_.push_back(path);
    return NotFound("{} is for another kind of processor", path);
  }
  if (!elf.ok()) return Corrupt("{}", MessageOf(elf.status()));
  binary = std::make_unique<Binary>(Binary{*std::move(elf), RealPath(path).value_or(path)});
  return binary.get();
}

std::string LoaderModel::ExpandTokens(std::string text, const std::string& origin) const {
  static const std::string kProcessor = ThisProcessor().platform;
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos; ++at) {
    for (const auto& [name, value] :
         {std::pair("ORIGIN", &origin), {"LIB", &lib_token_}, {"PLATFORM", &kProcessor}}) {
      const std::string braced = Format("${{{}}}", name);
      const std::string bare = Format("${}", name);
      const std::string_view rest = std::string_view(text).substr(at);
      const bool is_bare = rest.starts_with(bare) && !IsWord(rest.substr(bare.size(), 1), "_");
      if (!is_bare && !rest.starts_with(braced)) continue;
      text.replace(at, is_bare ? bare.size() : braced.size(), *value);
      at += value->size() - 1;
      break;
    }
  }
  return text.starts_with('/') ? text : settings_.working_directory + "/" + text;
}

Strings LoaderModel::SplitSearchPath(const std::string& list, std::string_view separators,
                                     const std::string& origin) const {
  Strings folders;
  // An empty entry means the working directory.
  for (size_t start = 0; start <= list.size() && !list.empty();) {
    const size_t end = std::min(list.find_first_of(separators, start), list.size());
    std::string folder = ExpandTokens(list.substr(start, end - start), origin);
    while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
    AddOnce(folders, folder);
    start = end + 1;
  }
  return folders;
}

const Strings& LoaderModel::ExistingSubfolders(const std::string& folder) {
  const auto [entry, is_new] = existing_subfolders_.try_emplace(folder);
  if (!is_new) return entry->second;
  struct stat info{};
  if (stat(folder.c_str(), &info) != 0) {
    if (errno == EACCES) AddOnce(denied_, folder);
    return entry->second;
  }
  for (const std::string& subfolder : subfolders_) {
    if (IsFolder(folder + subfolder)) entry->second.push_back(folder + subfolder);
  }
  return entry->second;
}

// One search for one name, in the order of glibc's _dl_map_object.
class LoaderModel::Searcher {
 public:
  Searcher(LoaderModel& model, const std::string& name, const std::vector<LoadedFile>& files,
           bool first_only)
      : model_(model), name_(name), files_(files), first_only_(first_only) {}

  std::vector<LoadedFile> Run(int requester) && {
    if (StrContains(name_, "/")) {
      TryFile(model_.ExpandTokens(name_, OriginOf(requester)), Route::kByPath, "");
      return std::move(found_);
    }
    const Binary* binary = files_[requester].binary;
    // A RUNPATH turns off even the RPATHs that the file would inherit.
    if (binary == nullptr || !binary->elf.runpath()) {
      for (int index = requester; index > 0; index = files_[index].parent)
        TryTag(index, Route::kRpath);
      TryTag(0, Route::kRpath);
    }
    TryLibraryPath();
    TryTag(requester, Route::kRunpath);
    TryCacheAndSystem(binary != nullptr && binary->elf.skips_default_folders());
    if (found_.empty()) TryInterpreter();
    return std::move(found_);
  }

 private:
  bool IsDone() const { return first_only_ && !found_.empty(); }

  // The value of $ORIGIN. The kernel tells the loader the program's real path, but a library's is
  // the one by which it was opened.
  std::string OriginOf(int index) const {
    const LoadedFile& file = files_[index];
    return Parent(index == 0 && file.binary != nullptr ? file.binary->real : file.path);
  }

  void TryFile(const std::string& path, Route route, const std::string& via) {
    if (IsDone()) return;
    const auto binary = model_.Read(path);
    if (absl::IsNotFound(binary.status())) return;
    found_.push_back({binary.value_or(nullptr), path, route, via});
  }

  void TryFolder(const std::string& folder, Route route, const std::string& via) {
    if (IsDone()) return;
    for (const std::string& subfolder : model_.ExistingSubfolders(folder)) {
      TryFile(subfolder + "/" + name_, route, via);
    }
  }

  // Searches the RPATH or the RUNPATH of the file at `index`.
  void TryTag(int index, Route route) {
    if (files_[index].binary == nullptr || IsDone()) return;
    const ElfFile& elf = files_[index].binary->elf;
    const auto& tag = route == Route::kRpath ? elf.rpath() : elf.runpath();
    for (const std::string& folder :
         model_.SplitSearchPath(tag.value_or(""), ":", OriginOf(index))) {
      TryFolder(folder, route, files_[index].path);
    }
  }

  void TryLibraryPath() {
    // In LD_LIBRARY_PATH, $ORIGIN is the program's folder, which the model's own list cannot know.
    const std::string& list = model_.settings_.library_path;
    const Strings folders = StrContains(list, "ORIGIN")
                                ? model_.SplitSearchPath(list, ":;", OriginOf(0))
                                : model_.library_path_;
    for (const std::string& folder : folders) TryFolder(folder, Route::kLibraryPath, folder);
  }

  // libc names the loader as a library. The kernel has mapped that by the program's PT_INTERP, so
  // it need not be in any folder that is searched, and in a minimal container it is not.
  void TryInterpreter() {
    const Binary* program = files_[0].binary;
    if (program != nullptr && BaseName(program->elf.interpreter()) == name_) {
      TryFile(program->elf.interpreter(), Route::kSystem, "");
    } else if (name_.starts_with("ld-linux-")) {
      TryFile("/lib64/" + name_, Route::kSystem, "");
    }
  }

  // -z nodefaultlib rules out the system's folders, even when the cache leads there.
  void TryCacheAndSystem(bool skips_system_folders) {
    if (const auto cached = model_.cache_.find(name_); cached != model_.cache_.end()) {
      const std::string& path = cached->second;
      const auto has_it = [&](const std::string& folder) { return IsWithin(path, folder); };
      if (!skips_system_folders || !Any(model_.system_folders_, has_it)) {
        TryFile(path, Route::kCache, "");
      }
    }
    if (skips_system_folders) return;
    for (const std::string& folder : model_.system_folders_) TryFolder(folder, Route::kSystem, "");
  }

  LoaderModel& model_;
  const std::string& name_;
  const std::vector<LoadedFile>& files_;
  const bool first_only_;
  std::vector<LoadedFile> found_;
};

std::vector<LoadedFile> LoaderModel::Search(const std::string& name,
                                            const std::vector<LoadedFile>& files, int requester,
                                            bool first_only) {
  return Searcher(*this, name, files, first_only).Run(requester);
}

Strings LoaderModel::Preloads() const {
  Strings names = Split(settings_.preload, " :");
  for (const std::string& line : Split(ReadFile(settings_.preload_file).value_or(""), "\n")) {
    for (const std::string& name : Split(line.substr(0, line.find('#')), " \t:"))
      names.push_back(name);
  }
  return names;
}

}  // namespace gpuform::agent
