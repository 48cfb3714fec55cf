// What has changed in a service's drop-in. Its values may be secrets, so few are shown.
#include "agent/drift/clues.h"
#include "agent/host/service_control.h"
#include "agent/inspect/unit_file.h"
#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"
#include "common/logins.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

struct DropIn {
  std::map<std::string, std::string> variables;
  // It has a line that no playbook can give it.
  bool has_more = false;
};

DropIn ParseDropIn(const std::string& path, const std::string& text) {
  DropIn parsed;
  if (path.ends_with(BaseName(VariablesFileOf("", "")))) {
    for (const Assignment& line : ParseVariableFile("", text)) {
      if (IsVariableName(line.key)) parsed.variables[line.key] = line.value;
    }
    return parsed;
  }
  for (const Assignment& line : ParseSection("", text, "Service")) {
    if (line.key == "EnvironmentFile" && Parent(line.value) == "-" + Parent(path) &&
        BaseName(line.value) == BaseName(VariablesFileOf("", "")))
      continue;
    if (line.key != "Environment" || line.value.empty()) {
      parsed.has_more = true;
      continue;
    }
    for (std::string word : SplitWords(line.value)) {
      // Any specifier but %% is one that a playbook's value cannot have.
      for (size_t at = 0; (at = word.find('%', at)) != std::string::npos; ++at) {
        parsed.has_more |= word[at + 1] != '%';
        word.erase(at, 1);
      }
      const std::string name = word.substr(0, word.find('='));
      if (name != word && IsVariableName(name))
        parsed.variables[name] = word.substr(name.size() + 1);
    }
  }
  parsed.has_more |= !ParseSection("", text, "Unit").empty();
  return parsed;
}

bool LooksSecret(const std::string& name, const std::string& value) {
  const std::string line = name + "=" + value;
  return HideSecrets(line) != line || SuggestsSecret(name);
}

// Empty if it is not set.
std::string Shown(const DropIn& drop_in, const std::string& name) {
  if (!drop_in.variables.contains(name)) return "";
  const std::string& value = drop_in.variables.at(name);
  const bool is_plain = Any(Strings{"CUDA_*", "NCCL_*", "LD_*", "*PATH"},
                            [&](auto& pattern) { return GlobMatches(pattern, name); });
  return Format("{}={}", name, is_plain && !LooksSecret(name, value) ? value : "(hidden)");
}

// False if no playbook should say it.
bool AddEdit(const Draft& draft, const DropIn& now, const std::string& name, Clue& clue) {
  const std::string unit = "unit=" + clue.drift.subject();
  const Strings keys = {"stack", "services", unit, "environment", name};
  if (!now.variables.contains(name)) {
    clue.Edit(Edit::REMOVE, keys);
    // Those follow from `toolkit` and `python`.
    return name != "CUDA_HOME" && name != "PATH";
  }
  const std::string& value = now.variables.at(name);
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (name != "CUDA_HOME" || toolkit.path != value) continue;
    clue.Edit(Edit::SET, {"stack", "services", unit, "toolkit"},
              JsonString(toolkit.spec.version()));
    return true;
  }
  clue.Edit(Edit::SET, keys, JsonString(value));
  return !LooksSecret(name, value);
}

}  // namespace

void ExplainDropIn(const Draft& draft, const std::string& path, const std::string& written,
                   const std::string& now, Clue& clue) {
  const DropIn before = ParseDropIn(path, written);
  const DropIn after = ParseDropIn(path, now);
  Strings names = KeysOf(before.variables);
  for (const auto& [name, value] : after.variables) AddOnce(names, name);
  Strings sentences;
  bool can_say = !after.has_more;
  for (const std::string& name : names) {
    const bool was = before.variables.contains(name);
    const bool is = after.variables.contains(name);
    if (was && is && before.variables.at(name) == after.variables.at(name)) continue;
    sentences.push_back(Format("{} was {}", name, !was ? "added" : is ? "changed" : "removed"));
    clue.Say("", Shown(before, name), Shown(after, name));
    can_say &= AddEdit(draft, after, name, clue);
  }
  if (!can_say) clue.drift.clear_edits();
  clue.Say(Format("the drop-in of {} was edited{}", clue.drift.subject(),
                  sentences.empty() ? "" : ": " + JoinSome(sentences)));
}

}  // namespace gpuform::agent
