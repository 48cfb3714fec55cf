#include "controller/cli/console.h"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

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

StatusOr<bool> Console::Confirm(const std::string& question) const {
  if (yes_) return true;
  std::cerr << question << " [y/N] " << std::flush;
  std::string answer;
  const bool answered = static_cast<bool>(std::getline(std::cin, answer));
  if (!answered || isatty(STDIN_FILENO) == 0) std::cerr << "\n";
  if (!answered) {
    return Invalid("nothing was changed, since no one answered").Fix("Add --yes to go on unasked.");
  }
  return Contains(Strings{"y", "yes"}, Lower(Trim(answer)));
}

StatusOr<bool> Console::Agree(Fleet& fleet, bool discard_local, const std::string& footer) const {
  if (fleet.ToChange() == 0) return true;
  if (!json_ || !yes_) {
    const bool color = UsesColor(json_ ? STDERR_FILENO : STDOUT_FILENO);
    (json_ ? std::cerr : std::cout) << RenderText(fleet.Reports(), View::kPlan, color) << "\n"
                                    << footer << (footer.empty() ? "" : "\n") << std::flush;
  }
  if (yes_ && !discard_local) fleet.DeclineLosses();
  const Strings losing = fleet.Losing();
  const std::string warning =
      losing.empty()
          ? ""
          : Format("What is listed above under `loses` will be lost on {}. ", JoinSome(losing));
  ASSIGN_OR_RETURN(const bool agreed,
                   Confirm(Format("{}Change {}?", warning, Count(fleet.ToChange(), "host"))));
  if (!agreed) fleet.Decline(Refused("the change was declined").Id("change.declined"));
  return agreed;
}

}  // namespace gpuform::controller
