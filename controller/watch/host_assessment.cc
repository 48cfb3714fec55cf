#include "controller/watch/host_assessment.h"

#include "common/findings.h"

namespace gpuform::controller {
namespace {

// Far more than a real node has, so that a faulty one cannot fill the controller's memory.
constexpr size_t kMaxDrifts = 1000;

// Text from a node, as one printable line of bounded length.
std::string SafeLine(const std::string& text) {
  constexpr size_t kMaxLineBytes = 500;
  return TruncateUtf8(kMaxLineBytes, Join(Split(Printable(text), "\n"), " "));
}

// The first finding or check that keeps a host from being verified.
AlertCondition FirstFaultOf(const v1::Report& report) {
  const bool failed = report.state() == v1::Report::FAILED;
  for (const v1::Finding& finding : report.findings()) {
    if (failed && !Blocks(finding)) continue;
    return {
        .kind = kFailedAlert, .id = SafeLine(finding.id()), .detail = SafeLine(finding.summary())};
  }
  for (const v1::Check& check : report.checks()) {
    if (check.result() != (failed ? v1::Check::FAIL : v1::Check::UNKNOWN)) continue;
    return {.kind = kFailedAlert,
            .id = SafeLine(check.id()),
            .detail = SafeLine(Format("{} {}: {}", check.id(), check.subject(), check.evidence()))};
  }
  return {.kind = kFailedAlert};
}

// A node with any drift calls itself drifted. This finds an error that its harmless drift does not
// explain, and so must not hide. Null if there is none.
const v1::Finding* FaultBesideDrift(const v1::NodeState& state) {
  const auto may_explain = [](auto& drift) { return drift.breaks() || !drift.diagnosed(); };
  if (state.drifts().empty() || Any(state.drifts(), may_explain)) return nullptr;
  for (const v1::Finding& finding : state.report().findings()) {
    if (Blocks(finding) && !IsDrift(finding) && finding.caused_by().empty()) return &finding;
  }
  return nullptr;
}

// Empty if it is verified.
std::string WhyNotVerified(const v1::NodeState& state) {
  const v1::Report& report = state.report();
  if (const auto& drifts = state.drifts(); !drifts.empty()) {
    const v1::Drift& worst = *std::max_element(
        drifts.begin(), drifts.end(), [](auto& a, auto& b) { return !a.breaks() && b.breaks(); });
    std::string why = worst.summary();
    if (!worst.consequence().empty()) why += "; " + worst.consequence();
    if (drifts.size() > 1) why += Format(" (and {} more)", drifts.size() - 1);
    return SafeLine(why);
  }
  if (report.state() == v1::Report::VERIFIED) return "";
  if (report.state() == v1::Report::UNMANAGED) return "no playbook has been applied to it";
  std::string fault = FirstFaultOf(report).detail;
  if (!fault.empty()) return fault;
  return report.state() == v1::Report::FAILED ? "a check has failed" : "a change is under way";
}

// Pending stands in for a state that a node cannot be in, or that this build does not know.
v1::Report::State ValidStateOf(const v1::Report& report) {
  const bool valid = report.state() != v1::Report::STATE_UNSPECIFIED &&
                     report.state() != v1::Report::UNREACHABLE &&
                     v1::Report::State_IsValid(report.state());
  return valid ? report.state() : v1::Report::PENDING;
}

bool IsFullyExamined(const v1::NodeState& state) {
  const v1::Report& report = state.report();
  const bool changing = ValidStateOf(report) == v1::Report::PENDING && !OnlyAwaitsRestart(report);
  // A node that could not be examined has no checks, and says nothing of its drift.
  const bool unexamined = report.state() == v1::Report::FAILED && report.checks().empty();
  const bool diagnosing = Any(state.drifts(), [](auto& drift) { return !drift.diagnosed(); });
  return !changing && !unexamined && !diagnosing;
}

std::vector<AlertCondition> DiagnosedDriftsOf(const v1::NodeState& state) {
  std::vector<AlertCondition> drifts;
  for (const v1::Drift& drift : state.drifts()) {
    if (!drift.diagnosed() || drifts.size() == kMaxDrifts) continue;
    drifts.push_back({kDriftAlert, SafeLine(drift.id()), SafeLine(drift.subject()),
                      SafeLine(drift.summary()), SafeLine(drift.consequence()), drift.breaks()});
  }
  return drifts;
}

// Adds to `drifts` those of `earlier` that it lacks.
void CarryOverDrifts(const std::vector<AlertCondition>& earlier,
                     std::vector<AlertCondition>& drifts) {
  for (const AlertCondition& old : earlier) {
    if (drifts.size() == kMaxDrifts) return;
    const auto is_same = [&](auto& one) { return one.id == old.id && one.subject == old.subject; };
    if (old.kind == kDriftAlert && !Any(drifts, is_same)) drifts.push_back(old);
  }
}

}  // namespace

std::string TruncateUtf8(size_t bytes, const std::string& text) {
  if (text.size() <= bytes) return text;
  const auto is_continuation_byte = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (is_continuation_byte(text[bytes])) --bytes;
  return text.substr(0, bytes) + "...";
}

void HostAssessment::Update(const v1::NodeState& state) {
  const v1::Report& report = state.report();
  overview.state = ValidStateOf(report);
  overview.why = WhyNotVerified(state);
  overview.playbook = SafeLine(report.playbook());
  overview.generation = report.generation();
  overview.drifts = state.drifts_size();
  overview.breaks = Any(state.drifts(), [](const v1::Drift& drift) { return drift.breaks(); });
  overview.held = state.has_hold();
  overview.versions = VersionsOf(report);
  gpus = SummarizeGpus(report);
  watches_late = !state.watch_trouble().empty();
  settled = IsFullyExamined(state);

  const std::vector<AlertCondition> earlier = std::exchange(conditions, DiagnosedDriftsOf(state));
  if (!settled) CarryOverDrifts(earlier, conditions);
  if (!state.repair_trouble().empty()) {
    conditions.push_back({.kind = kRepairAlert, .detail = SafeLine(state.repair_trouble())});
  }
  if (overview.state == v1::Report::FAILED) {
    conditions.push_back(FirstFaultOf(report));
  } else if (const v1::Finding* fault = FaultBesideDrift(state)) {
    overview.state = v1::Report::FAILED;
    overview.why = SafeLine(fault->summary());
    conditions.push_back(
        {.kind = kFailedAlert, .id = SafeLine(fault->id()), .detail = overview.why});
  }
}

}  // namespace gpuform::controller
