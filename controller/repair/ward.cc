#include "controller/repair/ward.h"

#include "common/findings.h"
#include "common/parallel.h"

namespace gpuform::controller {
namespace {

constexpr char kUndo[] = "undo the change that was interrupted";

// In words. Empty if it needs none.
std::string FirstAidFor(const v1::Report& diagnosis) {
  if (diagnosis.plan().needs_recovery()) return kUndo;
  return diagnosis.changes().empty() ? "" : diagnosis.changes(0).summary();
}

// What a daemon says of its own installation. WithAgent reports that, with what is done about it.
std::string TakeComplaint(v1::Report& diagnosis) {
  auto& findings = *diagnosis.mutable_findings();
  const auto found = std::ranges::find(findings, "agent.down", &v1::Finding::id);
  if (found == findings.end()) return "";
  std::string summary = found->summary();
  findings.erase(found);
  return summary;
}

v1::Change AgentChange(const std::string& summary) {
  v1::Change change;
  change.set_resource("agent");
  change.set_summary(Printable(summary));
  return change;
}

}  // namespace

Ward::Ward(Fleet& fleet, std::optional<AgentCare> care, bool restart)
    : fleet_(fleet), care_(std::move(care)), patients_(fleet.members().size()) {
  request_.set_restart(restart);
}

Status Ward::Prescribe(Fleet::Member& member, Progress::Task& task) {
  v1::Report& diagnosis = Of(member).diagnosis;
  while (true) {
    task.Doing("diagnosing");
    ASSIGN_OR_RETURN(diagnosis, member.agent->Prescribe(request_));
    Of(member).complaint = TakeComplaint(diagnosis);
    const v1::Plan& plan = diagnosis.plan();
    if (!plan.busy() || !(fleet_.options().wait || plan.unattended())) return OkStatus();
    task.Doing("waiting for the change that is running");
    RETURN_IF_ERROR(member.agent->Attach([&](const auto& doing) { task.Doing(doing); }).status());
  }
}

void Ward::NoteDropouts() {
  for (const Fleet::Member& member : fleet_.members()) {
    if (!member.agent) Of(member).diagnosis = member.report;
  }
}

void Ward::Diagnose() {
  fleet_.ForEach([&](Fleet::Member& member, Progress::Task& task) {
    RETURN_IF_ERROR(Prescribe(member, task));
    Patient& patient = Of(member);
    if (!care_ || (member.agent->over_tls() && patient.complaint.empty())) return OkStatus();
    const auto needs = care_->examine(member.host);
    patient.agent = needs.ok() ? *needs : AgentNeeds{.left = {MessageOf(needs.status())}};
    if (!patient.complaint.empty() && patient.agent.mends.empty())
      patient.agent.left.insert(patient.agent.left.begin(), patient.complaint);
    return OkStatus();
  });
  NoteDropouts();
}

size_t Ward::NeedFirstAid() const {
  return std::ranges::count_if(patients_,
                               [](auto& one) { return !FirstAidFor(one.diagnosis).empty(); });
}

void Ward::GiveFirstAid() {
  fleet_.ForEach([&](Fleet::Member& member, Progress::Task& task) {
    const std::string aid = FirstAidFor(Of(member).diagnosis);
    if (aid.empty()) return OkStatus();
    task.Doing(aid);
    ASSIGN_OR_RETURN(member.report, member.agent->Recover(fleet_.options().actor, true));
    if (Any(member.report.findings(), Blocks)) {
      fleet_.Drop(member, OkStatus());
      return OkStatus();
    }
    Of(member).done.push_back(aid);
    return Prescribe(member, task);
  });
  NoteDropouts();
}

size_t Ward::NeedAgentCare() const {
  return std::ranges::count_if(patients_, [](auto& one) { return !one.agent.mends.empty(); });
}

void Ward::MendAgents() {
  InParallel(patients_.size(), fleet_.options().hosts_at_once, [&](size_t i) {
    Patient& patient = patients_[i];
    if (!care_ || patient.agent.mends.empty()) return;
    const AgentNeeds result = [&] {
      const auto mended = care_->mend(fleet_.members()[i].host);
      return mended.ok() ? *mended : AgentNeeds{.left = {MessageOf(mended.status())}};
    }();
    patient.done.insert(patient.done.end(), result.mends.begin(), result.mends.end());
    patient.agent = {.left = result.left};
    // The daemon may have been restarted.
    Fleet::Member& member = fleet_.members()[i];
    if (!member.agent || !member.agent->over_tls()) return;
    if (auto agent = fleet_.connector()(member.host); agent.ok()) member.agent = *std::move(agent);
  });
}

void Ward::Plan(const Cache& cache) {
  std::vector<v1::PlanRequest> requests;
  for (Fleet::Member& member : fleet_.members()) {
    Patient& patient = Of(member);
    v1::PlanRequest& request = requests.emplace_back();
    *request.mutable_stack() = patient.diagnosis.stack();
    *request.mutable_accept() = patient.diagnosis.accept();
    *request.mutable_restart() = patient.diagnosis.restart();
    patient.planned = member.agent && patient.diagnosis.has_stack();
    if (patient.planned) continue;
    member.agent.reset();
    // Its diagnosis is shown by itself, and it has no part in the rollout.
    member.report.Clear();
    member.report.set_state(patient.diagnosis.state());
    member.report.set_generation(patient.diagnosis.generation());
    member.report.set_playbook(patient.diagnosis.playbook());
  }
  fleet_.Plan(requests, cache);
}

v1::Report Ward::WithAgent(v1::Report report, const Patient& patient) {
  // That no playbook names it says nothing of its health.
  if (report.state() == v1::Report::UNMANAGED) report.set_state(v1::Report::VERIFIED);
  if (report.plan().needs_recovery()) *report.add_changes() = AgentChange(kUndo);
  std::vector<v1::Change> changes;
  for (const Strings* lines : {&patient.done, &patient.agent.mends}) {
    for (const std::string& line : *lines) changes.push_back(AgentChange(line));
  }
  changes.insert(changes.end(), report.changes().begin(), report.changes().end());
  report.mutable_changes()->Assign(changes.begin(), changes.end());
  const auto fault = [&](const std::string& verdict) {
    AddFailure(report, Failed("its agent is not in order"), "agent.down");
    v1::Finding::Detail& detail = *report.mutable_findings()->rbegin()->add_details();
    detail.set_label("repair");
    detail.set_text(Printable(verdict));
  };
  if (!patient.agent.mends.empty()) fault("mends this: " + Join(patient.agent.mends, "; "));
  if (!patient.agent.left.empty()) fault("leaves this to you: " + Join(patient.agent.left, "; "));
  return report;
}

std::vector<HostReport> Ward::Diagnoses() const {
  std::vector<HostReport> reports = fleet_.Reports();
  for (size_t i = 0; i < reports.size(); ++i)
    reports[i].report = WithAgent(patients_[i].diagnosis, patients_[i]);
  return reports;
}

std::vector<HostReport> Ward::Prospects() const {
  std::vector<HostReport> reports = Diagnoses();
  for (size_t i = 0; i < reports.size(); ++i) {
    if (!patients_[i].planned) continue;
    const v1::Report& plan = fleet_.members()[i].report;
    v1::Report& report = reports[i].report;
    *report.mutable_plan() = plan.plan();
    report.mutable_changes()->MergeFrom(plan.changes());
    report.mutable_findings()->MergeFrom(plan.findings());
  }
  return reports;
}

std::vector<HostReport> Ward::Declined() const {
  std::vector<HostReport> reports = Diagnoses();
  for (auto& [host, report] : reports) {
    if (report.changes().empty()) continue;
    AddFailure(report, Refused("the change was declined"), "change.declined");
    report.set_outcome(v1::Report::REFUSED);
  }
  return reports;
}

std::vector<HostReport> Ward::Discharge(const std::vector<HostReport>& outcomes,
                                        Progress& progress) {
  std::vector<HostReport> reports = fleet_.Reports();
  InParallel(reports.size(), fleet_.options().hosts_at_once, [&](size_t i) {
    const Patient& patient = patients_[i];
    v1::Report report = patient.diagnosis;
    const auto outcome = std::ranges::find(outcomes, reports[i].host, &HostReport::host);
    if (patient.planned && outcome != outcomes.end()) report = outcome->report;
    if (patient.planned && report.outcome() == v1::Report::CHANGED) {
      Progress::Task task(progress, reports[i].host);
      task.Doing("diagnosing again");
      const auto agent = fleet_.connector()(fleet_.members()[i].host);
      auto now = agent.ok() ? (*agent)->Prescribe({}) : agent.status();
      if (now.ok()) {
        TakeComplaint(*now);
        now->set_outcome(report.outcome());
        *now->mutable_changes() = report.changes();
        *now->mutable_plan() = report.plan();
        *now->mutable_bridges() = report.bridges();
        // The rollout's own, such as a host that stays drained.
        for (const v1::Finding& finding : report.findings()) {
          if (finding.id().starts_with("drain.") && Blocks(finding)) *now->add_findings() = finding;
        }
        report = *std::move(now);
      } else {
        AddFailure(report, Error(now.status()).In("it was changed, but cannot be diagnosed again"),
                   "node.unreachable");
      }
    }
    if (!patient.planned && report.state() != v1::Report::UNREACHABLE &&
        report.outcome() == v1::Report::OUTCOME_UNSPECIFIED) {
      report.set_outcome(report.plan().busy()   ? v1::Report::REFUSED
                         : patient.done.empty() ? v1::Report::UNCHANGED
                                                : v1::Report::CHANGED);
    }
    reports[i].report = WithAgent(std::move(report), patient);
  });
  return reports;
}

}  // namespace gpuform::controller
