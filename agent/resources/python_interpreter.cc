// Finds the interpreter of an environment. Root runs it during the build, so only root may be able
// to change it.
#include "agent/host/identity.h"
#include "agent/resources/python.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {

StatusOr<std::string> FindInterpreter(const NodePlan& plan, const v1::Python& spec) {
  const std::string name = "python" + spec.version();
  const std::string program =
      spec.interpreter().empty() ? FindProgram(name).value_or("") : spec.interpreter();
  if (!FileSize(program)) {
    const bool rpm = plan.snapshot().UsesRpm();
    return NotFound("the environment '{}' needs {}, which is not on this node", spec.name(),
                    program.empty() ? "Python " + spec.version() : program)
        .Id(FindingId::kPythonInterpreter)
        .Fix(
            "Add {0} and {0}-{1} to `packages`, if the node's repositories have them. Or set "
            "`version` to a Python that it has, or `interpreter` to one's path.",
            name, rpm ? "devel" : "dev");
  }
  std::string writable = WritableByOthers(program);
  // At its start it runs code from its standard library, and the .pth files there.
  const std::string prefix = Parent(Parent(RealPath(program).value_or(program)));
  Strings folders = {prefix + "/lib/" + name, prefix + "/lib64/" + name};
  if (prefix == "/usr") {
    folders.insert(folders.end(),
                   {"/usr/lib/python3", "/usr/local/lib/" + name, "/usr/local/lib64/" + name});
  }
  for (const std::string& folder : folders) {
    if (writable.empty()) writable = WritableBelow(folder);
  }
  if (!writable.empty()) {
    return Refused("{} is not run as root, since another user can write {}", program, writable)
        .Id(FindingId::kPythonInterpreter)
        .Fix("Use an interpreter that only root can change.");
  }
  return program;
}

}  // namespace gpuform::agent
