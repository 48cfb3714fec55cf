#include "agent/verifying/gate.h"

#include "agent/diagnose/failed_checks.h"
#include "agent/diagnose/finding_set.h"
#include "agent/host/log.h"
#include "agent/resources/requirements.h"
#include "agent/resources/stale_runs.h"
#include "agent/verifying/rehearsal.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

v1::Report Diagnosis(const DoctorOptions& options) {
  const auto report = Consult(options);
  if (report.ok()) return *report;
  v1::Report unsure;
  *unsure.add_checks() =
      MakeCheck(CheckId::kHostRead, "this host", v1::Check::UNKNOWN, MessageOf(report.status()));
  return unsure;
}

// Unknown is not good enough for what the playbook names.
void RefuseUnknowns(const v1::Report& report, const Waivers& waivers, const std::string& who,
                    FindingSet& notes) {
  for (const v1::Check& check : report.checks()) {
    if (check.result() != v1::Check::UNKNOWN) continue;
    v1::Finding& finding =
        notes.Add(kError, FindingId::kCheckUnknown, check.subject(),
                  Format("{} could not tell for {}", check.id(), check.subject()), check.evidence(),
                  "Remove the cause, and apply again.");
    finding.add_affects(who);
    Waive(waivers, finding);
  }
}

// Whether the change answers for that unit or environment. One that is as found may be broken
// already, and that matters only if it is restarted.
bool Vouches(const NodePlan& plan, const std::string& who) {
  return Any(plan.stack().services(),
             [&](auto& one) {
               return one.unit() == who && (!one.as_found() || plan.Restarts(who));
             }) ||
         Any(plan.stack().python(),
             [&](auto& one) { return one.path() == who && !one.as_found(); });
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

void AddRecordsToDoctorOptions(const stored::Node& node, const v1::Stack& stack,
                               const std::vector<stored::Tree>& trees, DoctorOptions& options) {
  options.waivers = node.accept();
  options.required_gpus = stack.requirements().gpu_count();
  options.services = stack.services();
  for (const stored::StaleRun& run : StaleRunsOf(node))
    options.stale_units[run.unit()] = DescribeStaleRun(run);
  for (const v1::Service& service : stack.services())
    options.managed_units.push_back(service.unit());
  for (const stored::Owned& owned : node.owned()) {
    if (owned.entry().has_link())
      options.own_links.insert(RealPath(Parent(owned.path())).value_or("") + "/" +
                               BaseName(owned.path()));
  }
  for (const stored::Tree& tree : trees) {
    const std::string folder = RealPath(tree.folder()).value_or("");
    for (const stored::Tree::Part& part : tree.parts()) {
      for (const v1::File& file : part.contents().files()) {
        if (!file.link().empty()) options.own_links.insert(folder + "/" + file.path());
      }
    }
  }
}

Gate::Gate(const NodePlan& plan, const std::vector<stored::Tree>& trees) : plan_(plan) {
  // The verifier runs what the playbook names. The rest of the host is only read.
  old_.request.set_read_only(true);
  for (const uint32_t capability : TargetCapabilities(plan))
    old_.request.add_capabilities(capability);
  new_ = old_;
  AddRecordsToDoctorOptions(plan.snapshot().node, plan.snapshot().live_stack, trees, old_);
  AddRecordsToDoctorOptions(plan.next_node, plan.stack(), trees, new_);
  new_.proves_managed_units = true;
  // One that leaves the playbook, or only depends on a service, must be able to start too.
  for (const stored::Restart& restart : plan.state.restarts) {
    const std::string& unit = restart.service().unit();
    if (!unit.ends_with(".service") || Contains(new_.managed_units, unit)) continue;
    new_.managed_units.push_back(unit);
    AddOnce(old_.managed_units, unit);
  }
}

void Gate::BeforeSwitch(const std::function<void()>& also) {
  // A rollback must always be possible. Below another root there is no real node to judge.
  if (plan_.intent().IsRollback() || !plan_.layout().root.empty()) {
    rehearsed_ = true;
    return;
  }
  v1::Report after;
  const Status rehearsed = Rehearse(plan_, [&] {
    after = DiagnoseNew();
    also();
  });
  rehearsed_ = rehearsed.ok();
  if (rehearsed_) return Compare(after);
  LogWarning("the change is judged after the switch, since it cannot be rehearsed: " +
             MessageOf(rehearsed));
  before_ = Diagnosis(old_);
}

void Gate::AfterSwitch() {
  if (!rehearsed_) Compare(DiagnoseNew());
}

void Gate::ExplainServices() {
  DoctorOptions options = new_;
  for (const v1::Service& service : plan_.stack().services())
    options.request.add_units(service.unit());
  const v1::Report report = Diagnosis(options);
  for (const v1::Finding& finding : report.findings()) {
    const bool known =
        Any(findings_, [&](auto& one) { return one.summary() == finding.summary(); });
    if (!known && finding.id() != FindingId::kServiceDown &&
        finding.severity() != v1::Finding::INFO)
      findings_.push_back(finding);
  }
}

v1::Report Gate::DiagnoseNew() const {
  FindingSet notes;
  const v1::Report host = Diagnosis(new_);
  notes.Merge(host);
  for (const std::string& unit : new_.managed_units) {
    const auto is_judged = [&](const v1::ServiceHealth& one) {
      return one.name() == unit &&
             one.survives_restart().word() != v1::ServiceHealth::Answer::UNKNOWN;
    };
    if (Vouches(plan_, unit) && !Any(host.services(), is_judged))
      RefuseUnknowns(host, new_.waivers, unit, notes);
  }
  // An environment that no service uses is judged by itself.
  for (const v1::Python& python : plan_.stack().python()) {
    if (python.as_found() ||
        Any(plan_.stack().services(), [&](auto& one) { return one.python() == python.name(); })) {
      continue;
    }
    DoctorOptions alone = new_;
    alone.request.add_pythons(python.path());
    const v1::Report report = Diagnosis(alone);
    notes.Merge(report, python.path());
    RefuseUnknowns(report, new_.waivers, python.path(), notes);
  }
  return notes.report();
}

void Gate::Compare(const v1::Report& after) {
  for (v1::Finding finding : after.findings()) {
    if (finding.severity() != v1::Finding::ERROR) continue;
    // The switch sets those caches aside, and the rehearsal does not.
    const auto is_swapped = [&](auto& swap) {
      return IsWithin(RealPath(finding.subject()).value_or(""), swap.folder());
    };
    if (InfoOf(finding).area == Area::kCache && Any(plan_.state.cache_swaps, is_swapped)) continue;
    // A service is down as it is restarted, and says so itself afterwards.
    if (finding.id() == FindingId::kServiceDown &&
        Any(finding.affects(), [&](auto& one) { return Contains(new_.managed_units, one); }))
      continue;
    if (!before_) before_ = Diagnosis(old_);
    // Restoring a playbook's stack answers for an old fault only in a service that it would stop.
    const auto is_named = [&](const std::string& who) {
      const auto stops = [&](auto& one) {
        return one.was_running() && one.service().unit() == who;
      };
      return Vouches(plan_, who) && (!plan_.intent().Restores() || plan_.stack().from_repair() ||
                                     Any(plan_.state.restarts, stops));
    };
    // A repair may uncover a service's next fault, and is no worse for that.
    const auto was_broken = [&](const std::string& who) {
      return Any(before_->findings(), [&](auto& old) {
        return old.severity() == v1::Finding::ERROR && old.has_remedy() &&
               Contains(old.affects(), who);
      });
    };
    const bool uncovered = plan_.stack().from_repair() && !finding.affects().empty() &&
                           std::ranges::all_of(finding.affects(), was_broken);
    const bool is_old = uncovered || plan_.summary.changes.empty() ||
                        InfoOf(finding).is_transient ||
                        Any(before_->findings(), [&](auto& old) { return Covers(old, finding); });
    // A service that runs has the old driver's library loaded, and could not start again.
    const bool would_kill = finding.id() == FindingId::kDriverMismatch &&
                            Any(plan_.state.restarts, [](auto& one) { return one.was_running(); });
    finding.set_preexisting(is_old && !would_kill && !Any(finding.affects(), is_named));
    findings_.push_back(std::move(finding));
  }
}

}  // namespace gpuform::agent
