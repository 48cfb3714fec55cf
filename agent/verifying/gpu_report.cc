#include "agent/verifying/gpu_report.h"

#include "agent/diagnose/gpu_health.h"
#include "agent/host/log.h"
#include "agent/inspect/gpus.h"
#include "common/file.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

std::string GpusBeforeFile(const Layout& layout) { return layout.root + "/run/gpuform-gpus"; }

FindingSet JudgeGpus(const probe::Gpus& now, const std::optional<probe::Gpus>& before) {
  if (before) return CompareGpus(*before, now);
  FindingSet findings;
  FindHealthFaults(now, 0, findings);
  return findings;
}

// Whether the source of the unknown `check` had answered in full before the change.
bool CouldTellBefore(const v1::Check& check, const probe::Gpus& before) {
  if (check.id() == CheckId::kGpuXid) return before.log().result() == v1::Check::PASS;
  return IsFromNvml(before) && !Any(JudgeGpus(before, std::nullopt).report().checks(),
                                    [&](auto& old) { return old.id() == check.id(); });
}

// A finding that the report has already, as from the gate, gives way to `finding`.
void PutFinding(const v1::Finding& finding, v1::Report& report) {
  const auto known = std::ranges::find_if(*report.mutable_findings(), [&](const v1::Finding& one) {
    return one.id() == finding.id() && one.summary() == finding.summary();
  });
  if (known == report.mutable_findings()->end()) {
    *report.add_findings() = finding;
  } else if (!Blocks(*known)) {
    *known = finding;
  }
}

}  // namespace

void AddGpuHealth(const probe::Gpus& now, const std::optional<probe::Gpus>& before,
                  const Waivers& waivers, v1::Report& report) {
  if (now.driver().empty()) return;
  v1::Report health = JudgeGpus(now, before).report();
  *report.mutable_gpus() = health.gpus();
  *report.mutable_xids() = health.xids();
  for (const v1::Check& check : health.checks()) {
    *report.add_checks() = check;
    if (check.result() != v1::Check::UNKNOWN) continue;
    v1::Finding& finding = *health.add_findings() = ExplainUnknownCheck(check);
    if (!before) continue;
    // A driver that has stopped answering is worse than it was.
    finding.set_preexisting(!CouldTellBefore(check, *before));
    if (!finding.preexisting()) finding.set_severity(kError);
  }
  std::ranges::stable_sort(*report.mutable_checks(), {},
                           [](const v1::Check& check) { return InfoOf(check).area > Area::kGpu; });
  v1::Report::State state = v1::Report::VERIFIED;
  for (v1::Finding& finding : *health.mutable_findings()) {
    // The doctor tells of a program's own faults.
    if (finding.severity() == kInfo) continue;
    ApplyWaivers(waivers, finding);
    PutFinding(finding, report);
    if (IsOpenQuestion(finding) && state == v1::Report::VERIFIED) state = v1::Report::PENDING;
    if (Blocks(finding)) state = v1::Report::FAILED;
  }
  const bool is_worse = report.state() == v1::Report::VERIFIED ||
                        (report.state() == v1::Report::PENDING && state == v1::Report::FAILED);
  if (is_worse) report.set_state(state);
}

void RememberGpusBefore(const Layout& layout, const std::string& reservation, bool is_rollback,
                        const probe::Gpus& gpus) {
  if (gpus.driver().empty() || reservation.empty()) return;
  const std::optional<probe::Gpus> first = RecallGpusBefore(layout, reservation);
  if (first && is_rollback) return;
  probe::GpusBefore record;
  record.set_release(std::string(ProgramVersion()));
  record.set_reservation(reservation);
  *record.mutable_gpus() = first.value_or(gpus);
  // An Xid stays in the log after the GPU has been reset, and must not fail the next try too.
  record.mutable_gpus()->mutable_log()->set_last_sequence(gpus.log().last_sequence());
  const Status kept = WriteFileAtomically(GpusBeforeFile(layout), record.SerializeAsString(), 0600);
  if (!kept.ok()) LogWarning("a soak will not be able to compare the GPUs: " + MessageOf(kept));
}

std::optional<probe::Gpus> RecallGpusBefore(const Layout& layout, const std::string& reservation) {
  probe::GpusBefore record;
  const bool is_its = !reservation.empty() &&
                      record.ParseFromString(ReadFile(GpusBeforeFile(layout)).value_or("")) &&
                      record.release() == ProgramVersion() && record.reservation() == reservation;
  return is_its ? std::optional(record.gpus()) : std::nullopt;
}

}  // namespace gpuform::agent
