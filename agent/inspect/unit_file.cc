#include "agent/inspect/unit_file.h"

#include <array>
#include <map>
#include <set>

#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr size_t kLargestFile = 1 << 20;

// An earlier folder wins.
const Strings& UnitFolders() {
  static const Strings kFolders = Split(
      "/etc/systemd/system.control /run/systemd/system.control /run/systemd/transient "
      "/run/systemd/generator.early /etc/systemd/system /run/systemd/system /run/systemd/generator "
      "/usr/local/lib/systemd/system /lib/systemd/system /usr/lib/systemd/system "
      "/run/systemd/generator.late",
      " ");
  return kFolders;
}

std::string TemplateOf(const std::string& name) {
  return StrContains(name, "@") ? name.substr(0, name.find('@')) + "@.service" : name;
}

std::string FindFile(const std::string& name) {
  for (const std::string& wanted : {name, TemplateOf(name)}) {
    for (const std::string& folder : UnitFolders()) {
      if (Exists(folder + "/" + wanted)) return folder + "/" + wanted;
    }
  }
  return "";
}

// In the order of their file names, wherever they are.
Strings DropIns(const std::string& name) {
  Strings owners = {name, TemplateOf(name)};
  for (size_t dash = name.size(); dash > 0 && (dash = name.rfind('-', dash - 1)) != name.npos;) {
    owners.push_back(name.substr(0, dash + 1) + ".service");
  }
  std::map<std::string, std::string> files;
  for (const Strings& group : {owners, Strings{"service"}}) {
    for (const std::string& folder : UnitFolders()) {
      for (const std::string& owner : group) {
        const std::string path = folder + "/" + owner + ".d";
        for (const std::string& file :
             IsFolder(path) ? ListFolder(path).value_or(Strings()) : Strings()) {
          if (file.ends_with(".conf") && !file.starts_with('.'))
            files.emplace(file, path + "/" + file);
        }
      }
    }
  }
  Strings paths;
  for (const auto& [file, path] : files) paths.push_back(path);
  return paths;
}

// The names in every folder of units that another one wants.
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

class UnitReader {
 public:
  UnitReader(const std::string& name, const std::string& file, const Settings* drop_in)
      : unit_{name}, drop_in_(drop_in) {
    unit_.unit.set_file(file);
  }

  StatusOr<UnitFile> Read() {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(unit_.unit.file(), kLargestFile));
    for (const Assignment& line : ParseSection(unit_.unit.file(), text, "Service")) Take(line);
    for (const std::string& file : DropIns(unit_.name)) {
      const bool is_gpuforms = BaseName(file) == BaseName(DropInOf("", ""));
      if (is_gpuforms && drop_in_ != nullptr) continue;
      if (BaseName(file) > BaseName(DropInOf("", ""))) later_drop_ins_.push_back(file);
      const auto more = ReadFile(file, kLargestFile);
      if (absl::IsPermissionDenied(more.status())) return more.status();
      for (const Assignment& line : ParseSection(file, more.value_or(""), "Service")) Take(line);
    }
    Set(unit_.environment, "PATH", kSystemPath, "systemd's default");
    Strings managers = Glob("/etc/systemd/system.conf.d/*.conf");
    managers.insert(managers.begin(), "/etc/systemd/system.conf");
    for (const std::string& file : managers) {
      for (const Assignment& line : ParseSection(file, ReadFile(file).value_or(""), "Manager")) {
        if (line.key == "DefaultEnvironment") SetVariables(line);
      }
    }
    unit_.unit.set_own_path(ValueOf(unit_.environment, "PATH"));
    for (const Assignment& line : lists_["Environment"]) {
      SetVariables(line);
      const facts::Setting& path = *FindSetting(unit_.environment, "PATH");
      if (!StrContains(path.origin(), BaseName(DropInOf("", ""))))
        unit_.unit.set_own_path(path.value());
    }
    for (const Assignment& line : lists_["EnvironmentFile"]) RETURN_IF_ERROR(ReadVariables(line));
    for (const facts::Setting& variable : drop_in_ == nullptr ? Settings() : *drop_in_)
      SetVariable(variable.name(), variable.value(), "the playbook");
    for (const Assignment& line : lists_["UnsetEnvironment"]) {
      for (const std::string& name : SplitWords(line.value)) Unset(unit_.environment, name);
    }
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
  // Of its words before variables are replaced, so that a playbook's variables do not change it.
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

  std::string Specifiers(const std::string& text) const {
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

  void Take(Assignment line) {
    if (StrContains(line.value, "%")) line.value = Specifiers(line.value);
    const std::string& value = line.value;
    if (line.key.starts_with("Exec")) unit_.exec_lines += value + "\n";
    if (line.key == "User") unit_.user = value;
    if (line.key == "Group") unit_.group = value;
    if (line.key == "RootDirectory" || line.key == "RootImage") unit_.has_own_root = !value.empty();
    if (line.key == "PrivateTmp")
      unit_.unit.set_private_tmp(!Contains(Strings{"no", "false", "0", "off", ""}, value));
    if (line.key == "WorkingDirectory") {
      unit_.working_directory_is_optional = value.starts_with('-');
      unit_.working_directory = value.substr(value.starts_with('-') ? 1 : 0);
    }
    if (line.key == "DynamicUser" && Contains(Strings{"yes", "true", "1", "on"}, value))
      unit_.user = "nobody";
    if (value.empty()) lists_[line.key].clear();
    if (!value.empty()) lists_[line.key].push_back(line);
  }

  void Slip(const std::string& name, const std::string& what, const std::string& origin) {
    if (IsRelevantVariable(name)) Set(*unit_.unit.mutable_slips(), name, what, origin);
  }

  void SetVariable(const std::string& name, const std::string& value, const std::string& origin) {
    Set(unit_.environment, name, value, origin);
    Unset(*unit_.unit.mutable_slips(), name);
    if (StrContains(name, "PATH") &&
        (StrContains(value, "$" + name) || StrContains(value, "${" + name))) {
      Slip(name, Format("systemd does not replace ${} in a value, so it stays as that text", name),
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

  // A file of variables beats every Environment line, even one that an operator has added since.
  void NoteOverruled(const Assignment& variable) {
    const facts::Setting* theirs = FindSetting(unit_.environment, variable.key);
    if (theirs == nullptr || theirs->value() == variable.value) return;
    if (Contains(later_drop_ins_, theirs->origin().substr(0, theirs->origin().rfind(':'))))
      Set(*unit_.unit.mutable_overruled(), variable.key, "", theirs->origin());
  }

  Status ReadVariables(const Assignment& line) {
    const bool optional = line.value.starts_with('-');
    const std::string pattern = line.value.substr(optional ? 1 : 0);
    Strings files = Glob(pattern);
    if (files.empty()) files = {pattern};
    for (const std::string& file : files) {
      const auto text = ReadFile(file, kLargestFile);
      if (absl::IsNotFound(text.status()) && !optional) {
        Set(*unit_.unit.mutable_faults(), "EnvironmentFile", file + " does not exist", line.origin);
      }
      if (!absl::IsNotFound(text.status()) && file != "/dev/null") RETURN_IF_ERROR(text.status());
      for (const Assignment& variable : ParseVariableFile(file, text.value_or(""))) {
        if (BaseName(file) == BaseName(VariablesFileOf("", ""))) NoteOverruled(variable);
        if (IsVariableName(variable.key))
          SetVariable(variable.key, variable.value, variable.origin);
        if (!variable.key.starts_with("export ")) continue;
        Slip(std::string(Trim(variable.key.substr(7))),
             "systemd ignores a line that starts with `export`", variable.origin);
      }
    }
    return OkStatus();
  }

  void ReadCommand(const Assignment& line) {
    unit_.command_origin = line.origin;
    const size_t start = std::min(line.value.find_first_not_of("@-:+!"), line.value.size());
    const std::string marks = line.value.substr(0, start);
    for (std::string& word : SplitWords(line.value.substr(start))) {
      if (!StrContains(marks, ":") && word.starts_with('$') && IsVariableName(word.substr(1))) {
        for (const std::string& part : SplitWords(ValueOf(unit_.environment, word.substr(1)))) {
          unit_.command.push_back(part);
        }
        continue;
      }
      for (size_t at = 0; !StrContains(marks, ":") && (at = word.find('$', at)) != word.npos;
           ++at) {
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
      unit_.command.push_back(word);
    }
    // The second word is then only the name that the program is given.
    if (StrContains(marks, "@") && unit_.command.size() > 1)
      unit_.command.erase(unit_.command.begin() + 1);
  }

  UnitFile unit_;
  const Settings* drop_in_;
  // Those that sort after gpuform's.
  Strings later_drop_ins_;
  std::map<std::string, std::vector<Assignment>> lists_;
};

}  // namespace

StatusOr<UnitFile> ReadUnitFile(const std::string& name, const Settings* drop_in) {
  std::string own_name = name;
  const std::string file = FindFile(name);
  const std::string real = RealPath(file).value_or("");
  if (real.empty()) return NotFound("there is no unit {}", name);
  if (real == "/dev/null" || FileSize(real) == 0) return NotFound("{} is masked", name);
  if (BaseName(real) != BaseName(file) && !StrContains(name, "@") &&
      !FindFile(BaseName(real)).empty()) {
    own_name = BaseName(real);
    if (FindFile(own_name) != file) return ReadUnitFile(own_name, drop_in);
  }
  ASSIGN_OR_RETURN(UnitFile unit, UnitReader(own_name, file, drop_in).Read());
  static const std::set<std::string> kWanted = WantedUnits();
  const std::string stem = own_name.substr(0, own_name.rfind('.'));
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
