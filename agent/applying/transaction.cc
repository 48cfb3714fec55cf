#include "agent/applying/transaction.h"

#include <sys/stat.h>

#include "agent/applying/step_runner.h"
#include "agent/applying/undo.h"
#include "agent/host/blobs.h"
#include "agent/planning/plan_report.h"
#include "agent/planning/planner.h"
#include "agent/resources/resource.h"
#include "agent/resources/restart_step.h"
#include "agent/resources/services.h"
#include "agent/verifying/blocking.h"
#include "agent/verifying/gate.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

stored::Generation WithPolicyOf(const stored::Node& node, stored::Generation generation) {
  *generation.mutable_policy()->mutable_accept() = node.accept();
  *generation.mutable_policy()->mutable_drift() = node.drift();
  return generation;
}

// After a change was undone, drift among its findings happened during the change itself.
void BlameDriftOnTheNode(const v1::Stack& stack, v1::Report& report) {
  for (v1::Finding& finding : *report.mutable_findings()) {
    // gpuform has not put in place what is as found.
    const bool is_as_found =
        finding.id() == FindingId::kDriftPython && Any(stack.python(), [&](const v1::Python& one) {
          return one.as_found() && Printable(one.path()) == finding.subject();
        });
    if (!is_as_found && (IsDrift(finding) || IsCausedByDrift(finding)))
      finding.set_fix(
          "Something on the node changed this as it was put in place. Find that first.");
  }
}

class Transaction {
 public:
  Transaction(Store& store, const Records& records, NodePlan plan, const std::string& actor,
              const Progress& progress)
      : store_(store),
        next_(records),
        plan_(std::move(plan)),
        progress_(progress),
        journal_(StartJournal(actor, stored::Journal::STAGING)) {}

  v1::Report Run() { return Conclude(RunPhases()); }

  v1::Report RunAhead() {
    Status done = Stage();
    if (done.ok() && Passed()) done = KeepTrees();
    v1::Report report = Conclude(done);
    if (report.outcome() != v1::Report::CHANGED) return report;
    report.set_outcome(done.ok() ? v1::Report::UNCHANGED : v1::Report::REFUSED);
    if (done.ok()) report.set_state(v1::Report::PENDING);
    return report;
  }

 private:
  // Stops at the first error, and as soon as a check or the gate forbids the change.
  Status RunPhases() {
    RETURN_IF_ERROR(Stage());
    if (!Passed()) return OkStatus();
    RETURN_IF_ERROR(Switch());
    ASSIGN_OR_RETURN(NodePlan live, VerifySwitchedStack());
    if (!Passed()) return OkStatus();
    StartAndVerifyServices(live);
    if (!Passed()) return OkStatus();
    RETURN_IF_ERROR(Commit(live));
    HideKeptDropIns();
    return OkStatus();
  }

  // Makes the report, and undoes the change unless all went well.
  v1::Report Conclude(const Status& done) {
    v1::Report report = RenderPlan(plan_);
    report.mutable_checks()->Assign(verdict_.checks.begin(), verdict_.checks.end());
    if (!done.ok()) AddFailure(report, done, FindingId::kChangeFailed);
    Diagnose(plan_.intent().waivers, report);
    if (gate_) report.mutable_findings()->Add(gate_->findings().begin(), gate_->findings().end());
    // A commit that has failed may be on the disk all the same. Only the journal tells.
    const StatusOr<bool> is_open = done.ok() && Passed() ? false : store_.HasJournal();
    if (committing_ && !is_open.value_or(true)) {
      if (!done.ok()) report.set_state(v1::Report::FAILED);
      report.set_outcome(v1::Report::CHANGED);
      return report;
    }
    report.set_state(v1::Report::FAILED);
    report.set_outcome(HasSwitched() ? v1::Report::ROLLED_BACK : v1::Report::REFUSED);
    BlameDriftOnTheNode(plan_.stack(), report);
    report.clear_toolkits();
    report.clear_bridges();
    if (committing_ && !is_open.ok()) {
      AddFailure(report,
                 Error(is_open.status())
                     .In("cannot tell whether the change was recorded, so it is left as it is")
                     .Id(FindingId::kChangeUndo)
                     .Fix("Remove the cause. The next apply or rollback settles it first."),
                 "");
      if (HasSwitched()) report.set_outcome(v1::Report::ROLLBACK_FAILED);
    } else if (HasSwitched() || is_open.value_or(true)) {
      TakeBack(report);
    }
    return report;
  }

  void TakeBack(v1::Report& report) {
    progress_("undoing the change");
    DoubtBlobs();
    if (const Status undone = Undo(store_, plan_.layout(), journal_); !undone.ok()) {
      AddFailure(report, undone, FindingId::kChangeUndo);
      if (HasSwitched()) report.set_outcome(v1::Report::ROLLBACK_FAILED);
      return;
    }
    if (!HasSwitched()) return;
    for (const v1::Finding& finding : AwaitResumedServices(plan_.state.restarts, progress_))
      *report.add_findings() = finding;
  }

  bool Passed() const { return AllowsChange(verdict_, plan_) && (!gate_ || gate_->is_open()); }
  bool HasSwitched() const { return journal_.phase() == stored::Journal::SWITCHING; }

  // Calls one hook of each resource.
  template <typename Hook, typename... Arguments>
  Status CallResources(Hook Resource::* hook, const Arguments&... arguments) {
    for (const Resource& resource : Resources()) {
      if (resource.*hook != nullptr) RETURN_IF_ERROR((resource.*hook)(plan_, arguments...));
    }
    return OkStatus();
  }

  // Builds and verifies the new trees, and rehearses the switch. Nothing live changes.
  Status Stage() {
    journal_.mutable_new_trees()->Assign(plan_.trees.new_folders.begin(),
                                         plan_.trees.new_folders.end());
    RETURN_IF_ERROR(store_.Put(journal_));
    // An upload that died at its very end has left a name that a power cut could take back.
    if (!journal_.new_trees().empty() && IsFolder(plan_.layout().Blobs()))
      RETURN_IF_ERROR(SyncFolder(plan_.layout().Blobs()));
    RETURN_IF_ERROR(CallResources(&Resource::build, progress_));
    verdict_ = Verify(plan_, VerifyPhase::kStaged, {}, progress_);
    if (!Passed()) return OkStatus();
    RETURN_IF_ERROR(CallResources(&Resource::build_late, progress_));
    next_.trees = plan_.trees.all;
    next_.trees.insert(next_.trees.end(), plan_.trees.built.begin(), plan_.trees.built.end());
    progress_("looking for what the change would break");
    gate_.emplace(plan_, next_.trees).BeforeSwitch([&] {
      Add(Verify(plan_, VerifyPhase::kRehearsed, {}, progress_));
    });
    return OkStatus();
  }

  // Stores the steps in the journal, and takes them.
  Status Switch() {
    RETURN_IF_ERROR(CallResources(&Resource::recheck));
    RETURN_IF_ERROR(CallResources(&Resource::add_steps));
    stored::Journal switching = journal_;
    switching.set_phase(stored::Journal::SWITCHING);
    RETURN_IF_ERROR(AddSteps(plan_.steps, switching));
    // Once the new trees are live others can put files into them, which an undo must tell apart.
    switching.mutable_records()->Assign(plan_.trees.built.begin(), plan_.trees.built.end());
    RETURN_IF_ERROR(store_.Put(switching));
    journal_ = std::move(switching);
    return TakeSteps(journal_, {plan_.layout(), progress_});
  }

  // Checks the new live stack as `status` would, but for its services. Returns what it observed.
  StatusOr<NodePlan> VerifySwitchedStack() {
    next_.node = plan_.next_node;
    if (const auto& generation = plan_.intent().new_generation) {
      stored::Generation& added = next_.generations.emplace_back(*generation);
      added.set_actor(journal_.actor());
      added.set_created_at(journal_.started_at());
    }
    ASSIGN_OR_RETURN(NodePlan live,
                     ObserveLiveStack(plan_.layout(), plan_.snapshot().gpus, next_, false));
    verdict_ = Verify(live, VerifyPhase::kLive, next_.evidence, progress_);
    if (gate_ && Passed()) gate_->AfterSwitch();
    return live;
  }

  void StartAndVerifyServices(NodePlan& live) {
    const std::vector<v1::Check> failures = StartServices(plan_.state.restarts, progress_);
    std::erase_if(live.state.services, [&](const ServiceState& service) {
      return plan_.intent().SparesOtherServices() && !plan_.Restarts(service.spec.unit());
    });
    for (ServiceState& service : live.state.services)
      service.subject = SurveyService(service.spec).value_or(facts::Subject());
    Add(failures.empty() ? Verify(live, VerifyPhase::kServices, next_.evidence, progress_)
                         : Verdict{failures});
    // A service that was down before does not undo a change, but one that the change has started
    // does.
    for (v1::Check& check : verdict_.checks) {
      if (plan_.Restarts(check.subject()) && check.id() == CheckId::kServiceActive &&
          Fails({}, check))
        check.set_id(Name(CheckId::kServiceStart));
    }
    // The doctor must look before the undo takes the new stack away.
    if (gate_ && !Passed()) gate_->ExplainServices();
  }

  void Add(const Verdict& more) {
    verdict_.checks.insert(verdict_.checks.end(), more.checks.begin(), more.checks.end());
    verdict_.evidence.insert(verdict_.evidence.end(), more.evidence.begin(), more.evidence.end());
  }

  // One of release 0.1.0's has the service's variables, and is kept if someone has edited it.
  void HideKeptDropIns() const {
    for (const stored::Step& step : plan_.path_steps) {
      const stored::Owned* owned = plan_.snapshot().Owned(step.path());
      if (owned != nullptr && owned->resource() == kServiceResource && step.before().has_kept_at())
        chmod(step.before().kept_at().c_str(), 0600);
    }
  }

  Status CommitWith(const std::function<Status()>& writes) {
    return store_.Atomically([&] {
      RETURN_IF_ERROR(writes());
      RETURN_IF_ERROR(store_.ClearJournal());
      committing_ = true;
      return OkStatus();
    });
  }

  Status KeepTrees() {
    return CommitWith([&]() -> Status {
      for (stored::Tree& tree : next_.trees) {
        if (!Contains(journal_.new_trees(), tree.folder())) continue;
        // Stamping them now spares the change from hashing them.
        if (!tree.has_environment()) RETURN_IF_ERROR(ScanTree(tree, false).status());
        RETURN_IF_ERROR(store_.Put(tree));
      }
      return OkStatus();
    });
  }

  Status Commit(const NodePlan& live) {
    return CommitWith([&] {
      for (const stored::Tree& tree : live.trees.all) {
        if (Contains(journal_.new_trees(), tree.folder()) ||
            plan_.trees.scans.contains(tree.folder())) {
          RETURN_IF_ERROR(store_.Put(tree));
        }
      }
      if (const stored::Generation* left = next_.Generation(plan_.snapshot().node.generation());
          left != nullptr && !left->has_policy()) {
        RETURN_IF_ERROR(store_.Put(WithPolicyOf(plan_.snapshot().node, *left)));
      }
      if (const stored::Generation* active = next_.Generation(next_.node.generation())) {
        stored::Generation generation = WithPolicyOf(next_.node, *active);
        generation.clear_trees();
        for (const auto& [version, folder] : next_.node.trees()) generation.add_trees(folder);
        RETURN_IF_ERROR(store_.Put(generation));
      }
      RETURN_IF_ERROR(store_.Put(next_.node));
      return store_.ReplaceEvidence(verdict_.evidence);
    });
  }

  Store& store_;
  // The node's records as the commit will leave them.
  Records next_;
  NodePlan plan_;
  const Progress& progress_;
  // As it was last stored.
  stored::Journal journal_;
  Verdict verdict_;
  // Set once the trees are built.
  std::optional<Gate> gate_;
  // The commit was sent to SQLite, whatever it answered.
  bool committing_ = false;
};

}  // namespace

v1::Report RunTransaction(Store& store, const Records& records, NodePlan plan,
                          const std::string& actor, const Progress& progress) {
  return Transaction(store, records, std::move(plan), actor, progress).Run();
}

v1::Report StageAhead(Store& store, const Records& records, NodePlan plan, const std::string& actor,
                      const Progress& progress) {
  return Transaction(store, records, std::move(plan), actor, progress).RunAhead();
}

}  // namespace gpuform::agent
