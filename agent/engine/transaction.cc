#include "agent/engine/transaction.h"

#include <sys/stat.h>

#include "agent/diagnose/failed_checks.h"
#include "agent/engine/gate.h"
#include "agent/engine/restarter.h"
#include "agent/engine/tolerated_faults.h"
#include "agent/host/blobs.h"
#include "agent/host/entry.h"
#include "agent/host/jit_cache_swap.h"
#include "agent/host/ldconfig.h"
#include "agent/host/systemd_reload.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/carries.h"
#include "agent/resources/python.h"
#include "agent/resources/services.h"
#include "agent/resources/toolkit.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

stored::Generation WithPolicyOf(const stored::Node& node, stored::Generation generation) {
  *generation.mutable_policy()->mutable_accept() = node.accept();
  *generation.mutable_policy()->mutable_drift() = node.drift();
  return generation;
}

class Transaction {
 public:
  Transaction(Store& store, const Records& records, Proposal proposal, const std::string& actor,
              const Progress& progress)
      : store_(store),
        next_(records),
        generation_(std::move(proposal.generation)),
        draft_(std::move(proposal.draft)),
        spares_services_(proposal.spares_services),
        progress_(progress) {
    journal_.set_actor(actor);
    journal_.set_started_at(Timestamp());
    if (generation_) {
      generation_->set_actor(actor);
      generation_->set_created_at(journal_.started_at());
    }
  }

  v1::Report Run() {
    Status done = Stage();
    if (done.ok() && Passed()) done = Switch();
    if (done.ok() && Passed()) Serve();
    if (done.ok() && Passed()) done = Commit();
    if (done.ok() && Passed()) HideKeptDropIns();
    return Conclude(done);
  }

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
  // Undoes the change unless all went well.
  v1::Report Conclude(const Status& done) {
    v1::Report report = draft_.report;
    report.mutable_checks()->Assign(verdict_.checks.begin(), verdict_.checks.end());
    if (!done.ok()) AddFailure(report, done, "change.failed");
    Diagnose(draft_.next_node.accept(), report);
    for (const v1::Finding& finding : gate_ ? gate_->findings() : std::vector<v1::Finding>()) {
      *report.add_findings() = finding;
    }
    // A commit that has failed may be on the disk all the same. Only the journal tells.
    const StatusOr<bool> is_open = done.ok() && Passed() ? false : store_.HasJournal();
    if (committing_ && !is_open.value_or(true)) {
      if (!done.ok()) report.set_state(v1::Report::FAILED);
      report.set_outcome(v1::Report::CHANGED);
      return report;
    }
    report.set_state(v1::Report::FAILED);
    report.set_outcome(switched_ ? v1::Report::ROLLED_BACK : v1::Report::REFUSED);
    for (v1::Finding& finding : *report.mutable_findings()) {
      // gpuform has not put in place what is as found.
      const auto is_its_subject = [&](const v1::Python& one) {
        return one.as_found() && Printable(one.path()) == finding.subject();
      };
      if (finding.id() == "drift.python" && Any(draft_.stack.python(), is_its_subject)) continue;
      if (finding.id().starts_with("drift.") ||
          Any(finding.caused_by(), [](auto& id) { return id.starts_with("drift."); })) {
        finding.set_fix(
            "Something on the node changed this as it was put in place. Find that first.");
      }
    }
    report.clear_toolkits();
    report.clear_bridges();
    if (committing_ && !is_open.ok()) {
      AddFailure(report,
                 Error(is_open.status())
                     .In("cannot tell whether the change was recorded, so it is left as it is")
                     .Id("change.undo")
                     .Fix("Remove the cause. The next apply or rollback settles it first."),
                 "");
      if (switched_) report.set_outcome(v1::Report::ROLLBACK_FAILED);
    } else if (switched_ || is_open.value_or(true)) {
      TakeBack(report);
    }
    return report;
  }

  void TakeBack(v1::Report& report) {
    progress_("undoing the change");
    DoubtBlobs();
    if (!switched_) {
      journal_.clear_restarts();
      journal_.clear_cache_swaps();
      journal_.clear_carries();
    }
    if (const Status undone = Undo(store_, draft_.layout, journal_); !undone.ok()) {
      AddFailure(report, undone, "change.undo");
      if (switched_) report.set_outcome(v1::Report::ROLLBACK_FAILED);
      return;
    }
    for (const v1::Finding& finding : AwaitResumedServices(journal_, progress_))
      *report.add_findings() = finding;
  }

  // An apply has met the requirements already, and a rollback must not be stopped by them.
  // A packaged toolkit is retired only after this transaction.
  bool Passed() const {
    Strings except = {"requires.gpus", "requires.driver"};
    // Nor must it be stopped by a service, or a node could be stuck between two bad stacks.
    for (const char* id : {"service.start", "service.ready", "service.smoke", "service.environment",
                           "python.import"}) {
      if (draft_.purpose == Draft::Purpose::kRollBack) except.emplace_back(id);
    }
    // Undoing would not help one that was down before. One that it starts has service.start.
    except.emplace_back("service.active");
    except.emplace_back(kCurrentCheck);
    if (!draft_.removals.empty()) except.emplace_back("toolkit.retired");
    // A rollback brings the older waivers back, but what was waived since is still no obstacle.
    Waivers waivers = draft_.next_node.accept();
    if (draft_.purpose == Draft::Purpose::kRollBack) waivers.MergeFrom(draft_.node.accept());
    return WithoutToleratedFaults(draft_, verdict_).Passed(waivers, except) &&
           (!gate_ || gate_->is_open());
  }

  Status Stage() {
    for (const ToolkitDraft& toolkit : draft_.toolkits) {
      if (toolkit.to_build) journal_.add_new_trees(toolkit.tree.folder());
    }
    for (const EnvironmentDraft& environment : draft_.environments) {
      if (!environment.to_build) continue;
      journal_.add_new_trees(environment.tree.folder());
      journal_.add_new_trees(WorkshopOf(environment.tree.folder()));
    }
    RETURN_IF_ERROR(store_.Put(journal_));
    // An upload that died at its very end has left a name that a power cut could take back.
    if (!journal_.new_trees().empty() && IsFolder(draft_.layout.Blobs()))
      RETURN_IF_ERROR(SyncFolder(draft_.layout.Blobs()));
    next_.trees = draft_.trees;
    for (ToolkitDraft& toolkit : draft_.toolkits) {
      if (!toolkit.to_build) continue;
      RETURN_IF_ERROR(BuildToolkit(draft_, toolkit, progress_));
      next_.trees.push_back(toolkit.tree);
    }
    verdict_ = Verify(draft_, Where::kStaged, {}, progress_);
    if (!Passed()) return OkStatus();
    for (EnvironmentDraft& environment : draft_.environments) {
      if (!environment.to_build) continue;
      RETURN_IF_ERROR(BuildEnvironment(draft_, environment, progress_));
      next_.trees.push_back(environment.tree);
    }
    RETURN_IF_ERROR(ListCarries(draft_));
    progress_("looking for what the change would break");
    gate_.emplace(draft_, next_.trees).BeforeSwitch([&] {
      Add(Verify(draft_, Where::kRehearsed, {}, progress_));
    });
    return OkStatus();
  }

  Status Switch() {
    // Staging takes minutes, and the steps hold only what was there when it began.
    for (const stored::Step& step : draft_.steps) {
      ASSIGN_OR_RETURN(const stored::Entry now, ReadEntry(step.path()));
      if (step.before().has_kept_at() ? IsAbsent(now) : !SameEntry(now, step.before())) {
        return Refused("{} was changed by something else during this change", step.path())
            .Id("plan.stale")
            .Fix("Run the command again.");
      }
    }
    RETURN_IF_ERROR(ReplanRestarts(draft_));
    if (draft_.services.size() + draft_.environments.size() > 0) {
      RETURN_IF_ERROR(CheckBystanders(draft_, FindGpus(draft_.layout)));
    }
    for (stored::CacheSwap& swap : draft_.cache_swaps) RETURN_IF_ERROR(PrepareSwap(swap));
    RETURN_IF_ERROR(ListCarries(draft_));
    journal_.mutable_carries()->Assign(draft_.carries.begin(), draft_.carries.end());
    // Once they are live, others can put files into them.
    for (const stored::Tree& tree : next_.trees) {
      if (Contains(journal_.new_trees(), tree.folder())) *journal_.add_records() = tree;
    }
    journal_.mutable_restarts()->Assign(draft_.restarts.begin(), draft_.restarts.end());
    journal_.mutable_cache_swaps()->Assign(draft_.cache_swaps.begin(), draft_.cache_swaps.end());
    journal_.set_reloads_systemd(draft_.reloads_systemd);
    journal_.mutable_steps()->Assign(draft_.steps.begin(), draft_.steps.end());
    journal_.set_runs_ldconfig(draft_.runs_ldconfig);
    journal_.set_loader_cache_sha256(Sha256OfFile(draft_.layout.LoaderCache()).value_or(""));
    // An undo must not find the caches that PrepareSwap has deleted.
    if (!draft_.cache_swaps.empty()) RETURN_IF_ERROR(SyncLivePaths(draft_.layout, journal_));
    RETURN_IF_ERROR(store_.Put(journal_));
    switched_ = true;
    RETURN_IF_ERROR(StopServices(journal_, progress_));
    progress_("switching");
    for (const stored::CacheSwap& swap : draft_.cache_swaps) RETURN_IF_ERROR(Swap(swap));
    for (const stored::Carry& carry : draft_.carries) RETURN_IF_ERROR(Carry(carry));
    for (const stored::Step& step : draft_.steps) RETURN_IF_ERROR(TakeStep(step));
    if (draft_.runs_ldconfig) RETURN_IF_ERROR(RunLdconfig());
    RETURN_IF_ERROR(SyncLivePaths(draft_.layout, journal_));
    if (draft_.reloads_systemd) RETURN_IF_ERROR(ReloadSystemdKeepingGpus());
    // A socket or a timer may have started one on half of the switch.
    RETURN_IF_ERROR(StopServices(journal_, progress_));

    next_.node = draft_.next_node;
    if (generation_) next_.generations.push_back(*generation_);
    ASSIGN_OR_RETURN(live_, Observe(draft_.layout, draft_.gpus, next_, false));
    verdict_ = Verify(live_, Where::kLive, next_.evidence, progress_);
    if (Passed()) gate_->AfterSwitch();
    return OkStatus();
  }

  void Serve() {
    auto& asked = *live_.stack.mutable_services();
    const auto is_spared = [&](const v1::Service& one) {
      return spares_services_ && !Contains(draft_.report.plan().restarts(), one.unit());
    };
    asked.erase(std::remove_if(asked.begin(), asked.end(), is_spared), asked.end());
    const std::vector<v1::Check> failures = StartServices(journal_, progress_);
    for (ServiceDraft& service : live_.services)
      service.subject = SurveyService(service.spec).value_or(facts::Subject());
    Add(failures.empty() ? Verify(live_, Where::kServices, next_.evidence, progress_)
                         : Verdict{failures});
    for (v1::Check& check : verdict_.checks) {
      const bool started = Contains(draft_.report.plan().restarts(), check.subject());
      if (started && check.id() == "service.active" && Fails({}, check))
        check.set_id("service.start");
    }
    // While the new stack is still there to look at.
    if (!Passed()) gate_->ExplainServices();
  }

  void Add(const Verdict& more) {
    verdict_.checks.insert(verdict_.checks.end(), more.checks.begin(), more.checks.end());
    verdict_.evidence.insert(verdict_.evidence.end(), more.evidence.begin(), more.evidence.end());
  }

  // One of release 0.1.0's has the service's variables, and is kept if someone has edited it.
  void HideKeptDropIns() const {
    for (const stored::Step& step : draft_.steps) {
      const stored::Owned* owned = draft_.Owned(step.path());
      if (owned != nullptr && owned->resource() == "service" && step.before().has_kept_at())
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

  Status Commit() {
    return CommitWith([&] {
      for (const stored::Tree& tree : live_.trees) {
        if (Contains(journal_.new_trees(), tree.folder()) || draft_.scans.contains(tree.folder())) {
          RETURN_IF_ERROR(store_.Put(tree));
        }
      }
      if (const stored::Generation* left = next_.Generation(draft_.node.generation());
          left != nullptr && !left->has_policy()) {
        RETURN_IF_ERROR(store_.Put(WithPolicyOf(draft_.node, *left)));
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
  Records next_;
  std::optional<stored::Generation> generation_;
  Draft draft_;
  const bool spares_services_;
  Draft live_;
  const Progress& progress_;
  stored::Journal journal_;
  Verdict verdict_;
  std::optional<Gate> gate_;
  bool switched_ = false;
  bool committing_ = false;
};

}  // namespace

v1::Report Transact(Store& store, const Records& records, Proposal proposal,
                    const std::string& actor, const Progress& progress) {
  return Transaction(store, records, std::move(proposal), actor, progress).Run();
}

v1::Report StageAhead(Store& store, const Records& records, Proposal proposal,
                      const std::string& actor, const Progress& progress) {
  return Transaction(store, records, std::move(proposal), actor, progress).RunAhead();
}

Status SaveKnowledge(Store& store, const Draft& draft, const Verdict& verdict) {
  std::vector<const stored::Tree*> restamped;
  for (const stored::Tree& tree : draft.trees) {
    const auto scan = draft.scans.find(tree.folder());
    if (scan != draft.scans.end() && scan->second.restamped) restamped.push_back(&tree);
  }
  if (restamped.empty() && !verdict.had_gaps) return OkStatus();
  return store.Atomically([&] {
    for (const stored::Tree* tree : restamped) RETURN_IF_ERROR(store.Put(*tree));
    return store.ReplaceEvidence(verdict.evidence);
  });
}

}  // namespace gpuform::agent
