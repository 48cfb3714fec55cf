#include "agent/inspect/loader_config.h"

#include <cstring>
#include <set>

#include "common/folder.h"

namespace gpuform {
namespace {

constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
constexpr size_t kHeaderBytes = 48;
constexpr int kDeepestInclude = 8;

#if defined(__x86_64__)
constexpr int32_t kOwnKind = 0x0303;
constexpr char kMultiarch[] = "x86_64-linux-gnu";
#elif defined(__aarch64__)
constexpr int32_t kOwnKind = 0x0a03;
constexpr char kMultiarch[] = "aarch64-linux-gnu";
#endif

struct CacheRecord {
  int32_t kind;
  uint32_t soname;
  uint32_t path;
  uint32_t unused;
  uint64_t hwcaps;
};

void ReadConf(const std::string& conf, const std::map<std::string, std::string>& pending, int depth,
              Strings& folders) {
  if (depth > kDeepestInclude) return;
  const std::string text = pending.contains(conf) ? pending.at(conf) : ReadFile(conf).value_or("");
  for (const std::string& whole : Split(text, "\n")) {
    const std::string line(Trim(std::string_view(whole).substr(0, whole.find('#'))));
    const Strings words = Split(line, " \t");
    if (words.empty() || words[0] == "hwcap") continue;
    if (words[0] != "include") {
      folders.push_back(line);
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

StatusOr<LoaderCache> ReadLoaderCache(const std::string& path) {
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
  for (size_t i = 0; i < count; ++i) {
    CacheRecord record{};
    std::memcpy(&record, table.data() + kHeaderBytes + i * sizeof record, sizeof record);
    if (record.soname >= table.size() || record.path >= table.size()) {
      return Corrupt("{} is cut short", path);
    }
    if (record.kind == kOwnKind && record.hwcaps == 0) {
      cache.emplace(table.data() + record.soname, table.data() + record.path);
    }
  }
  return cache;
}

Strings ConfiguredFolders(const std::string& conf,
                          const std::map<std::string, std::string>& pending) {
  Strings folders;
  ReadConf(conf, pending, 0, folders);
  for (const char* root : {"/lib", "/usr/lib"}) {
    folders.insert(folders.end(), {Format("{}/{}", root, kMultiarch), Format("{}64", root), root});
  }
  return folders;
}

}  // namespace gpuform
