// All that a playbook or an inventory says, as text that two files can be compared by.
#pragma once

#include "controller/playbook/playbook.h"
#include "controller/playbook/rollout_section.h"
#include "tests/support.h"

namespace gpuform::controller {

// Or its error.
inline std::string PlaybookMeaning(const std::string& path) {
  const auto playbook = Playbook::Load(path);
  if (!playbook.ok()) return Said(playbook);
  const auto stacks = playbook->Stacks({{.name = "h"}});
  if (!stacks.ok()) return Said(stacks);
  const StackSpec& spec = stacks->front();
  Strings parts = {"hosts=" + Join(playbook->hosts()),
                   Format("uses_variables={}", playbook->uses_variables()),
                   playbook->policy().ShortDebugString(), spec.stack.ShortDebugString(),
                   spec.drift.ShortDebugString()};
  for (const ToolkitSpec& toolkit : spec.toolkits) parts.push_back("mirror=" + toolkit.mirror);
  for (const v1::Waiver& waiver : spec.accept) parts.push_back(waiver.ShortDebugString());
  for (const PythonSpec& python : spec.python) {
    for (const auto* list : {&python.packages, &python.no_deps, &python.overrides}) {
      Strings lines;
      for (const PythonRequirement& one : *list) lines.push_back(one.Line(one.location));
      parts.push_back("[" + Join(lines) + "]");
    }
    parts.push_back(Format("glibc={} index={} no_index={} links={} own={}", python.glibc,
                           python.places.index, python.places.no_index,
                           Join(python.places.find_links),
                           Join(KeysOf(python.places.index_by_project))));
  }
  return Join(parts, " ");
}

inline std::string InventoryMeaning(const std::string& path) {
  const auto inventory = Inventory::Load(path);
  if (!inventory.ok()) return Said(inventory);
  std::string text;
  for (const Host& host : inventory->hosts) {
    text += Format("{} at {}:{} in {}; {} {}@:{} {}; drain {} / {} / {};", host.name, host.address,
                   host.port, Join(host.groups), host.over_ssh ? "ssh" : "agent", host.ssh.user,
                   host.ssh.port, host.ssh.identity, Join(host.drain.before),
                   Join(host.drain.after), host.drain.timeout_seconds);
    for (const Variables* values : {&host.labels, &host.variables}) {
      for (const auto& [name, value] : *values) {
        // These are above, and here they stay as they are written.
        if (!name.starts_with("ansible_") && !name.starts_with("gpuform_")) {
          text += Format(" {}={}", name, value);
        }
      }
    }
    text += "\n";
  }
  return text;
}

}  // namespace gpuform::controller
