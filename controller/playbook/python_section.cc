// Reads the `python` section of a stack.
#include <set>

#include "absl/time/time.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/url.h"
#include "common/version.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

void RemoveDuplicates(Strings& list) {
  std::set<std::string> seen;
  std::erase_if(list, [&](const std::string& one) { return !seen.insert(one).second; });
}

// Reads a version as text, so that 3.10 does not become 3.1. Empty if it is absent or not allowed.
std::string ReadDottedVersion(const Yaml& value, const std::function<bool(const Version&)>& allowed,
                              const char* expected,
                              decltype(&Version::Parse) parse = Version::Parse) {
  const auto text = value.Text();
  if (!text) return "";
  const auto version = parse(Trim(*text));
  if (version && allowed(*version)) return version->Text(version->size());
  value.AddError(Format("expected {}, not '{}'.", expected, *text));
  return "";
}

void ReadRequirementList(const Yaml& list, const std::string& folder,
                         std::vector<PythonRequirement>& lines) {
  for (const Yaml& item : list.List()) {
    const auto text = item.Text();
    if (!text) continue;
    const auto requirement = ParseRequirement(*text, folder);
    if (requirement.ok()) lines.push_back(*requirement);
    if (!requirement.ok()) item.AddError(MessageOf(requirement.status()));
  }
}

// Reads an index or a `find_links` entry, as a URL or an absolute path. Empty if it is absent.
std::string ReadLocation(const Yaml& value, const std::string& folder) {
  const std::string text = value.Text().value_or("");
  if (text.empty()) return "";
  const std::string place = ResolveLocation(text, folder);
  if (!place.starts_with('/') && !place.starts_with("https://") && !place.starts_with("http://")) {
    value.AddError(Format("'{}' is not an http(s) URL or a folder.", RedactUrl(text)));
  }
  return place;
}

void ReadPackageLocations(const Fields& fields, const std::string& folder,
                          const Variables* variables, PackageLocations& places) {
  if (Lower(Trim(fields["index"].Text().value_or(""))) == "none") {
    places.no_index = true;
  } else if (const std::string index = ReadLocation(fields["index"], folder); !index.empty()) {
    places.index = index;
  }
  for (const Yaml& item : fields["find_links"].List()) {
    if (const std::string place = ReadLocation(item, folder); !place.empty())
      places.find_links.push_back(place);
  }
  RemoveDuplicates(places.find_links);
  RemoveDuplicates(places.extra_indexes);
  for (const auto& [key, projects] : fields["indexes"].Pairs()) {
    const std::string index =
        ReadLocation(variables == nullptr ? key : key.With(*variables), folder);
    if (projects.List().empty()) key.AddError("list the packages that come from this index.");
    for (const Yaml& item : projects.List()) {
      const auto name = item.Text();
      if (!name) continue;
      if (!IsWord(*name, "._-")) {
        item.AddError(Format("expected only a package's name here, not '{}'.", *name));
      } else if (!places.index_by_project.emplace(ProjectName(*name), index).second) {
        item.AddError(Format("{} can come from only one index.", *name));
      }
    }
  }
}

void ReadImports(const Yaml& list, v1::Python& python) {
  Strings modules;
  for (const Yaml& item : list.List()) {
    const auto name = item.Text();
    if (!name) continue;
    const Strings parts = Split(*name, ".");
    if (!IsWord(*name, "._") || Join(parts, ".") != *name ||
        Any(parts, [](const std::string& part) { return GlobMatches("[0-9]*", part); })) {
      item.AddError(Format("'{}' is not a module's name, such as sgl_kernel.", *name));
    }
    modules.push_back(*name);
  }
  // In the playbook's order, since one module may have to load before another.
  RemoveDuplicates(modules);
  python.mutable_imports()->Assign(modules.begin(), modules.end());
}

// Reads the packages of an `as_found` environment. Nothing is resolved for one, so each needs an
// exact version.
void ReadAsFoundPackages(const Fields& fields, v1::Python& python) {
  for (const char* key : {"interpreter", "glibc", "requirements", "no_deps", "find_links",
                          "overrides", "indexes", "index", "extras", "exclude_newer", "writable"}) {
    if (fields[key].present())
      fields[key].AddError(Format("`{}` is for building, and this environment is as found.", key));
  }
  Variables pins;
  for (const Yaml& item : fields["packages"].List()) {
    const auto text = item.Text();
    if (!text) continue;
    const size_t sign = std::min(text->find("=="), text->size());
    const std::string name(Trim(text->substr(0, sign)));
    const std::string version(Trim(text->substr(std::min(sign + 2, text->size()))));
    if (!IsWord(name, "._-") || !IsWord(version, "._+!-~")) {
      item.AddError(
          Format("an environment that is as found lists name==version, not '{}'.", *text));
    } else if (!pins.emplace(ProjectName(name), version).second) {
      item.AddError(Format("{} is listed twice.", name));
    }
  }
  for (const auto& [name, version] : pins) {
    v1::Wheel& wheel = *python.add_wheels();
    wheel.set_name(name);
    wheel.set_version(version);
  }
}

// Reads a day or a time as RFC 3339 in UTC. A day counts to its end, in UTC, so that every
// controller means the same by it.
std::string ReadExcludeNewer(const Yaml& value) {
  const std::string text(Trim(value.Text().value_or("")));
  if (text.empty() || Lower(text) == "none") return "";
  absl::Time time;
  const std::string full = text.size() > 10 ? text : text + "T23:59:59Z";
  if (GlobMatches("2[0-9][0-9][0-9]-*", text) &&
      absl::ParseTime(absl::RFC3339_full, full, &time, nullptr))
    return Timestamp(absl::ToTimeT(time));
  value.AddError(
      Format("expected a day such as 2026-12-01, or 2026-12-01T08:00:00Z, not '{}'.", text));
  return "";
}

void ReadExtras(const Yaml& list, PythonSpec& spec) {
  for (const Yaml& item : list.List()) {
    const std::string extra = item.Text().value_or("");
    if (!IsWord(extra, "._-")) item.AddError("expected the name of an extra.");
    AddOnce(spec.extras, ProjectName(extra));
  }
  std::ranges::sort(spec.extras);
  if (!spec.extras.empty() && spec.projects.empty()) {
    list.AddError(
        "`extras` is for a pyproject.toml, uv.lock or pylock.toml under `requirements`. A "
        "package's own are written as in 'sglang[all]'.");
  }
}

void ReadWritable(const Yaml& list, v1::Python& python) {
  std::set<std::string> folders;
  for (const Yaml& item : list.List()) {
    const std::string text = item.Text().value_or("");
    const std::string folder = Join(Split(text, "/"), "/");
    if (text.starts_with('/') || !IsSafeRelativePath(folder) || Printable(folder) != folder)
      item.AddError("expected a folder below site-packages, such as flashinfer_cubin/cubins.");
    folders.insert(folder);
  }
  python.mutable_writable()->Assign(folders.begin(), folders.end());
}

void ReadPackagesToBuild(const Fields& fields, const std::string& folder,
                         const Variables* variables, PythonSpec& spec) {
  for (const Yaml& item : ListOfAtMost(fields["requirements"], limits::kRequirementFiles)) {
    const auto file = item.Text();
    if (!file) continue;
    const size_t before = spec.packages.size() + spec.projects.size();
    const Strings problems = ReadRequirementsFile(ResolveLocation(*file, folder), spec);
    for (const std::string& problem : problems) item.AddError(problem);
    if (problems.empty() && spec.packages.size() + spec.projects.size() == before) {
      item.AddError(Format("{} names no package. Fill it in, or take it out of `requirements`.",
                           RedactUrl(*file)));
    }
  }
  ReadRequirementList(fields["packages"], folder, spec.packages);
  ReadRequirementList(fields["no_deps"], folder, spec.no_deps);
  ReadRequirementList(fields["overrides"], folder, spec.overrides);
  ReadPackageLocations(fields, folder, variables, spec.places);
  ReadExtras(fields["extras"], spec);
  spec.exclude_newer = ReadExcludeNewer(fields["exclude_newer"]);
}

// Reports a name or a path that clashes with an environment that is in `stack` already.
void CheckEnvironmentConflicts(const Fields& fields, const v1::Python& python,
                               const v1::Stack& stack) {
  for (const v1::Python& other : stack.python()) {
    if (!python.name().empty() && other.name() == python.name()) {
      fields["name"].AddError(Format("two environments are named '{}'.", python.name()));
    }
    // conda nests environments. That is safe for `as_found` ones, whose paths do not become links.
    const bool may_nest = python.as_found() && other.as_found() && python.path() != other.path();
    if (!python.path().empty() && !other.path().empty() && !may_nest &&
        (IsWithin(python.path(), other.path()) || IsWithin(other.path(), python.path()))) {
      fields["path"].AddError(Format("this overlaps {}, the path of the environment '{}'.",
                                     other.path(), other.name()));
    }
  }
}

// Whether `path` is one such as /opt or /usr, which must never be replaced by a link.
bool IsTopLevelSystemFolder(const std::string& path) {
  return Split(path, "/").size() == 1 &&
         Contains(
             Split("bin boot dev etc home lib opt proc root run sbin srv sys tmp usr var", " "),
             BaseName(path));
}

void ReadEditable(const Yaml& list, v1::Python& python) {
  const bool path_is_replaced = !python.path().empty() && !python.as_found();
  std::set<std::string> checkouts;
  for (const Yaml& item : list.List()) {
    const std::string checkout = ReadNodePath(item);
    if (path_is_replaced && !checkout.empty() && IsWithin(checkout, python.path())) {
      item.AddError("a checkout cannot be inside the environment's `path`, which is replaced.");
    }
    checkouts.insert(checkout);
  }
  python.mutable_editable()->Assign(checkouts.begin(), checkouts.end());
}

void ReadPython(const Yaml& entry, const std::string& folder, StackSpec& stack) {
  const Fields fields =
      entry.Keys({"name", "path", "version", "interpreter", "cuda", "glibc", "packages",
                  "requirements", "no_deps", "editable", "find_links", "overrides", "indexes",
                  "index", "imports", "as_found", "extras", "exclude_newer", "writable"});
  v1::Python python;
  PythonSpec spec = {.where = entry.Where()};
  python.set_path(ReadNodePath(fields.Required("path")));
  if (IsTopLevelSystemFolder(python.path())) {
    fields["path"].AddError("this path would become a link. Name a folder below it.");
  }
  if (const auto name = fields.Required("name").Text()) {
    spec.name = *name;
    if (!IsWord(*name, "._-") || !IsWord(name->substr(0, 1), "")) {
      fields["name"].AddError("a name has letters and digits, and after them '.', '_' and '-'.");
    }
  }
  python.set_as_found(fields["as_found"].Flag().value_or(false));
  spec.version = ReadDottedVersion(
      fields.Required("version"),
      [&](const Version& one) {
        return one.size() == 2 && (python.as_found() || (one[0] == 3 && one[1] >= 8));
      },
      "a Python version from 3.8, such as 3.12");
  spec.cuda = ReadDottedVersion(
      fields["cuda"],
      [](const Version& one) { return one.size() <= 2 && one[0] >= 10 && one[0] < 100; },
      "a CUDA version, such as 13 or 13.0", ParseCudaVersion);
  const std::string glibc = ReadDottedVersion(
      fields["glibc"],
      [](const Version& one) {
        return one.size() == 2 && one[0] == 2 && one >= Version::Of(kOldestGlibc);
      },
      "a version of glibc from 2.34");
  if (!glibc.empty()) spec.glibc = glibc;
  python.set_name(spec.name);
  python.set_version(spec.version);
  python.set_cuda(spec.cuda);
  python.set_interpreter(ReadNodePath(fields["interpreter"]));

  if (python.as_found()) {
    ReadAsFoundPackages(fields, python);
  } else {
    ReadPackagesToBuild(fields, folder, entry.variables(), spec);
    ReadWritable(fields["writable"], python);
    if (spec.glibc != kOldestGlibc) python.set_glibc(spec.glibc);
    const Strings sources = {"packages", "requirements", "no_deps", "editable"};
    if (!Any(sources, [&](const std::string& key) { return !fields[key].List().empty(); })) {
      entry.AddError(
          "this environment would be empty. Give it `packages`, `requirements` or `editable`.");
    }
  }
  ReadEditable(fields["editable"], python);
  ReadImports(fields["imports"], python);
  CheckEnvironmentConflicts(fields, python, stack.stack);
  *stack.stack.add_python() = python;
  stack.python.push_back(spec);
}

}  // namespace

std::string ReadNodePath(const Yaml& value) {
  const auto text = value.Text();
  if (!text) return "";
  const std::string relative = Join(Split(*text, "/"), "/");
  if (text->starts_with('/') && IsSafeRelativePath(relative) && Printable(relative) == relative)
    return "/" + relative;
  value.AddError("expected an absolute path on the node, with no '..'.");
  return "";
}

void ReadPythons(const Yaml& list, const std::string& folder, StackSpec& spec) {
  for (const Yaml& entry : ListOfAtMost(list, limits::kEnvironments)) {
    if (entry.is_map()) ReadPython(entry, folder, spec);
    if (!entry.is_map()) entry.AddError("expected an environment's `name`, `path` and `version`.");
  }
  // Sorted, so that reordering the playbook's list changes nothing on a node.
  std::ranges::sort(spec.python, {}, &PythonSpec::name);
  auto& pythons = *spec.stack.mutable_python();
  std::sort(pythons.begin(), pythons.end(),
            [](const v1::Python& a, const v1::Python& b) { return a.name() < b.name(); });
}

}  // namespace gpuform::controller
