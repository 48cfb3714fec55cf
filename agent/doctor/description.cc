#include "agent/doctor/description.h"

#include "agent/doctor/jobs.h"
#include "agent/doctor/trials.h"
#include "agent/host/layout.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/settings.h"
#include "common/components.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/process.h"
#include "common/version.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

// How long an adopted service may take to answer. A large model loads for many minutes.
constexpr uint32_t kAdoptedReadySeconds = 20 * 60;

// Looks in the usual places for environments, since there may be some that no service uses.
Strings FindUsualEnvironments(const std::string& root) {
  Strings paths;
  for (const char* place : {"/*", "/opt/*", "/opt/*/*", "/opt/*/envs/*", "/srv/*", "/srv/*/*",
                            "/app/*", "/workspace/*", "/root/*", "/home/*/*"}) {
    for (const char* mark : {"/pyvenv.cfg", "/.venv/pyvenv.cfg", "/conda-meta"}) {
      for (const std::string& file : Glob(Format("{}{}{}", root, place, mark))) {
        if (!IsWithin(RealPath(file).value_or(""), Layout().store))
          AddOnce(paths, Parent(file).substr(root.size()));
      }
    }
  }
  for (const std::string& site : Glob(root + "/usr/local/lib*/python3.*/*-packages"))
    paths.push_back(site.substr(root.size()));
  return paths;
}

// Runs a read-only diagnosis, and adds each thing that it saw to the stack.
class NodeDescriber {
 public:
  explicit NodeDescriber(const v1::DescribeRequest& request)
      : options_{.root = request.root(),
                 .environment = {request.environment().begin(), request.environment().end()}},
        runner_{options_} {
    options_.request.set_read_only(true);
  }

  StatusOr<v1::Report> Run() && {
    ASSIGN_OR_RETURN(const v1::Report seen, RunDoctor(options_));
    for (const v1::Check& check : seen.checks()) {
      if (check.id() == CheckId::kHostRead)
        return Failed("cannot read {}: {}", check.subject(), check.evidence());
    }
    for (const v1::InstalledToolkit& toolkit : seen.toolkits())
      RETURN_IF_ERROR(AddToolkit(toolkit));
    for (const auto& [version, toolkit] : toolkits_) AddBridges(version, toolkit);
    if (options_.root.empty()) AddLibraries();
    for (const v1::FoundEnvironment& one : seen.environments()) {
      if (one.kind() != "system") AddEnvironment(one.path(), true);
    }
    for (const std::string& path : FindUsualEnvironments(options_.root))
      AddEnvironment(path, false);
    for (const v1::ServiceHealth& service : seen.services()) AddService(service);
    for (const v1::Finding& finding : seen.findings()) {
      if (finding.id() == FindingId::kContainerLoose)
        Warn(finding.subject(), finding.summary() + ", so it is left out", finding.fix());
    }
    for (v1::Python& python : *stack().mutable_python()) AddImports(python);
    return std::move(report_);
  }

 private:
  v1::Stack& stack() { return *report_.mutable_stack(); }
  void Warn(const std::string& subject, const std::string& summary, const std::string& fix,
            const std::string& cause = "") {
    FlagUnrebuildable(report_, subject, summary, cause, fix);
  }

  // The X.Y of the toolkit that `path` leads to, or "".
  std::string VersionAt(const std::string& path) const {
    for (const auto& [version, toolkit] : toolkits_) {
      if (path == toolkit.path() || path == toolkit.real() ||
          (options_.root.empty() && RealPath(path) == toolkit.real())) {
        return version;
      }
    }
    return "";
  }

  // Empty if a stack can name the toolkit.
  std::string WhyLeftOut(const v1::InstalledToolkit& seen) const {
    if (seen.path() == "/usr") return "it is spread over the system's folders";
    if (seen.version().empty()) return "its release cannot be read";
    if (toolkits_.contains(seen.version())) return "it is a second CUDA " + seen.version();
    return "";
  }

  Status AddToolkit(const v1::InstalledToolkit& seen) {
    const std::string& path = seen.path();
    if (const std::string why = WhyLeftOut(seen); !why.empty()) {
      Warn(path, Format("the toolkit at {} is left out, since {}", path, why),
           "If it is needed, add that release under `toolkits`.");
      return OkStatus();
    }
    facts::Subject caller;
    *caller.mutable_environment() = ParseSettings(CleanEnvironment(), "");
    facts::Job job = runner_.NewJob(facts::Job::TOOLKIT, caller);
    job.set_path(path);
    ASSIGN_OR_RETURN(const facts::Answer answer, runner_.RunJob(job, {path}));
    const facts::Toolkit& found = toolkits_[seen.version()] = answer.toolkit();
    v1::Toolkit& toolkit = *stack().add_toolkits();
    toolkit.set_version(seen.version());
    toolkit.set_release(seen.release());
    toolkit.set_source("existing");
    toolkit.set_as_found(true);
    *toolkit.mutable_components() = seen.components();
    toolkit.set_ldconfig(!found.loader_conf().empty());
    if (path != Layout().Toolkit(seen.version())) toolkit.set_path(path);
    if (seen.is_default()) stack().set_default_toolkit(seen.version());
    if (seen.release() == seen.version()) {
      Warn(path, Format("{} does not say which update of CUDA {} it is", path, seen.version()),
           "Another source would install the newest one.");
    }
    return OkStatus();
  }

  void AddBridges(const std::string& version, const facts::Toolkit& toolkit) {
    for (const facts::Toolkit::Bridge& bridge : toolkit.bridges()) {
      const std::string donor = VersionAt(bridge.donor());
      // A playbook names one header for each component, and gets the rest of it too.
      std::map<std::string, std::string> by_component;
      Strings others;
      for (const std::string& header : bridge.headers()) {
        const Component* component = ComponentWithHeader(header);
        if (donor.empty() || component == nullptr || component->tied_to_compiler ||
            Contains(bridge.dangling(), header)) {
          others.push_back(header);
        } else if (!by_component.contains(component->name) ||
                   header == component->headers.front()) {
          by_component[component->name] = header;
        }
      }
      for (const auto& [component, header] : by_component) {
        v1::Headers& headers = *stack().add_headers();
        headers.set_toolkit(version);
        headers.set_via(v1::Headers::BRIDGE);
        headers.set_from(donor);
        headers.add_need(Printable(header));
      }
      if (others.empty()) continue;
      Warn(toolkit.path(),
           Format("the links from {} into {} are left out: {}", toolkit.path(), bridge.donor(),
                  JoinSome(others)),
           "Install the toolkit's own headers in their place.",
           "They lead nowhere, or to no toolkit, or are no library's headers.");
    }
  }

  // Adds the CUDA libraries that load host-wide by some other way than their toolkit's conf file.
  void AddLibraries() {
    Strings foreign;
    for (const auto& [soname, path] :
         ReadLoaderCache(Layout().LoaderCache()).value_or(LoaderCache())) {
      const auto real = RealPath(path);
      if (!real || !IsCudaLibrary(soname) || IsDriverLibrary(soname) || soname.ends_with(".so") ||
          !IsWord(soname, "._+-")) {
        continue;
      }
      const auto home = std::ranges::find_if(
          toolkits_, [&](auto& one) { return IsWithin(*real, one.second.real()); });
      if (home == toolkits_.end()) foreign.push_back(soname);
      if (home == toolkits_.end() || home->second.loader_conf().empty())
        stack().add_libraries(soname);
    }
    if (foreign.empty()) return;
    Warn("the loader", Format("no toolkit provides {}", JoinSome(foreign)),
         "They are checked, and not installed. Add their packages under `packages`.");
  }

  void AddPackages(const std::string& path, const facts::Inventory& inventory, v1::Python& python) {
    std::map<std::string, const facts::Inventory::Package*> pins;
    Strings from_no_index;
    for (const facts::Inventory::Package& package : inventory.packages()) {
      if (package.checkout().starts_with('/')) {
        python.add_editable(Printable(package.checkout()));
        Warn(path, Format("{} is an editable install of {}", package.name(), package.checkout()),
             "That checkout must be on a host before the environment can be built there.");
      } else if (package.checkout().empty() && IsPinnable(package.name(), package.version())) {
        pins.emplace(package.name(), &package);
        if (!package.origin().empty())
          from_no_index.push_back(Format("{} ({})", package.name(), package.origin()));
      }
    }
    for (const auto& [name, package] : pins) {
      v1::Wheel& wheel = *python.add_wheels();
      wheel.set_name(name);
      wheel.set_version(package->version());
      wheel.set_cuda(package->cuda());
      // The environment's CUDA is torch's, or else that of the first package that has one.
      const bool decides_cuda =
          name == "torch" || (python.cuda().empty() && !name.starts_with("nvidia-"));
      if (decides_cuda && Version::Parse(package->cuda())) python.set_cuda(package->cuda());
    }
    if (from_no_index.empty()) return;
    Warn(path, Format("{} has packages that came from no index: {}", path, JoinSome(from_no_index)),
         "To build it anew, put their wheels in `find_links`.");
  }

  // An environment that no service uses is added only if it has a package that is built for CUDA.
  void AddEnvironment(const std::string& path, bool is_used) {
    const auto real = RealPath(options_.root + path).value_or(path);
    if (!seen_environments_.insert(real).second) return;
    const auto found = ListPythonPackages(path, false, options_.root);
    if (!found.ok()) {
      if (is_used)
        Warn(path, Format("the environment at {} is left out", path), "",
             MessageOf(found.status()));
      return;
    }
    if (!is_used && !Any(found->packages(), [](auto& one) { return !one.cuda().empty(); })) return;
    v1::Python python;
    python.set_name(NameFor(path));
    python.set_path(Printable(path));
    python.set_version(Printable(found->python()));
    python.set_as_found(true);
    AddPackages(path, *found, python);
    *stack().add_python() = python;
    Strings edits(found->edits().begin(), found->edits().end());
    edits.insert(edits.end(), found->strays().begin(), found->strays().end());
    if (!edits.empty()) {
      Warn(path, Format("{} was changed by hand", path), "A new build would not have that.",
           JoinSome(edits, 5));
    }
  }

  // Lists the packages that really import, as the first service that uses the environment.
  void AddImports(v1::Python& python) {
    const auto user = std::ranges::find(stack().services(), python.name(), &v1::Service::python);
    facts::Subject subject;
    if (user != stack().services().end()) subject = SurveyUnit(user->unit(), {}).value_or(subject);
    subject.set_python(python.path());
    subject.clear_arguments();
    DoctorOptions options = options_;
    options.managed_units = {subject.name()};
    options.tries_managed = true;
    const facts::Trial trial = TrySubject({options}, subject);
    for (const facts::Trial::Step& step : trial.steps()) {
      const bool has_imported =
          step.kind() == facts::Trial::Step::MODULE && step.outcome() == facts::Trial::Step::WORKED;
      // A package's inner modules are renamed from one release to the next.
      if (has_imported && step.is_needed() && IsWord(step.name(), "_") &&
          !Contains(python.imports(), step.name()))
        python.add_imports(step.name());
    }
  }

  // A name for the environment at `path` that a playbook accepts, and that no other has yet.
  std::string NameFor(const std::string& path) {
    std::string stem;
    for (const char c : BaseName(BaseName(path) == ".venv" ? Parent(path) : path)) {
      if (IsWord({&c, 1}, stem.empty() ? "" : "._-")) stem += c;
    }
    if (stem.empty() || stem.ends_with("-packages")) stem = "system";
    std::string name = stem;
    for (int i = 2; Any(stack().python(), [&](auto& one) { return one.name() == name; }); ++i)
      name = Format("{}-{}", stem, i);
    return name;
  }

  void AddService(const v1::ServiceHealth& seen) {
    const std::string& unit = seen.name();
    const auto subject =
        options_.root.empty() && unit.ends_with(".service") ? SurveyUnit(unit, {}) : NotFound("");
    if (!subject.ok() || subject->unit().active_state() != "active") {
      Warn(unit,
           Format("{} is left out, since it is {}", unit,
                  subject.ok() ? "not running" : "no unit of a running systemd"),
           subject.ok() ? "Add it under `services` once it runs."
                        : "Give it a unit, and add that under `services`.");
      return;
    }
    v1::Service& service = *stack().add_services();
    service.set_unit(unit);
    service.set_as_found(true);
    service.set_toolkit(VersionAt(ValueOf(subject->environment(), "CUDA_HOME")));
    for (const v1::Python& python : stack().python()) {
      if (RealPath(python.path()) == RealPath(seen.python())) service.set_python(python.name());
    }
    if (!subject->running().has_health_url()) return;
    v1::Service::Request& ready = *service.mutable_ready();
    ready.set_method("GET");
    ready.set_url(subject->running().health_url());
    ready.set_status(200);
    ready.set_timeout_seconds(kAdoptedReadySeconds);
  }

  DoctorOptions options_;
  const JobRunner runner_;
  v1::Report report_;
  // By X.Y.
  std::map<std::string, facts::Toolkit> toolkits_;
  std::set<std::string> seen_environments_;
};

}  // namespace

StatusOr<v1::Report> DescribeNode(const v1::DescribeRequest& request) {
  return NodeDescriber(request).Run();
}

std::string VersionToCompare(const v1::Python& spec, const facts::Inventory::Package& package) {
  const std::string& stated = package.version_in_metadata();
  if (!spec.as_found() || stated.empty()) return package.version();
  const bool is_pinned_so = Any(spec.wheels(), [&](const v1::Wheel& pin) {
    return pin.name() == package.name() && pin.version() == stated;
  });
  const uint32_t built_for = Version::Of(CudaInVersion(package.version()))[0];
  const uint32_t wanted = Version::Of(spec.cuda())[0];
  const bool is_for_other_cuda = built_for != 0 && wanted != 0 && built_for != wanted;
  return is_pinned_so && !is_for_other_cuda ? stated : package.version();
}

void FlagUnrebuildable(v1::Report& report, const std::string& subject, const std::string& summary,
                       const std::string& cause, const std::string& fix) {
  *report.add_findings() = MakeFinding(v1::Finding::WARNING, FindingId::kAdoptUnrebuildable,
                                       subject, summary, cause, fix);
}

}  // namespace gpuform::agent
