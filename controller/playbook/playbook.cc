#include "controller/playbook/playbook.h"

#include "common/folder.h"
#include "common/protocol.h"
#include "controller/playbook/rollout_section.h"

namespace gpuform {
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
      fields["id"].Complain(
          Format("'{}' is not a finding that can be waived. {}", *id, Suggest(*id, known)));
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

}  // namespace

StatusOr<Playbook> Playbook::Load(const std::string& path) {
  Playbook playbook;
  playbook.problems_ = std::make_unique<Problems>(path);
  ASSIGN_OR_RETURN(const Yaml file, Yaml::Load(*playbook.problems_));
  const Fields fields =
      file.Keys({"version", "name", "hosts", "vars", "stack", "accept", "rollout", "drift"});
  if (const auto version = fields["version"].Text(); version && *version != "1") {
    fields["version"].Complain(
        Format("this gpuform reads playbooks of version 1, not '{}'.", *version));
  }
  if (const auto name = fields["name"].Text()) {
    playbook.name_ = *name;
    if (!IsWord(*name, "._-")) {
      fields["name"].Complain("a name has only letters, digits, '.', '_' and '-'.");
    }
  } else {
    for (const char c : BaseName(WithoutExtension(path))) {
      playbook.name_ += IsWord({&c, 1}, "._") ? c : '-';
    }
  }
  for (const Yaml& pattern : fields["hosts"].List()) {
    if (const auto text = pattern.Text()) playbook.hosts_.push_back(*text);
  }
  if (fields["hosts"].present() && playbook.hosts_.empty()) {
    fields["hosts"].Complain("the list of hosts is empty. Name some, or write `all`.");
  }
  playbook.variables_ = fields["vars"].TextMap();
  playbook.uses_variables_ = Mentions(ReadFile(path).value_or(""), "${");
  playbook.stack_ = fields["stack"];
  playbook.accept_ = fields["accept"];
  playbook.drift_ = fields["drift"];
  playbook.policy_ = std::make_shared<rollout::Policy>(ReadRollout(fields["rollout"]));
  return playbook;
}

std::string Playbook::LockPath() const { return WithoutExtension(problems_->file()) + ".lock"; }

StatusOr<std::vector<StackSpec>> Playbook::Stacks(const std::vector<Host>& hosts) const {
  const std::string folder = RealPath(Parent(problems_->file())).value_or(".");
  std::vector<StackSpec> stacks;
  for (const Host& host : hosts) {
    Variables variables = host.variables;
    variables.insert(variables_.begin(), variables_.end());
    variables.emplace("host", host.name);
    stacks.push_back(ReadStack(stack_.With(variables), folder));
    stacks.back().stack.set_name(name_);
    stacks.back().drift = ReadDrift(drift_.With(variables));
    for (const Yaml& entry : accept_.With(variables).List()) {
      stacks.back().accept.push_back(ReadWaiver(entry));
    }
  }
  RETURN_IF_ERROR(problems_->ToStatus());
  return stacks;
}

}  // namespace gpuform
