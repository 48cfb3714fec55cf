#include "agent/driver/programs.h"

namespace gpuform::agent {
namespace {

StatusOr<std::string> FindSystemProgram(const Layout& layout, const std::string& name) {
  Strings folders = Split(kSystemPath, ":");
  for (std::string& folder : folders) folder.insert(0, layout.root);
  return FindProgram(name, Join(folders, ":"));
}

}  // namespace

bool HasSystemProgram(const Layout& layout, const std::string& name) {
  return FindSystemProgram(layout, name).ok();
}

StatusOr<std::string> RunSystemProgram(const Layout& layout, Strings arguments,
                                       std::chrono::minutes deadline) {
  ASSIGN_OR_RETURN(arguments[0], FindSystemProgram(layout, arguments[0]));
  Command command = {
      .arguments = arguments, .environment = CleanEnvironment(), .deadline = deadline};
  command.environment.emplace_back(kSystemdOffline);
  return RunOrFail(command);
}

}  // namespace gpuform::agent
