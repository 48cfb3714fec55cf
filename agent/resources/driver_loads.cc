// Proves that the driver's library loads: host-wide, and as each managed service would load it.

#include "agent/inspect/driver_library.h"
#include "agent/inspect/settings.h"
#include "agent/resources/resource.h"
#include "agent/resources/services.h"

namespace gpuform::agent {
namespace {

// The probe, with the user and the loader's variables of one unit.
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

// Adds nothing on a host that has no GPU, or no loaded driver.
void CheckDriverLoads(const NodePlan& plan, VerifyPhase phase, Checklist& list) {
  const v1::Stack& stack = plan.stack();
  const bool has_driver =
      !plan.snapshot().gpus.gpus().empty() && !plan.snapshot().gpus.driver().empty();
  const bool uses_it = stack.toolkits_size() + stack.python_size() + stack.services_size() > 0 ||
                       !plan.state.compat.folder.empty();
  // A layout below another root folder, as in tests, is not what this machine's loader sees.
  if (!has_driver || !uses_it || !plan.layout().root.empty()) return;
  // Until the switch, the libraries are those of the old driver.
  if (plan.state.driver.IsReplaced()) return;
  // Not every node can rehearse, so the host-wide load is also tried while staging. That proves
  // something only if the change leaves the loader's cache alone.
  const bool is_staged = phase == VerifyPhase::kStaged;
  if (is_staged && plan.state.loader.runs_ldconfig) return;
  list.probes.push_back(
      {CheckId::kDriverLoad, kDriverLibrary, DriverProbeFor(plan.snapshot().gpus)});
  if (is_staged) return;
  for (const v1::Service& service : stack.services()) {
    // service.environment reports a unit that cannot be read.
    const auto subject = CurrentUnit(plan, service);
    if (!subject.ok()) continue;
    list.probes.push_back(
        {CheckId::kDriverLoad, service.unit(), DriverProbeAs(*subject, plan.snapshot().gpus)});
  }
}

}  // namespace

Resource DriverLoadsResource() {
  return {.check = CheckDriverLoads,
          .phases = {VerifyPhase::kStaged, VerifyPhase::kRehearsed, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
