#include "agent/engine/prescription.h"

#include "agent/diagnose/notes.h"
#include "agent/engine/gate.h"
#include "agent/engine/planner.h"
#include "agent/engine/rehearsal.h"
#include "agent/engine/remedies.h"
#include "agent/host/machine.h"
#include "agent/host/systemd.h"
#include "common/folder.h"

namespace gpuform {
namespace {

constexpr int kMostRounds = 4;
constexpr char kDown[] = "service.down";

using Findings = google::protobuf::RepeatedPtrField<v1::Finding>;

std::string KeyOf(const v1::Finding& finding) { return finding.id() + " " + finding.subject(); }

bool Hits(const v1::Finding& finding, const std::string& unit) {
  return finding.subject() == unit || Contains(finding.affects(), unit);
}

UnitState StateOf(const std::string& unit) { return AskUnitState(unit).value_or(UnitState()); }

bool TouchesFiles(const Draft& draft) {
  return Any(draft.report.changes(), [](auto& one) { return one.resource() != "stack"; });
}

// Why a person must see to it.
std::string WhyLeft(const v1::Finding& finding) {
  const std::string& id = finding.id();
  if (id.starts_with("driver.") || id.starts_with("gpu.h"))
    return "gpuform changes no driver and no hardware";
  if (id.starts_with("abi.") || id.starts_with("python.") || id == "gpu.code")
    return "other packages must be chosen, and a repair replaces none";
  if (id == "drift.python") return "that environment is as found, so gpuform has no copy of it";
  if (id == "packages.state") return "what the package manager does cannot be rolled back";
  if (id == "loader.shadowed" || id == "loader.stub" || id == "loader.mixed" ||
      id == "service.environment")
    return "someone's setting must be changed, and other things may depend on it";
  if (id == "loader.unreachable") return "only a toolkit's libraries are made to load host-wide";
  return "something must be installed, and a repair downloads nothing";
}

class Prescriber {
 public:
  Prescriber(const Layout& layout, const probe::Gpus& gpus, const Records& records)
      : layout_(layout),
        gpus_(gpus),
        records_(records),
        live_(records.LiveStack()),
        has_playbook_(!live_.name().empty() && !live_.from_repair()),
        stack_(live_) {}

  StatusOr<v1::Report> Run(const v1::Report& status, bool restart) {
    Consultation consultation;
    BriefDoctor(records_.node, live_, records_.trees, consultation);
    ASSIGN_OR_RETURN(report_, Consult(consultation));
    AddStatus(status);
    left_ = report_.findings();
    if (has_playbook_) {
      Restore();
    } else {
      Mend();
    }
    ChooseRestarts(restart);
    Annotate();
    if (!changes_ && report_.restart().empty()) return report_;
    *report_.mutable_stack() = changes_ ? stack_ : live_;
    *report_.mutable_accept() = records_.node.accept();
    return report_;
  }

 private:
  void AddStatus(const v1::Report& status) {
    Notes notes;
    v1::Report own = status;
    own.clear_findings();
    for (const v1::Finding& finding : status.findings()) {
      const bool known = finding.id() == kDown && Any(report_.findings(), [&](auto& one) {
                           return KeyOf(one) == KeyOf(finding) && Blocks(one);
                         });
      if (!known && finding.id() != "change.unheard") *own.add_findings() = finding;
    }
    notes.Merge(own);
    notes.Merge(report_);
    *report_.mutable_checks() = notes.report().checks();
    *report_.mutable_findings() = notes.report().findings();
    // A service that does not listen may only be starting, but it is not verified.
    const bool unsure = status.state() == v1::Report::PENDING ||
                        Any(report_.findings(),
                            [](auto& one) { return one.id() == kDown && one.waived().empty(); });
    if (status.state() == v1::Report::DRIFTED || status.state() == v1::Report::FAILED) {
      report_.set_state(status.state());
    } else if (unsure && report_.state() == v1::Report::VERIFIED) {
      report_.set_state(v1::Report::PENDING);
    }
  }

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
      AddFailure(report_, Error(draft.status()).In("the active stack cannot be restored"),
                 "node.error");
      left_ = report_.findings();
      return;
    }
    changes_ = !draft->report.changes().empty();
    if (!changes_) return;
    const auto is_theirs = [&](const v1::Finding& one) {
      return Any(live_.python(),
                 [&](auto& python) { return python.as_found() && python.path() == one.subject(); });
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
    left_.erase(std::remove_if(left_.begin(), left_.end(), follows), left_.end());
    unsure_ = true;
  }

  void Mend() {
    // An earlier repair may name what has been removed since.
    if (live_.name().empty() || !Plan(live_).ok()) stack_.Clear();
    stack_.set_name(kRepairStack);
    stack_.set_platform(kPlatform);
    stack_.set_from_repair(true);
    for (v1::Service& service : *stack_.mutable_services()) service.set_never_restart(true);
    if (const auto draft = Plan(stack_); draft.ok() && !draft->steps.empty()) Foresee(*draft);
    for (int round = 0; round < kMostRounds; ++round) {
      const std::string before = stack_.SerializeAsString();
      for (const v1::Finding& finding : left_) {
        if (finding.has_remedy() && finding.waived().empty()) Take(finding);
      }
      const auto draft = Plan(stack_);
      if (!draft.ok() || stack_.SerializeAsString() == before) break;
      Foresee(*draft);
    }
    // Neither new files nor emptied caches are there in this rehearsal.
    const auto is_mended = [&](const v1::Finding& one) {
      const v1::Remedy::Kind kind = one.remedy().kind();
      return taken_.contains(KeyOf(one)) &&
             (!rehearsed_ || kind == v1::Remedy::CLEAR || kind == v1::Remedy::COMPLETE);
    };
    left_.erase(std::remove_if(left_.begin(), left_.end(), is_mended), left_.end());
    SpareRunningServices();
  }

  void Take(const v1::Finding& finding) {
    v1::Stack stack = stack_;
    Status taken = CheckCompilerWorks(finding);
    if (taken.ok()) taken = AddRemedy(layout_, finding, live_, stack);
    // Whether they are restarted is decided last.
    for (v1::Service& service : *stack.mutable_services()) service.set_never_restart(true);
    if (taken.ok()) taken = Plan(stack).status();
    if (!taken.ok()) {
      reasons_[KeyOf(finding)] = MessageOf(taken);
      return;
    }
    stack_ = stack;
    taken_.insert(KeyOf(finding));
  }

  // These remedies are proved by compiling, and one that fails would undo all the others.
  Status CheckCompilerWorks(const v1::Finding& finding) const {
    const v1::Remedy& remedy = finding.remedy();
    if (remedy.kind() == v1::Remedy::REGISTER || remedy.kind() == v1::Remedy::CLEAR)
      return OkStatus();
    for (const v1::Finding& other : left_) {
      if (other.subject() == remedy.toolkit() && other.id().starts_with("toolkit.") &&
          Blocks(other) && !other.has_remedy())
        return Refused("that needs a working compiler, and {}", other.summary());
    }
    return OkStatus();
  }

  // Sets `left_` to what the doctor would find after the change.
  void Foresee(const Draft& draft) {
    changes_ = TouchesFiles(draft);
    Consultation consultation;
    BriefDoctor(draft.next_node, draft.stack, records_.trees, consultation);
    StatusOr<v1::Report> after = Failed("not rehearsed");
    rehearsed_ = Rehearse(draft, [&] { after = Consult(consultation); }).ok() && after.ok();
    if (rehearsed_) left_ = after->findings();
  }

  // A restart would end a service that lives only on what it has loaded.
  bool WouldStart(const std::string& unit) const {
    return !Any(left_, [&](const v1::Finding& one) {
      const bool of_host = one.id() == "driver.mismatch";
      return Blocks(one) && one.id() != kDown && (of_host || Hits(one, unit));
    });
  }

  // Its caches would be taken from under it.
  void SpareRunningServices() {
    auto& services = *stack_.mutable_services();
    bool spared = false;
    for (auto service = services.begin(); service != services.end();) {
      const std::string unit = service->unit();
      if (WouldStart(unit) || StateOf(unit).active != "active") {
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
      for (const v1::Finding& finding : report_.findings()) {
        const v1::Remedy::Kind kind = finding.remedy().kind();
        if (!Hits(finding, unit) || (kind != v1::Remedy::USE && kind != v1::Remedy::CLEAR))
          continue;
        *left_.Add() = finding;
        reasons_[KeyOf(finding)] =
            Format("that needs a restart, which {} would not survive with its other errors", unit);
      }
    }
    if (!spared) return;
    const auto draft = Plan(stack_);
    changes_ = draft.ok() && TouchesFiles(*draft);
  }

  void ChooseRestarts(bool asked) {
    for (v1::Service& service : *stack_.mutable_services()) {
      if (has_playbook_) break;
      const UnitState state = StateOf(service.unit());
      service.set_never_restart(state.active == "inactive" || state.oneshot ||
                                !WouldStart(service.unit()));
    }
    for (const v1::Finding& down : report_.findings()) {
      const std::string& unit = down.subject();
      if (down.id() != kDown || !down.waived().empty() || Contains(report_.restart(), unit))
        continue;
      const bool forbidden = has_playbook_ && Any(live_.services(), [&](auto& one) {
                               return one.unit() == unit && one.never_restart();
                             });
      const bool named = Any(live_.services(), [&](auto& one) { return one.unit() == unit; });
      const bool mended = changes_ && !forbidden && Any(report_.findings(), [&](auto& one) {
                            return one.id() != kDown && Blocks(one) && !IsLeft(one) &&
                                   (Hits(one, unit) || (named && one.id().starts_with("drift.")));
                          });
      std::string& reason = reasons_[KeyOf(down)];
      if (!unit.ends_with(".service")) {
        reason = "no unit starts that process";
      } else if (StateOf(unit).oneshot) {
        reason = "it is a job, and a repair does not run one again";
      } else if (!WouldStart(unit)) {
        reason = "it would not start before its other errors are mended";
      } else if (!mended && !asked) {
        reason = forbidden
                     ? "its playbook has `restart: never`. Add --restart to restart it all the same"
                     : "its files are in order. Add --restart to restart it";
      } else {
        report_.add_restart(unit);
      }
    }
  }

  bool IsLeft(const v1::Finding& finding) const {
    if (finding.id() == kDown) return !Contains(report_.restart(), finding.subject());
    return Any(left_, [&](auto& one) {
      return KeyOf(one) == KeyOf(finding) && one.severity() <= finding.severity();
    });
  }

  void Annotate() {
    for (const v1::Finding& next : left_) {
      if (Blocks(next) &&
          !Any(report_.findings(), [&](auto& one) { return KeyOf(one) == KeyOf(next); }))
        AddDetail(*report_.add_findings() = next, "when", "once the rest is mended");
    }
    for (v1::Finding& finding : *report_.mutable_findings()) {
      const std::string key = KeyOf(finding);
      if (!Blocks(finding) && !finding.has_remedy() && finding.id() != kDown) continue;
      if (!finding.waived().empty()) continue;
      if (!IsLeft(finding)) {
        const bool sure = !unsure_ || finding.id().starts_with("drift.");
        AddDetail(finding, "repair",
                  sure ? "mends this" : "should mend this, by restoring the stack");
        finding.clear_fix();
        continue;
      }
      const std::string why =
          reasons_.contains(key) ? reasons_[key]
          : has_playbook_ && finding.has_remedy()
              ? Format("the playbook '{}' decides this node's stack, so the fix belongs there",
                       live_.name())
          : taken_.contains(key) ? "what the host has mends only a part of it"
                                 : WhyLeft(finding);
      AddDetail(finding, "repair", "leaves this to you: " + why);
    }
  }

  const Layout& layout_;
  const probe::Gpus& gpus_;
  const Records& records_;
  const v1::Stack& live_;
  const bool has_playbook_;
  v1::Stack stack_;
  v1::Report report_;
  // What is expected to be found after the repair.
  Findings left_;
  bool changes_ = false;
  bool rehearsed_ = false;
  bool unsure_ = false;
  // By KeyOf: the findings whose remedy is in the stack, and why others are left.
  std::set<std::string> taken_;
  std::map<std::string, std::string> reasons_;
};

}  // namespace

StatusOr<v1::Report> WritePrescription(const Layout& layout, const probe::Gpus& gpus,
                                       const Records& records, const v1::Report& status,
                                       bool restart) {
  return Prescriber(layout, gpus, records).Run(status, restart);
}

}  // namespace gpuform
