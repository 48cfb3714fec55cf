#include "agent/repairing/repair_plan.h"

#include "agent/host/machine.h"
#include "agent/host/systemd.h"
#include "agent/inspect/driver_library.h"
#include "agent/planning/planner.h"
#include "agent/repairing/remedies.h"
#include "agent/resources/baselines.h"
#include "agent/verifying/gate.h"
#include "agent/verifying/rehearsal.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxRounds = 4;

bool TouchesFiles(const NodePlan& plan) {
  return Any(plan.summary.changes, [](auto& one) { return one.resource() != kStackResource; });
}

class RepairPlanner {
 public:
  RepairPlanner(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                v1::Report& diagnosis)
      : layout_(layout),
        gpus_(gpus),
        records_(records),
        live_(records.LiveStack()),
        diagnosis_(diagnosis) {}

  RepairPlan Run() && {
    repair_.stack = live_;
    repair_.is_playbooks = !live_.name().empty() && !live_.from_repair();
    repair_.left = diagnosis_.findings();
    if (repair_.is_playbooks) {
      Restore();
    } else {
      Mend();
    }
    return std::move(repair_);
  }

 private:
  StatusOr<NodePlan> Plan(const v1::Stack& stack) const {
    v1::PlanRequest request;
    *request.mutable_stack() = stack;
    *request.mutable_accept() = records_.node.accept();
    return PlanChange(layout_, gpus_, records_, request);
  }

  // Its trees are not built yet, so this cannot be rehearsed here. The change's own gate does that.
  void Restore() {
    const auto plan = Plan(live_);
    if (!plan.ok()) {
      AddFailure(diagnosis_, Error(plan.status()).In("the active stack cannot be restored"),
                 FindingId::kNodeError);
      repair_.left = diagnosis_.findings();
      return;
    }
    for (const v1::Finding& finding : repair_.left) {
      if (IsForeignSubject(finding.subject()))
        repair_.reasons[FaultKey(finding)] = "gpuform did not make that, and has no copy of it";
    }
    repair_.changes = !plan->summary.changes.empty();
    if (!repair_.changes) return;
    const auto is_theirs = [&](const v1::Finding& one) {
      const bool is_driver = one.id() == FindingId::kLoaderStub || one.subject() == kDriverLibrary;
      return is_driver || IsForeignSubject(one.subject()) || Any(live_.python(), [&](auto& python) {
               return python.as_found() && python.path() == one.subject();
             });
    };
    const auto is_of_toolkit = [&](const v1::Finding& one) {
      return (InfoOf(one).area == Area::kHeaders || InfoOf(one).area == Area::kToolkit) &&
             Any(live_.toolkits(), [&](auto& toolkit) {
               return IsWithin(one.subject(), layout_.Toolkit(toolkit.version()));
             });
    };
    const auto follows = [&](const v1::Finding& one) {
      return !is_theirs(one) && InfoOf(one).area != Area::kDriver &&
             one.id() != FindingId::kGpuHealth &&
             (IsDrift(one) || is_of_toolkit(one) || IsCausedByDrift(one) ||
              Any(live_.services(), [&](auto& service) { return Hits(one, service.unit()); }));
    };
    repair_.left.erase(std::remove_if(repair_.left.begin(), repair_.left.end(), follows),
                       repair_.left.end());
  }

  void Mend() {
    // An earlier repair may name what has been removed since.
    if (live_.name().empty() || !Plan(live_).ok()) repair_.stack.Clear();
    repair_.stack.set_name(kRepairStack);
    repair_.stack.set_platform(kPlatform);
    repair_.stack.set_from_repair(true);
    for (v1::Service& service : *repair_.stack.mutable_services()) service.set_never_restart(true);
    if (const auto plan = Plan(repair_.stack); plan.ok() && !plan->path_steps.empty())
      Foresee(*plan);
    for (int round = 0; round < kMaxRounds; ++round) {
      const std::string before = repair_.stack.SerializeAsString();
      for (const v1::Finding& finding : repair_.left) {
        if (finding.has_remedy() && finding.waived().empty()) Take(finding);
      }
      const auto plan = Plan(repair_.stack);
      if (!plan.ok() || repair_.stack.SerializeAsString() == before) break;
      Foresee(*plan);
    }
    // Neither new files nor emptied caches are there in this rehearsal.
    const auto is_mended = [&](const v1::Finding& one) {
      const v1::Remedy::Kind kind = one.remedy().kind();
      return repair_.taken.contains(FaultKey(one)) &&
             (!rehearsed_ || kind == v1::Remedy::CLEAR || kind == v1::Remedy::COMPLETE);
    };
    repair_.left.erase(std::remove_if(repair_.left.begin(), repair_.left.end(), is_mended),
                       repair_.left.end());
    SpareRunningServices();
  }

  void Take(const v1::Finding& finding) {
    v1::Stack stack = repair_.stack;
    Status taken = CheckCompilerWorks(finding);
    if (taken.ok()) taken = AddRemedy(layout_, finding, live_, stack);
    // Whether they are restarted is decided last.
    for (v1::Service& service : *stack.mutable_services()) service.set_never_restart(true);
    if (taken.ok()) taken = Plan(stack).status();
    if (!taken.ok()) {
      repair_.reasons[FaultKey(finding)] = MessageOf(taken);
      return;
    }
    repair_.stack = stack;
    repair_.taken.insert(FaultKey(finding));
  }

  // These remedies are proved by compiling, and one that fails would undo all the others.
  Status CheckCompilerWorks(const v1::Finding& finding) const {
    const v1::Remedy& remedy = finding.remedy();
    if (remedy.kind() == v1::Remedy::REGISTER || remedy.kind() == v1::Remedy::CLEAR)
      return OkStatus();
    for (const v1::Finding& other : repair_.left) {
      if (other.subject() == remedy.toolkit() && InfoOf(other).area == Area::kToolkit &&
          Blocks(other) && !other.has_remedy())
        return Refused("that needs a working compiler, and {}", other.summary());
    }
    return OkStatus();
  }

  // Works out what the doctor would find after the change.
  void Foresee(const NodePlan& plan) {
    repair_.changes = TouchesFiles(plan);
    DoctorOptions options;
    AddRecordsToDoctorOptions(plan.next_node, plan.stack(), records_.trees, options);
    StatusOr<v1::Report> after = Failed("not rehearsed");
    rehearsed_ = Rehearse(plan, [&] { after = Consult(options); }).ok() && after.ok();
    if (rehearsed_) repair_.left = after->findings();
  }

  // Its caches would be taken from under it.
  void SpareRunningServices() {
    auto& services = *repair_.stack.mutable_services();
    bool spared = false;
    for (auto service = services.begin(); service != services.end();) {
      const std::string unit = service->unit();
      if (repair_.WouldStart(unit) || AskUnitState(unit).value_or(UnitState()).active != "active") {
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
        *repair_.left.Add() = finding;
        repair_.reasons[FaultKey(finding)] =
            Format("that needs a restart, which {} would not survive with its other errors", unit);
      }
    }
    if (!spared) return;
    const auto plan = Plan(repair_.stack);
    repair_.changes = plan.ok() && TouchesFiles(*plan);
  }

  const Layout& layout_;
  const probe::Gpus& gpus_;
  const Records& records_;
  const v1::Stack& live_;
  v1::Report& diagnosis_;
  RepairPlan repair_;
  bool rehearsed_ = false;
};

}  // namespace

bool RepairPlan::WouldStart(const std::string& unit) const {
  return !Any(left, [&](const v1::Finding& one) {
    const bool of_host = one.id() == FindingId::kDriverMismatch || one.subject() == kDriverLibrary;
    return Blocks(one) && one.id() != FindingId::kServiceDown && (of_host || Hits(one, unit));
  });
}

RepairPlan PlanRepair(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                      v1::Report& diagnosis) {
  return RepairPlanner(layout, gpus, records, diagnosis).Run();
}

}  // namespace gpuform::agent
