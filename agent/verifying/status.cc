#include "agent/verifying/status.h"

#include "agent/inspect/environment_scan.h"
#include "agent/planning/planner.h"
#include "agent/state/last_change.h"
#include "agent/state/node_access.h"
#include "agent/verifying/evidence.h"
#include "agent/verifying/gpu_report.h"
#include "agent/verifying/outside_drift.h"
#include "common/file.h"

namespace gpuform::agent {
namespace {

using Reach = StatusOptions::Reach;

// The GPU model, the driver and the OS, by which a rollout groups hosts.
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

// Takes out the evidence that the caller does not want reused.
void DropUnwantedEvidence(const StatusOptions& options, Records& records) {
  const bool resends_smoke = options.reach == Reach::kAll && (options.anew || options.smoke);
  std::erase_if(records.evidence, [&](const stored::Evidence& one) {
    return one.check().id() == CheckId::kServiceSmoke ? resends_smoke : options.anew;
  });
}

Verdict VerifyAsFarAs(Reach reach, const NodePlan& plan, const Records& records) {
  if (reach == Reach::kFiles) return CompareFiles(plan);
  if (reach == Reach::kUnattended) return VerifyUnattended(plan, records.evidence);
  return VerifyAll(plan, records.evidence, nullptr);
}

// A node with no playbook has no state to lose, so its GPUs are only listed.
void AddGpusToStatus(const NodePlan& plan, const std::optional<probe::Gpus>& before,
                     v1::Report& report) {
  v1::Report judged = report;
  AddGpuHealth(plan.snapshot().gpus, before, plan.intent().waivers, judged);
  if (report.state() != v1::Report::UNMANAGED) {
    report = std::move(judged);
    return;
  }
  *report.mutable_gpus() = judged.gpus();
  *report.mutable_xids() = judged.xids();
}

v1::Report SaveAndRenderStatus(const NodePlan& plan, const Verdict& verdict, const Records& records,
                               const StatusOptions& options) {
  if (records.node.generation() != 0 && options.reach != Reach::kFiles) SaveEvidence(plan, verdict);
  for (const EnvironmentState& environment : plan.state.environments) {
    if (options.anew) TouchDamagedFiles(environment.tree, environment.scan);
  }
  v1::Report report = RenderVerdict(plan, verdict);
  if (options.outside) AddOutsideDrift(plan.layout(), records, report);
  return report;
}

}  // namespace

v1::Report ReportOnNode(
    const Layout& layout,
    const std::function<StatusOr<v1::Report>(Records&, const probe::Gpus&)>& body,
    const GpuQuery& query) {
  const probe::Gpus gpus = FindGpus(layout, query);
  std::optional<v1::LastChange> last;
  v1::Report report = ReportOrFailure(v1::Report::OUTCOME_UNSPECIFIED, [&](Records& records) {
    StatusOr<v1::Report> result = body(records, gpus);
    last = ReadLastChange(layout, records, false);
    return result;
  });
  *report.mutable_kind() = KindOf(layout, gpus);
  AddLastChange(last, report);
  return report;
}

v1::Report CheckNode(
    const Layout& layout, const StatusOptions& options,
    const std::function<void(const Records&, const NodePlan&, const v1::Report&)>& on_checked) {
  const std::optional<probe::Gpus> before = RecallGpusBefore(layout, options.since_reservation);
  const auto body = [&](Records& records, const probe::Gpus& gpus) -> StatusOr<v1::Report> {
    while (true) {
      RETURN_IF_ERROR(ReadRecordsWhenIdle(layout, records));
      DropUnwantedEvidence(options, records);
      ASSIGN_OR_RETURN(const NodePlan plan, ObserveLiveStack(layout, gpus, records, options.anew));
      const Verdict verdict = VerifyAsFarAs(options.reach, plan, records);
      // A change may have committed meanwhile. What it did is not drift, so the check starts again.
      if (verdict.had_gaps || !verdict.Passed(records.node.accept()))
        RETURN_IF_ERROR(ReadRecordsWhenIdle(layout, records));
      if (records.node.changes() != plan.snapshot().node.changes()) continue;
      v1::Report report = SaveAndRenderStatus(plan, verdict, records, options);
      if (options.gpus) AddGpusToStatus(plan, before, report);
      if (on_checked) on_checked(records, plan, report);
      return report;
    }
  };
  // Stopped GPUs are started for `status --verify`, and to be compared with an answer of NVML's.
  const bool may_start =
      options.reach == Reach::kAll && (options.anew || (before && IsFromNvml(*before)));
  if (options.reach != Reach::kFiles) return ReportOnNode(layout, body, {.may_start = may_start});
  // Comparing files needs no GPUs, and finding them would run a probe.
  return ReportOrFailure(v1::Report::OUTCOME_UNSPECIFIED,
                         [&](Records& records) { return body(records, probe::Gpus()); });
}

}  // namespace gpuform::agent
