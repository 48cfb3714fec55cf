#include "agent/engine/engine.h"

#include <unistd.h>

#include "agent/diagnose/failed_checks.h"
#include "agent/engine/blob_writer.h"
#include "agent/engine/change.h"
#include "agent/engine/collector.h"
#include "agent/engine/gate.h"
#include "agent/host/boot_recovery.h"
#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "agent/inspect/gpus.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform {
namespace {

void Identify(const Records& records, v1::Report& report) {
  report.set_generation(records.node.generation());
  report.set_playbook(records.LiveStack().name());
}

Error Interrupted(const stored::Journal& journal) {
  return Refused("a change by {}, begun at {}, was interrupted", journal.actor(),
                 journal.started_at())
      .Id("change.interrupted")
      .Fix("Run apply or rollback: either undoes it first.");
}

// Whether it cannot be undone during a boot.
bool MustWait(const stored::Journal& journal) {
  // Neither the old thing nor the new is there, so its disk is not mounted yet.
  return journal.runs_packages() || Any(journal.steps(), [](const stored::Step& step) {
           const bool replaces =
               step.after().has_link() && (step.before().has_link() || step.before().has_kept_at());
           return replaces && !Exists(step.path()) && !Exists(step.before().kept_at());
         });
}

// Runs `body`, which loads `records`, and turns its error into a report.
v1::Report Reporting(v1::Report::Outcome on_error,
                     const std::function<StatusOr<v1::Report>(Records&)>& body) {
  Records records;
  StatusOr<v1::Report> result = body(records);
  v1::Report report;
  if (result.ok()) {
    report = *std::move(result);
  } else {
    Status error = result.status();
    if (absl::IsPermissionDenied(error) && geteuid() != 0) {
      error = Error(error).Fix("Run this as root.");
    }
    AddFailure(report, error, "node.error");
    report.set_outcome(on_error);
    if (IdOf(error) == "node.busy" || IdOf(error) == "change.interrupted") {
      report.set_state(v1::Report::PENDING);
      report.mutable_plan()->set_busy(IdOf(error) == "node.busy");
      report.mutable_plan()->set_needs_recovery(IdOf(error) == "change.interrupted");
    }
  }
  Identify(records, report);
  if (report.state() == v1::Report::VERIFIED && report.generation() == 0) {
    report.set_state(v1::Report::UNMANAGED);
  }
  return report;
}

// Loads the records of a node that is at rest.
Status ReadAtRest(const Layout& layout, Records& records) {
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  if (!records.journal) return OkStatus();
  // That change may have ended just before the lock was tested.
  ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  if (!records.journal) return OkStatus();
  RETURN_IF_ERROR(NodeLock::CheckFree(layout.LockFile()));
  return Interrupted(*records.journal);
}

v1::Report Judge(const Draft& draft, const Verdict& verdict) {
  v1::Report report;
  *report.mutable_toolkits() = draft.report.toolkits();
  *report.mutable_bridges() = draft.report.bridges();
  *report.mutable_findings() = draft.report.findings();
  report.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
  Diagnose(draft.next_node.accept(), report);
  return report;
}

// Evidence only saves time, so failing to keep it fails nothing.
void Remember(const Layout& layout, const Draft& draft, const Verdict& verdict) {
  auto store = Store::Open(layout.Database());
  const Status saved = store.ok() ? SaveKnowledge(*store, draft, verdict) : store.status();
  if (!saved.ok()) LogWarning("cannot save evidence: " + MessageOf(saved));
}

Status CheckToken(const v1::ApplyRequest& request, const v1::Report& planned) {
  if (!request.token().empty() && request.token() == planned.plan().token()) return OkStatus();
  return Refused("the node has changed since the plan was made")
      .Id("plan.stale")
      .Fix("Nothing was done. Run the command again to see the new plan.");
}

v1::Report Reverify(const Layout& layout, const Draft& draft, const Records& records,
                    const Caller& caller) {
  const Verdict verdict = VerifyAll(draft, records.evidence, caller.progress);
  if (records.node.generation() != 0) Remember(layout, draft, verdict);
  v1::Report report = Judge(draft, verdict);
  report.set_outcome(v1::Report::UNCHANGED);
  return report;
}

StatusOr<v1::Report> FreeSpace(const Layout& layout, Records& records,
                               const v1::ApplyRequest& request, const Caller& caller) {
  const Collection collection = PlanCollection(layout, records, request.request().collect().keep());
  RETURN_IF_ERROR(CheckToken(request, collection.report));
  if (!collection.report.changes().empty()) {
    ASSIGN_OR_RETURN(Store store, Store::Open(layout.Database()));
    RETURN_IF_ERROR(Collect(store, records, collection));
    for (const v1::Change& change : collection.report.changes())
      LogInfo(Format("{}: {}", caller.actor, change.summary()));
    ASSIGN_OR_RETURN(records, Store::Read(layout.Database()));
  }
  ASSIGN_OR_RETURN(const Draft draft, Observe(layout, FindGpus(layout), records, false));
  v1::Report report = Reverify(layout, draft, records, caller);
  report.MergeFrom(collection.report);
  if (!report.changes().empty()) report.set_outcome(v1::Report::CHANGED);
  return report;
}

std::string Summarize(const v1::Stack& stack) {
  Strings parts;
  for (const v1::Toolkit& toolkit : stack.toolkits()) {
    parts.push_back(Format("CUDA {}{}", toolkit.release(),
                           toolkit.version() == stack.default_toolkit() ? " (default)" : ""));
  }
  for (const v1::Python& python : stack.python())
    parts.push_back(Format("Python '{}'", python.name()));
  for (const v1::Service& service : stack.services()) parts.push_back(service.unit());
  for (const std::string& version : stack.retired()) parts.push_back(version + " retired");
  return parts.empty() ? "no toolkit" : Join(parts);
}

}  // namespace

v1::Report Engine::Plan(const v1::PlanRequest& request) const {
  v1::Report planned =
      Reporting(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) -> StatusOr<v1::Report> {
        RETURN_IF_ERROR(ReadAtRest(layout_, records));
        if (request.has_collect())
          return PlanCollection(layout_, records, request.collect().keep()).report;
        ASSIGN_OR_RETURN(Proposal proposal, Propose(layout_, FindGpus(layout_), records, request));
        v1::Report& report = proposal.draft.report;
        const bool same_stack =
            proposal.draft.next_node.generation() == records.node.generation() &&
            !report.plan().token().empty();
        const bool touches_files =
            Any(report.changes(), [](auto& one) { return one.resource() != "stack"; });
        report.set_state(same_stack && touches_files ? v1::Report::DRIFTED : v1::Report::PENDING);
        if (same_stack && report.changes().empty()) {
          const Verdict verdict = Recall(proposal.draft, records.evidence);
          const bool proved = verdict.Passed(records.node.accept()) && !verdict.had_gaps;
          report.set_state(proved ? v1::Report::VERIFIED : v1::Report::PENDING);
          // With the checks in hand, a controller need not call Apply, unless there are stamps to
          // save.
          const auto& scans = proposal.draft.scans;
          if (proved && std::none_of(scans.begin(), scans.end(),
                                     [](auto& one) { return one.second.restamped; })) {
            report.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
          }
        }
        return std::move(report);
      });
  if (planned.state() == v1::Report::STATE_UNSPECIFIED) planned.set_state(v1::Report::PENDING);
  if (planned.plan().busy())
    planned.mutable_plan()->set_unattended(ChangeLog::IsUnattended(layout_));
  return planned;
}

v1::Report Engine::Apply(const v1::ApplyRequest& request, const Caller& caller) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    const v1::PlanRequest& wanted = request.request();
    const std::string doing = wanted.has_rollback() ? "rolling back"
                              : wanted.has_collect()
                                  ? "freeing disk space"
                                  : Format("applying '{}'", wanted.stack().name());
    RETURN_IF_ERROR(MakeStateFolder(layout_));
    const auto lock = NodeLock::Acquire(layout_.LockFile(), Format("{}, {}", caller.actor, doing));
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    RETURN_IF_ERROR(lock.status());
    if (records.journal) return Interrupted(*records.journal);
    if (wanted.has_collect()) return FreeSpace(layout_, records, request, caller);

    ASSIGN_OR_RETURN(Proposal proposal, Propose(layout_, FindGpus(layout_), records, wanted));
    const Draft& draft = proposal.draft;
    RETURN_IF_ERROR(CheckToken(request, draft.report));
    if (draft.report.changes().empty()) return Reverify(layout_, draft, records, caller);
    if (!draft.report.plan().losses().empty() && !request.discard_local()) {
      return Refused("packages or edits that were made by hand would be lost: {}",
                     draft.report.plan().losses(0))
          .Id("python.losses")
          .Fix("Put them in the playbook, or add --discard-local.");
    }
    if (const auto& missing = draft.report.plan().needs_blobs(); !missing.empty()) {
      return Refused("the node has no intact copy of the archive {}", missing[0])
          .Id("artifact.missing")
          .Fix("Apply the playbook that names it: the controller then sends it again.");
    }

    LogInfo(Format("{} is {}", caller.actor, doing));
    ASSIGN_OR_RETURN(Store store, Store::Open(layout_.Database()));
    const ChangeLog log(layout_, caller);
    v1::Report report = MakeChange(store, records, std::move(proposal), request, caller.actor,
                                   [&](const std::string& line) { log.Add(line); });
    for (const v1::Change& change : report.changes()) LogInfo(change.summary());
    for (const v1::Finding& finding : report.findings()) LogWarning(finding.summary());
    LogInfo("outcome: " + Lower(v1::Report::Outcome_Name(report.outcome())));
    records = Store::Read(layout_.Database()).value_or(records);
    Identify(records, report);
    log.Finish(report);
    return report;
  });
}

v1::Report Engine::Generations() const {
  return Reporting(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) -> StatusOr<v1::Report> {
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    v1::Report report;
    for (const stored::Generation& stored : records.generations) {
      v1::Generation& shown = *report.add_generations();
      shown.set_number(stored.number());
      shown.set_parent(stored.parent());
      shown.set_playbook(stored.stack().name());
      shown.set_created_at(stored.created_at());
      shown.set_actor(stored.actor());
      shown.set_summary(Summarize(stored.stack()));
    }
    return report;
  });
}

v1::Report Engine::Recover(const std::string& actor, bool at_boot) const {
  return Reporting(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report;
    report.set_state(v1::Report::PENDING);
    report.set_outcome(v1::Report::UNCHANGED);
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    if (!records.journal || (at_boot && MustWait(*records.journal))) return report;
    ASSIGN_OR_RETURN(
        const NodeLock lock,
        NodeLock::Acquire(layout_.LockFile(), actor + ", undoing an interrupted change"));
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    if (!records.journal) return report;
    LogWarning(MessageOf(Interrupted(*records.journal)) + "; undoing it");
    ASSIGN_OR_RETURN(Store store, Store::Open(layout_.Database()));
    const Status undone = Undo(store, layout_, *records.journal);
    report.set_outcome(undone.ok() ? v1::Report::ROLLED_BACK : v1::Report::ROLLBACK_FAILED);
    if (!undone.ok()) AddFailure(report, undone, "change.undo");
    if (undone.ok()) DisarmBootRecovery(layout_);
    return report;
  });
}

StatusOr<v1::Report> Engine::Doctor(Consultation consultation) const {
  // The doctor is for when things are broken, the records too.
  const Records records =
      consultation.root.empty() ? Store::Read(layout_.Database()).value_or(Records()) : Records();
  BriefDoctor(records.node, records.LiveStack(), records.trees, consultation);
  ASSIGN_OR_RETURN(v1::Report report, Consult(consultation));
  Identify(records, report);
  return report;
}

v1::Report Engine::Check(bool anew) const {
  return Reporting(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) -> StatusOr<v1::Report> {
    while (true) {
      RETURN_IF_ERROR(ReadAtRest(layout_, records));
      if (anew) records.evidence.clear();
      ASSIGN_OR_RETURN(const Draft draft, Observe(layout_, FindGpus(layout_), records, anew));
      const Verdict verdict = VerifyAll(draft, records.evidence, [](const auto&) {});
      // What a change did meanwhile is not drift.
      if (!verdict.Passed(records.node.accept())) RETURN_IF_ERROR(ReadAtRest(layout_, records));
      if (records.node.changes() != draft.node.changes()) continue;
      if (records.node.generation() != 0) Remember(layout_, draft, verdict);
      return Judge(draft, verdict);
    }
  });
}

}  // namespace gpuform
