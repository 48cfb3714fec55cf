#include "controller/cli/drift_view.h"

#include <map>
#include <set>

#include "common/findings.h"
#include "common/report/json.h"
#include "common/report/text_layout.h"
#include "controller/watch/drift_json.h"

namespace gpuform::controller {
namespace {

std::string LabelledLine(const char* label, const std::string& text) {
  return text.empty() ? "" : Format("    {:8}{}\n", label, HangingIndent(text, 12));
}

// The first few paths. Empty if the summary already shows the only one.
std::string DriftedFiles(const v1::Drift& drift) {
  if (drift.paths().empty() ||
      (drift.path_count() <= 1 && StrContains(drift.summary(), drift.paths(0))))
    return "";
  const int shown = std::min(drift.paths_size(), 3);
  const int64_t more = std::max<int64_t>(drift.path_count(), drift.paths_size()) - shown;
  return Join(Strings(drift.paths().begin(), drift.paths().begin() + shown), "\n") +
         (more > 0 ? Format("\nand {} more", more) : "");
}

std::string EffectOf(const v1::Drift& drift) {
  if (!drift.diagnosed()) return "not known until the writes stop";
  return drift.consequence().empty() ? "it breaks nothing" : drift.consequence();
}

Tone ToneOfState(v1::Report::State state) {
  if (state == v1::Report::VERIFIED) return Tone::kGood;
  return state == v1::Report::DRIFTED || state == v1::Report::FAILED ? Tone::kBad : Tone::kUnsure;
}

// `when` may be empty.
std::string DriftBlock(const v1::Drift& drift, const std::string& when, bool color) {
  return Format("  {}  {}\n",
                Colorize(color, drift.breaks() ? Tone::kBad : Tone::kUnsure, Printable(drift.id())),
                HangingIndent(drift.summary(), 4)) +
         LabelledLine(drift.breaks() ? "breaks" : "effect", EffectOf(drift)) +
         LabelledLine("when", when) + LabelledLine("by", drift.by()) +
         LabelledLine("files", DriftedFiles(drift));
}

std::string DriftHeadline(const v1::Report& report, bool color) {
  const v1::Report::State state = report.state();
  return Colorize(color, ToneOfState(state), Lower(v1::Report::State_Name(state))) +
         (report.generation() == 0 ? "\n"
                                   : Format(", generation {} of {}\n", report.generation(),
                                            Printable(report.playbook())));
}

// The node's findings, hold and troubles, as far as its drifts do not say them already.
std::string OtherProblems(const v1::NodeState& state, bool color) {
  std::string text;
  const auto note = [&](const char* label, const std::string& what) {
    if (!what.empty())
      text += Format("  {}  {}\n", Colorize(color, Tone::kUnsure, label), HangingIndent(what, 4));
  };
  if (state.drifts().empty() && state.report().state() != v1::Report::VERIFIED) {
    text += Join(FindingBlocks(state.report(), color), "");
    for (const v1::Check& check : state.report().checks()) {
      if (check.result() == v1::Check::UNKNOWN)
        note("unknown", Format("{} of {}: {}", check.id(), check.subject(), check.evidence()));
    }
  }
  if (!state.drifts().empty() && !Any(state.drifts(), [](auto& one) { return one.breaks(); })) {
    for (const v1::Finding& finding : state.report().findings()) {
      if (Blocks(finding) && !IsDrift(finding) && finding.caused_by().empty())
        note("also", Format("{}  {}", finding.id(), finding.summary()));
    }
  }
  if (state.has_hold()) note("held", HoldText(state.hold()));
  note("repair", state.repair_trouble());
  note("watch", state.watch_trouble());
  return text;
}

int64_t TimeOf(const v1::Drift& drift) {
  return drift.changed_at() != 0 ? drift.changed_at() : drift.noticed_at();
}

// When the drift with that index happened, from the first to the last of the hosts that share it.
std::string TimeRange(const std::vector<const v1::NodeState*>& alike, int index) {
  std::set<std::string> times;
  for (const v1::NodeState* state : alike) {
    if (const int64_t time = TimeOf(state->drifts(index)); time != 0)
      times.insert(Timestamp(time / 1000));
  }
  return times.size() <= 1 ? Join(times) : Format("{} to {}", *times.begin(), *times.rbegin());
}

std::string HostBlock(const std::vector<const v1::NodeState*>& alike, bool timed, bool color) {
  const v1::NodeState& state = *alike.front();
  std::string text = DriftHeadline(state.report(), color);
  for (int i = 0; i < state.drifts_size(); ++i)
    text += DriftBlock(state.drifts(i), timed ? TimeRange(alike, i) : "", color);
  return text + OtherProblems(state, color);
}

std::string NextSteps(const v1::NodeState& state, const Strings& hosts) {
  const std::string who = hosts.size() == 1 ? hosts[0] : "HOST";
  Strings ways;
  if (Any(state.drifts(), [](auto& one) { return one.repairable(); }))
    ways.push_back(Format("`gpuform repair {}` undoes it", who));
  if (Any(state.drifts(), [](auto& one) { return !one.edits().empty(); }))
    ways.push_back(Format("`gpuform drift accept {}` says how to keep it", who));
  return ways.empty() ? "" : Format("  {}.\n", Join(ways, "; "));
}

}  // namespace

std::string HoldText(const v1::Hold& hold) {
  return Printable(Format("{} has suspended automatic repair until {}{}", hold.actor(),
                          Timestamp(hold.until() / 1000),
                          hold.reason().empty() ? "" : ": " + hold.reason()));
}

std::string DriftText(const std::vector<HostDrift>& hosts, bool color) {
  Groups bodies;
  Groups by_state;
  std::map<std::string, std::vector<const v1::NodeState*>> alike;
  for (const auto& [host, state, answered] : hosts) {
    // Hosts are grouped by their text without the times, which always differ.
    const std::string key = HostBlock({&state}, false, false);
    AddToGroup(bodies, key, host);
    alike[key].push_back(&state);
    AddToGroup(by_state, Lower(v1::Report::State_Name(state.report().state())), host);
  }
  Strings blocks;
  for (const auto& [key, names] : bodies) {
    blocks.push_back(Format("{}: {}{}", Join(names), HostBlock(alike[key], true, color),
                            NextSteps(*alike[key].front(), names)));
  }
  if (bodies.size() > 1) {
    Strings counts;
    for (const auto& [state_name, names] : by_state)
      counts.push_back(Format("{} {}", names.size(), state_name));
    blocks.push_back(Format("{}: {}\n", Count(hosts.size(), "host"), Join(counts)));
  }
  return Join(blocks, "\n");
}

Json DriftsJson(const std::vector<HostDrift>& hosts) {
  return {{"hosts", ListOf(hosts, [](auto& one) { return DriftJson(one.host, one.state); })}};
}

int DriftExitStatus(const std::vector<HostDrift>& hosts) {
  std::vector<HostReport> reports;
  for (const auto& [host, state, answered] : hosts) {
    if (!state.drifts().empty()) return 1;
    reports.push_back({host, state.report()});
  }
  return ExitStatus(reports, View::kStatus);
}

}  // namespace gpuform::controller
