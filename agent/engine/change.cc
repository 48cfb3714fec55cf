#include "agent/engine/change.h"

#include <thread>

#include "agent/engine/baseline_records.h"
#include "agent/engine/recovery.h"
#include "agent/host/alternatives.h"
#include "agent/host/boot_recovery.h"
#include "agent/host/machine.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

class Change {
 public:
  Change(Store& store, const Draft& first, const v1::ApplyRequest& request,
         const std::string& actor, const Progress& progress)
      : store_(store),
        layout_(first.layout),
        gpus_(first.gpus),
        manager_(first.package_manager),
        request_(request),
        actor_(actor),
        progress_(progress) {}

  v1::Report Run(const Records& records, Proposal proposal) {
    v1::Report report;
    if (const Status done = Phases(records, std::move(proposal), report); !done.ok()) {
      AddFailure(report, done, "change.failed");
      if (report.outcome() != v1::Report::CHANGED) report.set_outcome(v1::Report::REFUSED);
    }
    if (report.outcome() != v1::Report::CHANGED && !installed_.empty()) {
      *report.add_findings() = MakeFinding(v1::Finding::WARNING, "packages.left", "",
                                           "packages are left behind: " + Join(installed_), "",
                                           "They do no harm, and the next apply uses them.");
      if (report.outcome() == v1::Report::REFUSED) report.set_outcome(v1::Report::ROLLED_BACK);
    }
    changes_.insert(changes_.end(), report.changes().begin(), report.changes().end());
    report.mutable_changes()->Assign(changes_.begin(), changes_.end());
    return report;
  }

 private:
  Status Phases(const Records& records, Proposal proposal, v1::Report& report) {
    RETURN_IF_ERROR(ArmBootRecovery(layout_));
    if (!proposal.draft.installs.empty()) {
      for (const v1::Change& change : proposal.draft.report.changes()) {
        if (change.resource() == "packages" && changes_.size() < proposal.draft.installs.size())
          changes_.push_back(change);
      }
      RETURN_IF_ERROR(WithBaselinesFollowing(layout_, gpus_,
                                             [&] { return RunPackages(proposal.draft.installs); }));
      const v1::Plan agreed = proposal.draft.report.plan();
      ASSIGN_OR_RETURN(proposal, Propose(layout_, gpus_, records, request_.request()));
      const v1::Plan& now = proposal.draft.report.plan();
      if (Any(now.restarts(), [&](auto& unit) { return !Contains(agreed.restarts(), unit); }) ||
          Any(now.losses(), [&](auto& loss) { return !Contains(agreed.losses(), loss); })) {
        return Refused(
                   "with the packages installed, the change would restart or lose more than was "
                   "planned")
            .Id("plan.stale")
            .Fix("Run the command again to see the new plan.");
      }
      if (!proposal.draft.installs.empty() || proposal.draft.report.plan().token().empty()) {
        return Refused("the packages are installed, but the toolkit still lacks their files")
            .Id("toolkit.incomplete")
            .Fix("They must install below {}X.Y, as NVIDIA's do.", layout_.Toolkit(""));
      }
    }
    const std::vector<PackageStep> removals = proposal.draft.removals;
    RETURN_IF_ERROR(PrepareBaselines(proposal.draft, progress_));
    report = Transact(store_, records, std::move(proposal), actor_, progress_);
    if (removals.empty() || report.outcome() != v1::Report::CHANGED) return OkStatus();

    RETURN_IF_ERROR(WithBaselinesFollowing(layout_, gpus_, [&] { return RunPackages(removals); }));
    // What the packages left in their folder is set aside, and the node is verified without them.
    ASSIGN_OR_RETURN(const Records now, Store::Read(layout_.Database()));
    v1::PlanRequest again;
    *again.mutable_stack() = now.LiveStack();
    *again.mutable_accept() = now.node.accept();
    ASSIGN_OR_RETURN(Proposal rest, Propose(layout_, gpus_, now, again));
    changes_.insert(changes_.end(), report.changes().begin(), report.changes().end());
    RETURN_IF_ERROR(PrepareBaselines(rest.draft, progress_));
    report = Transact(store_, now, std::move(rest), actor_, progress_);
    // The first transaction stands, whatever became of this one.
    report.set_outcome(v1::Report::CHANGED);
    return OkStatus();
  }

  Status AwaitLock() const {
    const std::chrono::seconds patience(request_.package_wait_seconds());
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (int named = 0, holder = 0; (holder = manager_->LockHolder()) != 0; named = holder) {
      const std::string who = ProcessName(holder);
      if (std::chrono::steady_clock::now() >= deadline) {
        return Refused("{} still holds {}'s lock after {} s", who, manager_->name(),
                       patience.count())
            .Id("packages.lock")
            .Fix(
                "Let it finish, or wait longer with --package-wait. Do not delete the lock's "
                "file.");
      }
      if (holder != named)
        progress_(Format("waiting for {}, which holds {}'s lock", who, manager_->name()));
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return OkStatus();
  }

  Status RunPackages(const std::vector<PackageStep>& steps) {
    RETURN_IF_ERROR(AwaitLock());
    for (const PackageStep& step : steps) {
      ASSIGN_OR_RETURN(const PackageEffects now, manager_->Simulate(step.order));
      if (now == step.effects) continue;
      return Refused("{} would now do something else than was planned", manager_->name())
          .Id("plan.stale")
          .Fix("Run the command again to see the new plan.");
    }
    stored::Journal journal;
    journal.set_actor(actor_);
    journal.set_started_at(Timestamp());
    journal.set_runs_packages(true);
    RETURN_IF_ERROR(store_.Put(journal));
    Status result;
    for (const PackageStep& step : steps) {
      if (result.ok()) result = RunStep(step);
    }
    result.Update(store_.ClearJournal());
    return result;
  }

  Status RunStep(const PackageStep& step) {
    const Strings names = KeysOf(step.effects.installs);
    if (std::any_of(names.begin(), names.end(),
                    [](const std::string& name) { return name.starts_with("cuda-"); })) {
      RETURN_IF_ERROR(PinToolkitLinks(layout_));
    }
    progress_(Format("{} {} with {}",
                     step.order.verb == PackageOrder::Verb::kRemove ? "removing" : "installing",
                     JoinSome(KeysOf(step.order.packages)), manager_->name()));
    Status ran = manager_->Run(step.order);
    const auto there = manager_->Installed();
    for (const std::string& name : names) {
      if (there.ok() && there->contains(name)) installed_.push_back(name);
    }
    return ran;
  }

  Store& store_;
  const Layout layout_;
  const probe::Gpus gpus_;
  const std::shared_ptr<const PackageManager> manager_;
  const v1::ApplyRequest& request_;
  const std::string& actor_;
  const Progress& progress_;
  // Those of the phases before the last.
  std::vector<v1::Change> changes_;
  Strings installed_;
};

}  // namespace

v1::Report MakeChange(Store& store, const Records& records, Proposal proposal,
                      const v1::ApplyRequest& request, const std::string& actor,
                      const Progress& progress) {
  const Layout layout = proposal.draft.layout;
  Change change(store, proposal.draft, request, actor, progress);
  v1::Report report = change.Run(records, std::move(proposal));
  if (!store.HasJournal().value_or(true)) Tidy(layout);
  report.set_rollback(request.request().has_rollback());
  return report;
}

}  // namespace gpuform::agent
