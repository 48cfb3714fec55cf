#include "agent/inspect/package_sources.h"

#include <cstring>

#include "agent/host/file_system.h"
#include "agent/inspect/python_environment.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// How a package's sources refer to one module.
struct ModuleUse {
  bool is_named = false;
  // Imported by an indented line: in a function, a condition or a `try`.
  bool is_optional = false;
  // Imported at the top level, or in a top-level `try` whose handler raises.
  bool is_required = false;
};

void FindModuleUse(const std::string& source, const std::string& module, ModuleUse& use) {
  bool in_top_level_try = false;
  bool imported_in_try = false;
  for (const std::string& line : Split(source, "\n")) {
    const bool indented = line[0] == ' ' || line[0] == '\t';
    if (!indented && !line.starts_with("except")) {
      in_top_level_try = line.starts_with("try:");
      imported_in_try = false;
    }
    use.is_required |= imported_in_try && Trim(line).starts_with("raise");
    if (!Contains(Split(line, " \t\r.,()\"'"), module)) continue;
    use.is_named = true;
    if (!StrContains(line, "import")) continue;
    use.is_optional |= indented;
    use.is_required |= !indented;
    imported_in_try |= in_top_level_try;
  }
}

}  // namespace

std::string TopPackageOf(const std::string& file) {
  const std::string site = SitePackagesOf(file);
  if (site.empty()) {
    std::string top;
    for (std::string folder = Parent(file); folder != "/" && Exists(folder + "/__init__.py");
         folder = Parent(folder))
      top = folder;
    return top;
  }
  const Strings parts = Split(file.substr(site.size()), "/");
  if (parts.size() < 2) return "";
  // Many distributions share these two namespaces, so the package is one level down.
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
    // torch has ten thousand headers, with no Python among them.
    if (name == "include" && endings == Strings{".py"}) return false;
    // Stay out of vendored projects and tests.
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
    for (const char* keyword : {"CDLL", "LoadLibrary", "load_library", "RTLD_", "pathfinder"}) {
      if (StrContains(text, keyword)) return texts.push_back(Lower(text));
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

bool PackageSources::LoadsAtImport(const std::string& file) {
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
  if (on_demand_.contains(extension)) return on_demand_[extension];
  const std::string module = Split(BaseName(extension), ".").at(0);
  const std::string top = TopPackageOf(extension);
  ModuleUse use;
  size_t sources = 0;
  ForEachSource(top, {".py"}, [&](const std::string&, const std::string& text) {
    ++sources;
    // Several times faster than find() for a name that starts with an underscore.
    if (memmem(text.data(), text.size(), module.data(), module.size()) != nullptr)
      FindModuleUse(text, module, use);
  });
  // A large package that never names the module leaves importing it to its users.
  constexpr size_t kLargePackage = 20;
  return on_demand_[extension] =
             !use.is_required && (use.is_optional || (!use.is_named && sources > kLargePackage));
}

}  // namespace gpuform::agent
