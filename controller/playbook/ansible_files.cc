#include "controller/playbook/ansible_files.h"

#include <deque>

#include "common/folder.h"
#include "controller/playbook/ansible_ini.h"
#include "controller/playbook/ansible_yaml.h"
#include "controller/playbook/text_file.h"

namespace gpuform::controller {
namespace {

enum class FileKind { kEmpty, kIni, kYaml, kEncrypted, kScript, kPlugin, kToml, kOther };

constexpr std::string_view kElfMagic = "\177ELF";

// Reads an inventory's text. A compiled inventory script is not text, and gives just its magic
// number, so that it is refused as a script and not for its encoding.
StatusOr<std::string> ReadInventoryText(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, limits::kFileBytes));
  if (bytes.starts_with(kElfMagic)) return std::string(kElfMagic);
  return DecodeText(bytes, path);
}

bool IsEncrypted(const std::string& text) { return text.starts_with("$ANSIBLE_VAULT;"); }

FileKind ClassifyFile(const std::string& path, const std::string& text) {
  if (IsEncrypted(text)) return FileKind::kEncrypted;
  if (text.starts_with("#!/") || text.starts_with("#! /") || text.starts_with(kElfMagic)) {
    return FileKind::kScript;
  }
  if (path.ends_with(".toml")) return FileKind::kToml;
  // A file with a NUL goes to the YAML reader, which reports where the NUL is.
  if (!Contains(text, '\0') && IsAnsibleIni(text)) return FileKind::kIni;
  const YamlKind kind = KindOfYaml(text);
  if (kind == YamlKind::kEmpty) return FileKind::kEmpty;
  if (kind == YamlKind::kPlugin) return FileKind::kPlugin;
  return kind == YamlKind::kAnsible ? FileKind::kYaml : FileKind::kOther;
}

std::string Extension(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(dot);
}

// The extensions of a file of variables, in the order in which Ansible tries them.
Strings VariableExtensions() { return {"", ".yml", ".yaml", ".json"}; }

// Whether an entry of an inventory folder is read, or is one that Ansible passes over.
bool IsInventoryFile(const std::string& name) {
  return !Contains(Strings{"group_vars", "host_vars", "vars_plugins"}, name) &&
         !Contains(Strings{".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst",
                           ".swp", ".txt"},
                   Extension(name));
}

bool IsVariablesFile(const std::string& name) {
  return Contains(VariableExtensions(), Extension(name));
}

// Reads every file of one inventory. It goes on after an error, so that all are reported at once.
class AnsibleLoader {
 public:
  StatusOr<Inventory> Load(const std::string& path) {
    const bool folder = IsFolder(path);
    for (const std::string& file : ListFiles(path, IsInventoryFile))
      ReadInventoryFile(file, folder);
    const std::string base = folder ? path : Parent(path);
    ReadVariables(base + "/group_vars", groups_.groups());
    ReadVariables(base + "/host_vars", groups_.hosts());
    Inventory inventory = groups_.Resolve();
    for (const Problems& problems : file_problems_) KeepError(problems.ToStatus());
    if (!errors_.empty()) return Invalid("{}", Join(errors_, "\n"));
    if (folder && inventory.hosts.empty()) {
      return Invalid("no file in the folder {} names a host", path)
          .Fix("Name an inventory, or a folder of Ansible's inventories, with -i.");
    }
    return inventory;
  }

 private:
  void KeepError(const Status& status) {
    if (!status.ok()) errors_.push_back(MessageOf(status));
  }

  // Returns `path` if it is a file, else the wanted files below it, in order of name. `ancestors`
  // are the folders being listed already, which stops a loop of links.
  Strings ListFiles(const std::string& path, bool (*wanted)(const std::string&),
                    Strings ancestors = {}) {
    if (!IsFolder(path)) return {path};
    const std::string real = RealPath(path).value_or(path);
    if (Contains(ancestors, real)) return {};
    ancestors.push_back(real);
    const auto names = ListFolder(path);
    KeepError(names.status());
    Strings files;
    for (const std::string& name : names.value_or(Strings())) {
      if (name.starts_with('.') || name.ends_with('~') || !wanted(name)) continue;
      const Strings below =
          ListFiles(path + (path.ends_with('/') ? "" : "/") + name, wanted, ancestors);
      files.insert(files.end(), below.begin(), below.end());
    }
    return files;
  }

  void ReadInventoryFile(const std::string& path, bool in_folder) {
    const auto text = ReadInventoryText(path);
    if (!text.ok()) return KeepError(text.status());
    Problems& problems = file_problems_.emplace_back(path);
    const auto refuse = [&](std::string_view why) {
      problems.Add(1, 1,
                   Format("{}. Save what `ansible-inventory -i {} --list --yaml` prints, and name "
                          "that file with -i.",
                          why, path));
    };
    switch (ClassifyFile(path, *text)) {
      case FileKind::kEmpty:
        return;
      case FileKind::kIni:
        return ReadAnsibleIni(*text, problems, groups_);
      case FileKind::kYaml:
        return ReadAnsibleYaml(*text, problems, groups_);
      case FileKind::kEncrypted:
        if (!in_folder) refuse("this inventory is encrypted with Ansible Vault");
        return;
      case FileKind::kScript:
        return refuse("this is an inventory script, and gpuform runs none");
      case FileKind::kPlugin:
        return refuse("this configures an inventory plugin, and gpuform runs none");
      case FileKind::kToml:
        return refuse("gpuform does not read TOML");
      case FileKind::kOther:
        if (!IsYaml(*text, problems)) return;
        return problems.Add(1, 1,
                            "this is not a valid Ansible inventory, and only those are read from a "
                            "folder. Name the file itself with -i, or move it out.");
    }
  }

  // Reads group_vars/ or host_vars/ for each of the groups or hosts in `members`.
  void ReadVariables(const std::string& folder, AnsibleGroups::Members& members) {
    if (!IsFolder(folder)) return;
    for (auto& [name, member] : members) {
      if (!IsSafeRelativePath(name)) continue;
      for (const std::string& extension : VariableExtensions()) {
        const std::string path = Format("{}/{}{}", folder, name, extension);
        if (!Exists(path)) continue;
        for (const std::string& file : ListFiles(path, IsVariablesFile)) {
          const auto text = ReadTextFile(file);
          KeepError(text.status());
          if (!text.ok() || IsEncrypted(*text)) continue;
          ReadAnsibleVariables(*text, file_problems_.emplace_back(file), member.from_files);
        }
        break;  // Ansible reads only the first that it finds.
      }
    }
  }

  // A deque keeps its elements in place, and each parsed value points at its file's entry.
  std::deque<Problems> file_problems_;
  Strings errors_;
  AnsibleGroups groups_;
};

}  // namespace

bool IsAnsibleInventory(const std::string& path) {
  if (IsFolder(path)) return true;
  const auto text = ReadInventoryText(path);
  if (!text.ok()) return false;
  const FileKind kind = ClassifyFile(path, *text);
  return kind != FileKind::kEmpty && kind != FileKind::kOther;
}

StatusOr<Inventory> LoadAnsibleInventory(const std::string& path) {
  return AnsibleLoader().Load(path);
}

}  // namespace gpuform::controller
