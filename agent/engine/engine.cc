#include "agent/engine/engine.h"

#include <thread>

#include "agent/applying/apply.h"
#include "agent/applying/recovery.h"
#include "agent/engine/adoption.h"
#include "agent/engine/plan_preview.h"
#include "agent/host/log.h"
#include "agent/host/reservation.h"
#include "agent/planning/permission.h"
#include "agent/repairing/repair_proposal.h"
#include "agent/state/blob_writer.h"
#include "agent/state/node_access.h"
#include "agent/state/records_mark.h"
#include "agent/state/spare_records.h"
#include "agent/verifying/gate.h"
#include "agent/verifying/status.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::milliseconds kReservationPoll{100};

// One line for the list of generations.
std::string Summarize(const v1::Stack& stack) {
  Strings parts;
  if (ManagesDriver(stack) && !stack.driver().as_found())
    parts.push_back("driver " + stack.driver().version());
  if (stack.driver().source() == v1::Driver::COMPAT)
    parts.push_back("cuda-compat " + stack.driver().version());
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

v1::Generation RenderGeneration(const stored::Generation& generation) {
  v1::Generation shown;
  shown.set_number(generation.number());
  shown.set_parent(generation.parent());
  shown.set_playbook(generation.stack().name());
  shown.set_created_at(generation.created_at());
  shown.set_actor(generation.actor());
  shown.set_summary(Summarize(generation.stack()));
  return shown;
}

}  // namespace

v1::Report Engine::Plan(const v1::PlanRequest& request) const {
  v1::Report report = PreviewPlan(layout_, request);
  AddRecordsMark(layout_, report);
  return report;
}

v1::Report Engine::Apply(const v1::ApplyRequest& request, const Caller& caller) const {
  return ApplyRequest(layout_, request, caller);
}

v1::Report Engine::Stage(const v1::ApplyRequest& request, const Caller& caller) const {
  return StageRequest(layout_, request, caller);
}

void Engine::Reserve(const v1::ReserveRequest& request, const Caller& caller,
                     const std::function<void(const v1::Report&)>& answer) const {
  const Status made = MakeStateFolder(layout_);
  v1::Report granted;
  const auto admit = [&] { return AdmitAndMark(layout_, request, granted); };
  const auto held =
      made.ok() ? Reservation::Take(layout_.ReservationFile(), request.id(), caller.actor, admit)
                : made;
  answer(ReportOrFailure(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    records = Store::Read(layout_.Database()).value_or(Records());
    RETURN_IF_ERROR(held.status());
    return granted;
  }));
  while (held.ok() && !caller.has_gone()) std::this_thread::sleep_for(kReservationPoll);
}

v1::Report Engine::MendRecords(const std::string& actor) const {
  return ReportOrFailure(v1::Report::REFUSED, [&](Records& records) -> StatusOr<v1::Report> {
    v1::Report report = UnchangedReport();
    if (const std::string plan = DescribeRecordsRepair(layout_); !plan.empty()) {
      ASSIGN_OR_RETURN(const NodeLock lock,
                       NodeLock::Acquire(layout_.LockFile(), actor + ", restoring the records"));
      LogWarning(Format("{}: {}", actor, plan));
      RETURN_IF_ERROR(RestoreRecords(layout_));
      report.set_outcome(v1::Report::CHANGED);
    }
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    return report;
  });
}

v1::Report Engine::Recover(const std::string& actor, bool at_boot) const {
  return RecoverNode(layout_, actor, at_boot);
}

v1::Report Engine::Generations() const {
  const auto list = [&](Records& records) -> StatusOr<v1::Report> {
    ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
    v1::Report report;
    for (const stored::Generation& generation : records.generations)
      *report.add_generations() = RenderGeneration(generation);
    return report;
  };
  return ReportOrFailure(v1::Report::OUTCOME_UNSPECIFIED, list);
}

StatusOr<v1::Report> Engine::Doctor(DoctorOptions options) const {
  // The doctor must work on a node whose records are damaged, so it goes on without them.
  const Records records =
      options.root.empty() ? Store::Read(layout_.Database()).value_or(Records()) : Records();
  AddRecordsToDoctorOptions(records.node, records.LiveStack(), records.trees, options);
  ASSIGN_OR_RETURN(v1::Report report, RunDoctor(options));
  SetGenerationAndPlaybook(records, report);
  return report;
}

v1::Report Engine::Describe(const v1::DescribeRequest& request) const {
  const auto describe = [&](Records& records) -> StatusOr<v1::Report> {
    // This node's records say nothing about another root.
    if (request.root().empty()) RETURN_IF_ERROR(ReadRecordsWhenIdle(layout_, records));
    return Adopt(layout_, records, request);
  };
  return ReportOrFailure(v1::Report::OUTCOME_UNSPECIFIED, describe);
}

v1::Report Engine::Prescribe(const v1::PrescribeRequest& request) const {
  // Nothing can be judged without the records, so the controller has them restored first.
  if (const std::string plan = DescribeRecordsRepair(layout_); !plan.empty()) {
    v1::Report report;
    AddFailure(report, Failed("the node's records are lost or damaged"), FindingId::kStateCorrupt);
    v1::Change& change = *report.add_changes();
    change.set_resource("agent");
    change.set_summary(plan);
    return report;
  }
  // The doctor reports the faults of the GPUs, the driver, the loader and the units in its own way.
  v1::Report status = CheckNode(layout_, {.smoke = true, .outside = false, .gpus = false});
  if (status.plan().busy() || status.plan().needs_recovery()) {
    status.mutable_plan()->set_unattended(ChangeLog::IsUnattended(layout_));
    return status;
  }
  const auto propose = [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
    RETURN_IF_ERROR(ReadRecordsWhenIdle(layout_, records));
    const LocalRepairNode node(layout_, gpus, records);
    return ProposeRepair(node, layout_, records, status, request);
  };
  return ReportOnNode(layout_, propose);
}

v1::Report Engine::Check(bool anew, bool smoke, const std::string& since_reservation) const {
  v1::Report report =
      CheckNode(layout_, {.anew = anew, .smoke = smoke, .since_reservation = since_reservation});
  WarnOfBrokenPolicy(layout_, report);
  AddRecordsMark(layout_, report);
  return report;
}

}  // namespace gpuform::agent
