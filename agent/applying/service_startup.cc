#include "agent/applying/service_startup.h"

#include "agent/resources/instance_restarts.h"
#include "agent/resources/restart_step.h"
#include "agent/resources/service_stop.h"
#include "agent/resources/services.h"
#include "agent/resources/units.h"
#include "agent/verifying/blocking.h"

namespace gpuform::agent {
namespace {

// Use it once.
class ServiceStartup {
 public:
  ServiceStartup(const NodePlan& plan, const NodePlan& live, std::vector<stored::Evidence> earlier,
                 const ProgressCallback& progress)
      : plan_(plan), live_(live), evidence_(std::move(earlier)), progress_(progress) {}

  Verdict Run() {
    std::vector<stored::Restart> together;
    for (const stored::Restart& restart : plan_.state.restarts) {
      const std::string& unit = restart.service().unit();
      if (!StopsForGood(plan_, unit) && !RestartsInTurn(plan_, unit)) together.push_back(restart);
    }
    const std::vector<stored::Restart> in_turn = RestartsInTheirTurns(plan_);
    failures_.checks = StartServices(together, progress_);
    if (!in_turn.empty() && failures_.checks.empty()) VerifyStarted(together);
    for (const stored::Restart& restart : in_turn) {
      // A rollback is not undone, so it must reach every instance even after a failure.
      if (AllowsChange(failures_, plan_)) RestartInstance(restart);
    }
    if (!failures_.checks.empty()) return failures_;
    return VerifyServices([&](const std::string& unit) {
      return !plan_.intent().SparesOtherServices() || plan_.Restarts(unit);
    });
  }

 private:
  void RestartInstance(const stored::Restart& restart) {
    const std::string& unit = restart.service().unit();
    progress_("stopping " + unit);
    const Status stopped = StopServiceAndContainers(unit);
    const std::vector<v1::Check> failed =
        stopped.ok() ? StartServices({restart}, progress_)
                     : std::vector{MakeCheck(CheckId::kServiceStart, unit, v1::Check::FAIL,
                                             MessageOf(stopped))};
    failures_.checks.insert(failures_.checks.end(), failed.begin(), failed.end());
    if (failed.empty()) VerifyStarted({restart});
  }

  // Checks the units that have just been started. Their evidence is kept, so that the last
  // verification does not send their smoke requests again.
  void VerifyStarted(const std::vector<stored::Restart>& started) {
    const Verdict verdict = VerifyServices([&](const std::string& unit) {
      return Any(started, [&](auto& one) { return one.service().unit() == unit; });
    });
    evidence_.insert(evidence_.end(), verdict.evidence.begin(), verdict.evidence.end());
    if (!AllowsChange(verdict, plan_))
      failures_.checks.insert(failures_.checks.end(), verdict.checks.begin(), verdict.checks.end());
  }

  Verdict VerifyServices(const std::function<bool(const std::string& unit)>& is_wanted) const {
    NodePlan live = live_;
    std::erase_if(live.state.services, [&](auto& one) { return !is_wanted(one.spec.unit()); });
    for (ServiceState& service : live.state.services)
      service.subject = SurveyService(service.spec).value_or(facts::Subject());
    Verdict verdict = Verify(live, VerifyPhase::kServices, evidence_, progress_);
    // service.active undoes no change, since the unit may have been down before. For a unit that
    // the change has started, a failure counts as service.start, which does.
    for (v1::Check& check : verdict.checks) {
      if (plan_.Restarts(check.subject()) && check.id() == CheckId::kServiceActive &&
          FailsUnwaived({}, check))
        check.set_id(Name(CheckId::kServiceStart));
    }
    return verdict;
  }

  const NodePlan& plan_;
  const NodePlan& live_;
  std::vector<stored::Evidence> evidence_;
  const ProgressCallback& progress_;
  // The checks of the units that did not come up.
  Verdict failures_;
};

}  // namespace

Verdict BringUpServices(const NodePlan& plan, const NodePlan& live,
                        const std::vector<stored::Evidence>& earlier,
                        const ProgressCallback& progress) {
  return ServiceStartup(plan, live, earlier, progress).Run();
}

}  // namespace gpuform::agent
