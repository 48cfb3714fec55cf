#include "agent/inspect/package_sources.h"

#include "agent/host/file_system.h"
#include "agent/inspect/python_environment.h"
#include "common/folder.h"

namespace gpuform::agent {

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
      if (StrContains(text, sign)) return texts.push_back(Lower(text));
    }
  });
  return texts;
}

bool PackageSources::Opens(const std::string& file, const std::string& soname) {
  std::string stem = Lower(soname.substr(0, soname.find_first_of(".-")));
  if (stem.starts_with("lib") && stem.size() > 6) stem.erase(0, 3);
  return Any(LoadingCode(file), [&](const std::string& text) { return StrContains(text, stem); });
}

bool PackageSources::OpensGlobally(const std::string& file) {
  return Any(LoadingCode(file),
             [](const std::string& text) { return StrContains(text, "rtld_global"); });
}

bool PackageSources::UsesPathfinder(const std::string& file) {
  return Any(LoadingCode(file),
             [](const std::string& text) { return StrContains(text, "load_nvidia_dynamic_lib"); });
}

bool PackageSources::LoadsAtOnce(const std::string& file) {
  const std::string module = Split(BaseName(file), ".").at(0);
  return Any(Split(ReadFile(Parent(file) + "/__init__.py", 1 << 20).value_or(""), "\n"),
             [&](const std::string& line) {
               const bool loads = StrContains(line, "import ") || StrContains(line, "CDLL(") ||
                                  StrContains(line, "oad_library(") ||
                                  StrContains(line, "LoadLibrary(");
               return loads && IsWord(line.substr(0, 1), "_") &&
                      Contains(Split(line, " \t\r.,()/\"'"), module);
             });
}

bool PackageSources::ToleratesFailure(const std::string& file) {
  const std::string text = ReadFile(TopPackageOf(file) + "/__init__.py", 1 << 20).value_or("");
  const size_t load = text.find(" torch.ops.load_library(");
  if (load == std::string::npos || text.rfind("try:", load) == std::string::npos) return false;
  const size_t handler = text.find("except", load);
  return handler != std::string::npos && !StrContains(text.substr(handler, 400), "raise");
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
    if (!StrContains(text, module)) return;
    // The import stands in a `try` at the top of the file, whose handler may give up.
    bool in_try = false;
    bool tried = false;
    for (const std::string& line : Split(text, "\n")) {
      const bool indented = line[0] == ' ' || line[0] == '\t';
      if (!indented && !line.starts_with("except")) {
        in_try = line.starts_with("try:");
        tried = false;
      }
      at_once |= tried && Trim(line).starts_with("raise");
      if (!Contains(Split(line, " \t\r.,()\"'"), module)) continue;
      named = true;
      if (!StrContains(line, "import")) continue;
      (indented ? on_demand : at_once) = true;
      tried |= in_try;
    }
  });
  // A large package that never names it leaves the import to those who want it.
  constexpr size_t kLargePackage = 20;
  return !at_once && (on_demand || (!named && sources > kLargePackage));
}

}  // namespace gpuform::agent
