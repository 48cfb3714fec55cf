#include "controller/playbook/playbook.h"

#include <sys/utsname.h>

#include "common/findings.h"
#include "common/folder.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/rollout_section.h"

namespace gpuform::controller {
namespace {

std::string WithoutExtension(const std::string& path) {
  const size_t dot = BaseName(path).rfind('.');
  if (dot == std::string::npos || dot == 0 || path.ends_with(".lock")) return path;
  return path.substr(0, path.rfind('.'));
}

v1::Waiver ReadWaiver(const Yaml& entry) {
  const Fields fields = entry.Keys({"id", "subject", "reason"});
  v1::Waiver waiver;
  if (const auto id = fields.Required("id").Text()) {
    const Strings& known = WaivableFindings();
    if (std::none_of(known.begin(), known.end(),
                     [&](auto& one) { return GlobMatches(*id, one); })) {
      fields["id"].AddError(
          Format("'{}' is not a finding that can be waived. {}", *id, SpellingHint(*id, known)));
    }
    waiver.set_id(Printable(*id));
  }
  waiver.set_subject(Printable(fields["subject"].Text().value_or("")));
  waiver.set_reason(Printable(Trim(fields["reason"].Text().value_or(""))));
  if (waiver.reason().empty()) waiver.set_reason("no reason was given");
  return waiver;
}

v1::DriftPolicy ReadDrift(const Yaml& section) {
  const Fields fields = section.Keys({"action", "restart"});
  v1::DriftPolicy policy;
  policy.set_repair(fields["action"].Choice({"report", "repair"}) == "repair");
  policy.set_restart(fields["restart"].Flag().value_or(false) && policy.repair());
  return policy;
}

Strings ReadHostPatterns(const Yaml& file, const Yaml& list) {
  Strings patterns;
  for (const Yaml& pattern : list.List()) {
    if (const auto text = pattern.Text()) patterns.push_back(*text);
  }
  // A list whose last entry was commented out must not select the whole fleet.
  if (patterns.empty() &&
      Any(file.Pairs(), [](auto& pair) { return pair.first.Text() == "hosts"; })) {
    list.AddError("the list of hosts is empty. Name some, or write `all`.");
  }
  return patterns;
}

// The size of the sections that are read for each host, before variables are filled in, and the
// variables that they name.
struct SectionSize {
  static constexpr size_t kBytesPerValue = 32;

  void Add(const Yaml& value) {
    bytes += kBytesPerValue;
    if (value.is_scalar()) return AddText(value.Text().value_or(""));
    if (!value.is_map()) {
      for (const Yaml& item : value.List()) Add(item);
      return;
    }
    for (const auto& [key, inner] : value.Pairs()) {
      Add(key);
      Add(inner);
    }
  }

  void AddText(const std::string& text) {
    bytes += text.size();
    for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 1)) {
      if (at > 0 && text[at - 1] == '$') continue;
      const size_t end = std::min(text.find('}', at), text.size());
      ++references[text.substr(at + 2, end - at - 2)];
      at = end;
    }
  }

  size_t bytes = 0;
  // How often each variable is named.
  std::map<std::string, size_t> references;
};

SectionSize MeasureSections(const std::vector<Yaml>& sections) {
  SectionSize size;
  for (const Yaml& section : sections) size.Add(section);
  return size;
}

// The value of a variable for `host`, or null. The inventory wins over the playbook's `vars`.
const std::string* ValueFor(const Host& host, const Variables& defaults, const std::string& name) {
  if (host.variables.contains(name)) return &host.variables.at(name);
  if (defaults.contains(name)) return &defaults.at(name);
  return name == "host" ? &host.name : nullptr;
}

// Returns false, and reports an error at `stack`, if one stack or all together would be too large.
bool CheckStackSizes(const SectionSize& size, const std::vector<Host>& hosts,
                     const Variables& defaults, const Yaml& stack) {
  limits::MemoryBudget budget;
  const size_t shared = size.bytes + limits::MemoryBudget::CostOf(defaults);
  for (const Host& host : hosts) {
    size_t bytes = shared;
    for (const auto& [name, count] : size.references) {
      const std::string* value = ValueFor(host, defaults, name);
      bytes += SectionSize::kBytesPerValue + (value == nullptr ? 0 : count * value->size());
    }
    if (bytes > limits::kStackBytes) {
      stack.AddError(Format("with its aliases and variables filled in, the stack is over {}.",
                            HumanBytes(limits::kStackBytes)));
      return false;
    }
    if (!budget.Spend(bytes, stack)) return false;
  }
  return true;
}

}  // namespace

StatusOr<Playbook> Playbook::Load(const std::string& path) {
  Playbook playbook;
  playbook.problems_ = std::make_unique<Problems>(path);
  ASSIGN_OR_RETURN(const Yaml file, Yaml::Load(*playbook.problems_));
  const Fields fields =
      file.Keys({"version", "name", "hosts", "vars", "stack", "accept", "rollout", "drift"});
  fields["version"].ExpectVersion(1, "playbooks");
  if (const auto name = fields["name"].Text()) {
    playbook.name_ = *name;
    if (!IsWord(*name, "._-")) {
      fields["name"].AddError("a name has only letters, digits, '.', '_' and '-'.");
    }
  } else {
    for (const char c : BaseName(WithoutExtension(path))) {
      playbook.name_ += IsWord({&c, 1}, "._") ? c : '-';
    }
    utsname machine{};
    uname(&machine);
    playbook.origin_ = Printable(Format("{}:{}", machine.nodename, RealPath(path).value_or(path)));
  }
  playbook.hosts_ = ReadHostPatterns(file, fields["hosts"]);
  playbook.variables_ = fields["vars"].TextMap();
  playbook.references_ =
      KeysOf(MeasureSections({fields["stack"], fields["accept"], fields["drift"]}).references);
  playbook.stack_ = fields["stack"];
  playbook.accept_ = fields["accept"];
  playbook.drift_ = fields["drift"];
  playbook.policy_ = std::make_shared<rollout::Policy>(ReadRollout(fields["rollout"]));
  return playbook;
}

std::string Playbook::LockPath() const { return WithoutExtension(problems_->file()) + ".lock"; }

Strings Playbook::UnsetVariables() const {
  Strings names = references_;
  std::erase_if(names, [&](auto& name) { return ValueFor({}, variables_, name) != nullptr; });
  // A template's instances give this one. Where there are none, reading the stack reports it.
  std::erase(names, "instance");
  return names;
}

Status Playbook::CheckVariables(const Host& host) const {
  if (host.unresolved.empty()) return OkStatus();
  RETURN_IF_ERROR(host.CheckVariables(references_));
  // An unresolved label is still its template's text, which would put all its hosts in one replica
  // or rack.
  Strings labels = {policy_->replica_label()};
  for (const auto& budget : policy_->max_unavailable_per()) labels.push_back(budget.label());
  return host.CheckVariables(labels);
}

StatusOr<std::vector<StackSpec>> Playbook::Stacks(const std::vector<Host>& hosts) const {
  for (const Host& host : hosts) RETURN_IF_ERROR(CheckVariables(host));
  const std::string folder = RealPath(Parent(problems_->file())).value_or(".");
  const SectionSize size = MeasureSections({stack_, accept_, drift_});
  if (!CheckStackSizes(size, hosts, variables_, stack_)) return problems_->ToStatus();
  std::vector<StackSpec> stacks;
  stacks.reserve(hosts.size());
  // Hosts that agree on the variables that are named get the same stack, so it is read once.
  std::map<Variables, size_t> stack_by_variables;
  for (const Host& host : hosts) {
    Variables named;
    for (const auto& [name, count] : size.references) {
      if (const std::string* value = ValueFor(host, variables_, name)) named[name] = *value;
    }
    const auto [same, added] = stack_by_variables.emplace(std::move(named), stacks.size());
    if (!added) {
      stacks.push_back(stacks[same->second]);
      continue;
    }
    Variables variables = host.variables;
    variables.insert(variables_.begin(), variables_.end());
    variables.emplace("host", host.name);
    stacks.push_back(ReadStack(stack_.With(variables), folder));
    stacks.back().stack.set_name(name_);
    stacks.back().origin = origin_;
    stacks.back().drift = ReadDrift(drift_.With(variables));
    for (const Yaml& entry : accept_.With(variables).List()) {
      stacks.back().accept.push_back(ReadWaiver(entry));
    }
  }
  RETURN_IF_ERROR(problems_->ToStatus());
  return stacks;
}

}  // namespace gpuform::controller
