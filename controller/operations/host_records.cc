#include "controller/operations/host_records.h"

#include "common/findings.h"

namespace gpuform::controller {
namespace {

// Whether the node names records that are neither this controller's nor free to be left.
bool IsInOtherRecords(const v1::Report& planned, const v1::ReserveRequest& own) {
  const std::string& id = planned.records().id();
  return !id.empty() && id != own.records().id() && !Contains(own.moves_from(), id);
}

std::string OtherRecordsSummary(const v1::RecordsMark& theirs, const v1::RecordsMark& own) {
  if (theirs.place() == own.place()) {
    return Format("the host's rollouts are in earlier records in {}, which have been replaced",
                  own.place());
  }
  return Format("the host's rollouts are recorded in {}, and this controller's in {}",
                theirs.place(), own.place());
}

std::string OtherRecordsFix(const v1::RecordsMark& theirs, const v1::RecordsMark& own) {
  if (theirs.shared() && theirs.place() == own.place())
    return "If those are lost for good, add --switch-records.";
  if (theirs.shared()) {
    return "Set GPUFORM_DATABASE to that database. If it is lost or no longer used, add "
           "--switch-records.";
  }
  if (own.shared()) {
    return "Run `gpuform records import` with that state folder. If nobody uses it any more, you "
           "can add --switch-records instead.";
  }
  return "If several people change this fleet, give them one GPUFORM_DATABASE.";
}

}  // namespace

void CheckHostRecords(Fleet& fleet, bool switch_records, v1::ReserveRequest& own) {
  std::set<std::string> left_behind;
  for (Fleet::Member& member : fleet.members()) {
    if (!member.active() || !IsInOtherRecords(member.report, own)) continue;
    const v1::RecordsMark theirs = member.report.records();
    const std::string summary = OtherRecordsSummary(theirs, own.records());
    const std::string fix = OtherRecordsFix(theirs, own.records());
    if (switch_records) {
      left_behind.insert(theirs.id());
      *member.report.add_findings() =
          MakeFinding(v1::Finding::INFO, FindingId::kRecordsOther, "", summary, "",
                      "None is needed: --switch-records moves it to this controller's.");
    } else if (member.Changes() && (theirs.shared() || own.records().shared())) {
      fleet.Decline(member, Refused("{}", summary).Id(FindingId::kRecordsOther).Fix("{}", fix));
    } else {
      *member.report.add_findings() = MakeFinding(
          v1::Finding::WARNING, FindingId::kRecordsOther, "", summary,
          "Neither knows the other's history, or which hosts it has left drained.", fix);
    }
  }
  for (const std::string& id : left_behind) own.add_moves_from(id);
}

void MarkUnchangedHosts(Fleet& fleet, bool switch_records, const v1::ReserveRequest& own) {
  if (!own.records().shared() && !switch_records) return;
  const auto needs_mark = [&](const Fleet::Member& member) {
    const v1::Report& planned = member.report;
    return member.active() && !member.Changes() && planned.records().id() != own.records().id() &&
           !IsInOtherRecords(planned, own);
  };
  if (!Any(fleet.members(), needs_mark)) return;
  fleet.ForEach([&](Fleet::Member& member, Progress::Task&) {
    if (!needs_mark(member)) return OkStatus();
    ASSIGN_OR_RETURN(const v1::Report answer, member.session.Reserve(own));
    member.client().Release();
    for (v1::Finding finding : answer.findings()) {
      // Nothing is wrong with the host's stack, so this must not fail the command.
      finding.set_severity(v1::Finding::WARNING);
      *member.report.add_findings() = std::move(finding);
    }
    return OkStatus();
  });
}

Strings HostRecordsWarnings(const Fleet& fleet) {
  std::map<std::string, Strings> hosts_by_summary;
  for (const Fleet::Member& member : fleet.members()) {
    if (!member.active()) continue;
    for (const v1::Finding& finding : member.report.findings()) {
      if (finding.id() == FindingId::kRecordsOther && finding.severity() == v1::Finding::WARNING)
        hosts_by_summary[finding.summary()].push_back(member.host.name);
    }
  }
  Strings lines;
  for (const auto& [summary, hosts] : hosts_by_summary)
    lines.push_back(Printable(Format("warning: {}: {}", JoinSome(hosts), summary)));
  return lines;
}

}  // namespace gpuform::controller
