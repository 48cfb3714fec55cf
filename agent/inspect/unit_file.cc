#include "agent/inspect/unit_file.h"

#include <array>
#include <map>
#include <set>

#include "agent/inspect/unit_confinement.h"
#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxUnitFileBytes = 1 << 20;

// systemd's search path. An earlier folder wins.
const Strings& UnitFolders() {
  static const Strings kFolders = Split(
      "/etc/systemd/system.control /run/systemd/system.control /run/systemd/transient "
      "/run/systemd/generator.early /etc/systemd/system /run/systemd/system /run/systemd/generator "
      "/usr/local/lib/systemd/system /lib/systemd/system /usr/lib/systemd/system "
      "/run/systemd/generator.late",
      " ");
  return kFolders;
}

std::string FindUnitFile(const std::string& name) {
  const Strings files = UnitFilesOf(name);
  return files.empty() ? "" : files[0];
}

// Adds the drop-ins in `folder` to `files`, by name, unless one of that name is there already.
void AddDropIns(const std::string& folder, std::map<std::string, std::string>& files) {
  if (!IsFolder(folder)) return;
  for (const std::string& file : ListFolder(folder).value_or(Strings())) {
    if (file.ends_with(".conf") && !file.starts_with('.')) files.emplace(file, folder + "/" + file);
  }
}

// The services that are enabled: those linked from a .wants or .requires folder that survives a
// reboot.
std::set<std::string> WantedUnits() {
  std::set<std::string> names;
  for (const std::string& folder : UnitFolders()) {
    if (folder.starts_with("/run/systemd/") && !StrContains(folder, "generator")) continue;
    for (const char* pattern : {"/*.wants/*.service", "/*.requires/*.service"}) {
      for (const std::string& link : Glob(folder + pattern)) names.insert(BaseName(link));
    }
  }
  return names;
}

// Merges one unit's files as systemd does. Read may be called once.
class UnitReader {
 public:
  UnitReader(const std::string& name, const std::string& file, const Settings* drop_in)
      : unit_{name}, drop_in_(drop_in) {
    unit_.unit.set_file(file);
  }

  StatusOr<UnitFile> Read() {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(unit_.unit.file(), kMaxUnitFileBytes));
    for (const Assignment& line : ParseSection(unit_.unit.file(), text, "Service")) ApplyLine(line);
    for (const Assignment& line : ParseSection(unit_.unit.file(), text, "Unit")) {
      if (line.key == "SourcePath") unit_.unit.set_source(line.value);
    }
    RETURN_IF_ERROR(ApplyDropIns());
    SetDefaultEnvironment();
    ReadConfinement(lists_, unit_);
    RETURN_IF_ERROR(SetOwnEnvironment());
    for (const Assignment& line : lists_["SupplementaryGroups"]) {
      for (const std::string& group : SplitWords(line.value))
        unit_.supplementary_groups.push_back(group);
    }
    if (!lists_["ExecStart"].empty()) ReadCommand(lists_["ExecStart"].back());
    for (const char* key :
         {"ExecCondition", "ExecStartPre", "ExecStart", "User", "Group", "WorkingDirectory"})
      AddStartDigest(key);
    return std::move(unit_);
  }

 private:
  Status ApplyDropIns() {
    for (const std::string& file : DropInsOf(unit_.name)) {
      if (BaseName(file) == own_drop_in_name_ && drop_in_ != nullptr) continue;
      if (BaseName(file) > own_drop_in_name_) later_drop_ins_.push_back(file);
      const auto text = ReadFile(file, kMaxUnitFileBytes);
      if (absl::IsPermissionDenied(text.status())) return text.status();
      for (const Assignment& line : ParseSection(file, text.value_or(""), "Service"))
        ApplyLine(line);
    }
    return OkStatus();
  }

  // The variables that systemd gives to every service.
  void SetDefaultEnvironment() {
    Set(unit_.environment, "PATH", kSystemPath, "systemd's default");
    Strings files = Glob("/etc/systemd/system.conf.d/*.conf");
    files.insert(files.begin(), "/etc/systemd/system.conf");
    for (const std::string& file : files) {
      for (const Assignment& line : ParseSection(file, ReadFile(file).value_or(""), "Manager")) {
        if (line.key == "DefaultEnvironment") SetVariables(line);
        if (line.key == "DefaultLimitMEMLOCK") lists_[line.key] = {line};
      }
    }
  }

  // Applies Environment, EnvironmentFile and UnsetEnvironment, in that order. On the way it records
  // `own_path`, the PATH that the Environment lines would give without gpuform's drop-in.
  Status SetOwnEnvironment() {
    unit_.unit.set_own_path(ValueOf(unit_.environment, "PATH"));
    for (const Assignment& line : lists_["Environment"]) {
      SetVariables(line);
      const facts::Setting& path = *FindSetting(unit_.environment, "PATH");
      if (!StrContains(path.origin(), own_drop_in_name_)) unit_.unit.set_own_path(path.value());
    }
    for (const Assignment& line : lists_["EnvironmentFile"]) {
      RETURN_IF_ERROR(ReadEnvironmentFile(line));
    }
    if (drop_in_ != nullptr) {
      for (const facts::Setting& variable : *drop_in_) {
        SetVariable(variable.name(), variable.value(), "the playbook");
      }
    }
    for (const Assignment& line : lists_["UnsetEnvironment"]) {
      for (const std::string& name : SplitWords(line.value)) Unset(unit_.environment, name);
    }
    return OkStatus();
  }

  // Records a digest of the lines with that key, with which drift in them is detected. It covers
  // the words before variables are expanded, so that a playbook's variables do not change it.
  void AddStartDigest(const std::string& key) {
    Sha256 digest;
    std::string origin;
    for (const Assignment& line : lists_[key]) {
      for (const std::string& word : SplitWords(line.value)) digest.AddField(word);
      digest.AddField("\n");
      origin = line.origin;
    }
    Set(*unit_.unit.mutable_start_digests(), key, digest.Finish(), origin);
  }

  std::string ExpandSpecifiers(const std::string& text) const {
    const std::string stem = unit_.name.substr(0, unit_.name.rfind('.'));
    const std::string instance = StrContains(stem, "@") ? stem.substr(stem.find('@') + 1) : "";
    const std::map<char, std::string> meanings = {
        {'%', "%"},          {'n', unit_.name},
        {'N', stem},         {'p', stem.substr(0, stem.find('@'))},
        {'i', instance},     {'I', Join(Split(instance, "-"), "/")},
        {'h', "/root"},      {'u', "root"},
        {'t', "/run"},       {'S', "/var/lib"},
        {'C', "/var/cache"}, {'E', "/etc"},
        {'T', "/tmp"}};
    std::string result;
    for (size_t at = 0; at < text.size(); ++at) {
      const bool known = text[at] == '%' && meanings.contains(text[at + 1]);
      result += known ? meanings.at(text[++at]) : text.substr(at, 1);
    }
    return result;
  }

  void ApplyLine(Assignment line) {
    if (StrContains(line.value, "%")) line.value = ExpandSpecifiers(line.value);
    const std::string& value = line.value;
    if (line.key.starts_with("Exec")) unit_.exec_lines += value + "\n";
    if (line.key == "User") unit_.user = value;
    if (line.key == "Group") unit_.group = value;
    if (line.key == "KillMode") unit_.stops_all_at_once = value.empty() || value == "control-group";
    if (line.key == "RootDirectory" || line.key == "RootImage") unit_.has_own_root = !value.empty();
    if (line.key == "WorkingDirectory") {
      unit_.working_directory_is_optional = value.starts_with('-');
      unit_.working_directory = value.substr(value.starts_with('-') ? 1 : 0);
    }
    // An empty assignment resets the list.
    if (value.empty()) lists_[line.key].clear();
    if (!value.empty()) lists_[line.key].push_back(line);
  }

  // Records an assignment that systemd will not treat as its author meant.
  void RecordMistake(const std::string& name, const std::string& what, const std::string& origin) {
    if (IsRelevantVariable(name)) Set(*unit_.unit.mutable_slips(), name, what, origin);
  }

  void SetVariable(const std::string& name, const std::string& value, const std::string& origin) {
    Set(unit_.environment, name, value, origin);
    Unset(*unit_.unit.mutable_slips(), name);
    if (StrContains(name, "PATH") &&
        (StrContains(value, "$" + name) || StrContains(value, "${" + name))) {
      RecordMistake(
          name, Format("systemd does not replace ${} in a value, so it stays as that text", name),
          origin);
    }
  }

  void SetVariables(const Assignment& line) {
    for (const std::string& word : SplitWords(line.value)) {
      const std::string name = word.substr(0, word.find('='));
      if (name != word && IsVariableName(name))
        SetVariable(name, word.substr(name.size() + 1), line.origin);
    }
  }

  // Records that gpuform's variables file overrules an operator's later drop-in. That can happen
  // because any EnvironmentFile takes precedence over every Environment line.
  void RecordIfOverruling(const Assignment& variable) {
    const facts::Setting* theirs = FindSetting(unit_.environment, variable.key);
    if (theirs == nullptr || theirs->value() == variable.value) return;
    if (Contains(later_drop_ins_, theirs->origin().substr(0, theirs->origin().rfind(':'))))
      Set(*unit_.unit.mutable_overruled(), variable.key, "", theirs->origin());
  }

  Status ReadEnvironmentFile(const Assignment& line) {
    const bool optional = line.value.starts_with('-');
    const std::string pattern = line.value.substr(optional ? 1 : 0);
    Strings files = Glob(pattern);
    if (files.empty()) files = {pattern};
    for (const std::string& file : files) {
      const auto text = ReadFile(file, kMaxUnitFileBytes);
      if (absl::IsNotFound(text.status()) && !optional) {
        Set(*unit_.unit.mutable_faults(), "EnvironmentFile", file + " does not exist", line.origin);
      }
      if (!absl::IsNotFound(text.status()) && file != "/dev/null") RETURN_IF_ERROR(text.status());
      for (const Assignment& variable : ParseVariableFile(file, text.value_or(""))) {
        if (BaseName(file) == BaseName(VariablesFileOf("", ""))) RecordIfOverruling(variable);
        if (IsVariableName(variable.key))
          SetVariable(variable.key, variable.value, variable.origin);
        if (!variable.key.starts_with("export ")) continue;
        RecordMistake(std::string(Trim(variable.key.substr(7))),
                      "systemd ignores a line that starts with `export`", variable.origin);
      }
    }
    return OkStatus();
  }

  // Replaces ${NAME} with its value, and $$ with $.
  std::string ExpandVariables(std::string word) const {
    for (size_t at = 0; (at = word.find('$', at)) != word.npos; ++at) {
      const size_t close = word.find('}', at);
      if (word[at + 1] == '$') {
        word.erase(at, 1);
      } else if (word[at + 1] == '{' && close != word.npos &&
                 IsVariableName(word.substr(at + 2, close - at - 2))) {
        const std::string value = ValueOf(unit_.environment, word.substr(at + 2, close - at - 2));
        word.replace(at, close + 1 - at, value);
        at += value.size() - 1;
      }
    }
    return word;
  }

  void ReadCommand(const Assignment& line) {
    unit_.command_origin = line.origin;
    const size_t start = std::min(line.value.find_first_not_of("@-:+!"), line.value.size());
    const std::string prefixes = line.value.substr(0, start);
    const bool expands = !StrContains(prefixes, ":");
    for (const std::string& word : SplitWords(line.value.substr(start))) {
      // A word that is only $NAME becomes any number of words.
      if (expands && word.starts_with('$') && IsVariableName(word.substr(1))) {
        const Strings parts = SplitWords(ValueOf(unit_.environment, word.substr(1)));
        unit_.command.insert(unit_.command.end(), parts.begin(), parts.end());
      } else {
        unit_.command.push_back(expands ? ExpandVariables(word) : word);
      }
    }
    // With the prefix @, the second word is only the program's argv[0].
    if (StrContains(prefixes, "@") && unit_.command.size() > 1)
      unit_.command.erase(unit_.command.begin() + 1);
  }

  UnitFile unit_;
  const Settings* drop_in_;
  const std::string own_drop_in_name_ = BaseName(DropInOf("", ""));
  // The drop-ins that sort after gpuform's.
  Strings later_drop_ins_;
  UnitLines lists_;
};

}  // namespace

std::string TemplateOf(const std::string& name) {
  return StrContains(name, "@") ? name.substr(0, name.find('@')) + "@.service" : name;
}

Strings UnitFilesOf(const std::string& name) {
  Strings files;
  for (const std::string& wanted : {name, TemplateOf(name)}) {
    for (const std::string& folder : UnitFolders()) {
      if (Exists(folder + "/" + wanted)) AddOnce(files, folder + "/" + wanted);
    }
  }
  return files;
}

Strings DropInsOf(const std::string& name) {
  Strings owners = {name, TemplateOf(name)};
  for (size_t dash = name.size(); dash > 0 && (dash = name.rfind('-', dash - 1)) != name.npos;) {
    owners.push_back(name.substr(0, dash + 1) + ".service");
  }
  std::map<std::string, std::string> files;
  for (const Strings& group : {owners, Strings{"service"}}) {
    for (const std::string& folder : UnitFolders()) {
      for (const std::string& owner : group) AddDropIns(folder + "/" + owner + ".d", files);
    }
  }
  Strings paths;
  for (const auto& [file, path] : files) paths.push_back(path);
  return paths;
}

StatusOr<UnitFile> ReadUnitFile(const std::string& name, const Settings* drop_in) {
  std::string own_name = name;
  const std::string file = FindUnitFile(name);
  const std::string real = RealPath(file).value_or("");
  if (real.empty()) return NotFound("there is no unit {}", name);
  if (real == "/dev/null" || FileSize(real) == 0) return NotFound("{} is masked", name);
  // A link to another unit's file is an alias of that unit.
  if (BaseName(real) != BaseName(file) && !StrContains(name, "@") &&
      !FindUnitFile(BaseName(real)).empty()) {
    own_name = BaseName(real);
    if (FindUnitFile(own_name) != file) return ReadUnitFile(own_name, drop_in);
  }
  ASSIGN_OR_RETURN(UnitFile unit, UnitReader(own_name, file, drop_in).Read());
  static const std::set<std::string> kWanted = WantedUnits();
  const std::string stem = own_name.substr(0, own_name.rfind('.'));
  // An enabled socket or timer of the same name also starts it.
  unit.unit.set_enabled(
      kWanted.contains(own_name) ||
      !Glob(Format("/etc/systemd/system/*.wants/{}.[st][oi][cm]*", stem)).empty());
  return unit;
}

Strings ListServices() {
  std::set<std::string> names = WantedUnits();
  for (const std::string& folder : UnitFolders()) {
    for (const std::string& file : Glob(folder + "/*.service")) names.insert(BaseName(file));
  }
  std::erase_if(names, [](const std::string& name) { return name.ends_with("@.service"); });
  return {names.begin(), names.end()};
}

}  // namespace gpuform::agent
