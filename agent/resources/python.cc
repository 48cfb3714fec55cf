#include "agent/resources/python.h"

#include "agent/host/entry.h"
#include "agent/host/file_system.h"
#include "agent/host/identity.h"
#include "agent/host/mounts.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/settings.h"
#include "agent/resources/resource.h"
#include "agent/resources/services.h"
#include "agent/resources/trees.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Each module's name is an argument, so it stays text.
constexpr char kImporter[] = R"(
import importlib, sys
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except BaseException as error:
        sys.exit(f"import {name}: {type(error).__name__}: {str(error)[-1500:]}")
print("a fresh Python " + sys.version.split()[0] + " imported " + (", ".join(sys.argv[1:]) or "nothing"))
)";

std::string KeyOf(const v1::Python& spec) { return "python " + spec.name(); }

std::string EnvironmentSummary(const NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  const auto old = std::find_if(plan.snapshot().live_stack.python().begin(),
                                plan.snapshot().live_stack.python().end(),
                                [&](auto& one) { return one.name() == spec.name(); });
  Strings changes;
  for (const v1::Wheel& wheel : spec.wheels()) {
    std::string was;
    for (const v1::Wheel& other : old == plan.snapshot().live_stack.python().end()
                                      ? v1::Python::default_instance().wheels()
                                      : old->wheels()) {
      if (other.name() == wheel.name()) was = other.version();
    }
    if (was == wheel.version()) continue;
    // What is built for CUDA matters most.
    const bool leads = !wheel.cuda().empty() && !wheel.name().starts_with("nvidia-");
    changes.insert(
        leads ? changes.begin() : changes.end(),
        Format("{} {}{}", wheel.name(), was.empty() ? "" : was + " to ", wheel.version()));
  }
  std::string verb = plan.intent().IsRollback() ? "return to" : "switch to";
  if (environment.to_build) verb = environment.repairs.empty() ? "build" : "rebuild";
  return Format("{} the environment '{}' at {}: Python {}, {}{}{}", verb, spec.name(), spec.path(),
                spec.version(), Count(spec.wheels_size(), "wheel"),
                changes.empty() ? "" : Format(" ({})", JoinSome(changes, 5)),
                environment.repairs.empty() ? "" : "; " + environment.repairs);
}

Status CheckPlace(const NodePlan& plan, const v1::Python& spec) {
  const std::string& path = spec.path();
  if (IsWithin(path, plan.layout().store) || IsWithin(path, plan.layout().state) ||
      IsWithin(plan.layout().store, path)) {
    return Refused("{} cannot be an environment: gpuform keeps its own files there", path)
        .Id(FindingId::kPythonPath)
        .Fix("Give it another `path`.");
  }
  if (!RealPath(path) || IsWithin(ReadLink(path).value_or(""), plan.layout().Trees()))
    return OkStatus();
  const bool is_environment = Exists(path + "/pyvenv.cfg") || IsFolder(path + "/conda-meta");
  if (!is_environment && !ListFolder(path).value_or(Strings{""}).empty()) {
    return Refused("{} is there, and is no Python environment", path)
        .Id(FindingId::kPythonPath)
        .Fix("Give the environment another `path`; or move that away, once nothing uses it.");
  }
  if (const Strings mounts = MountsWithin(RealPath(path).value_or(path));
      !mounts.empty() && !ReadLink(path)) {
    return Refused("{} cannot be set aside, since {} is a mount point", path, mounts[0])
        .Id(FindingId::kPythonPath)
        .Fix("Give the environment another `path`; or unmount it, once nothing uses it.");
  }
  return OkStatus();
}

Status PlanEnvironmentBuild(NodePlan& plan, EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  // Packages may be about to bring it.
  if (plan.state.packages.installs.empty()) RETURN_IF_ERROR(FindInterpreter(plan, spec).status());
  for (const std::string& checkout : spec.editable()) {
    if (IsFolder(checkout)) continue;
    return Refused("the editable checkout {} is not on this node", checkout)
        .Id(FindingId::kPythonPath)
        .Fix("Put it there, or take it out of `editable`.");
  }
  environment.to_build = true;
  environment.tree.set_folder(ReserveTreeFolder(plan, "python-" + spec.name()));
  plan.trees.new_folders.push_back(WorkshopOf(environment.tree.folder()));
  std::vector<v1::Wheel> wheels(spec.wheels().begin(), spec.wheels().end());
  wheels.push_back(spec.installer());
  for (const v1::Wheel& wheel : wheels) {
    // A tenth more, for bytecode and partly filled blocks.
    plan.needs.disk_bytes += wheel.unpacked_size() + wheel.unpacked_size() / 10;
    NeedBlob(plan, wheel.sha256(), wheel.size());
  }
  return OkStatus();
}

// Picks an intact tree of the environment's recipe, the live one first, or plans a new one.
Status PlanEnvironmentTree(NodePlan& plan, EnvironmentState& environment) {
  const std::string recipe = RecipeOf(environment.spec);
  std::vector<const stored::Tree*> candidates;
  const stored::Tree* live = LiveTree(plan, KeyOf(environment.spec));
  if (live != nullptr) candidates.push_back(live);
  for (auto tree = plan.trees.all.rbegin(); tree != plan.trees.all.rend(); ++tree) {
    if (&*tree != live) candidates.push_back(&*tree);
  }
  for (const stored::Tree* tree : candidates) {
    if (tree->recipe() != recipe) continue;
    ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(*tree, plan.intent().hash_all));
    const std::string drift = DescribeDrift(environment.scan);
    if (drift.empty()) {
      environment.tree = *tree;
      environment.repairs.clear();
      return OkStatus();
    }
    if (tree == live) environment.repairs = drift;
  }
  environment.tree.set_recipe(recipe);
  return PlanEnvironmentBuild(plan, environment);
}

// Asks for the link from the environment's path to its tree.
void AddEnvironmentLink(NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  (*plan.next_node.mutable_trees())[KeyOf(spec)] = environment.tree.folder();
  plan.desired_paths.push_back({.resource = kPythonResource,
                                .what = Format("the environment '{}'", spec.name()),
                                .summary = EnvironmentSummary(plan, environment),
                                .check = CheckId::kPythonLink,
                                .subject = spec.path(),
                                .entries = {{spec.path(), LinkEntry(environment.tree.folder())}}});
}

// Only of gpuform's own environments: a hand-built one is kept, and comes back.
Status ListLossesOfRollback(NodePlan& plan) {
  for (const v1::Python& live : plan.snapshot().live_stack.python()) {
    const stored::Tree* tree = LiveTree(plan, KeyOf(live));
    if (tree == nullptr || !plan.snapshot().IsOurs(live.path())) continue;
    const auto next = std::ranges::find_if(
        plan.state.environments, [&](auto& one) { return one.spec.path() == live.path(); });
    const bool replaced = next != plan.state.environments.end();
    if (replaced && next->tree.folder() == tree->folder()) continue;
    // This is much quicker than an inventory, and nothing must hold up a rollback without cause.
    const auto scan = ScanEnvironment(*tree, false);
    if (!scan.ok() || DescribeDrift(*scan).empty()) continue;
    RETURN_IF_ERROR(ListLosses(plan, replaced ? next->spec : live));
  }
  return OkStatus();
}

// As the first service that uses it would import them.
probe::Sandbox SandboxFor(const NodePlan& plan, const v1::Python& spec) {
  probe::Sandbox sandbox;
  sandbox.add_paths(spec.path());
  for (const std::string& checkout : spec.editable()) sandbox.add_paths(checkout);
  const auto user =
      std::find_if(plan.state.services.begin(), plan.state.services.end(),
                   [&](auto& one) { return one.spec.python() == spec.name() && one.stays; });
  if (user == plan.state.services.end()) return sandbox;
  // Not as it was planned: its drop-in may have changed since.
  const facts::Subject subject = UnitNow(plan, user->spec).value_or(user->subject);
  sandbox.set_uid(subject.user().uid());
  sandbox.set_gid(subject.user().gid());
  *sandbox.mutable_groups() = subject.user().groups();
  for (const char* name : {"CUDA_HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"}) {
    const std::string value = ValueOf(subject.environment(), name);
    if (!value.empty()) sandbox.add_environment(Format("{}={}", name, value));
    for (const std::string& path : Split(value, ": ")) sandbox.add_paths(path);
  }
  return sandbox;
}

Status ObserveEnvironments(NodePlan& plan) {
  for (const v1::Python& spec : plan.stack().python()) {
    EnvironmentState& environment =
        plan.state.environments.emplace_back(EnvironmentState{.spec = spec});
    if (spec.as_found()) {
      CompareWithPins(environment);
      continue;
    }
    const stored::Tree* live = LiveTree(plan, KeyOf(spec));
    if (live == nullptr)
      return Corrupt("the node has no record of the environment '{}'", spec.name())
          .Id(FindingId::kStateCorrupt);
    environment.tree = *live;
    ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(*live, plan.intent().hash_all));
    AddEnvironmentLink(plan, environment);
  }
  return OkStatus();
}

Status PlanEnvironments(NodePlan& plan) {
  const bool is_rollback = plan.intent().IsRollback();
  for (const v1::Python& spec : plan.stack().python()) {
    EnvironmentState& environment =
        plan.state.environments.emplace_back(EnvironmentState{.spec = spec});
    if (spec.as_found()) {
      CompareWithPins(environment);
      if (!is_rollback) RETURN_IF_ERROR(RequireAsFound(plan, environment));
      continue;
    }
    RETURN_IF_ERROR(CheckPlace(plan, spec));
    RETURN_IF_ERROR(PlanEnvironmentTree(plan, environment));
    if (!is_rollback && ReadLink(spec.path()) != environment.tree.folder())
      RETURN_IF_ERROR(ListLosses(plan, spec));
    AddEnvironmentLink(plan, environment);
  }
  return is_rollback ? ListLossesOfRollback(plan) : OkStatus();
}

Status BuildEnvironments(NodePlan& plan, const Progress& progress) {
  for (EnvironmentState& environment : plan.state.environments) {
    if (!environment.to_build) continue;
    RETURN_IF_ERROR(BuildEnvironment(plan, environment, progress));
    plan.trees.built.push_back(environment.tree);
  }
  return OkStatus();
}

void CheckEnvironments(const NodePlan& plan, VerifyPhase phase, Checklist& list) {
  for (const EnvironmentState& environment : plan.state.environments) {
    const v1::Python& spec = environment.spec;
    if (phase == VerifyPhase::kLive && spec.as_found()) {
      const Strings& differences = environment.differences;
      list.Add(CheckId::kPythonPackages, spec.path(),
               differences.empty() ? v1::Check::PASS : v1::Check::FAIL,
               differences.empty()
                   ? Format("its {} are the pinned ones", Count(spec.wheels_size(), "package"))
                   : JoinSome(differences, 8));
    } else if (phase == VerifyPhase::kLive) {
      const std::string drift = DescribeDrift(environment.scan);
      list.Add(
          CheckId::kPythonFiles, spec.path(), drift.empty() ? v1::Check::PASS : v1::Check::FAIL,
          drift.empty() ? Format("{} of {} {}", Count(environment.scan.files, "file"),
                                 Count(spec.wheels_size(), "wheel"),
                                 plan.intent().hash_all ? "match their hashes"
                                                        : "are unchanged since they were hashed")
                        : drift);
    }
    if (spec.as_found() && spec.imports().empty()) continue;
    Probe probe = {CheckId::kPythonImport,
                   spec.path(),
                   {},
                   environment.scan.fingerprint,
                   plan.snapshot().gpus.gpus().empty()};
    // What it imports also loads whatever the loader gives, and the checkouts' files.
    probe.fingerprint += std::to_string(StampOf(plan.layout().LoaderCache())) +
                         std::to_string(StampOf(spec.path() + "/bin/python")) +
                         plan.snapshot().gpus.driver();
    for (const ToolkitState& toolkit : plan.state.toolkits)
      probe.fingerprint += toolkit.Fingerprint();
    for (const std::string& checkout : spec.editable())
      probe.fingerprint += FingerprintOf(checkout);
    *probe.request.mutable_sandbox() = SandboxFor(plan, spec);
    for (const std::string& word : Strings{spec.path() + "/bin/python", "-B", "-c", kImporter})
      probe.request.mutable_program()->add_arguments(word);
    for (const std::string& module : spec.imports())
      probe.request.mutable_program()->add_arguments(module);
    list.probes.push_back(probe);
  }
}

}  // namespace

std::string RecipeOf(v1::Python spec) {
  // These do not decide its files.
  spec.clear_path();
  spec.clear_imports();
  spec.clear_installer();
  spec.clear_cuda();
  return Sha256Of(spec.SerializeAsString());
}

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
  // As it starts it runs its standard library, and the .pth files there.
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

Resource EnvironmentsResource() {
  return {.observe = ObserveEnvironments,
          .plan = PlanEnvironments,
          // An environment takes minutes to build, which a broken toolkit would waste.
          .build_late = BuildEnvironments,
          .check = CheckEnvironments,
          .phases = {VerifyPhase::kRehearsed, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
