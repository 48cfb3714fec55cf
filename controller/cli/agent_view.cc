#include "controller/cli/agent_view.h"

#include "common/report/text_layout.h"

namespace gpuform::controller {
namespace {

std::string AgentHeadline(const v1::Report& report, bool color) {
  const bool is_fine = report.findings().empty();
  if (report.outcome() == v1::Report::OUTCOME_UNSPECIFIED) {
    return Colorize(color, Tone::kUnsure, is_fine ? "to change" : "unreachable");
  }
  return Colorize(color, is_fine ? Tone::kGood : Tone::kBad,
                  Join(Split(Lower(v1::Report::Outcome_Name(report.outcome())), "_"), " "));
}

}  // namespace

std::string AgentReportsText(const std::vector<HostReport>& reports, bool color) {
  Groups bodies;
  for (const auto& [host, report] : reports) {
    std::string body = AgentHeadline(report, color) + "\n";
    for (const v1::Change& change : report.changes()) body += Format("  {}\n", change.summary());
    for (const v1::Check& check : report.checks()) body += Format("  {}\n", check.evidence());
    AddToGroup(bodies, body + Join(FindingBlocks(report, color), ""), host);
  }
  Strings blocks;
  for (const auto& [body, hosts] : bodies) blocks.push_back(Format("{}: {}", Join(hosts), body));
  return Join(blocks, "\n");
}

}  // namespace gpuform::controller
