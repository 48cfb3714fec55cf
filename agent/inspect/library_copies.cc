#include "agent/inspect/library_copies.h"

#include "agent/host/machine.h"
#include "agent/inspect/loader_config.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {

void LibraryCopies::BuildIndex() {
  if (std::exchange(indexed_, true)) return;
  for (const auto& [path, owner] : python_.libraries) {
    if (!StrContains(path, "/stubs/")) paths_.emplace(BaseName(path), path);
  }
  Strings folders;
  if (!python_.location.prefix.empty()) folders.push_back(python_.location.prefix + "/lib");
  for (const std::string& toolkit : toolkits_) {
    for (const std::string& lib : Strings{"lib64", "lib", Format("{}/lib", kTargetFolder),
                                          "extras/CUPTI/lib64", "nvvm/lib64"}) {
      folders.push_back(toolkit + "/" + lib);
    }
  }
  for (const std::string& folder : ConfiguredFolders("/etc/ld.so.conf", {}))
    folders.push_back(folder);
  for (const char* pattern :
       {"/usr/local/lib64", "/usr/local/*/lib*", "/opt/*/lib", "/opt/*/lib64"}) {
    for (const std::string& folder : Glob(pattern)) folders.push_back(folder);
  }
  Strings seen;
  for (const std::string& folder : folders) {
    const auto real = RealPath(folder);
    if (!real || Contains(seen, *real) || BaseName(*real) == "stubs") continue;
    seen.push_back(*real);
    for (const std::string& name : ListFolder(folder).value_or(Strings())) {
      if (StrContains(name, ".so")) paths_.emplace(name, folder + "/" + name);
    }
  }
}

Strings LibraryCopies::Of(const std::string& soname) {
  BuildIndex();
  Strings copies;
  Strings seen;
  for (auto entry = paths_.lower_bound(soname);
       entry != paths_.end() && entry->first.starts_with(soname); ++entry) {
    // libx.so.1.2 counts for libx.so.1, but libx.so.12 does not, and no version counts for libx.so.
    const bool is_longer = entry->first != soname;
    if (is_longer && (entry->first[soname.size()] != '.' || soname.ends_with(".so"))) continue;
    const auto real = RealPath(entry->second);
    if (!real || Contains(seen, *real) || StrContains(*real, "/stubs/")) continue;
    seen.push_back(*real);
    copies.push_back(entry->second);
  }
  return copies;
}

Strings LibraryCopies::OtherMajorsOf(const std::string& soname) {
  BuildIndex();
  const std::string start = LibraryStem(soname) + ".so.";
  Strings others;
  std::string last = soname;
  for (auto entry = paths_.lower_bound(start);
       entry != paths_.end() && entry->first.starts_with(start); ++entry) {
    if (entry->first.starts_with(last) || entry->first.starts_with(soname) ||
        !FileSize(entry->second))
      continue;
    last = entry->first;
    others.push_back(entry->second);
  }
  return others;
}

}  // namespace gpuform::agent
