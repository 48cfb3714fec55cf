#include "agent/engine/treatment.h"

#include "agent/engine/gate.h"
#include "agent/engine/planner.h"
#include "agent/engine/rehearsal.h"
#include "agent/engine/remedies.h"
#include "agent/host/machine.h"
#include "agent/host/systemd.h"
#include "agent/inspect/driver_library.h"
#include "agent/resources/baselines.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxRounds = 4;

bool TouchesFiles(const Draft& draft) {
  return Any(draft.report.changes(), [](auto& one) { return one.resource() != "stack"; });
}

class Prescriber {
 public:
  Prescriber(const Layout& layout, const probe::Gpus& gpus, const Records& records,
             v1::Report& diagnosis)
      : layout_(layout),
        gpus_(gpus),
        records_(records),
        live_(records.LiveStack()),
        diagnosis_(diagnosis) {}

  Treatment Run() && {
    treatment_.stack = live_;
    treatment_.is_playbooks = !live_.name().empty() && !live_.from_repair();
    treatment_.left = diagnosis_.findings();
    if (treatment_.is_playbooks) {
      Restore();
    } else {
      Mend();
    }
    return std::move(treatment_);
  }

 private:
  StatusOr<Draft> Plan(const v1::Stack& stack) const {
    v1::PlanRequest request;
    *request.mutable_stack() = stack;
    *request.mutable_accept() = records_.node.accept();
    ASSIGN_OR_RETURN(Proposal proposal, Propose(layout_, gpus_, records_, request));
    return std::move(proposal.draft);
  }

  // Its trees are not built yet, so this cannot be rehearsed here. The change's own gate does that.
  void Restore() {
    const auto draft = Plan(live_);
    if (!draft.ok()) {
      AddFailure(diagnosis_, Error(draft.status()).In("the active stack cannot be restored"),
                 "node.error");
      treatment_.left = diagnosis_.findings();
      return;
    }
    for (const v1::Finding& finding : treatment_.left) {
      if (IsForeignSubject(finding.subject()))
        treatment_.reasons[FaultKey(finding)] = "gpuform did not make that, and has no copy of it";
    }
    treatment_.changes = !draft->report.changes().empty();
    if (!treatment_.changes) return;
    const auto is_theirs = [&](const v1::Finding& one) {
      const bool is_driver = one.id() == "loader.stub" || one.subject() == kDriverLibrary;
      return is_driver || IsForeignSubject(one.subject()) || Any(live_.python(), [&](auto& python) {
               return python.as_found() && python.path() == one.subject();
             });
    };
    const auto is_of_toolkit = [&](const v1::Finding& one) {
      return (one.id().starts_with("header.") || one.id().starts_with("toolkit.")) &&
             Any(live_.toolkits(), [&](auto& toolkit) {
               return IsWithin(one.subject(), layout_.Toolkit(toolkit.version()));
             });
    };
    const auto follows = [&](const v1::Finding& one) {
      return !is_theirs(one) && !one.id().starts_with("driver.") &&
             !one.id().starts_with("gpu.h") &&
             (one.id().starts_with("drift.") || is_of_toolkit(one) ||
              Any(one.caused_by(), [](auto& id) { return id.starts_with("drift."); }) ||
              Any(live_.services(), [&](auto& service) { return Hits(one, service.unit()); }));
    };
    treatment_.left.erase(std::remove_if(treatment_.left.begin(), treatment_.left.end(), follows),
                          treatment_.left.end());
  }

  void Mend() {
    // An earlier repair may name what has been removed since.
    if (live_.name().empty() || !Plan(live_).ok()) treatment_.stack.Clear();
    treatment_.stack.set_name(kRepairStack);
    treatment_.stack.set_platform(kPlatform);
    treatment_.stack.set_from_repair(true);
    for (v1::Service& service : *treatment_.stack.mutable_services())
      service.set_never_restart(true);
    if (const auto draft = Plan(treatment_.stack); draft.ok() && !draft->steps.empty())
      Foresee(*draft);
    for (int round = 0; round < kMaxRounds; ++round) {
      const std::string before = treatment_.stack.SerializeAsString();
      for (const v1::Finding& finding : treatment_.left) {
        if (finding.has_remedy() && finding.waived().empty()) Take(finding);
      }
      const auto draft = Plan(treatment_.stack);
      if (!draft.ok() || treatment_.stack.SerializeAsString() == before) break;
      Foresee(*draft);
    }
    // Neither new files nor emptied caches are there in this rehearsal.
    const auto is_mended = [&](const v1::Finding& one) {
      const v1::Remedy::Kind kind = one.remedy().kind();
      return treatment_.taken.contains(FaultKey(one)) &&
             (!rehearsed_ || kind == v1::Remedy::CLEAR || kind == v1::Remedy::COMPLETE);
    };
    treatment_.left.erase(std::remove_if(treatment_.left.begin(), treatment_.left.end(), is_mended),
                          treatment_.left.end());
    SpareRunningServices();
  }

  void Take(const v1::Finding& finding) {
    v1::Stack stack = treatment_.stack;
    Status taken = CheckCompilerWorks(finding);
    if (taken.ok()) taken = AddRemedy(layout_, finding, live_, stack);
    // Whether they are restarted is decided last.
    for (v1::Service& service : *stack.mutable_services()) service.set_never_restart(true);
    if (taken.ok()) taken = Plan(stack).status();
    if (!taken.ok()) {
      treatment_.reasons[FaultKey(finding)] = MessageOf(taken);
      return;
    }
    treatment_.stack = stack;
    treatment_.taken.insert(FaultKey(finding));
  }

  // These remedies are proved by compiling, and one that fails would undo all the others.
  Status CheckCompilerWorks(const v1::Finding& finding) const {
    const v1::Remedy& remedy = finding.remedy();
    if (remedy.kind() == v1::Remedy::REGISTER || remedy.kind() == v1::Remedy::CLEAR)
      return OkStatus();
    for (const v1::Finding& other : treatment_.left) {
      if (other.subject() == remedy.toolkit() && other.id().starts_with("toolkit.") &&
          Blocks(other) && !other.has_remedy())
        return Refused("that needs a working compiler, and {}", other.summary());
    }
    return OkStatus();
  }

  // Works out what the doctor would find after the change.
  void Foresee(const Draft& draft) {
    treatment_.changes = TouchesFiles(draft);
    DoctorOptions consultation;
    BriefDoctor(draft.next_node, draft.stack, records_.trees, consultation);
    StatusOr<v1::Report> after = Failed("not rehearsed");
    rehearsed_ = Rehearse(draft, [&] { after = Consult(consultation); }).ok() && after.ok();
    if (rehearsed_) treatment_.left = after->findings();
  }

  // Its caches would be taken from under it.
  void SpareRunningServices() {
    auto& services = *treatment_.stack.mutable_services();
    bool spared = false;
    for (auto service = services.begin(); service != services.end();) {
      const std::string unit = service->unit();
      if (treatment_.WouldStart(unit) ||
          AskUnitState(unit).value_or(UnitState()).active != "active") {
        ++service;
        continue;
      }
      spared = true;
      const auto old = std::ranges::find(live_.services(), unit, &v1::Service::unit);
      if (old == live_.services().end()) {
        service = services.erase(service);
      } else {
        *service++ = *old;
      }
      for (const v1::Finding& finding : diagnosis_.findings()) {
        const v1::Remedy::Kind kind = finding.remedy().kind();
        if (!Hits(finding, unit) || (kind != v1::Remedy::USE && kind != v1::Remedy::CLEAR))
          continue;
        *treatment_.left.Add() = finding;
        treatment_.reasons[FaultKey(finding)] =
            Format("that needs a restart, which {} would not survive with its other errors", unit);
      }
    }
    if (!spared) return;
    const auto draft = Plan(treatment_.stack);
    treatment_.changes = draft.ok() && TouchesFiles(*draft);
  }

  const Layout& layout_;
  const probe::Gpus& gpus_;
  const Records& records_;
  const v1::Stack& live_;
  v1::Report& diagnosis_;
  Treatment treatment_;
  bool rehearsed_ = false;
};

}  // namespace

bool Treatment::WouldStart(const std::string& unit) const {
  return !Any(left, [&](const v1::Finding& one) {
    const bool of_host = one.id() == "driver.mismatch" || one.subject() == kDriverLibrary;
    return Blocks(one) && one.id() != kServiceDown && (of_host || Hits(one, unit));
  });
}

Treatment PlanTreatment(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                        v1::Report& diagnosis) {
  return Prescriber(layout, gpus, records, diagnosis).Run();
}

}  // namespace gpuform::agent
