#include "controller/sources/pylock.h"

#include <toml++/toml.h>

#include "common/folder.h"
#include "common/percent_decode.h"
#include "common/python_requirement.h"
#include "common/python_version.h"
#include "common/sha256.h"
#include "controller/sources/git_checkout.h"

namespace gpuform::controller {
namespace {

using TomlValue = toml::node_view<const toml::node>;

StatusOr<toml::table> ParseToml(const std::string& text) {
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    return Invalid("line {}, column {}: {}", error.source().begin.line, error.source().begin.column,
                   Printable(error.description()));
  }
}

// Empty for a value that is absent or no string.
std::string TextOf(TomlValue value) { return value.value_exact<std::string>().value_or(""); }

std::vector<TomlValue> ItemsOf(TomlValue value) {
  std::vector<TomlValue> items;
  if (const toml::array* array = value.as_array()) {
    for (const toml::node& item : *array) items.emplace_back(item);
  }
  return items;
}

Error LockForOtherHosts(const std::string& what, const WheelTarget& target) {
  return Invalid("it is for {}, and not for Python {} on Linux {}", Printable(what), target.python,
                 target.machine())
      .Id(FindingId::kPythonPlatform)
      .Fix("Lock the project for these hosts too, or set the environment's `version`.");
}

// The host's patch level is not known, so any will do.
Status RequirePython(TomlValue requires_python, const std::string& python) {
  const std::string specifier = Join(Split(TextOf(requires_python), " "), "");
  for (int patch = 0; patch < 100; ++patch) {
    if (PythonVersion::Of(Format("{}.{}", python, patch)).Meets(specifier).value_or(true))
      return OkStatus();
  }
  return Invalid("it is for Python {}, and the environment has {}", Printable(specifier), python)
      .Id(FindingId::kPythonPlatform)
      .Fix("Set the environment's `version`, or change the project's requires-python.");
}

StatusOr<bool> MarkerOfLockHolds(TomlValue marker, const MarkerEnvironment& host) {
  if (const auto holds = MarkerHolds(TextOf(marker), host)) return *holds;
  return Invalid("cannot tell whether a host meets the marker {}", Printable(TextOf(marker)));
}

// Where a file or a folder is. A `path` wins over a `url`.
StatusOr<PythonRequirement> ReadPlace(TomlValue entry, const std::string& folder) {
  const std::string path = TextOf(entry["path"]);
  const std::string place = path.empty() ? TextOf(entry["url"]) : path;
  if (place.empty()) return Invalid("an entry has neither a url nor a path");
  PythonRequirement read = {.location = ResolveLocation(place, folder)};
  const std::string sha256 = Lower(TextOf(entry["hashes"]["sha256"]));
  if (IsSha256(sha256)) read.hashes = {sha256};
  return read;
}

Status ReadLockedRepository(TomlValue vcs, const std::string& folder, ProjectPackage& package) {
  ASSIGN_OR_RETURN(PythonRequirement source, ReadPlace(vcs, folder));
  package.commit = TextOf(vcs["commit-id"]);
  if (TextOf(vcs["type"]) != "git" || !IsCommit(package.commit))
    return Invalid("it is not a commit of a git repository");
  source.location = "git+" + ToUrl(source.location);
  source.revision = Printable(TextOf(vcs["requested-revision"]));
  source.subdirectory = TextOf(vcs["subdirectory"]);
  if (!source.subdirectory.empty() && !IsSafeRelativePath(source.subdirectory))
    return Invalid("its subdirectory is not in the repository");
  package.source = source;
  return OkStatus();
}

Status ReadLockedFiles(TomlValue entry, const std::string& folder, ProjectPackage& package) {
  std::vector<TomlValue> files = ItemsOf(entry["wheels"]);
  if (entry["sdist"]) files.push_back(entry["sdist"]);
  for (const TomlValue file : files) {
    ASSIGN_OR_RETURN(const PythonRequirement place, ReadPlace(file, folder));
    Wheel wheel = {.file = file["name"] ? TextOf(file["name"]) : place.FileName(),
                   .address = {ToUrl(place.location)},
                   .sha256 = place.hashes.empty() ? "" : place.hashes[0]};
    if (ReadFileName(wheel) != package.name) continue;
    if (package.version.empty()) package.version = wheel.version;
    package.files.push_back(wheel);
  }
  return PythonVersion::Parse(package.version) ? OkStatus() : Status(Invalid("it has no version"));
}

StatusOr<ProjectPackage> ReadLockedPackage(TomlValue entry, const std::string& folder) {
  ProjectPackage package = {.name = ProjectName(TextOf(entry["name"])),
                            .version = TextOf(entry["version"]),
                            .index = TextOf(entry["index"])};
  if (!IsWord(package.name, "-")) return Invalid("that is not a package's name");
  const TomlValue direct = entry["directory"] ? entry["directory"] : entry["archive"];
  if (entry["vcs"]) {
    RETURN_IF_ERROR(ReadLockedRepository(entry["vcs"], folder, package));
  } else if (direct) {
    ASSIGN_OR_RETURN(PythonRequirement source, ReadPlace(direct, folder));
    if (const std::string below = TextOf(direct["subdirectory"]); !below.empty()) {
      if (!entry["directory"]) return Invalid("gpuform cannot build a subdirectory of an archive");
      source.location = ResolveLocation(below, source.location);
    }
    package.source = source;
  } else {
    RETURN_IF_ERROR(ReadLockedFiles(entry, folder, package));
  }
  return package;
}

// A lock that was made for one platform has no markers, and shows that only by its wheels. Taking
// it anyway would compile each such package from its source, and miss those that only Linux needs.
Status RequireSomeNativeWheel(const std::vector<ProjectPackage>& packages, WheelTarget target) {
  target.glibc = "2.999";
  std::string example;
  for (const ProjectPackage& package : packages) {
    const Wheel* best = BestWheelFor(package.files, target);
    if (best != nullptr && best->platform_tags != "any") return OkStatus();
    const auto wheel = std::ranges::find(package.files, false, &Wheel::is_source);
    if (best == nullptr && wheel != package.files.end()) example = wheel->file;
  }
  if (example.empty()) return OkStatus();
  return LockForOtherHosts(Format("another platform, with wheels such as {}", example), target);
}

Status RequireEnvironment(TomlValue environments, const MarkerEnvironment& host,
                          const WheelTarget& target) {
  Strings markers;
  for (const TomlValue marker : ItemsOf(environments)) {
    ASSIGN_OR_RETURN(const bool holds, MarkerOfLockHolds(marker, host));
    if (holds) return OkStatus();
    markers.push_back(TextOf(marker));
  }
  return markers.empty() ? OkStatus() : Status(LockForOtherHosts(Join(markers, ", or "), target));
}

std::vector<std::pair<std::string, TomlValue>> EntriesOf(TomlValue value) {
  std::vector<std::pair<std::string, TomlValue>> entries;
  if (const toml::table* table = value.as_table()) {
    for (const auto& [key, item] : *table) entries.emplace_back(key.str(), TomlValue(item));
  }
  return entries;
}

void ReadOwnIndexes(TomlValue uv, PyprojectSettings& settings) {
  settings.has_default_index = static_cast<bool>(uv["index-url"]);
  for (const TomlValue index : ItemsOf(uv["index"])) {
    settings.has_default_index |= index["default"].value_or(false);
    const std::string name = TextOf(index["name"]);
    settings.indexes[name.empty() ? TextOf(index["url"]) : name] = TextOf(index["url"]);
  }
  const auto names_index = [](TomlValue source) { return static_cast<bool>(source["index"]); };
  for (const auto& [name, source] : EntriesOf(uv["sources"])) {
    if (names_index(source) || Any(ItemsOf(source), names_index))
      settings.from_own_index.push_back(ProjectName(name));
  }
}

void ReadAskedExtras(TomlValue lines, PyprojectSettings& settings) {
  for (const TomlValue line : ItemsOf(lines)) {
    const Requirement requirement = Requirement::FromMetadata(TextOf(line));
    for (const std::string& extra : requirement.extras)
      AddOnce(settings.extras_of[requirement.name], extra);
  }
}

}  // namespace

StatusOr<std::vector<ProjectPackage>> ParsePylock(const std::string& text,
                                                  const std::string& folder,
                                                  const WheelTarget& target, const Strings& extras,
                                                  bool is_for_target) {
  ASSIGN_OR_RETURN(const toml::table lock, ParseToml(text));
  if (!TextOf(lock["lock-version"]).starts_with("1."))
    return Invalid("it is not a pylock.toml with lock-version 1");
  MarkerEnvironment host = {.python = target.python, .machine = target.machine(), .extras = extras};
  for (const TomlValue group : ItemsOf(lock["default-groups"]))
    host.groups.push_back(ProjectName(TextOf(group)));
  for (const std::string& extra : extras) {
    if (!Any(ItemsOf(lock["extras"]),
             [&](TomlValue one) { return ProjectName(TextOf(one)) == extra; }))
      return Invalid("it has no extra '{}'", extra);
  }
  RETURN_IF_ERROR(RequirePython(lock["requires-python"], target.python));
  RETURN_IF_ERROR(RequireEnvironment(lock["environments"], host, target));

  std::vector<ProjectPackage> packages;
  for (const TomlValue entry : ItemsOf(lock["packages"])) {
    ASSIGN_OR_RETURN(const bool applies, MarkerOfLockHolds(entry["marker"], host));
    if (!applies) continue;
    auto package = ReadLockedPackage(entry, folder);
    if (!package.ok())
      return Error(package.status()).In(Format("'{}'", Printable(TextOf(entry["name"]))));
    if (Any(packages, [&](auto& other) { return other.name == package->name; }))
      return Invalid("it has {} twice for one platform", package->name);
    packages.push_back(*std::move(package));
  }
  if (!is_for_target) RETURN_IF_ERROR(RequireSomeNativeWheel(packages, target));
  return packages;
}

StatusOr<PyprojectSettings> ParsePyproject(const std::string& text, const std::string& python) {
  ASSIGN_OR_RETURN(const toml::table project, ParseToml(text));
  RETURN_IF_ERROR(RequirePython(project["project"]["requires-python"], python));
  const TomlValue uv = project["tool"]["uv"];
  PyprojectSettings settings = {
      .is_package = uv["package"].value_or(project.contains("build-system")),
      .uv_specifier = Join(Split(TextOf(uv["required-version"]), " "), "")};
  if (GlobMatches("[0-9]*", settings.uv_specifier)) settings.uv_specifier.insert(0, "==");
  ReadOwnIndexes(uv, settings);
  ReadAskedExtras(project["project"]["dependencies"], settings);
  for (const auto& [extra, lines] : EntriesOf(project["project"]["optional-dependencies"]))
    ReadAskedExtras(lines, settings);
  return settings;
}

}  // namespace gpuform::controller
