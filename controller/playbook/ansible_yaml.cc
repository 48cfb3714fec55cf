#include "controller/playbook/ansible_yaml.h"

#include "controller/playbook/yaml_document.h"

namespace gpuform::controller {
namespace {

// A key, its position and its value.
struct MapEntry {
  std::string key;
  FilePosition place;
  YAML::Node value;
};

// One parsed file, whose errors are reported without quoting its values.
class AnsibleDocument {
 public:
  // If `text` cannot be parsed, the error goes to `problems` and the root is null.
  AnsibleDocument(const std::string& text, Problems& problems)
      : problems_(problems),
        root_(ParseYaml(text, Dialect::kAnsible, problems).value_or(YAML::Node())) {}

  const YAML::Node& root() const { return root_; }

  FilePosition At(const YAML::Node& node) const {
    return {&problems_, node.Mark().line + 1, node.Mark().column + 1};
  }

  // Returns a map's entries, with merge keys (<<) applied. As in Ansible, the last of two equal
  // keys wins.
  std::vector<MapEntry> Entries(const YAML::Node& map) const {
    if (map.IsNull()) return {};
    if (!map.IsMap()) {
      At(map).AddError("expected keys with values here, as in `key: value`.");
      return {};
    }
    std::vector<MapEntry> entries;
    std::map<std::string, size_t> index;
    const auto add = [&](const MapEntry& entry, bool wins) {
      const auto [known, added] = index.emplace(entry.key, entries.size());
      if (added) entries.push_back(entry);
      // Assigning to a node would change the document.
      if (!added && wins) entries[known->second].value.reset(entry.value);
    };
    for (const auto& pair : map) {
      if (!pair.first.IsScalar()) {
        At(pair.first).AddError("expected a plain key here.");
      } else if (pair.first.Scalar() != "<<") {
        add({pair.first.Scalar(), At(pair.first), pair.second}, true);
      } else {
        for (const YAML::Node& merged : Items(pair.second)) {
          for (const MapEntry& entry : Entries(merged)) add(entry, false);
        }
      }
    }
    return entries;
  }

  // One value in place of a list is a list of one.
  static std::vector<YAML::Node> Items(const YAML::Node& node) {
    if (!node.IsSequence()) return {node};
    std::vector<YAML::Node> items;
    for (const YAML::Node& item : node) items.push_back(item);
    return items;
  }

  void AddVariables(const YAML::Node& map, AnsibleVariables& variables) {
    for (const auto& [name, place, value] : Entries(map)) {
      AnsibleValue& variable = variables[name] = {.place = place};
      if (value.Tag().starts_with("!vault")) {
        variable.encrypted = true;
      } else if (value.IsScalar()) {
        variable = {value.Scalar(), At(value), value.Tag() == "!unsafe"};
      } else if (value.IsMap() && value.size() == 1) {
        // How JSON spells !vault and !unsafe.
        const auto pair = *value.begin();
        variable.encrypted = pair.first.Scalar() == "__ansible_vault";
        if (pair.first.Scalar() == "__ansible_unsafe")
          variable = {pair.second.Scalar(), place, true};
      }
    }
  }

 private:
  Problems& problems_;
  const YAML::Node root_;
};

// Returns the entries under `hosts` or `children`. Those are a map, a single name, or a list of
// names as `ansible-inventory --list` prints them.
std::vector<MapEntry> Members(AnsibleDocument& document, const YAML::Node& node) {
  if (node.IsMap() || node.IsNull()) return document.Entries(node);
  std::vector<MapEntry> members;
  for (const YAML::Node& item : AnsibleDocument::Items(node)) {
    if (item.IsScalar()) {
      members.push_back({item.Scalar(), document.At(item), {}});
    } else {
      document.At(item).AddError(
          "expected a name here. With variables, write `name:` and no dash.");
    }
  }
  return members;
}

void ReadGroup(AnsibleDocument& document, const MapEntry& group, AnsibleGroups& groups) {
  groups.Group(group.key).declared = true;
  for (const auto& [key, place, value] : document.Entries(group.value)) {
    if (key == "vars") {
      document.AddVariables(value, groups.Group(group.key).variables);
    } else if (key == "hosts") {
      for (const MapEntry& host : Members(document, value)) {
        AnsibleVariables variables;
        document.AddVariables(host.value, variables);
        groups.AddHosts(group.key, host.key, variables, host.place);
      }
    } else if (key == "children") {
      for (const MapEntry& child : Members(document, value)) {
        groups.AddChild(group.key, child.key, child.place);
        ReadGroup(document, child, groups);
      }
    } else {
      // Ansible only warns, but a misspelt key would silently leave hosts out.
      place.AddError(Format("{} is not a key of an Ansible group. {}", QuoteName(key),
                            SpellingHint(key, {"hosts", "children", "vars"})));
    }
  }
}

// `ansible-inventory --list` keeps the hosts' variables apart from the groups.
void ReadMeta(AnsibleDocument& document, const YAML::Node& meta, AnsibleGroups& groups) {
  for (const MapEntry& part : document.Entries(meta)) {
    if (part.key != "hostvars") continue;
    for (const MapEntry& host : document.Entries(part.value)) {
      AnsibleVariables variables;
      document.AddVariables(host.value, variables);
      groups.AddHosts("all", host.key, variables, host.place);
    }
  }
}

// Whether a top-level entry has a key that only an Ansible group would have. In gpuform's own
// format `hosts` may be a list, and `defaults` (even misspelt) may have `vars`.
bool LooksLikeGroup(AnsibleDocument& document, const std::string& key, const YAML::Node& value) {
  if (!value.IsMap() || key.starts_with("x-")) return false;
  return Any(document.Entries(value), [&](const MapEntry& entry) {
    if (entry.key == "hosts") return !entry.value.IsSequence();
    if (entry.key == "vars") return !ClosestMatch(key, {"defaults"});
    return entry.key == "children";
  });
}

}  // namespace

YamlKind KindOfYaml(const std::string& text) {
  Problems problems("");
  AnsibleDocument document(text, problems);
  if (document.root().IsNull() && problems.ToStatus().ok()) return YamlKind::kEmpty;
  bool has_gpuform_key = false;
  bool has_all = false;
  bool has_group = false;
  for (const auto& [key, place, value] : document.Entries(document.root())) {
    if (key == "plugin" && value.IsScalar()) return YamlKind::kPlugin;
    if (Contains(Strings{"version", "defaults", "groups", "hosts"}, key)) {
      if (value.IsScalar() || value.IsSequence()) return YamlKind::kOther;
      has_gpuform_key = true;
    }
    has_all |= key == "all" || key == "_meta";
    has_group |= LooksLikeGroup(document, key, value);
  }
  if (has_all) return YamlKind::kAnsible;
  if (has_gpuform_key) return YamlKind::kOther;
  // A broken file that names Ansible's variables may hold a password, so it goes to this reader,
  // which quotes nothing.
  const bool broken = !problems.ToStatus().ok();
  return has_group || (broken && StrContains(text, "ansible_")) ? YamlKind::kAnsible
                                                                : YamlKind::kOther;
}

bool IsYaml(const std::string& text, Problems& problems) {
  return ParseYaml(text, Dialect::kAnsible, problems).has_value();
}

void ReadAnsibleYaml(const std::string& text, Problems& problems, AnsibleGroups& groups) {
  AnsibleDocument document(text, problems);
  const std::vector<MapEntry> entries = document.Entries(document.root());
  for (const MapEntry& entry : entries) {
    if (entry.key != "_meta") ReadGroup(document, entry, groups);
  }
  for (const MapEntry& entry : entries) {
    if (entry.key == "_meta") ReadMeta(document, entry.value, groups);
  }
}

void ReadAnsibleVariables(const std::string& text, Problems& problems,
                          AnsibleVariables& variables) {
  AnsibleDocument document(text, problems);
  document.AddVariables(document.root(), variables);
}

}  // namespace gpuform::controller
