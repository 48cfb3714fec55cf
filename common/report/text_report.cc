// Reports as text, for every view but the doctor's.
#include "common/findings.h"
#include "common/folder.h"
#include "common/report/text_layout.h"

namespace gpuform {
namespace {

// "rolled back" for ROLLED_BACK.
std::string Spaced(const std::string& name) { return Join(Split(Lower(name), "_"), " "); }

// Lists a change's paths. If all are in one folder, that folder is named once.
std::string PathList(const v1::Change& change) {
  Strings paths(change.paths().begin(), change.paths().end());
  std::sort(paths.begin(), paths.end());
  const std::string folder = Parent(paths.back());
  std::erase(paths, folder);
  const bool together = std::all_of(paths.begin(), paths.end(), [&](const std::string& path) {
    return path.starts_with(folder + "/");
  });
  if (paths.size() < 2 || !together) return JoinSome(paths);
  for (std::string& path : paths) path.erase(0, folder.size() + 1);
  return Format("in {}: {}", folder, JoinSome(paths));
}

Tone ToneOfCheck(v1::Check::Result result) {
  if (result == v1::Check::PASS) return Tone::kGood;
  if (result == v1::Check::FAIL) return Tone::kBad;
  return result == v1::Check::SKIPPED ? Tone::kQuiet : Tone::kUnsure;
}

// What a change does to the folder from which a soname loads.
std::string DescribeHandover(const v1::Handover& handover) {
  if (handover.from().empty()) return "new in " + Parent(handover.to());
  const std::string from = Parent(handover.from());
  if (handover.to().empty()) return Format("will no longer load (were in {})", from);
  return Format("from {} to {}", from, Parent(handover.to()));
}

// Renders one host's report at a time.
class HostText {
 public:
  HostText(View view, bool color) : view_(view), color_(color) {}

  // The word or two that sum up the host, such as "verified" or "to change".
  std::string ResultWord(const v1::Report& report) const {
    if (report.state() == v1::Report::STATE_UNSPECIFIED) return "answered";
    if (report.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
      return Spaced(v1::Report::Outcome_Name(report.outcome()));
    }
    if (view_ != View::kPlan || report.plan().token().empty()) {
      return Spaced(v1::Report::State_Name(report.state()));
    }
    return report.changes().empty() ? "unchanged" : "to change";
  }

  // The text that follows the host's name.
  std::string Render(const v1::Report& report) {
    text_.clear();
    if (report.state() == v1::Report::STATE_UNSPECIFIED) return Generations(report);
    AddHeadline(report);
    // A plan that the node's policy forbids has no token, but is still shown.
    const bool is_forbidden = report.state() == v1::Report::FAILED && !report.changes().empty();
    if (view_ == View::kPlan && (is_forbidden || !report.plan().token().empty())) AddPlan(report);
    // A gc that had something to delete has shown these in its plan.
    if (view_ == View::kPlan || report.changes().empty()) AddKept(report.plan());
    if (view_ == View::kStatus) AddToolkits(report);
    if (view_ == View::kStatus) AddFailedChange(report.last_change());
    if (view_ == View::kStatus) {
      AddCheckTable(report);
    } else {
      AddCheckCount(report);
    }
    text_ += ServicesText(report, color_);
    for (const std::string& block : FindingBlocks(report, color_)) text_ += block;
    return text_;
  }

 private:
  static std::string Generations(const v1::Report& report) {
    const auto mark = [&](uint32_t number) { return number == report.generation() ? '*' : ' '; };
    std::string text = Format("at generation {}\n  {} {:3}  the node as gpuform found it\n",
                              report.generation(), mark(0), 0);
    for (const v1::Generation& one : report.generations()) {
      text += Printable(Format("  {} {:3}  {}  {}: {}; by {}\n", mark(one.number()), one.number(),
                               one.created_at(), one.playbook(), one.summary(), one.actor()));
    }
    return text;
  }

  void AddHeadline(const v1::Report& report) {
    const v1::Report::State state = report.state();
    const int status = ExitStatus({{"", report}}, view_);
    const bool to_change = view_ == View::kPlan && !report.changes().empty();
    Tone tone = Tone::kGood;
    if (status != 0 || to_change) tone = Tone::kUnsure;
    if (status == 1) tone = Tone::kBad;
    Strings facts = {Colorize(color_, tone, ResultWord(report))};
    const bool ran =
        report.outcome() == v1::Report::CHANGED || report.outcome() == v1::Report::UNCHANGED;
    if (ran || (to_change && state == v1::Report::DRIFTED)) {
      facts.push_back(Spaced(v1::Report::State_Name(state)));
    }
    if (state != v1::Report::UNREACHABLE && (report.generation() != 0 || status == 0)) {
      facts.push_back(
          Format("{}generation {}{}", to_change ? "now at " : "", report.generation(),
                 report.playbook().empty() ? "" : " of " + Printable(report.playbook())));
    }
    text_ += Join(facts) + "\n";
  }

  void AddPlan(const v1::Report& report) {
    for (const v1::Change& change : report.changes()) {
      text_ +=
          Format("  {:9}{}\n", Printable(change.resource()), HangingIndent(change.summary(), 11));
      const bool would_repeat =
          change.paths_size() == 1 && StrContains(change.summary(), change.paths(0));
      if (change.paths().empty() || change.resource() == "gc" || would_repeat) continue;
      text_ += Format("{:13}{}\n", "", Colorize(color_, Tone::kQuiet, Printable(PathList(change))));
    }
    const v1::Plan& plan = report.plan();
    Groups moves;
    for (const v1::Handover& one : plan.sonames())
      AddToGroup(moves, DescribeHandover(one), one.soname());
    for (const auto& [move, sonames] : moves) {
      text_ += Format("  {:9}{}\n", "sonames", Printable(move + ": " + Join(sonames)));
    }
    for (const std::string& loss : plan.losses()) {
      text_ +=
          Format("  {}{}\n", Colorize(color_, Tone::kUnsure, "loses    "), HangingIndent(loss, 11));
    }
    if (plan.reboot() != v1::Plan::NEVER) {
      text_ += Format("  {}{}\n", Colorize(color_, Tone::kUnsure, "reboot   "),
                      plan.reboot() == v1::Plan::POSSIBLE
                          ? "the host may reboot: only if the driver cannot be reloaded, or to undo"
                          : "the host will reboot");
    }
    if (plan.disk_bytes() == 0) return;
    text_ += Format("  {:9}{}{} to download, {} to send, {} on disk\n", "size",
                    plan.files() == 0 ? "" : Count(plan.files(), "file") + "; ",
                    HumanBytes(plan.download_bytes()), HumanBytes(plan.transfer_bytes()),
                    HumanBytes(plan.disk_bytes()));
  }

  void AddKept(const v1::Plan& plan) {
    for (const v1::Kept& one : plan.kept()) {
      const std::string line =
          Format("{} ({}): {}", one.path(), HumanBytes(one.bytes()), one.why());
      text_ += Format("  {:9}{}\n", "keeps", HangingIndent(line, 11));
    }
  }

  void AddToolkits(const v1::Report& report) {
    for (const v1::InstalledToolkit& one : report.toolkits()) {
      // No check covers a toolkit outside the stack, so only --table and --json show those.
      if (one.layout().empty()) continue;
      text_ += Printable(Format("  CUDA {} at {}{}, from {}: {}\n", one.release(), one.path(),
                                one.is_default() ? " (default)" : "",
                                one.layout() == "gpuform" ? one.source() : one.layout(),
                                Join(one.components())));
    }
  }

  // A change that succeeded shows in the generation, and one whose result no controller received
  // has a finding of its own.
  void AddFailedChange(const v1::LastChange& change) {
    if (change.findings().empty() || change.unheard()) return;
    text_ += Printable(Format("  The last change, {}, ended as {}: {}\n", change.doing(),
                              Spaced(v1::Report::Outcome_Name(change.outcome())),
                              HangingIndent(change.findings(0).summary(), 4)));
  }

  void AddCheckCount(const v1::Report& report) {
    size_t passed = 0;
    size_t cached = 0;
    for (const v1::Check& check : report.checks()) {
      passed += check.result() == v1::Check::PASS ? 1 : 0;
      cached += check.cached() ? 1 : 0;
    }
    if (passed == 0 || report.state() != v1::Report::VERIFIED) return;
    text_ += Format("  {} passed{}\n", Count(passed, "check"),
                    cached == 0 ? "" : Format(", {} of them cached", cached));
  }

  void AddCheckTable(const v1::Report& report) {
    size_t id_width = 0;
    size_t subject_width = 0;
    for (const v1::Check& check : report.checks()) {
      id_width = std::max(id_width, check.id().size());
      subject_width = std::max(subject_width, check.subject().size());
    }
    for (const v1::Check& check : report.checks()) {
      const v1::Check::Result result = check.result();
      const Tone tone = ToneOfCheck(result);
      text_ += Format("  {}  {:{}}  {:{}}  {}{}\n",
                      Colorize(color_, tone, Format("{:7}", Lower(v1::Check::Result_Name(result)))),
                      Printable(check.id()), id_width, Printable(check.subject()), subject_width,
                      HangingIndent(check.evidence(), 15 + id_width + subject_width),
                      check.cached() ? Colorize(color_, Tone::kQuiet, " (cached)") : "");
    }
  }

  View view_;
  bool color_;
  std::string text_;
};

}  // namespace

std::string RenderText(const std::vector<HostReport>& reports, View view, bool color) {
  if (view == View::kDoctor) return DoctorText(reports, color);
  HostText page(view, color);
  Groups bodies;
  Groups words;
  for (const HostReport& host : reports) {
    AddToGroup(bodies, page.Render(host.report), host.host);
    AddToGroup(words, page.ResultWord(host.report), host.host);
  }
  Strings blocks;
  for (const auto& [body, hosts] : bodies) blocks.push_back(Format("{}: {}", Join(hosts), body));
  if (bodies.size() > 1) {
    Strings counts;
    for (const auto& [word, hosts] : words) counts.push_back(Format("{} {}", hosts.size(), word));
    blocks.push_back(Format("{}: {}\n", Count(reports.size(), "host"), Join(counts)));
  }
  return Join(blocks, "\n");
}

int ExitStatus(const std::vector<HostReport>& reports, View view) {
  int status = 0;
  for (const HostReport& host : reports) {
    const v1::Report& report = host.report;
    if (report.state() == v1::Report::UNREACHABLE) {
      status = 3;
      continue;
    }
    for (const v1::Finding& finding : report.findings()) {
      // To `status`, a node in the middle of a change is only not known yet.
      const bool busy = view == View::kStatus && finding.id() == FindingId::kNodeBusy;
      if (Blocks(finding) && !busy) return 1;
    }
    if (report.state() == v1::Report::FAILED) return 1;
    if (report.state() == v1::Report::PENDING && view != View::kPlan) status = 3;
  }
  return status;
}

}  // namespace gpuform
