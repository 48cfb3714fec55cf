// Reads a playbook's `stack`, with its toolkits, headers, libraries and packages. sections.h has
// the readers of the other parts.
#include <set>

#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

// One entry of `toolkits`. Later sections may add components to it.
struct ToolkitEntry {
  v1::Toolkit toolkit;
  ToolkitSpec spec;
  std::optional<bool> ldconfig;
  bool absent = false;
  // Sets, so that reordering a playbook's list changes nothing on a node.
  std::set<std::string> components;
  std::set<std::string> optional;
};

// Keyed by X.Y.
using Toolkits = std::map<Version, ToolkitEntry>;

std::optional<Version> ReadVersion(const Yaml& value) {
  const auto text = value.Text();
  if (!text) return std::nullopt;
  auto version = ParseCudaVersion(Trim(*text));
  if (version && (version->size() == 2 || version->size() == 3)) return version;
  value.AddError(version && version->size() == 1
                     ? Format("'{0}' could be any CUDA {0}.x. Did you mean '{0}.0'?", (*version)[0])
                     : Format("'{}' is not a CUDA version. Write 13.0, or 13.0.1.", *text));
  return std::nullopt;
}

// Resolves a bare major, such as 13, if exactly one 13.x is listed.
std::optional<Version> OnlyToolkitOfMajor(const Yaml& value, const Toolkits& toolkits) {
  const auto major = ParseNumber(Trim(value.Text().value_or("")));
  std::vector<Version> listed;
  for (const auto& [version, unused] : toolkits) {
    if (version[0] == major) listed.push_back(version);
  }
  return listed.size() == 1 ? std::optional(listed[0]) : std::nullopt;
}

// Returns the listed toolkit that `value` names. Null if the value is absent, and after an error.
ToolkitEntry* ReadToolkitReference(const Yaml& value, Toolkits& toolkits,
                                   bool may_be_absent = false) {
  auto version = OnlyToolkitOfMajor(value, toolkits);
  if (!version) version = ReadVersion(value);
  if (!version) return nullptr;
  const auto found = toolkits.find(Version::Of(version->Text(2)));
  if (found != toolkits.end()) {
    if (!found->second.absent || may_be_absent) return &found->second;
    value.AddError(Format("CUDA {} has `state: absent`.", version->Text(2)));
    return nullptr;
  }
  Strings listed;
  for (const auto& [known, unused] : toolkits) listed.push_back(known.Text(2));
  value.AddError(Format("CUDA {} is not under `toolkits`{}. Add it there.", version->Text(2),
                        listed.empty() ? "" : ", which has " + Join(listed)));
  return nullptr;
}

// The entry of `components` that is for the same component as `name`, or "".
std::string EntryFor(const std::set<std::string>& components, const std::string& name) {
  for (const std::string& entry : components) {
    if (FindComponent(entry) == FindComponent(name)) return entry;
  }
  return "";
}

// Reads what follows a component's name, such as "==9.15", and returns the entry for the stack.
// Unset after an error.
std::optional<std::string> ReadComponentVersion(const Yaml& item, const Component& component,
                                                std::string_view rest) {
  if (rest.empty()) return component.name;
  if (!component.is_add_on) {
    item.AddError(
        Format("{} has the version that the toolkit's release gives it. Only cudnn and "
               "nccl take one of their own.",
               component.name));
    return std::nullopt;
  }
  if (rest.ends_with(".*")) rest.remove_suffix(2);
  const auto version = Version::Parse(rest.starts_with("==") ? Trim(rest.substr(2)) : "");
  if (version) return component.name + "==" + version->Text(version->size());
  item.AddError(Format("write {0} for the newest, {0}==X.Y for the newest X.Y, or {0}==X.Y.Z.",
                       component.name));
  return std::nullopt;
}

void ReadComponent(const Yaml& item, std::string_view text, ToolkitEntry& toolkit) {
  const size_t sign = std::min(text.find_first_of("=<>~!"), text.size());
  const std::string_view name = Trim(text.substr(0, sign));
  const Component* component = FindComponent(name);
  if (component == nullptr) {
    item.AddError(
        IsDriverPart(name)
            ? Format("'{}' belongs to the driver. Ask for that with `driver`.", name)
            : Format("unknown component '{}'. {}", name, SpellingHint(name, ComponentNames())));
    return;
  }
  const auto entry = ReadComponentVersion(item, *component, text.substr(sign));
  if (!entry) return;
  const std::string earlier = EntryFor(toolkit.components, *entry);
  if (earlier.empty() || earlier == *entry) {
    toolkit.components.insert(*entry);
    return;
  }
  item.AddError(Format("{} is listed already, and a toolkit holds one version of it.", earlier));
}

void ReadComponents(const Yaml& list, ToolkitEntry& toolkit) {
  if (!list.present()) {
    if (toolkit.toolkit.source() == "existing") return;
    for (const Component& component : Components()) {
      if (component.standard) toolkit.optional.insert(component.name);
    }
    toolkit.optional.erase("nvcc");
    toolkit.components = {"nvcc"};
  } else if (list.List().empty()) {
    list.AddError(
        "the list is empty. Leave `components` out to get the compiler and all libraries.");
  }
  for (const Yaml& item : list.List()) {
    if (const auto text = item.Text()) ReadComponent(item, Trim(*text), toolkit);
  }
}

void ReadToolkit(const Yaml& entry, const std::string& folder, Toolkits& toolkits) {
  const Fields fields = entry.Keys(
      {"version", "source", "mirror", "components", "ldconfig", "path", "state", "as_found"});
  ToolkitEntry parsed;
  const bool as_found = fields["as_found"].Flag().value_or(false);
  const std::string source = fields["source"]
                                 .Choice({"nvidia", "pypi", "apt", "existing"})
                                 .value_or(as_found ? "existing" : "nvidia");
  if (as_found && source != "existing") {
    fields["as_found"].AddError(
        Format("`source: {}` installs the toolkit, so it cannot be as found.", source));
  }
  parsed.toolkit.set_as_found(as_found);
  parsed.toolkit.set_source(source);
  parsed.spec.request.set_source(source);
  parsed.spec.where = entry.Where();
  parsed.ldconfig = fields["ldconfig"].Flag();
  ReadComponents(fields["components"], parsed);
  parsed.absent = fields["state"].Choice({"present", "absent"}) == "absent";
  if (const auto path = fields["path"].Text(); path && !path->empty()) {
    parsed.toolkit.set_path("/" + Join(Split(*path, "/"), "/"));
    if (!path->starts_with('/') || !IsSafeRelativePath(parsed.toolkit.path().substr(1))) {
      fields["path"].AddError("expected the absolute path of a folder on the node, with no '..'.");
    }
  }
  parsed.spec.mirror = ReadMirror(fields["mirror"], folder);
  const auto version = ReadVersion(fields.Required("version"));
  if (!version) return;
  parsed.toolkit.set_version(version->Text(2));
  parsed.spec.request.set_version(version->Text(version->size()));
  if (!toolkits.emplace(Version::Of(version->Text(2)), parsed).second) {
    fields["version"].AddError(Format(
        "CUDA {0} is listed twice, and only one can be /usr/local/cuda-{0}.", version->Text(2)));
  }
}

// Adds the component that has `header` to the toolkit, unless the header is to be bridged. Returns
// false after reporting an error.
bool RequestHeader(const Yaml& item, const std::string& header, v1::Headers::Via via,
                   ToolkitEntry* toolkit) {
  if (!IsWord(header, "._+-/") || !IsSafeRelativePath(header)) {
    item.AddError(Format("'{}' is not a path below include/, such as curand.h.", header));
    return false;
  }
  // An add-on is installed only where the playbook says so: it would take the place of a copy that
  // someone put into the toolkit by hand.
  if (const Component* add_on = AddOnWithFile("include/" + header)) {
    if (toolkit != nullptr && via == v1::Headers::INSTALL &&
        EntryFor(toolkit->components, add_on->name).empty()) {
      toolkit->components.insert(add_on->name);
    }
    return true;
  }
  const Component* component = ComponentWithHeader(header);
  if (component == nullptr) {
    // The header may be newer than gpuform, so the node looks for it. Only a near miss of a known
    // header is refused here.
    Strings known;
    for (const Component& other : Components()) {
      if (!other.headers.empty()) known.push_back(other.headers.front());
    }
    const auto nearest = ClosestMatch(header, known);
    if (nearest) item.AddError(Format("unknown header '{}'. Did you mean '{}'?", header, *nearest));
    return !nearest;
  }
  if (via == v1::Headers::BRIDGE && component->tied_to_compiler) {
    item.AddError(
        Format("{} belongs to {}, whose headers only work with their own compiler, so it "
               "cannot be bridged. Use `via: install`.",
               header, component->name));
    return false;
  }
  if (toolkit != nullptr && via != v1::Headers::BRIDGE) {
    const bool required = via == v1::Headers::INSTALL || component->tied_to_compiler;
    (required ? toolkit->components : toolkit->optional).insert(component->name);
  }
  return true;
}

void ReadHeaders(const Yaml& entry, Toolkits& toolkits, v1::Stack& stack) {
  const Fields fields = entry.Keys({"toolkit", "need", "via", "from"});
  v1::Headers headers;
  const auto via = fields["via"].Choice({"auto", "install", "bridge"});
  headers.set_via(v1::Headers::AUTO);
  if (via == "install") headers.set_via(v1::Headers::INSTALL);
  if (via == "bridge") headers.set_via(v1::Headers::BRIDGE);
  ToolkitEntry* toolkit = ReadToolkitReference(fields.Required("toolkit"), toolkits);
  if (const ToolkitEntry* donor = ReadToolkitReference(fields["from"], toolkits, true)) {
    headers.set_from(donor->toolkit.version());
    if (donor == toolkit) fields["from"].AddError("a toolkit cannot lend to itself.");
    if (via == "install") fields["from"].AddError("`from` has no meaning with `via: install`.");
  }
  std::set<std::string> need;
  for (const Yaml& item : fields.Required("need").List()) {
    const auto header = item.Text();
    if (header && RequestHeader(item, *header, headers.via(), toolkit)) need.insert(*header);
  }
  if (toolkit == nullptr) return;
  // No library's header compiles without these. nvcc brings them by itself.
  if (!toolkit->components.contains("nvcc")) toolkit->optional.insert({"cccl", "crt", "cudart"});
  headers.set_toolkit(toolkit->toolkit.version());
  headers.mutable_need()->Assign(need.begin(), need.end());
  *stack.add_headers() = headers;
}

void ReadLibraries(const Yaml& list, v1::Stack& stack) {
  std::set<std::string> sonames;
  for (const Yaml& item : list.List()) {
    const auto soname = item.Text();
    if (!soname) continue;
    if (!IsWord(*soname, "._+-") || !GlobMatches("?*.so*", *soname)) {
      item.AddError(Format("'{}' is not a soname, such as libnvrtc.so.13.", *soname));
    }
    sonames.insert(*soname);
  }
  stack.mutable_libraries()->Assign(sonames.begin(), sonames.end());
}

void ReadPackages(const Yaml& list, v1::Stack& stack) {
  std::set<std::string> names;
  for (const Yaml& item : list.List()) {
    const auto name = item.Text();
    if (!name) continue;
    if (!IsPackageName(*name)) item.AddError(Format("'{}' is not a package's name.", *name));
    if (IsDriverPackage(*name))
      item.AddError(Format("'{}' belongs to the driver. Ask for that with `driver`.", *name));
    names.insert(*name);
  }
  stack.mutable_packages()->Assign(names.begin(), names.end());
}

}  // namespace

bool ToolkitSpec::HasArchives() const {
  if (request.source() == "apt") return Any(request.components(), IsAddOn);
  return request.source() != "existing";
}

std::string ReadMirror(const Yaml& value, const std::string& folder) {
  const std::string mirror = value.Text().value_or("");
  const bool is_relative = !StrContains(mirror, "://") && !mirror.starts_with('/');
  return is_relative && !mirror.empty() ? folder + "/" + mirror : mirror;
}

std::vector<Yaml> ListOfAtMost(const Yaml& list, size_t most) {
  std::vector<Yaml> items = list.List();
  if (items.size() <= most) return items;
  list.AddError(Format("this list has over {} entries.", most));
  return {};
}

StackSpec ReadStack(const Yaml& section, const std::string& folder) {
  const Fields fields = section.Keys({"requires", "driver", "toolkits", "default_toolkit",
                                      "libraries", "headers", "packages", "python", "services"});
  StackSpec spec;
  Toolkits toolkits;
  for (const Yaml& entry : ListOfAtMost(fields["toolkits"], limits::kToolkits)) {
    ReadToolkit(entry, folder, toolkits);
  }
  const ToolkitEntry* chosen = ReadToolkitReference(fields["default_toolkit"], toolkits);
  if (chosen != nullptr) spec.stack.set_default_toolkit(chosen->toolkit.version());
  ReadLibraries(fields["libraries"], spec.stack);
  ReadRequirements(fields["requires"], spec.stack);
  ReadDriver(fields["driver"], folder, spec);
  ReadPackages(fields["packages"], spec.stack);
  for (const Yaml& entry : fields["headers"].List()) ReadHeaders(entry, toolkits, spec.stack);
  ReadPythons(fields["python"], folder, spec);
  const auto read_toolkit = [&](const Yaml& value) {
    const ToolkitEntry* toolkit = ReadToolkitReference(value, toolkits);
    return toolkit == nullptr ? "" : toolkit->toolkit.version();
  };
  ReadServices(fields["services"], read_toolkit, spec.stack);

  for (auto& [version, parsed] : toolkits) {
    if (parsed.absent) {
      spec.stack.add_retired(parsed.toolkit.version());
      continue;
    }
    parsed.toolkit.set_ldconfig(
        parsed.ldconfig.value_or(&parsed == chosen && !parsed.toolkit.as_found()));
    for (const std::string& name : parsed.components) parsed.spec.request.add_components(name);
    for (const std::string& name : parsed.optional) {
      if (!parsed.components.contains(name)) parsed.spec.request.add_optional(name);
    }
    *parsed.toolkit.mutable_components() = parsed.spec.request.components();
    *parsed.toolkit.mutable_optional() = parsed.spec.request.optional();
    parsed.toolkit.set_release(parsed.spec.request.version());
    *spec.stack.add_toolkits() = parsed.toolkit;
    spec.toolkits.push_back(parsed.spec);
  }
  return spec;
}

}  // namespace gpuform::controller
