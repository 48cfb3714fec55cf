#include "controller/cli/console.h"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "controller/cli/agent_view.h"
#include "controller/cli/repair_view.h"

namespace gpuform::controller {

Console::Console(bool json, bool yes) : json_(json), yes_(yes), progress_(STDERR_FILENO) {}

void Console::Print(const std::string& text, const Json& json) const {
  std::cout << (json_ ? JsonText(json) : text) << std::flush;
}

int Console::Print(const std::vector<HostReport>& reports, View view) const {
  Print(RenderText(reports, view, UsesColor(STDOUT_FILENO)), RenderJson(reports));
  return ExitStatus(reports, view);
}

int Console::PrintError(const Status& error) const {
  const std::string message = Printable(MessageOf(error));
  const std::string fix = Printable(FixOf(error));
  const std::string id = IdOf(error);
  if (json_) {
    Json json = {{"error", message}, {"fix", fix}};
    if (!id.empty()) json["id"] = id;
    Print("", json);
  } else {
    for (const std::string& line : Split(id.empty() ? message : id + "  " + message, "\n")) {
      std::cerr << (UsesColor(STDERR_FILENO) ? "\x1b[31merror\x1b[0m  " : "error  ") << line
                << "\n";
    }
    if (!fix.empty()) std::cerr << "  fix  " << fix << "\n";
  }
  return absl::IsInvalidArgument(error) ? 2 : 1;
}

StatusOr<bool> Console::Confirm(const std::string& question) {
  if (yes_) return true;
  std::cerr << question << " [y/N] " << std::flush;
  std::string answer;
  const bool answered = static_cast<bool>(std::getline(std::cin, answer));
  // A terminal has echoed the end of the line. A pipe has not.
  if (!answered || isatty(STDIN_FILENO) == 0) std::cerr << "\n";
  if (!answered) {
    return Invalid("nothing was changed, since no one answered").Fix("Add --yes to go on unasked.");
  }
  return Contains(Strings{"y", "yes"}, Lower(Trim(answer)));
}

bool Console::UsesColorBeforeQuestion() const {
  return UsesColor(json_ ? STDERR_FILENO : STDOUT_FILENO);
}

void Console::ShowBeforeQuestion(const std::string& text) const {
  if (ShowsPlans()) (json_ ? std::cerr : std::cout) << text << "\n" << std::flush;
}

void Console::ShowPlans(const std::vector<HostReport>& plans, const std::string& footer) {
  ShowBeforeQuestion(RenderText(plans, View::kPlan, UsesColorBeforeQuestion()));
  if (!footer.empty()) ShowBeforeQuestion(footer);
}

void Console::ShowDiagnoses(const std::vector<HostReport>& diagnoses, bool with_changes) {
  ShowBeforeQuestion(DiagnosesText(diagnoses, with_changes, UsesColorBeforeQuestion()));
}

void Console::ShowAgentPlans(const std::vector<HostReport>& plans) {
  ShowBeforeQuestion(AgentReportsText(plans, UsesColorBeforeQuestion()));
}

}  // namespace gpuform::controller
