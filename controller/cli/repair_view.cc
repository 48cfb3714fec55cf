#include "controller/cli/repair_view.h"

namespace gpuform::controller {

std::string DiagnosesText(const std::vector<HostReport>& diagnoses, bool with_changes, bool color) {
  std::string text = RenderText(diagnoses, View::kDoctor, color);
  if (!with_changes) return text;
  std::vector<HostReport> plans = diagnoses;
  std::erase_if(plans, [](const HostReport& one) { return one.report.changes().empty(); });
  for (auto& [host, report] : plans) {
    report.clear_findings();
    report.clear_services();
    report.set_state(v1::Report::PENDING);
    // Only a report with a token is shown as a plan, and steps on the agent alone have none.
    report.mutable_plan()->set_token("-");
  }
  return plans.empty() ? text : text + "\n" + RenderText(plans, View::kPlan, color);
}

}  // namespace gpuform::controller
