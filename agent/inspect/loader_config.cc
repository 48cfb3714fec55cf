#include "agent/inspect/loader_config.h"

#include <cstring>
#include <set>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
constexpr size_t kHeaderBytes = 48;
constexpr int kMaxIncludeDepth = 8;

#if defined(__x86_64__)
constexpr int32_t kOwnArchitecture = 0x0303;
#elif defined(__aarch64__)
constexpr int32_t kOwnArchitecture = 0x0a03;
#endif

// glibc's file_entry_new. `soname` and `path` are offsets from the start of the table.
struct CacheRecord {
  int32_t architecture;
  uint32_t soname;
  uint32_t path;
  uint32_t unused;
  uint64_t hwcaps;
};

// Each folder, with the file that names it.
using ConfEntries = std::vector<std::pair<std::string, std::string>>;

// Appends the folders that `conf` lists, following its `include` lines.
void ReadConf(const std::string& conf, const std::map<std::string, std::string>& pending, int depth,
              ConfEntries& folders) {
  if (depth > kMaxIncludeDepth) return;
  const std::string text = pending.contains(conf) ? pending.at(conf) : ReadFile(conf).value_or("");
  for (const std::string& whole : Split(text, "\n")) {
    const std::string line(Trim(std::string_view(whole).substr(0, whole.find('#'))));
    const Strings words = Split(line, " \t");
    if (words.empty() || words[0] == "hwcap") continue;
    if (words[0] != "include") {
      folders.emplace_back(line, conf);
      continue;
    }
    for (size_t i = 1; i < words.size(); ++i) {
      const std::string pattern = words[i][0] == '/' ? words[i] : Parent(conf) + "/" + words[i];
      const Strings found = Glob(pattern);
      std::set<std::string> files(found.begin(), found.end());
      for (const auto& [path, unused] : pending) {
        if (GlobMatches(pattern, path)) files.insert(path);
      }
      for (const std::string& file : files) ReadConf(file, pending, depth + 1, folders);
    }
  }
}

}  // namespace

StatusOr<LoaderCache> ReadLoaderCache(const std::string& path, const Strings& subfolders) {
  LoaderCache cache;
  if (!Exists(path)) return cache;
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  // A table in the old format may come first.
  const size_t start = file.find(kMagic);
  if (start == std::string::npos || file.size() - start < kHeaderBytes) {
    return Corrupt("{} is not a loader cache", path);
  }
  const std::string_view table = std::string_view(file).substr(start);
  uint32_t count = 0;
  std::memcpy(&count, table.data() + kMagic.size(), sizeof count);
  if (count > (table.size() - kHeaderBytes) / sizeof(CacheRecord)) {
    return Corrupt("{} is cut short", path);
  }
  // For each soname, the position in `subfolders` of the best entry so far.
  std::map<std::string, ptrdiff_t> ranks;
  for (size_t i = 0; i < count; ++i) {
    CacheRecord record{};
    std::memcpy(&record, table.data() + kHeaderBytes + i * sizeof record, sizeof record);
    if (record.soname >= table.size() || record.path >= table.size()) {
      return Corrupt("{} is cut short", path);
    }
    if (record.architecture != kOwnArchitecture) continue;
    const char* soname = table.data() + record.soname;
    const char* target = table.data() + record.path;
    if (record.hwcaps == 0) {
      cache.emplace(soname, target);
      continue;
    }
    const auto fit = std::find_if(subfolders.begin(), subfolders.end(), [&](const auto& subfolder) {
      return !subfolder.empty() && Parent(target).ends_with(subfolder);
    });
    const ptrdiff_t rank = fit - subfolders.begin();
    if (fit == subfolders.end() || (ranks.contains(soname) && ranks[soname] <= rank)) continue;
    ranks[soname] = rank;
    cache[soname] = target;
  }
  return cache;
}

std::string FindConfListing(const std::string& conf, const std::string& folder) {
  ConfEntries entries;
  ReadConf(conf, {}, 0, entries);
  for (const auto& [named, file] : entries) {
    if (RealPath(named).value_or(named) == RealPath(folder)) return file;
  }
  return "";
}

Strings ConfiguredFolders(const std::string& conf,
                          const std::map<std::string, std::string>& pending) {
  ConfEntries entries;
  ReadConf(conf, pending, 0, entries);
  Strings folders = KeysOf(entries);
  for (const char* root : {"/lib", "/usr/lib"}) {
    folders.insert(folders.end(), {Format("{}/{}", root, kMultiarch), Format("{}64", root), root});
  }
  return folders;
}

}  // namespace gpuform::agent
