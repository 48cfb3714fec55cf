#include "agent/inspect/package_sources.h"

#include "agent/host/machine.h"
#include "agent/inspect/python_environment.h"
#include "common/folder.h"

namespace gpuform {

std::string TopPackageOf(const std::string& file) {
  const std::string site = SiteOf(file);
  if (site.empty()) {
    std::string top;
    for (std::string folder = Parent(file); folder != "/" && Exists(folder + "/__init__.py");
         folder = Parent(folder))
      top = folder;
    return top;
  }
  const Strings parts = Split(file.substr(site.size()), "/");
  if (parts.size() < 2) return "";
  // Namespaces, which many distributions share.
  const bool shared = parts.size() > 2 && (parts[0] == "nvidia" || parts[0] == "cuda");
  return site + "/" + parts[0] + (shared ? "/" + parts[1] : "");
}

void ForEachSource(const std::string& folder, const Strings& endings,
                   const std::function<void(const std::string&, const std::string&)>& visit) {
  if (folder.empty()) return;
  Walk(folder, [&](const std::string& name, const struct stat& info) {
    if (S_ISREG(info.st_mode) &&
        Any(endings, [&](auto& ending) { return name.ends_with(ending); })) {
      visit(name, ReadFile(folder + "/" + name, 1 << 20).value_or(""));
    }
    // Other projects' code, and tests.
    return !Contains(
        Strings{"__pycache__", "cutlass", "cccl", "3rdparty", "third_party", "test", "tests"},
        BaseName(name));
  }).IgnoreError();
}

const Strings& PackageSources::LoadingCode(const std::string& file) {
  const auto [entry, is_new] = loading_.try_emplace(TopPackageOf(file));
  if (!is_new) return entry->second;
  Strings& texts = entry->second;
  ForEachSource(entry->first, {".py"}, [&](const std::string&, const std::string& text) {
    for (const char* sign : {"CDLL", "LoadLibrary", "load_library", "RTLD_", "pathfinder"}) {
      if (Mentions(text, sign)) return texts.push_back(Lower(text));
    }
  });
  return texts;
}

bool PackageSources::Opens(const std::string& file, const std::string& soname) {
  std::string stem = Lower(soname.substr(0, soname.find_first_of(".-")));
  if (stem.starts_with("lib") && stem.size() > 6) stem.erase(0, 3);
  return Any(LoadingCode(file), [&](const std::string& text) { return Mentions(text, stem); });
}

bool PackageSources::OpensGlobally(const std::string& file) {
  return Any(LoadingCode(file),
             [](const std::string& text) { return Mentions(text, "rtld_global"); });
}

bool PackageSources::UsesPathfinder(const std::string& file) {
  return Any(LoadingCode(file),
             [](const std::string& text) { return Mentions(text, "load_nvidia_dynamic_lib"); });
}

bool PackageSources::ImportsOnDemand(const std::string& extension) {
  const std::string module = Split(BaseName(extension), ".").at(0);
  const std::string top = TopPackageOf(extension);
  bool on_demand = false;
  bool at_once = false;
  bool named = false;
  size_t sources = 0;
  ForEachSource(top, {".py"}, [&](const std::string&, const std::string& text) {
    ++sources;
    if (!Mentions(text, module)) return;
    for (const std::string& line : Split(text, "\n")) {
      if (!Contains(Split(line, " \t\r.,()\"'"), module)) continue;
      named = true;
      if (Mentions(line, "import"))
        (line[0] == ' ' || line[0] == '\t' ? on_demand : at_once) = true;
    }
  });
  // A large package that never names it leaves the import to those who want it.
  constexpr size_t kLargePackage = 20;
  return !at_once && (on_demand || (!named && sources > kLargePackage));
}

}  // namespace gpuform
