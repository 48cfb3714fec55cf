#include "controller/playbook/ansible_yaml.h"

#include "controller/playbook/yaml_document.h"

namespace gpuform::controller {
namespace {

struct Entry {
  std::string key;
  Place place;
  YAML::Node value;
};

class Document {
 public:
  // If `text` cannot be parsed, it complains and is empty.
  Document(const std::string& text, Problems& problems)
      : problems_(problems),
        root_(ParseYaml(text, Dialect::kAnsible, problems).value_or(YAML::Node())) {}

  const YAML::Node& root() const { return root_; }

  Place At(const YAML::Node& node) const {
    return {&problems_, node.Mark().line + 1, node.Mark().column + 1};
  }

  // With merge keys (<<) applied. As in Ansible, the last of two equal keys wins.
  std::vector<Entry> Entries(const YAML::Node& map) const {
    if (map.IsNull()) return {};
    if (!map.IsMap()) {
      At(map).Complain("expected keys with values here, as in `key: value`.");
      return {};
    }
    std::vector<Entry> entries;
    std::map<std::string, size_t> index;
    const auto add = [&](const Entry& entry, bool wins) {
      const auto [known, added] = index.emplace(entry.key, entries.size());
      if (added) entries.push_back(entry);
      // Assigning to a node would change the document.
      if (!added && wins) entries[known->second].value.reset(entry.value);
    };
    for (const auto& pair : map) {
      if (!pair.first.IsScalar()) {
        At(pair.first).Complain("expected a plain key here.");
      } else if (pair.first.Scalar() != "<<") {
        add({pair.first.Scalar(), At(pair.first), pair.second}, true);
      } else {
        for (const YAML::Node& merged : Items(pair.second)) {
          for (const Entry& entry : Entries(merged)) add(entry, false);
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

// A map, or names with no values: one in YAML, a list in what `ansible-inventory --list` prints.
std::vector<Entry> Members(Document& document, const YAML::Node& node) {
  if (node.IsMap() || node.IsNull()) return document.Entries(node);
  std::vector<Entry> members;
  for (const YAML::Node& item : Document::Items(node)) {
    if (item.IsScalar()) {
      members.push_back({item.Scalar(), document.At(item), {}});
    } else {
      document.At(item).Complain(
          "expected a name here. With variables, write `name:` and no dash.");
    }
  }
  return members;
}

void ReadGroup(Document& document, const Entry& group, AnsibleGroups& groups) {
  groups.Group(group.key).declared = true;
  for (const auto& [key, place, value] : document.Entries(group.value)) {
    if (key == "vars") {
      document.AddVariables(value, groups.Group(group.key).variables);
    } else if (key == "hosts") {
      for (const Entry& host : Members(document, value)) {
        AnsibleVariables variables;
        document.AddVariables(host.value, variables);
        groups.AddHosts(group.key, host.key, variables, host.place);
      }
    } else if (key == "children") {
      for (const Entry& child : Members(document, value)) {
        groups.AddChild(group.key, child.key, child.place);
        ReadGroup(document, child, groups);
      }
    } else {
      // Ansible only warns, but a slip here would leave hosts out unseen.
      place.Complain(Format("{} is not a key of an Ansible group. {}", QuoteName(key),
                            Suggest(key, {"hosts", "children", "vars"})));
    }
  }
}

// `ansible-inventory --list` keeps the hosts' variables apart from the groups.
void ReadMeta(Document& document, const YAML::Node& meta, AnsibleGroups& groups) {
  for (const Entry& part : document.Entries(meta)) {
    if (part.key != "hostvars") continue;
    for (const Entry& host : document.Entries(part.value)) {
      AnsibleVariables variables;
      document.AddVariables(host.value, variables);
      groups.AddHosts("all", host.key, variables, host.place);
    }
  }
}

}  // namespace

YamlKind KindOfYaml(const std::string& text) {
  Problems problems("");
  Document document(text, problems);
  if (document.root().IsNull() && problems.ToStatus().ok()) return YamlKind::kEmpty;
  bool own_key = false;
  bool has_all = false;
  bool has_group = false;
  for (const auto& [key, place, value] : document.Entries(document.root())) {
    if (key == "plugin" && value.IsScalar()) return YamlKind::kPlugin;
    if (Contains(Strings{"version", "defaults", "groups", "hosts"}, key)) {
      if (value.IsScalar() || value.IsSequence()) return YamlKind::kOther;
      own_key = true;
    }
    has_all |= key == "all" || key == "_meta";
    if (!value.IsMap() || key.starts_with("x-")) continue;
    for (const Entry& entry : document.Entries(value)) {
      // gpuform's groups list their hosts, and its `defaults`, misspelt, may have `vars`.
      has_group |= entry.key == "children" || (entry.key == "hosts" && !entry.value.IsSequence()) ||
                   (entry.key == "vars" && !Nearest(key, {"defaults"}));
    }
  }
  if (has_all) return YamlKind::kAnsible;
  if (own_key) return YamlKind::kOther;
  // A file too broken to tell by its shape may still hold a password.
  const bool broken = !problems.ToStatus().ok();
  return has_group || (broken && StrContains(text, "ansible_")) ? YamlKind::kAnsible
                                                                : YamlKind::kOther;
}

bool IsYaml(const std::string& text, Problems& problems) {
  return ParseYaml(text, Dialect::kAnsible, problems).has_value();
}

void ReadAnsibleYaml(const std::string& text, Problems& problems, AnsibleGroups& groups) {
  Document document(text, problems);
  const std::vector<Entry> entries = document.Entries(document.root());
  for (const Entry& entry : entries) {
    if (entry.key != "_meta") ReadGroup(document, entry, groups);
  }
  for (const Entry& entry : entries) {
    if (entry.key == "_meta") ReadMeta(document, entry.value, groups);
  }
}

void ReadAnsibleVariables(const std::string& text, Problems& problems,
                          AnsibleVariables& variables) {
  Document document(text, problems);
  document.AddVariables(document.root(), variables);
}

}  // namespace gpuform::controller
