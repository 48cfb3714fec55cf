#include "agent/inspect/loader_model.h"

#include <sys/stat.h>

#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The value of $PLATFORM, and the names that glibc searches below each folder.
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
  if (!settings_.library_path.empty()) library_path_ = Folders(settings_.library_path, ":;", "");
}

StatusOr<const Binary*> LoaderModel::Read(const std::string& path) {
  if (const auto known = by_path_.find(path); known != by_path_.end()) return known->second;
  const auto read = [&]() -> StatusOr<const Binary*> {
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
      return NotFound("{} may not be read", path);
    }
    if (absl::IsUnimplemented(elf.status()) || (elf.ok() && !elf->is_native())) {
      return NotFound("{} is for another kind of processor", path);
    }
    if (!elf.ok()) return Corrupt("{}", MessageOf(elf.status()));
    binary = std::make_unique<Binary>(Binary{*std::move(elf), RealPath(path).value_or(path)});
    return binary.get();
  };
  return by_path_.emplace(path, read()).first->second;
}

std::string LoaderModel::Expand(std::string text, const std::string& origin) const {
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

Strings LoaderModel::Folders(const std::string& list, std::string_view separators,
                             const std::string& origin) const {
  Strings folders;
  // An empty entry means the working directory.
  for (size_t start = 0; start <= list.size() && !list.empty();) {
    const size_t end = std::min(list.find_first_of(separators, start), list.size());
    std::string folder = Expand(list.substr(start, end - start), origin);
    while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
    AddOnce(folders, folder);
    start = end + 1;
  }
  return folders;
}

const Strings& LoaderModel::Variants(const std::string& folder) {
  const auto [entry, is_new] = variants_.try_emplace(folder);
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

std::vector<LoadedFile> LoaderModel::Search(const std::string& name,
                                            const std::vector<LoadedFile>& files, int asker,
                                            bool first_only) {
  std::vector<LoadedFile> found;
  const auto done = [&] { return first_only && !found.empty(); };
  const auto offer = [&](const std::string& path, Route route, const std::string& via) {
    if (done()) return;
    const auto binary = Read(path);
    if (!absl::IsNotFound(binary.status()))
      found.push_back({binary.value_or(nullptr), path, route, via});
  };
  const auto look_in = [&](const std::string& folder, Route route, const std::string& via) {
    if (done()) return;
    for (const std::string& variant : Variants(folder)) offer(variant + "/" + name, route, via);
  };
  // The kernel tells the loader the program's real path; a library's is as it was opened.
  const auto origin = [&](int index) {
    const LoadedFile& file = files[index];
    return Parent(index == 0 && file.binary != nullptr ? file.binary->real : file.path);
  };
  const auto follow_tag = [&](int index, Route route) {
    if (files[index].binary == nullptr || done()) return;
    const ElfFile& elf = files[index].binary->elf;
    const auto& tag = route == Route::kRpath ? elf.rpath() : elf.runpath();
    for (const std::string& folder : Folders(tag.value_or(""), ":", origin(index))) {
      look_in(folder, route, files[index].path);
    }
  };

  if (StrContains(name, "/")) {
    offer(Expand(name, origin(asker)), Route::kByPath, "");
    return found;
  }
  const Binary* asking = files[asker].binary;
  if (asking == nullptr || !asking->elf.runpath()) {
    for (int index = asker; index > 0; index = files[index].parent)
      follow_tag(index, Route::kRpath);
    follow_tag(0, Route::kRpath);
  }
  for (const std::string& folder : StrContains(settings_.library_path, "ORIGIN")
                                       ? Folders(settings_.library_path, ":;", origin(0))
                                       : library_path_) {
    look_in(folder, Route::kLibraryPath, folder);
  }
  follow_tag(asker, Route::kRunpath);
  const bool no_defaults = asking != nullptr && asking->elf.skips_default_folders();
  if (const auto cached = cache_.find(name); cached != cache_.end()) {
    const auto holds = [&](const std::string& folder) { return IsWithin(cached->second, folder); };
    if (!no_defaults || !Any(system_folders_, holds)) offer(cached->second, Route::kCache, "");
  }
  for (const std::string& folder : no_defaults ? Strings() : system_folders_) {
    look_in(folder, Route::kSystem, "");
  }
  return found;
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
