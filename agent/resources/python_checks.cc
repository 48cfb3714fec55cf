// Checks the files or packages of each Python environment, and that its modules can be imported.
#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/settings.h"
#include "agent/resources/python.h"
#include "agent/resources/services.h"

namespace gpuform::agent {
namespace {

// The modules' names are passed as arguments, so that none can be taken for code. Imports make
// many objects and little garbage, so frequent collections only cost time.
constexpr char kImporter[] = R"(
import gc, importlib, sys
gc.set_threshold(1_000_000)
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except BaseException as error:
        sys.exit(f"import {name}: {type(error).__name__}: {str(error)[-1500:]}")
print("a fresh Python " + sys.version.split()[0] + " imported " + (", ".join(sys.argv[1:]) or "nothing"))
)";

// A sandbox with the user and the variables of the first service that uses the environment.
probe::Sandbox ImportSandboxFor(const NodePlan& plan, const v1::Python& spec) {
  probe::Sandbox sandbox;
  sandbox.add_paths(spec.path());
  for (const std::string& checkout : spec.editable()) sandbox.add_paths(checkout);
  const auto user =
      std::find_if(plan.state.services.begin(), plan.state.services.end(),
                   [&](auto& one) { return one.spec.python() == spec.name() && one.stays; });
  if (user == plan.state.services.end()) return sandbox;
  // The unit is read again, since its drop-in may have changed since the plan was made.
  const facts::Subject subject = CurrentUnit(plan, user->spec).value_or(user->subject);
  sandbox.set_uid(subject.user().uid());
  sandbox.set_gid(subject.user().gid());
  *sandbox.mutable_groups() = subject.user().groups();
  *sandbox.mutable_private_folders() = subject.unit().private_folders();
  for (const char* name : {"CUDA_HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"}) {
    const std::string value = ValueOf(subject.environment(), name);
    if (!value.empty()) sandbox.add_environment(Format("{}={}", name, value));
    for (const std::string& path : Split(value, ": ")) sandbox.add_paths(path);
  }
  return sandbox;
}

void CheckPinnedPackages(const EnvironmentState& environment, Checklist& list) {
  const v1::Python& spec = environment.spec;
  if (environment.differences.empty()) {
    list.Add(CheckId::kPythonPackages, spec.path(), v1::Check::PASS,
             Format("its {} are the pinned ones", Count(spec.wheels_size(), "package")));
  } else {
    list.Add(CheckId::kPythonPackages, spec.path(), v1::Check::FAIL,
             JoinSome(environment.differences, 8));
  }
}

void CheckEnvironmentFiles(const NodePlan& plan, const EnvironmentState& environment,
                           Checklist& list) {
  const v1::Python& spec = environment.spec;
  if (const std::string drift = DescribeDrift(environment.scan); !drift.empty()) {
    list.Add(CheckId::kPythonFiles, spec.path(), v1::Check::FAIL, drift);
    return;
  }
  list.Add(
      CheckId::kPythonFiles, spec.path(), v1::Check::PASS,
      Format(
          "{} of {} {}", Count(environment.scan.files, "file"), Count(spec.wheels_size(), "wheel"),
          plan.intent().hash_all ? "match their hashes" : "are unchanged since they were hashed"));
}

Probe ImportProbe(const NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  Probe probe = {
      .id = CheckId::kPythonImport,
      .subject = spec.path(),
      .fingerprint = environment.scan.fingerprint,
      .may_lack_driver = plan.snapshot().gpus.gpus().empty() || plan.state.driver.IsReplaced()};
  // An import also loads the loader's libraries, the driver, and the files of the checkouts.
  probe.fingerprint += std::to_string(StampOf(plan.layout().LoaderCache())) +
                       std::to_string(StampOf(spec.path() + "/bin/python")) +
                       plan.snapshot().gpus.driver();
  for (const ToolkitState& toolkit : plan.state.toolkits)
    probe.fingerprint += toolkit.Fingerprint();
  for (const std::string& checkout : spec.editable()) probe.fingerprint += FingerprintOf(checkout);
  *probe.request.mutable_sandbox() = ImportSandboxFor(plan, spec);
  for (const std::string& word : Strings{spec.path() + "/bin/python", "-B", "-c", kImporter})
    probe.request.mutable_program()->add_arguments(word);
  for (const std::string& module : spec.imports())
    probe.request.mutable_program()->add_arguments(module);
  return probe;
}

}  // namespace

void CheckEnvironments(const NodePlan& plan, VerifyPhase phase, Checklist& list) {
  for (const EnvironmentState& environment : plan.state.environments) {
    const bool as_found = environment.spec.as_found();
    if (phase == VerifyPhase::kLive && as_found) CheckPinnedPackages(environment, list);
    if (phase == VerifyPhase::kLive && !as_found) CheckEnvironmentFiles(plan, environment, list);
    if (!as_found || !environment.spec.imports().empty())
      list.probes.push_back(ImportProbe(plan, environment));
  }
}

}  // namespace gpuform::agent
