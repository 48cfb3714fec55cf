// Finds a module of one distribution that a package of another hides, as python.overlap.
#include "agent/diagnose/subject_faults.h"
#include "common/folder.h"

namespace gpuform::agent {

void FindHiddenModules(SubjectContext& context) {
  const PythonEnvironment& python = context.python;
  for (const Distribution& hidden : python.distributions) {
    for (const Distribution::File& file : hidden.files) {
      if (!file.path.ends_with(".py") || StrContains(file.path, "/")) continue;
      // Python takes the folder NAME/ before NAME.py beside it.
      const std::string module = file.path.substr(0, file.path.size() - 3);
      const std::string rival = Format("{}/{}/__init__.py", hidden.site, module);
      const Distribution* winner = Exists(rival) ? python.OwnerOfFile(rival) : nullptr;
      if (winner == nullptr || winner == &hidden) continue;
      Strings failed;
      for (const Distribution& user : python.distributions) {
        if (user.AlwaysRequires(hidden.name) && context.IsInFailure(user))
          failed.push_back(user.Label());
      }
      v1::Finding& finding = context.findings.Add(
          ErrorIf(!failed.empty()), FindingId::kPythonOverlap, hidden.site + "/" + file.path,
          Format("{} hides the module {} of {}", winner->Label(), module, hidden.Label()),
          Format("Both have that name, so whatever requires {} gets the other's code.",
                 hidden.name),
          Format("Uninstall {}, or upgrade it to a release that does not have that folder.",
                 winner->name));
      AddInvolved(finding, failed);
    }
  }
}

}  // namespace gpuform::agent
