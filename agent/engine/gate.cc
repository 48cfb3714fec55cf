#include "agent/engine/gate.h"

#include "agent/engine/rehearsal.h"
#include "agent/host/log.h"
#include "agent/resources/requirements.h"
#include "common/folder.h"

namespace gpuform {
namespace {

v1::Report Diagnosis(const Consultation& consultation) {
  return Consult(consultation).value_or(v1::Report());
}

// These come and go by themselves.
bool IsWeather(const v1::Finding& finding) {
  return Contains(Strings{"gpu.health", "packages.state", "service.down", "cache.lock"},
                  finding.id());
}

bool Covers(const v1::Finding& old, const v1::Finding& now) {
  // A path through a link that the change moves is still the same fault.
  const bool same =
      old.id() == now.id() && (old.subject() == now.subject() || old.summary() == now.summary());
  return same && old.severity() == v1::Finding::ERROR &&
         std::all_of(now.affects().begin(), now.affects().end(),
                     [&](auto& one) { return Contains(old.affects(), one); });
}

}  // namespace

void BriefDoctor(const stored::Node& node, const v1::Stack& stack,
                 const std::vector<stored::Tree>& trees, Consultation& consultation) {
  consultation.waivers = node.accept();
  consultation.required_gpus = stack.requirements().gpu_count();
  for (const v1::Service& service : stack.services())
    consultation.managed_units.push_back(service.unit());
  for (const stored::Owned& owned : node.owned()) {
    if (owned.entry().has_link())
      consultation.own_links.insert(RealPath(Parent(owned.path())).value_or("") + "/" +
                                    BaseName(owned.path()));
  }
  for (const stored::Tree& tree : trees) {
    const std::string folder = RealPath(tree.folder()).value_or("");
    for (const stored::Tree::Part& part : tree.parts()) {
      for (const v1::File& file : part.contents().files()) {
        if (!file.link().empty()) consultation.own_links.insert(folder + "/" + file.path());
      }
    }
  }
}

Gate::Gate(const Draft& draft, const std::vector<stored::Tree>& trees) : draft_(draft) {
  // The verifier runs what the playbook names. The rest of the host is only read.
  old_.request.set_read_only(true);
  for (const uint32_t capability : TargetCapabilities(draft))
    old_.request.add_capabilities(capability);
  new_ = old_;
  BriefDoctor(draft.node, draft.live_stack, trees, old_);
  BriefDoctor(draft.next_node, draft.stack, trees, new_);
  new_.proves_managed_units = true;
}

void Gate::BeforeSwitch() {
  // A rollback must always be possible. Below another root there is no real node to judge.
  if (draft_.purpose == Draft::Purpose::kRollBack || !draft_.layout.root.empty()) {
    rehearsed_ = true;
    return;
  }
  v1::Report after;
  const Status rehearsed = Rehearse(draft_, [&] { after = Diagnosis(new_); });
  rehearsed_ = rehearsed.ok();
  if (rehearsed_) return Compare(after);
  LogWarning("the change is judged after the switch, since it cannot be rehearsed: " +
             MessageOf(rehearsed));
  before_ = Diagnosis(old_);
}

void Gate::AfterSwitch() {
  if (!rehearsed_) Compare(Diagnosis(new_));
}

void Gate::Compare(const v1::Report& after) {
  for (v1::Finding finding : after.findings()) {
    if (finding.severity() != v1::Finding::ERROR) continue;
    if (!before_) before_ = Diagnosis(old_);
    const bool is_named =
        Any(finding.affects(), [&](auto& one) { return Contains(new_.managed_units, one); });
    finding.set_preexisting(
        IsWeather(finding) ||
        (!is_named && Any(before_->findings(), [&](auto& old) { return Covers(old, finding); })));
    findings_.push_back(std::move(finding));
  }
}

}  // namespace gpuform
