// The commands that install and remove agents.
#include <unistd.h>

#include <iostream>

#include "common/findings.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "common/report/json.h"
#include "common/report/page.h"
#include "controller/cli/commands.h"
#include "controller/cli/connections.h"
#include "controller/cli/workspace.h"

namespace gpuform::controller {
namespace {

bool IsPlanned(const Enrollment& one) {
  return one.error.ok() && one.outcome == v1::Report::OUTCOME_UNSPECIFIED;
}

v1::Report ReportOf(const Enrollment& one, Purpose purpose) {
  v1::Report report;
  report.set_outcome(one.outcome);
  report.set_state(IsPlanned(one)                ? v1::Report::PENDING
                   : purpose == Purpose::kEnroll ? v1::Report::VERIFIED
                                                 : v1::Report::UNMANAGED);
  for (const std::string& step :
       IsPlanned(one) || one.outcome == v1::Report::CHANGED ? one.needs.mends : Strings()) {
    v1::Change& change = *report.add_changes();
    change.set_resource("agent");
    change.set_summary(Printable(step));
  }
  if (!one.version.empty()) {
    *report.add_checks() =
        MakeCheck("agent.tls", kAgentUnit, v1::Check::PASS,
                  Format("agent {} answers over mutual TLS; its certificate lasts until {}",
                         one.version, Timestamp(one.expires).substr(0, 10)));
  }
  if (one.error.ok()) return report;
  AddFailure(report, one.error, "agent.install");
  if (absl::IsUnavailable(one.error)) {
    report.set_state(v1::Report::UNREACHABLE);
  } else if (one.outcome == v1::Report::OUTCOME_UNSPECIFIED) {
    report.set_outcome(v1::Report::REFUSED);
  }
  return report;
}

// Hosts with the same report are shown once.
std::string EnrollText(const std::vector<HostReport>& reports, bool color) {
  Groups bodies;
  for (const auto& [host, report] : reports) {
    const bool fine = report.findings().empty();
    std::string body =
        report.outcome() != v1::Report::OUTCOME_UNSPECIFIED
            ? Paint(color, fine ? Tone::kGood : Tone::kBad,
                    Join(Split(Lower(v1::Report::Outcome_Name(report.outcome())), "_"), " "))
            : Paint(color, Tone::kUnsure, fine ? "to change" : "unreachable");
    body += "\n";
    for (const v1::Change& change : report.changes()) body += Format("  {}\n", change.summary());
    for (const v1::Check& check : report.checks()) body += Format("  {}\n", check.evidence());
    Group(bodies, body + Join(FindingBlocks(report, color), ""), host);
  }
  Strings blocks;
  for (const auto& [body, hosts] : bodies) blocks.push_back(Format("{}: {}", Join(hosts), body));
  return Join(blocks, "\n");
}

StatusOr<int> Carry(Purpose purpose, const Options& options, Console& console) {
  if (options.local) {
    return Invalid("--local runs no daemon, so there is none to install or remove")
        .Fix("List the host in the inventory.");
  }
  Connections& connections = Connections::Of(options, console);
  const Authority authority(StateFolder());
  std::shared_ptr<Trust> trust;
  if (purpose == Purpose::kEnroll) {
    RETURN_IF_ERROR(authority.CheckPresent());
    ASSIGN_OR_RETURN(trust, connections.trust());
  }
  if (!options.agent.empty() && (!FileSize(options.agent) || IsFolder(options.agent))) {
    return Invalid("--agent names {}, which is no file", options.agent);
  }
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(std::vector<Host> hosts, inventory.Select(options.hosts));
  // Their site may allow no daemon.
  Strings passed;
  std::erase_if(hosts, [&](const Host& host) {
    const bool passes =
        purpose == Purpose::kEnroll && host.over_ssh && !Contains(options.hosts, host.name);
    if (passes) passed.push_back(host.name);
    return passes;
  });
  if (!passed.empty()) {
    console.progress().Say(
        Format("left out for their `transport: ssh`, unless you name them: {}", JoinSome(passed)));
  }
  if (hosts.empty()) return Invalid("no host is selected").Fix("List your hosts in the inventory.");
  RETURN_IF_ERROR(connections.logins().CheckConfig());
  const Enroller enroller(connections.logins(), connections.copies(), authority, trust,
                          options.certificate.days, options.take_over);

  // No bars yet, since logins may have questions.
  std::vector<Enrollment> results(hosts.size());
  InParallel(hosts.size(), options.parallel,
             [&](size_t i) { results[i] = enroller.Examine(hosts[i], purpose); });
  const auto reports = [&] {
    std::vector<HostReport> all;
    for (size_t i = 0; i < hosts.size(); ++i)
      all.push_back({hosts[i].name, ReportOf(results[i], purpose)});
    return all;
  };
  const size_t planned = std::count_if(results.begin(), results.end(), IsPlanned);
  bool agreed = true;
  if (planned > 0 && !options.yes) {
    (options.json ? std::cerr : std::cout)
        << EnrollText(reports(), UsesColor(options.json ? STDERR_FILENO : STDOUT_FILENO)) << "\n"
        << std::flush;
    ASSIGN_OR_RETURN(agreed, console.Confirm(Format("Change {}?", Count(planned, "host"))));
  }
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    if (!IsPlanned(results[i])) return;
    if (!agreed) {
      results[i].error = Refused("the change was declined").Id("change.declined");
      return;
    }
    Progress::Task task(console.progress(), hosts[i].name);
    results[i] = enroller.Mend(hosts[i], purpose,
                               {[&](const std::string& doing) { task.Doing(doing); },
                                [&](uint64_t done, uint64_t total) { task.Advance(done, total); }});
  });

  const std::vector<HostReport> all = reports();
  Json json = RenderJson(all);
  // These commands do not look at the stack.
  for (Json& host : json["hosts"]) host["generation"] = nullptr;
  console.Print(EnrollText(all, UsesColor(STDOUT_FILENO)), json);
  return ExitStatus(all, View::kResult);
}

}  // namespace

StatusOr<int> Enroll(const Options& options, Console& console) {
  return Carry(Purpose::kEnroll, options, console);
}

StatusOr<int> Unenroll(const Options& options, Console& console) {
  return Carry(Purpose::kUnenroll, options, console);
}

}  // namespace gpuform::controller
