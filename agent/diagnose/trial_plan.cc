// Decides what a subject's trial imports and loads, and has it run.
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/native_backends.h"
#include "agent/inspect/trial.h"
#include "common/folder.h"
#include "common/gpu_packages.h"

namespace gpuform::agent {
namespace {

using PlannedStep = facts::Trial::Step;

// How many packages of each kind are tried besides the GPU packages themselves.
constexpr size_t kMaxOtherPackages = 12;

// The module by which a distribution is used: the one of its own name, or else its largest. Empty
// if it has only libraries or a namespace.
std::string MainModuleOf(const Distribution& package, const PythonEnvironment& python) {
  std::map<std::string, size_t> sizes;
  Strings modules;
  for (const Distribution::File& file : package.files) {
    const size_t slash = file.path.find('/');
    const std::string top = file.path.substr(0, file.path.find_first_of("/."));
    ++sizes[top];
    const bool is_module = slash == std::string::npos
                               ? file.path.ends_with(".py") || StrContains(file.path, ".cpython-")
                               : file.path.substr(slash) == "/__init__.py";
    const bool is_stray =
        Contains(Split("test tests docs examples benchmarks setup nvidia", " "), top);
    if (is_module && !is_stray && IsWord(top, "_") && !top.starts_with("__"))
      modules.push_back(top);
  }
  std::string own = Join(Split(package.name, "-"), "_");
  if (Contains(modules, own) ||
      (modules.empty() && Exists(python.PackageFolder(own) + "/__init__.py")))
    return own;
  const auto largest = std::ranges::max_element(modules, {}, [&](auto& one) { return sizes[one]; });
  return largest == modules.end() ? "" : *largest;
}

// The modules that match a pattern of a GpuPackage.
Strings ModulesMatching(const std::string& pattern, const PythonEnvironment& python) {
  const size_t last = pattern.rfind('.');
  if (last == std::string::npos) return {pattern};
  Strings parts = Split(pattern, ".");
  parts[0] = python.PackageFolder(parts[0]);
  Strings modules;
  for (const char* ending : {".py", ".*so", "/__init__.py"}) {
    for (std::string file : parts[0].empty() ? Strings() : Glob(Join(parts, "/") + ending)) {
      if (file.ends_with("/__init__.py")) file = Parent(file);
      AddOnce(modules, pattern.substr(0, last + 1) + Split(BaseName(file), ".").at(0));
    }
  }
  return modules;
}

class TrialPlanner {
 public:
  explicit TrialPlanner(SubjectContext& context) : context_(context), python_(context.python) {}

  facts::Trial Plan() && {
    if (python_.location.prefix.empty()) {
      PlanNativeSteps();
      return std::move(trial_);
    }
    const auto& arguments = context_.subject.arguments();
    const bool has_entry = arguments.size() > 1 && BaseName(arguments[0]).starts_with("python");
    if (has_entry) Add(PlannedStep::ENTRY, "", true);
    ReadBuilds(context_);
    // The others load the right libraries if torch has come first.
    if (const Distribution* torch = python_.Find("torch")) AddPackage(*torch, true);
    for (const Distribution& package : python_.distributions) {
      if (IsGpuPackage(package) && context_.IsWanted(package)) AddPackage(package, true);
    }
    AddPackagesInDoubt(!has_entry);
    AddOtherPackages(!has_entry);
    return std::move(trial_);
  }

 private:
  PlannedStep& Add(PlannedStep::Kind kind, const std::string& name, bool is_needed) {
    PlannedStep& step = *trial_.add_steps();
    step.set_kind(kind);
    step.set_name(name);
    step.set_is_needed(is_needed);
    return step;
  }

  void PlanNativeSteps() {
    const std::string& program = context_.subject.program();
    const auto binary = context_.model.Read(program);
    if (binary.ok() && !(*binary)->elf.interpreter().empty())
      Add(PlannedStep::PROGRAM, program, true);
    for (const std::string& backend : FindNativeBackends(program))
      Add(PlannedStep::LIBRARY, backend, true);
  }

  // The module that the subject runs may start the server if it is simply imported.
  bool IsEntry(const std::string& module) const {
    const auto& arguments = context_.subject.arguments();
    const auto flag = std::ranges::find_if(
        arguments, [](auto& word) { return GlobMatches("-*m", word) && !word.starts_with("--"); });
    const bool is_run =
        (arguments.end() - flag > 1 && flag[1] == module) ||
        Any(arguments, [&](auto& word) { return BaseName(word) == module + ".py"; });
    return is_run && python_.PackageFolder(module).empty();
  }

  bool IsGpuPackage(const Distribution& package) const {
    const InstalledBuild& build = context_.builds[&package];
    const bool has_cuda = !build.majors.empty() || build.links_torch || build.has_gpu_code;
    return FindGpuPackage(package.name) != nullptr || (has_cuda && !package.IsLibraryOnlyWheel());
  }

  void AddPackage(const Distribution& package, bool is_needed) {
    if (package.is_conda || python_.Find(package.name) != &package ||
        !planned_.insert(&package).second)
      return;
    const GpuPackage* known = FindGpuPackage(package.name);
    const bool is_on_torch =
        package.name != "torch" && python_.Find("torch") != nullptr &&
        (context_.builds[&package].links_torch || package.AlwaysRequires("torch"));
    const auto add = [&](PlannedStep::Kind kind, const std::string& module) {
      PlannedStep& step = Add(kind, module, is_needed);
      step.set_package(package.name);
      step.set_comes_after_torch(is_on_torch);
      step.set_has_gpu_code(IsGpuPackage(package));
    };
    for (const std::string& pattern :
         known != nullptr ? known->modules : Strings{MainModuleOf(package, python_)}) {
      for (const std::string& module : ModulesMatching(pattern, python_)) {
        if (!module.empty() && !IsEntry(module)) add(PlannedStep::MODULE, module);
      }
    }
    if (known != nullptr && known->is_framework) add(PlannedStep::BACK_END, known->modules[0]);
  }

  // Only an import can tell whether a package minds that its requirement is not met.
  void AddPackagesInDoubt(bool are_needed) {
    const size_t limit = planned_.size() + kMaxOtherPackages;
    for (const UnmetRequirement& unmet : context_.unmet) {
      const bool is_locked = Contains(context_.locked, unmet.requirer->Label());
      if (planned_.size() < limit && !is_locked) AddPackage(*unmet.requirer, are_needed);
    }
  }

  // Adds the GPU packages that are only dependencies, and the packages that are built on one.
  void AddOtherPackages(bool are_users_needed) {
    const size_t limit = planned_.size() + kMaxOtherPackages;
    for (const Distribution& package : python_.distributions) {
      const bool uses_gpu_package = Any(package.requirements, [&](const Requirement& one) {
        const Distribution* other = python_.Find(one.name);
        return one.extra.empty() && other != nullptr && IsGpuPackage(*other);
      });
      if (uses_gpu_package && planned_.size() < limit && context_.IsWanted(package))
        AddPackage(package, are_users_needed);
    }
    for (const Distribution& package : python_.distributions) {
      if (FindGpuPackage(package.name) != nullptr || context_.builds[&package].links_torch)
        AddPackage(package, false);
    }
  }

  SubjectContext& context_;
  const PythonEnvironment& python_;
  facts::Trial trial_;
  std::set<const Distribution*> planned_;
};

}  // namespace

StatusOr<facts::Answer> PlanAndRunTrial(const facts::Job& job) {
  ASSIGN_OR_RETURN(const PythonLocation location, LocateSubjectPython(job.subject()));
  SubjectContext context(job, PythonEnvironment::Read(location));
  facts::Answer answer;
  facts::Trial& trial = *answer.mutable_trial() =
      job.has_gpu() ? job.trial() : TrialPlanner(context).Plan();
  if (trial.steps().empty())
    return Refused("it has nothing that could be loaded without starting it");
  if (!location.prefix.empty() && location.interpreter.empty())
    return Refused("it has no interpreter");
  RETURN_IF_ERROR(RunTrial(job, location.interpreter, trial));
  // These are read before the trial can watch.
  for (const std::string& path : Strings{location.interpreter, location.prefix + "/pyvenv.cfg",
                                         "/etc/ld.so.cache", "/etc/ld.so.preload"})
    trial.add_inputs(path);
  for (const std::string& site : location.sites) {
    trial.add_inputs(site);
    for (const std::string& file : Glob(site + "/*.pth")) trial.add_inputs(file);
  }
  return answer;
}

}  // namespace gpuform::agent
