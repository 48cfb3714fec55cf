// The engine's calls that only read.
#include "agent/engine/engine.h"

#include "agent/engine/adoption.h"
#include "agent/engine/collector.h"
#include "agent/engine/gate.h"
#include "agent/engine/last_change.h"
#include "agent/engine/outside_drift.h"
#include "agent/engine/permission.h"
#include "agent/engine/planner.h"
#include "agent/engine/prescription.h"
#include "agent/engine/reporting.h"
#include "agent/engine/spare_records.h"
#include "agent/engine/status.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/baselines.h"
#include "agent/resources/services.h"
#include "common/file.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

v1::Kind KindOf(const Layout& layout, const probe::Gpus& gpus) {
  v1::Kind kind;
  Strings models;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) AddOnce(models, gpu.name());
  std::ranges::sort(models);
  kind.set_gpu_model(Printable(Join(models)));
  kind.set_driver(Printable(gpus.driver()));
  std::map<std::string, std::string> os;
  for (const std::string& line : Split(ReadFile(layout.etc + "/os-release").value_or(""), "\n")) {
    if (const Strings words = Split(line, "=\"'"); words.size() == 2) os[words[0]] = words[1];
  }
  kind.set_os(Printable(Trim(os["ID"] + " " + os["VERSION_ID"])));
  return kind;
}

// Like Reporting, and adds the node's kind and how its last change ended.
v1::Report Surveying(
    const Layout& layout,
    const std::function<StatusOr<v1::Report>(Records&, const probe::Gpus&)>& body) {
  const probe::Gpus gpus = FindGpus(layout);
  std::optional<v1::LastChange> last;
  v1::Report report = Reporting(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) {
    StatusOr<v1::Report> result = body(records, gpus);
    last = ReadLastChange(layout, records, false);
    return result;
  });
  *report.mutable_kind() = KindOf(layout, gpus);
  TellLastChange(last, report);
  return report;
}

// The plan still shows what was wanted, but cannot be applied.
void NoteRefusal(const Status& permitted, v1::Report& planned) {
  if (permitted.ok()) return;
  AddFailure(planned, permitted, "node.error");
  planned.mutable_plan()->clear_token();
}

// A restart by itself does not, and nor does writing the same thing in this release's form.
bool MendsFiles(const Draft& draft) {
  return draft.runs_ldconfig || !draft.installs.empty() || !draft.removals.empty() ||
         Any(draft.goals,
             [](auto& goal) { return !goal.differences.empty() && !goal.is_migration; });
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
      Surveying(layout_, [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
        RETURN_IF_ERROR(ReadAtRest(layout_, records));
        if (request.has_collect()) {
          Collection collection = PlanCollection(layout_, records, request.collect());
          NoteRefusal(Permit(layout_, collection), collection.report);
          return std::move(collection.report);
        }
        ASSIGN_OR_RETURN(Proposal proposal, Sketch(layout_, gpus, records, request));
        v1::Report& report = proposal.draft.report;
        const bool same_stack =
            proposal.draft.next_node.generation() == records.node.generation() &&
            !report.plan().token().empty();
        report.set_state(same_stack && MendsFiles(proposal.draft) ? v1::Report::DRIFTED
                                                                  : v1::Report::PENDING);
        if (same_stack && report.changes().empty()) {
          const Verdict verdict = Recall(proposal.draft, records.evidence);
          const bool proved = verdict.Passed(records.node.accept()) && !verdict.had_gaps;
          report.set_state(proved ? v1::Report::VERIFIED : v1::Report::PENDING);
          // With the checks in hand, a controller need not call Apply, unless there are stamps to
          // save.
          const auto& scans = proposal.draft.scans;
          if (proved && !BaselinesNeedSaving(proposal.draft) &&
              std::none_of(scans.begin(), scans.end(),
                           [](auto& one) { return one.second.restamped; })) {
            report.mutable_checks()->Assign(verdict.checks.begin(), verdict.checks.end());
          }
        }
        // The plan keeps its token, since a drain may yet free the GPUs.
        if (const Status free = CheckBystanders(proposal.draft, gpus); !free.ok())
          AddFailure(report, free, "gpu.busy");
        // Until it has a token, the plan only asks for more.
        if (!report.plan().token().empty()) NoteRefusal(Permit(proposal), report);
        WarnOfBrokenPolicy(layout_, report);
        return std::move(report);
      });
  if (planned.state() == v1::Report::STATE_UNSPECIFIED) planned.set_state(v1::Report::PENDING);
  // Only a call to Apply marks it as heard.
  if (planned.last_change().unheard()) planned.clear_checks();
  if (planned.plan().busy())
    planned.mutable_plan()->set_unattended(ChangeLog::IsUnattended(layout_));
  return planned;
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

StatusOr<v1::Report> Engine::Doctor(DoctorOptions consultation) const {
  // The doctor is for when things are broken, the records too.
  const Records records =
      consultation.root.empty() ? Store::Read(layout_.Database()).value_or(Records()) : Records();
  BriefDoctor(records.node, records.LiveStack(), records.trees, consultation);
  ASSIGN_OR_RETURN(v1::Report report, Consult(consultation));
  Identify(records, report);
  return report;
}

v1::Report Engine::Describe(const v1::DescribeRequest& request) const {
  return Reporting(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) -> StatusOr<v1::Report> {
    if (request.root().empty()) RETURN_IF_ERROR(ReadAtRest(layout_, records));
    return Adopt(layout_, records, request);
  });
}

v1::Report Engine::Prescribe(const v1::PrescribeRequest& request) const {
  if (const std::string plan = PlanRecordsRepair(layout_); !plan.empty()) {
    v1::Report report;
    AddFailure(report, Failed("the node's records are lost or damaged"), "state.corrupt");
    v1::Change& change = *report.add_changes();
    change.set_resource("agent");
    change.set_summary(plan);
    return report;
  }
  v1::Report status = CheckNode(layout_, {.smoke = true, .outside = false});
  if (status.plan().busy() || status.plan().needs_recovery()) {
    status.mutable_plan()->set_unattended(ChangeLog::IsUnattended(layout_));
    return status;
  }
  return Surveying(layout_, [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
    RETURN_IF_ERROR(ReadAtRest(layout_, records));
    return WritePrescription(layout_, gpus, records, status, request.restart());
  });
}

v1::Report Engine::Check(bool anew, bool smoke) const {
  v1::Report report = CheckNode(layout_, {.anew = anew, .smoke = smoke});
  WarnOfBrokenPolicy(layout_, report);
  return report;
}

v1::Report CheckNode(
    const Layout& layout, const StatusOptions& options,
    const std::function<void(const Records&, const Draft&, const v1::Report&)>& then) {
  using Reach = StatusOptions::Reach;
  const auto body = [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
    while (true) {
      RETURN_IF_ERROR(ReadAtRest(layout, records));
      std::erase_if(records.evidence, [&](auto& one) {
        if (one.check().id() != "service.smoke") return options.anew;
        return options.reach == Reach::kAll && (options.anew || options.smoke);
      });
      ASSIGN_OR_RETURN(const Draft draft, Observe(layout, gpus, records, options.anew));
      const Verdict verdict = options.reach == Reach::kFiles ? CompareFiles(draft)
                              : options.reach == Reach::kUnattended
                                  ? VerifyUnattended(draft, records.evidence)
                                  : VerifyAll(draft, records.evidence, [](const auto&) {});
      // What a change did meanwhile is not drift, and its evidence is newer.
      if (verdict.had_gaps || !verdict.Passed(records.node.accept()))
        RETURN_IF_ERROR(ReadAtRest(layout, records));
      if (records.node.changes() != draft.node.changes()) continue;
      if (records.node.generation() != 0 && options.reach != Reach::kFiles)
        Remember(layout, draft, verdict);
      for (const EnvironmentDraft& environment : draft.environments) {
        if (options.anew) ExposeDamage(environment.tree, environment.scan);
      }
      v1::Report report = Judge(draft, verdict);
      if (options.outside) AddOutsideDrift(layout, records, report);
      if (then) then(records, draft, report);
      return report;
    }
  };
  if (options.reach != Reach::kFiles) return Surveying(layout, body);
  return Reporting(v1::Report::OUTCOME_UNSPECIFIED,
                   [&](Records& records) { return body(records, probe::Gpus()); });
}

}  // namespace gpuform::agent
