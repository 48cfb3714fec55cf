#include "controller/watch/condition.h"

#include "common/findings.h"

namespace gpuform::controller {
namespace {

// Far more than a real node has. What one sends must not pile up here.
constexpr size_t kMaxDrifts = 1000;

std::string Line(const std::string& text) {
  constexpr size_t kLongestLine = 500;
  return CutTo(kLongestLine, Join(Split(Printable(text), "\n"), " "));
}

// Why a host with no drift is not verified.
Trouble FaultOf(const v1::Report& report) {
  const bool failed = report.state() == v1::Report::FAILED;
  for (const v1::Finding& finding : report.findings()) {
    if (!failed || Blocks(finding))
      return {kFailedTrouble, Line(finding.id()), "", "", Line(finding.summary())};
  }
  for (const v1::Check& check : report.checks()) {
    if (check.result() != (failed ? v1::Check::FAIL : v1::Check::UNKNOWN)) continue;
    return {kFailedTrouble, Line(check.id()), "", "",
            Line(Format("{} {}: {}", check.id(), check.subject(), check.evidence()))};
  }
  return {kFailedTrouble};
}

// An error that harmless drift must not hide.
const v1::Finding* FaultBesideDrift(const v1::NodeState& state) {
  const auto may_explain = [](auto& drift) { return drift.breaks() || !drift.diagnosed(); };
  if (state.drifts().empty() || Any(state.drifts(), may_explain)) return nullptr;
  for (const v1::Finding& finding : state.report().findings()) {
    if (Blocks(finding) && !finding.id().starts_with("drift.") && finding.caused_by().empty())
      return &finding;
  }
  return nullptr;
}

std::string WhyNotVerified(const v1::NodeState& state) {
  const v1::Report& report = state.report();
  if (const auto& drifts = state.drifts(); !drifts.empty()) {
    const v1::Drift& worst = *std::max_element(
        drifts.begin(), drifts.end(), [](auto& a, auto& b) { return !a.breaks() && b.breaks(); });
    return Line(Format("{}{}{}{}", worst.summary(), worst.consequence().empty() ? "" : "; ",
                       worst.consequence(),
                       drifts.size() > 1 ? Format(" (and {} more)", drifts.size() - 1) : ""));
  }
  if (report.state() == v1::Report::VERIFIED) return "";
  if (report.state() == v1::Report::UNMANAGED) return "no playbook has been applied to it";
  const std::string fault = FaultOf(report).detail;
  if (!fault.empty()) return fault;
  return report.state() == v1::Report::FAILED ? "a check has failed" : "a change is under way";
}

}  // namespace

std::string CutTo(size_t bytes, const std::string& text) {
  if (text.size() <= bytes) return text;
  // Not in the middle of a character.
  while ((text[bytes] & 0xC0) == 0x80) --bytes;
  return text.substr(0, bytes) + "...";
}

void HostCondition::Read(const v1::NodeState& state) {
  const v1::Report& report = state.report();
  const bool known = report.state() != v1::Report::STATE_UNSPECIFIED &&
                     report.state() != v1::Report::UNREACHABLE &&
                     v1::Report::State_IsValid(report.state());
  standing.state = known ? report.state() : v1::Report::PENDING;
  standing.why = WhyNotVerified(state);
  standing.playbook = Line(report.playbook());
  standing.generation = report.generation();
  standing.drifts = state.drifts_size();
  standing.breaks = Any(state.drifts(), [](const v1::Drift& drift) { return drift.breaks(); });
  standing.held = state.has_hold();
  watches_late = !state.watch_trouble().empty();
  // A node that could not be examined has no checks, and says nothing of its drift.
  settled = (standing.state != v1::Report::PENDING || OnlyAwaitsRestart(report)) &&
            !(standing.state == v1::Report::FAILED && report.checks().empty()) &&
            !Any(state.drifts(), [](const v1::Drift& drift) { return !drift.diagnosed(); });
  const std::vector<Trouble> before = std::exchange(troubles, {});
  for (const v1::Drift& drift : state.drifts()) {
    if (!drift.diagnosed() || troubles.size() == kMaxDrifts) continue;
    troubles.push_back({kDriftTrouble, Line(drift.id()), Line(drift.subject()),
                        Line(drift.summary()), Line(drift.consequence()), drift.breaks()});
  }
  for (const Trouble& old : before) {
    if (troubles.size() == kMaxDrifts) break;
    const auto same = [&](auto& one) { return one.id == old.id && one.subject == old.subject; };
    if (!settled && old.kind == kDriftTrouble && !Any(troubles, same)) troubles.push_back(old);
  }
  if (!state.repair_trouble().empty())
    troubles.push_back({kRepairTrouble, "", "", "", Line(state.repair_trouble())});
  if (standing.state == v1::Report::FAILED) {
    troubles.push_back(FaultOf(report));
  } else if (const v1::Finding* fault = FaultBesideDrift(state)) {
    standing.state = v1::Report::FAILED;
    standing.why = Line(fault->summary());
    troubles.push_back({kFailedTrouble, Line(fault->id()), "", "", standing.why});
  }
}

}  // namespace gpuform::controller
