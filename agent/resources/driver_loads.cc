#include "agent/resources/driver_loads.h"

#include "agent/inspect/driver_library.h"
#include "agent/inspect/settings.h"
#include "agent/resources/services.h"

namespace gpuform::agent {
namespace {

probe::Request DriverProbeAs(const facts::Subject& subject, const probe::Gpus& gpus) {
  probe::Request request = DriverProbeFor(gpus);
  const Settings& variables = subject.environment();
  probe::Sandbox& sandbox = *request.mutable_sandbox();
  sandbox.set_uid(subject.user().uid());
  sandbox.set_gid(subject.user().gid());
  *sandbox.mutable_groups() = subject.user().groups();
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    const std::string value = ValueOf(variables, name);
    if (!value.empty()) sandbox.add_environment(Format("{}={}", name, value));
    for (const std::string& path : Split(value, ":; ")) {
      if (path.starts_with('/')) sandbox.add_paths(path);
    }
  }
  probe::Driver& driver = *request.mutable_driver();
  driver.set_library_path_setting(Printable(NameAndOrigin(variables, "LD_LIBRARY_PATH")));
  driver.set_preload_setting(Printable(NameAndOrigin(variables, "LD_PRELOAD")));
  return request;
}

}  // namespace

void CheckDriverLoads(const Draft& draft, Where where, Checklist& list) {
  const v1::Stack& stack = draft.stack;
  const bool has_driver = !draft.gpus.gpus().empty() && !draft.gpus.driver().empty();
  const bool uses_it = stack.toolkits_size() + stack.python_size() + stack.services_size() > 0;
  // Below another root the loader is not the node's.
  if (!has_driver || !uses_it || !draft.layout.root.empty()) return;
  // Before the rehearsal, which not every node can make, only what the change leaves alone is sure.
  const bool is_staged = where == Where::kStaged;
  if (is_staged && draft.runs_ldconfig) return;
  list.probes.push_back({kDriverLoadCheck, kDriverLibrary, DriverProbeFor(draft.gpus)});
  if (is_staged) return;
  for (const v1::Service& service : stack.services()) {
    // service.environment reports a unit that cannot be read.
    const auto subject = UnitNow(draft, service);
    if (!subject.ok()) continue;
    list.probes.push_back({kDriverLoadCheck, service.unit(), DriverProbeAs(*subject, draft.gpus)});
  }
}

}  // namespace gpuform::agent
