#include "agent/resources/python.h"

#include <set>

#include "agent/host/entry.h"
#include "agent/host/mounts.h"
#include "agent/inspect/environment_scan.h"
#include "agent/resources/editable_install.h"
#include "agent/resources/resource.h"
#include "agent/resources/shared_files.h"
#include "agent/resources/trees.h"
#include "agent/resources/units.h"
#include "agent/resources/wheel_layout.h"
#include "common/folder.h"
#include "common/python_blobs.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Ends the recipe of a tree that has the stack's `pip`.
constexpr std::string_view kWithPip = "+pip";

// The recipe of a tree that has no pip added. Trees of the same recipe are interchangeable.
std::string RecipeOnNode(const EnvironmentState& environment, const v1::Python& spec) {
  std::string recipe = RecipeOf(spec);
  if (spec.writable().empty()) return recipe;
  for (const std::string& folder : spec.writable()) recipe += "\n" + folder;
  for (const uint32_t uid : environment.writers) recipe += Format("\n{}", uid);
  return Sha256Of(recipe);
}

// What names the trees of the stack's environment `name`. Unlike its recipe, that is the same on
// every node, whichever users, pip and Python the node has.
std::string IdentityOf(const v1::Stack& stack, const std::string& name) {
  v1::Python spec = *std::ranges::find(stack.python(), name, &v1::Python::name);
  spec.clear_standalone();
  return RecipeOf(spec) + Join(spec.writable(), "\n");
}

std::string RecipeWithPip(const std::string& recipe, const v1::Python& spec) {
  return Format("{}{}", Sha256Of(recipe + spec.pip().sha256()), kWithPip);
}

// An environment that was built by hand with pip keeps it, in each tree that follows.
bool KeepsPip(NodePlan& plan, const v1::Python& spec, const std::string& recipe) {
  if (!spec.has_pip()) return false;
  if (plan.intent().IsRollback()) {
    return Any(plan.trees.all,
               [&](auto& tree) { return tree.recipe() == RecipeWithPip(recipe, spec); });
  }
  const stored::Tree* live = LiveTree(plan, TreeKeyOf(spec));
  if (live != nullptr && live->recipe().ends_with(kWithPip)) return true;
  const bool may_add = !plan.intent().Restores() && !plan.intent().OnlyObserves();
  return may_add && !plan.snapshot().IsAsWritten(spec.path()) && Exists(spec.path() + "/bin/pip");
}

// Adds the state of an environment that gpuform builds, with what depends on this node.
EnvironmentState& AddBuiltEnvironment(NodePlan& plan, const v1::Python& spec) {
  EnvironmentState& environment =
      plan.state.environments.emplace_back(EnvironmentState{.spec = spec});
  std::set<uint32_t> writers;
  for (const ServiceState& service : plan.state.services) {
    if (!service.stays || service.spec.python() != spec.name()) continue;
    writers.insert(PlannedUid(plan, service));
  }
  writers.erase(0);
  environment.writers.assign(writers.begin(), writers.end());
  std::string recipe = RecipeOnNode(environment, spec);
  if (KeepsPip(plan, spec, recipe)) {
    *environment.spec.add_wheels() = spec.pip();
    recipe = RecipeWithPip(recipe, spec);
  }
  environment.spec.clear_pip();
  environment.tree.set_recipe(recipe);
  return environment;
}

// The wheels that are new or have another version than in the live stack, each in words.
Strings DescribeWheelChanges(const NodePlan& plan, const v1::Python& spec) {
  const auto& live = plan.snapshot().live_stack.python();
  std::map<std::string, std::string> old_versions;
  if (const auto old = std::ranges::find(live, spec.name(), &v1::Python::name); old != live.end()) {
    for (const v1::Wheel& wheel : old->wheels()) old_versions[wheel.name()] = wheel.version();
    if (old->has_pip()) old_versions["pip"] = old->pip().version();
  }
  Strings changes;
  for (const v1::Wheel& wheel : spec.wheels()) {
    const std::string& was = old_versions[wheel.name()];
    if (was == wheel.version()) continue;
    // The list is cut short, so the frameworks that are built for CUDA come first.
    const bool is_framework = !wheel.cuda().empty() && !wheel.name().starts_with("nvidia-");
    changes.insert(
        is_framework ? changes.begin() : changes.end(),
        Format("{} {}{}", wheel.name(), was.empty() ? "" : was + " to ", wheel.version()));
  }
  return changes;
}

// The plan's line for an environment.
std::string EnvironmentSummary(const NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  const Strings changes = DescribeWheelChanges(plan, spec);
  std::string verb = plan.intent().IsRollback() ? "return to" : "switch to";
  if (environment.to_build) verb = environment.repairs.empty() ? "build" : "rebuild";
  return Format(
      "{} the environment '{}' at {}: Python {}, {}{}{}", verb, spec.name(), spec.path(),
      spec.has_standalone() ? spec.standalone().version() + " (standalone)" : spec.version(),
      Count(spec.wheels_size(), "wheel"),
      changes.empty() ? "" : Format(" ({})", JoinSome(changes, 5)),
      environment.repairs.empty() ? "" : "; " + environment.repairs);
}

// Refuses a path that cannot safely be replaced by the environment's link.
Status CheckEnvironmentPath(const NodePlan& plan, const v1::Python& spec) {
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
    return Refused("{} exists, and is not a Python environment", path)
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

void PlanEnvironmentBuild(NodePlan& plan, EnvironmentState& environment, EnvironmentScans& scans) {
  const v1::Python& spec = environment.spec;
  if (!plan.intent().Restores()) CheckPlatform(plan, spec);
  if (!spec.has_standalone() && !Contains(plan.needs.interpreters, spec.name())) {
    const Status found = FindInterpreter(plan, spec).status();
    // The packages that are yet to be installed may bring the interpreter.
    const bool may_come = !plan.state.packages.installs.empty() && !plan.stack().packages().empty();
    if (!absl::IsNotFound(found) || !may_come) plan.Require(found);
  }
  for (const std::string& checkout : spec.editable()) {
    if (IsFolder(checkout)) continue;
    plan.Require(Refused("the editable checkout {} is not on this node", checkout)
                     .Id(FindingId::kPythonPath)
                     .Fix("Put it there, or take it out of `editable`."));
  }
  environment.to_build = true;
  environment.tree.set_folder(
      ReserveTreeFolder(plan, TreeNameOf(spec), IdentityOf(plan.stack(), spec.name())));
  plan.trees.new_folders.push_back(BuildFolderOf(environment.tree.folder()));
  const SharedFiles shared(plan, environment);
  const std::map<std::string, uint64_t> to_unpack = shared.BytesToUnpack(scans);
  plan.needs.disk_bytes += shared.BytecodeToRecompile();
  for (const PythonBlob& blob : BlobsOf(spec)) {
    const auto known = to_unpack.find(blob.sha256);
    const uint64_t bytes = known == to_unpack.end() ? blob.unpacked_size : known->second;
    // A tenth more, for bytecode and partly filled blocks.
    plan.needs.disk_bytes += bytes + bytes / 10;
    // Even an archive that is not read now must be there, for a repair without the controller.
    const bool is_missing = !plan.intent().Restores() && !Exists(plan.layout().Blob(blob.sha256));
    if (known == to_unpack.end() || bytes != 0 || is_missing)
      NeedBlob(plan, blob.sha256, blob.size);
  }
}

// Whether a build would now take something else from the host. A change that has failed on a
// checkout or an interpreter must not get the same tree again once that is corrected.
bool IsOutdated(const stored::Tree& tree, const v1::Python& spec) {
  const stored::Tree::Environment& built = tree.environment();
  return !built.interpreter().empty() && (built.interpreter() != IdentityOfInterpreter(spec) ||
                                          built.checkouts() != DigestOfCheckouts(spec));
}

// Picks an intact tree of the environment's recipe, the live one first, or plans a new one.
Status PlanEnvironmentTree(NodePlan& plan, EnvironmentState& environment, EnvironmentScans& scans) {
  const std::string recipe = environment.tree.recipe();
  std::vector<const stored::Tree*> candidates;
  const stored::Tree* live = LiveTree(plan, TreeKeyOf(environment.spec));
  if (live != nullptr) candidates.push_back(live);
  for (auto tree = plan.trees.all.rbegin(); tree != plan.trees.all.rend(); ++tree) {
    if (&*tree != live) candidates.push_back(&*tree);
  }
  for (const stored::Tree* tree : candidates) {
    if (tree->recipe() != recipe) continue;
    if (tree != live && !plan.intent().Restores() && IsOutdated(*tree, environment.spec)) continue;
    ASSIGN_OR_RETURN(const TreeScan scan, scans.Of(*tree, plan.intent().hash_all));
    const std::string drift = DescribeDrift(scan);
    if (drift.empty()) {
      environment.scan = scan;
      environment.tree = *tree;
      environment.repairs.clear();
      return OkStatus();
    }
    if (tree == live) environment.repairs = drift;
  }
  PlanEnvironmentBuild(plan, environment, scans);
  return OkStatus();
}

// Asks for the link from the environment's path to its tree.
void AddEnvironmentLink(NodePlan& plan, const EnvironmentState& environment) {
  const v1::Python& spec = environment.spec;
  (*plan.next_node.mutable_trees())[TreeKeyOf(spec)] = environment.tree.folder();
  plan.desired_paths.push_back({.resource = kPythonResource,
                                .what = Format("the environment '{}'", spec.name()),
                                .summary = EnvironmentSummary(plan, environment),
                                .check = CheckId::kPythonLink,
                                .subject = spec.path(),
                                .entries = {{spec.path(), LinkEntry(environment.tree.folder())}}});
}

// Whether `path` leads to a live tree in which nobody has added or edited anything. A scan tells
// that much sooner than a listing of the losses would.
bool HasOnlyBuiltFiles(const NodePlan& plan, const std::string& path, EnvironmentScans& scans) {
  const auto& live = plan.snapshot().live_stack.python();
  const auto spec = std::ranges::find(live, path, &v1::Python::path);
  const stored::Tree* tree = spec == live.end() ? nullptr : LiveTree(plan, TreeKeyOf(*spec));
  if (tree == nullptr || !plan.snapshot().IsAsWritten(path)) return false;
  // If the packages were moved and a link was left, they are all missing to a scan.
  const std::string site = BaseName(tree->folder()) + "/" + SiteFolderOf(spec->version());
  const std::string trees = RealPath(Parent(tree->folder())).value_or("");
  if (RealPath(trees + "/" + site) != trees + "/" + site) return false;
  const StatusOr<TreeScan>& scan = scans.Of(*tree);
  return scan.ok() && scan->extras.empty() && !scan->has_unlisted &&
         std::ranges::all_of(scan->damage, &Damage::is_missing);
}

// Lists what was changed by hand in the trees that a rollback leaves. An environment that was built
// by hand needs no such list, since it is kept and comes back.
Status ListLossesOfRollback(NodePlan& plan, EnvironmentScans& scans) {
  for (const v1::Python& live : plan.snapshot().live_stack.python()) {
    const stored::Tree* tree = LiveTree(plan, TreeKeyOf(live));
    if (tree == nullptr || !plan.snapshot().IsAsWritten(live.path())) continue;
    const auto next = std::ranges::find_if(
        plan.state.environments, [&](auto& one) { return one.spec.path() == live.path(); });
    const bool replaced = next != plan.state.environments.end();
    if (replaced && next->tree.folder() == tree->folder()) continue;
    // A scan is much quicker than listing the packages, and a rollback should not wait for nothing.
    // What is no drift does not hold it up: the tree stays, and gc keeps others' files.
    const StatusOr<TreeScan>& scan = scans.Of(*tree);
    if (!scan.ok() || DescribeDrift(*scan).empty()) continue;
    RETURN_IF_ERROR(ListLosses(plan, replaced ? next->spec : live));
  }
  return OkStatus();
}

Status ObserveEnvironments(NodePlan& plan) {
  for (const v1::Python& spec : plan.stack().python()) {
    if (spec.as_found()) {
      CompareWithPins(plan.state.environments.emplace_back(EnvironmentState{.spec = spec}));
      continue;
    }
    EnvironmentState& environment = AddBuiltEnvironment(plan, spec);
    const stored::Tree* live = LiveTree(plan, TreeKeyOf(spec));
    if (live == nullptr)
      return Corrupt("the node has no record of the environment '{}'", spec.name())
          .Id(FindingId::kStateCorrupt);
    environment.tree = *live;
    ASSIGN_OR_RETURN(environment.scan, ScanEnvironment(*live, plan.intent().hash_all));
    AddEnvironmentLink(plan, environment);
  }
  return OkStatus();
}

Status PlanEnvironment(NodePlan& plan, const v1::Python& spec, EnvironmentScans& scans) {
  const bool is_rollback = plan.intent().IsRollback();
  if (spec.as_found()) {
    EnvironmentState& environment =
        plan.state.environments.emplace_back(EnvironmentState{.spec = spec});
    CompareWithPins(environment);
    return is_rollback ? OkStatus() : RequireAsFound(plan, environment);
  }
  plan.Require(CheckEnvironmentPath(plan, spec));
  if (WantsStandalonePython(plan, spec)) plan.needs.interpreters.push_back(spec.name());
  EnvironmentState& environment = AddBuiltEnvironment(plan, spec);
  RETURN_IF_ERROR(PlanEnvironmentTree(plan, environment, scans));
  // Listing the losses reads the whole of the old environment, which only a whole plan is worth.
  const bool is_whole = plan.summary.refusals.empty() && !plan.needs.HasQuestions();
  if (is_whole && !is_rollback && ReadLink(spec.path()) != environment.tree.folder() &&
      !HasOnlyBuiltFiles(plan, spec.path(), scans))
    RETURN_IF_ERROR(ListLosses(plan, environment.spec));
  AddEnvironmentLink(plan, environment);
  return OkStatus();
}

Status PlanEnvironments(NodePlan& plan) {
  EnvironmentScans scans;
  for (const v1::Python& spec : plan.stack().python())
    plan.Require(PlanEnvironment(plan, spec, scans));
  return plan.intent().IsRollback() ? ListLossesOfRollback(plan, scans) : OkStatus();
}

Status BuildEnvironments(NodePlan& plan, const ProgressCallback& progress) {
  for (EnvironmentState& environment : plan.state.environments) {
    if (!environment.to_build) continue;
    RETURN_IF_ERROR(BuildEnvironment(plan, environment, progress));
    plan.trees.built.push_back(environment.tree);
  }
  return OkStatus();
}

}  // namespace

std::string RecipeOf(v1::Python spec) {
  // These do not decide its files.
  spec.clear_path();
  spec.clear_imports();
  spec.clear_installer();
  spec.clear_cuda();
  spec.clear_glibc();
  // What these two add depends on the node.
  spec.clear_pip();
  spec.clear_writable();
  return Sha256Of(spec.SerializeAsString());
}

Resource EnvironmentsResource() {
  return {.observe = ObserveEnvironments,
          .plan = PlanEnvironments,
          .plans_alone = true,
          // An environment takes minutes to build, which a broken toolkit would waste.
          .build_late = BuildEnvironments,
          .check = CheckEnvironments,
          .phases = {VerifyPhase::kRehearsed, VerifyPhase::kLive}};
}

}  // namespace gpuform::agent
