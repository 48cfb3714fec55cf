#include "controller/playbook/ansible_files.h"

#include <deque>

#include "common/folder.h"
#include "controller/playbook/ansible_ini.h"
#include "controller/playbook/ansible_yaml.h"
#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

enum class Kind { kEmpty, kIni, kYaml, kEncrypted, kScript, kPlugin, kToml, kOther };

bool IsEncrypted(const std::string& text) { return text.starts_with("$ANSIBLE_VAULT;"); }

Kind KindOf(const std::string& path, const std::string& text) {
  if (IsEncrypted(text)) return Kind::kEncrypted;
  if (text.starts_with("#!/") || text.starts_with("#! /") || text.starts_with("\177ELF")) {
    return Kind::kScript;
  }
  if (path.ends_with(".toml")) return Kind::kToml;
  // The YAML reader says where a NUL is.
  if (!Contains(text, '\0') && IsAnsibleIni(text)) return Kind::kIni;
  const YamlKind kind = KindOfYaml(text);
  if (kind == YamlKind::kEmpty) return Kind::kEmpty;
  if (kind == YamlKind::kPlugin) return Kind::kPlugin;
  return kind == YamlKind::kAnsible ? Kind::kYaml : Kind::kOther;
}

std::string Extension(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(dot);
}

// In the order in which Ansible looks for them.
Strings VariableExtensions() { return {"", ".yml", ".yaml", ".json"}; }

bool IsSource(const std::string& name) {
  return !Contains(Strings{"group_vars", "host_vars", "vars_plugins"}, name) &&
         !Contains(Strings{".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst",
                           ".swp", ".txt"},
                   Extension(name));
}

bool HoldsVariables(const std::string& name) {
  return Contains(VariableExtensions(), Extension(name));
}

class Loader {
 public:
  StatusOr<Inventory> Load(const std::string& path) {
    const bool folder = IsFolder(path);
    for (const std::string& file : Files(path, IsSource)) ReadSource(file, folder);
    const std::string base = folder ? path : Parent(path);
    ReadVariables(base + "/group_vars", groups_.groups());
    ReadVariables(base + "/host_vars", groups_.hosts());
    Inventory inventory = groups_.Resolve();
    for (const Problems& problems : files_) Note(problems.ToStatus());
    if (!errors_.empty()) return Invalid("{}", Join(errors_, "\n"));
    if (folder && inventory.hosts.empty()) {
      return Invalid("no file in the folder {} names a host", path)
          .Fix("Name an inventory, or a folder of Ansible's inventories, with -i.");
    }
    return inventory;
  }

 private:
  void Note(const Status& status) {
    if (!status.ok()) errors_.push_back(MessageOf(status));
  }

  // The file itself, or the wanted files below a folder, in order. `above` stops a loop of links.
  Strings Files(const std::string& path, bool (*wanted)(const std::string&), Strings above = {}) {
    if (!IsFolder(path)) return {path};
    const std::string real = RealPath(path).value_or(path);
    if (Contains(above, real)) return {};
    above.push_back(real);
    const auto names = ListFolder(path);
    Note(names.status());
    Strings files;
    for (const std::string& name : names.value_or(Strings())) {
      if (name.starts_with('.') || name.ends_with('~') || !wanted(name)) continue;
      const Strings below = Files(path + (path.ends_with('/') ? "" : "/") + name, wanted, above);
      files.insert(files.end(), below.begin(), below.end());
    }
    return files;
  }

  void ReadSource(const std::string& path, bool in_folder) {
    const auto text = ReadTextFile(path);
    if (!text.ok()) return Note(text.status());
    Problems& problems = files_.emplace_back(path);
    const auto refuse = [&](std::string_view why) {
      problems.Add(1, 1,
                   Format("{}. Save what `ansible-inventory -i {} --list --yaml` prints, and name "
                          "that file with -i.",
                          why, path));
    };
    switch (KindOf(path, *text)) {
      case Kind::kEmpty:
        return;
      case Kind::kIni:
        return ReadAnsibleIni(*text, problems, groups_);
      case Kind::kYaml:
        return ReadAnsibleYaml(*text, problems, groups_);
      case Kind::kEncrypted:
        if (!in_folder) refuse("this inventory is encrypted with Ansible Vault");
        return;
      case Kind::kScript:
        return refuse("this is an inventory script, and gpuform runs none");
      case Kind::kPlugin:
        return refuse("this configures an inventory plugin, and gpuform runs none");
      case Kind::kToml:
        return refuse("gpuform does not read TOML");
      case Kind::kOther:
        if (!IsYaml(*text, problems)) return;
        return problems.Add(1, 1,
                            "this is not a valid Ansible inventory, and only those are read from a "
                            "folder. Name the file itself with -i, or move it out.");
    }
  }

  void ReadVariables(const std::string& folder, AnsibleGroups::Members& members) {
    if (!IsFolder(folder)) return;
    for (auto& [name, member] : members) {
      if (!StaysInside(name)) continue;
      for (const std::string& extension : VariableExtensions()) {
        const std::string path = Format("{}/{}{}", folder, name, extension);
        if (!Exists(path)) continue;
        for (const std::string& file : Files(path, HoldsVariables)) {
          const auto text = ReadTextFile(file);
          Note(text.status());
          if (!text.ok() || IsEncrypted(*text)) continue;
          ReadAnsibleVariables(*text, files_.emplace_back(file), member.from_files);
        }
        break;  // Ansible reads only the first that it finds.
      }
    }
  }

  // A deque, since values point at the problems of their file.
  std::deque<Problems> files_;
  Strings errors_;
  AnsibleGroups groups_;
};

}  // namespace

bool IsAnsibleInventory(const std::string& path) {
  if (IsFolder(path)) return true;
  const auto text = ReadTextFile(path);
  if (!text.ok()) return false;
  const Kind kind = KindOf(path, *text);
  return kind != Kind::kEmpty && kind != Kind::kOther;
}

StatusOr<Inventory> LoadAnsibleInventory(const std::string& path) { return Loader().Load(path); }

}  // namespace gpuform::controller
