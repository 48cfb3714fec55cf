#include "agent/drift/drop_in_explainer.h"

#include "agent/host/service_control.h"
#include "agent/inspect/unit_file.h"
#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"
#include "common/redaction.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

struct DropIn {
  std::map<std::string, std::string> variables;
  // It has a line that no playbook could have produced.
  bool has_foreign_lines = false;
};

// The name of the file of variables that gpuform writes beside each drop-in.
std::string VariablesFileName() { return BaseName(VariablesFileOf("", "")); }

// Adds the variables of one Environment= line.
void ParseEnvironmentLine(const std::string& value, DropIn& drop_in) {
  for (std::string word : SplitWords(value)) {
    // gpuform writes a % as %%. Any other specifier cannot have come from a playbook.
    for (size_t at = 0; (at = word.find('%', at)) != std::string::npos; ++at) {
      drop_in.has_foreign_lines |= word[at + 1] != '%';
      word.erase(at, 1);
    }
    const std::string name = word.substr(0, word.find('='));
    if (name != word && IsVariableName(name))
      drop_in.variables[name] = word.substr(name.size() + 1);
  }
}

DropIn ParseDropIn(const std::string& path, const std::string& text) {
  DropIn drop_in;
  if (path.ends_with(VariablesFileName())) {
    for (const Assignment& line : ParseVariableFile("", text)) {
      if (IsVariableName(line.key)) drop_in.variables[line.key] = line.value;
    }
    return drop_in;
  }
  for (const Assignment& line : ParseSection("", text, "Service")) {
    // The leading "-" tells systemd that the file may be missing.
    const bool loads_own_variables = line.key == "EnvironmentFile" &&
                                     Parent(line.value) == "-" + Parent(path) &&
                                     BaseName(line.value) == VariablesFileName();
    if (line.key == "Environment" && !line.value.empty()) {
      ParseEnvironmentLine(line.value, drop_in);
    } else if (!loads_own_variables) {
      drop_in.has_foreign_lines = true;
    }
  }
  drop_in.has_foreign_lines |= !ParseSection("", text, "Unit").empty();
  return drop_in;
}

bool LooksSecret(const std::string& name, const std::string& value) {
  const std::string line = name + "=" + value;
  return HideSecrets(line) != line || SuggestsSecret(name);
}

// NAME=value, or NAME=(hidden) unless the value is known to be harmless. Empty if it is not set.
std::string ShowVariable(const DropIn& drop_in, const std::string& name) {
  if (!drop_in.variables.contains(name)) return "";
  const std::string& value = drop_in.variables.at(name);
  const bool is_well_known = Any(Strings{"CUDA_*", "NCCL_*", "LD_*", "*PATH"},
                                 [&](auto& pattern) { return GlobMatches(pattern, name); });
  return Format("{}={}", name, is_well_known && !LooksSecret(name, value) ? value : "(hidden)");
}

// Suggests the edit that gives the variable its current value. Returns false if a playbook cannot
// do that, or should not because the value looks like a secret.
bool SuggestVariable(const std::vector<ToolkitState>& toolkits, const DropIn& current,
                     const std::string& name, DriftDetail& detail) {
  const std::string unit = "unit=" + detail.drift.subject();
  const Strings keys = {"stack", "services", unit, "environment", name};
  if (!current.variables.contains(name)) {
    detail.AddEdit(Edit::REMOVE, keys);
    // gpuform derives these two from the service's `toolkit` and `python`.
    return name != "CUDA_HOME" && name != "PATH";
  }
  const std::string& value = current.variables.at(name);
  for (const ToolkitState& toolkit : toolkits) {
    if (name != "CUDA_HOME" || toolkit.path != value) continue;
    detail.AddEdit(Edit::SET, {"stack", "services", unit, "toolkit"},
                   JsonString(toolkit.spec.version()));
    return true;
  }
  detail.AddEdit(Edit::SET, keys, JsonString(value));
  return !LooksSecret(name, value);
}

// Empty if the variable is the same in both.
std::string DescribeVariable(const DropIn& before, const DropIn& after, const std::string& name) {
  if (!before.variables.contains(name)) return name + " was added";
  if (!after.variables.contains(name)) return name + " was removed";
  return before.variables.at(name) == after.variables.at(name) ? "" : name + " was changed";
}

}  // namespace

void ExplainDropIn(const std::vector<ToolkitState>& toolkits, const std::string& path,
                   const std::string& written, const std::string& current, DriftDetail& detail) {
  const DropIn before = ParseDropIn(path, written);
  const DropIn after = ParseDropIn(path, current);
  Strings names = KeysOf(before.variables);
  for (const auto& [name, value] : after.variables) AddOnce(names, name);
  Strings sentences;
  bool fits_playbook = !after.has_foreign_lines;
  for (const std::string& name : names) {
    const std::string sentence = DescribeVariable(before, after, name);
    if (sentence.empty()) continue;
    sentences.push_back(sentence);
    detail.AddValues(ShowVariable(before, name), ShowVariable(after, name));
    fits_playbook &= SuggestVariable(toolkits, after, name, detail);
  }
  // Only some of the edits would not end the drift.
  if (!fits_playbook) detail.drift.clear_edits();
  detail.AddSummary(Format("the drop-in of {} was edited{}", detail.drift.subject(),
                           sentences.empty() ? "" : ": " + JoinSome(sentences)));
}

}  // namespace gpuform::agent
