#include "agent/doctor_command.h"

#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "agent/host/machine.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/report/reports.h"

namespace gpuform::agent {
namespace {

StatusOr<DoctorOptions> OptionsOf(const DoctorCommand& command) {
  DoctorOptions options;
  options.environment = InheritedEnvironment();
  options.working_directory = RealPath(".").value_or("/");
  ASSIGN_OR_RETURN(options.request, command.flags.Request(true));
  if (command.root.empty() || RealPath(command.root) == "/") return options;
  if (!IsFolder(command.root)) return Invalid("--root {} is not a folder", command.root);
  options.root = RealPath(command.root).value_or(command.root);
  options.working_directory = DoctorOptions().working_directory;
  // A path may be given as the root sees it, or as the caller does.
  v1::DoctorRequest& request = options.request;
  for (auto* paths :
       {request.mutable_pythons(), request.mutable_toolkits(), request.mutable_elves()}) {
    for (std::string& path : *paths) {
      if (IsWithin(path, options.root)) path.erase(0, options.root.size());
    }
  }
  return options;
}

}  // namespace

int DoctorCommand::PrintError(const Status& error) const {
  const std::string message = Printable(MessageOf(error));
  const std::string fix = Printable(FixOf(error));
  if (json) {
    std::cout << JsonText({{"error", message}, {"fix", fix}});
  } else {
    std::cerr << "error  " << message << "\n" << (fix.empty() ? "" : "  fix  " + fix + "\n");
  }
  return 2;
}

int DoctorCommand::Run(const Engine& engine) const {
  const auto options = OptionsOf(*this);
  const auto report = options.ok() ? engine.Doctor(*options) : options.status();
  if (!report.ok()) return PrintError(report.status());
  const std::vector<HostReport> reports = {
      {options->root.empty() ? HostName() : Printable(root), *report}};
  std::cout << (json ? JsonText(RenderJson(reports))
                     : RenderText(reports, View::kDoctor, UsesColor(STDOUT_FILENO)));
  return ExitStatus(reports, View::kDoctor);
}

}  // namespace gpuform::agent
