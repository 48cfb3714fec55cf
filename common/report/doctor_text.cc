// The doctor's report: what each host has, then each finding once, with the hosts that have it.
#include <map>

#include "common/findings.h"
#include "common/report/text_layout.h"

namespace gpuform {
namespace {

std::string Headline(const v1::Report& report, bool color) {
  if (report.state() == v1::Report::UNREACHABLE)
    return Colorize(color, Tone::kUnsure, "unreachable");
  size_t errors = 0;
  size_t warnings = 0;
  size_t waived = 0;
  for (const v1::Finding& finding : report.findings()) {
    if (!finding.waived().empty()) {
      ++waived;
    } else if (finding.severity() != v1::Finding::INFO &&
               finding.id() != FindingId::kCheckUnknown) {
      ++(Blocks(finding) ? errors : warnings);
    }
  }
  std::map<v1::Check::Result, size_t> checks;
  for (const v1::Check& check : report.checks()) ++checks[check.result()];
  const size_t unknown = checks[v1::Check::UNKNOWN];
  const Tone tone_without_errors = unknown > 0 ? Tone::kUnsure : Tone::kGood;
  Strings facts = {errors > 0 ? Colorize(color, Tone::kBad, Count(errors, "error"))
                              : Colorize(color, tone_without_errors, "no error found")};
  if (warnings > 0) facts.push_back(Count(warnings, "warning"));
  if (waived > 0) facts.push_back(Format("{} waived", waived));
  if (unknown > 0) facts.push_back(Count(unknown, "check") + " could not tell");
  facts.push_back(Count(checks[v1::Check::PASS], "check") + " passed");
  return Join(facts);
}

// Lists the packages by the CUDA that they were built for. NVIDIA's own wheels are left out: they
// are many, and follow from the rest.
std::string PackagesText(const v1::FoundEnvironment& environment) {
  Groups builds;
  for (const auto& package : environment.packages()) {
    if (package.name().starts_with("nvidia-")) continue;
    AddToGroup(builds, package.cuda(), package.name() + " " + package.version());
  }
  std::string text;
  for (const auto& [cuda, packages] : builds) {
    text += Format("{:13}for CUDA {}: {}\n", "", cuda, JoinSome(packages, 4));
  }
  return text;
}

std::string Inventory(const v1::Report& report, bool color) {
  std::string text;
  for (const v1::Check& check : report.checks()) {
    if (check.id() == CheckId::kGpuHealth) text += Format("  {:9}{}\n", "gpus", check.evidence());
  }
  for (const v1::InstalledToolkit& one : report.toolkits()) {
    text += Format("  {:9}{}: CUDA {}{}{}\n", "toolkit", one.path(),
                   one.release().empty() ? "of an unknown release" : one.release(),
                   Contains(one.components(), "nvcc") ? "" : " without nvcc",
                   one.is_default() ? " (default)" : "");
  }
  for (const v1::FoundEnvironment& one : report.environments()) {
    text += Format("  {:9}{}: Python {} ({})\n{}", "python", one.path(), one.python(), one.kind(),
                   PackagesText(one));
  }
  return Printable(text) + ServicesText(report, color);
}

}  // namespace

std::string DoctorText(const std::vector<HostReport>& reports, bool color) {
  Groups hosts;
  Groups findings;
  for (const auto& [host, report] : reports) {
    AddToGroup(hosts, Headline(report, color) + "\n" + Inventory(report, color), host);
    for (const std::string& block : FindingBlocks(report, color)) AddToGroup(findings, block, host);
  }
  Strings blocks;
  for (const auto& [body, names] : hosts) blocks.push_back(Format("{}: {}", Join(names), body));
  for (const auto& [block, names] : findings) {
    const std::string where =
        names.size() == reports.size() ? Format("all {} hosts", names.size()) : Join(names);
    blocks.push_back(reports.size() == 1 ? block : Format("{}    on     {}\n", block, where));
  }
  return Join(blocks, "\n");
}

}  // namespace gpuform
