// A toolkit against the packages that compile with it: toolkit.arch and header.missing.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

const Version& FirstWithFamilies() {
  static const Version kVersion = Version::Of("12.9");
  return kVersion;
}

std::string Recommend(const ToolkitTrial* better, const std::string& otherwise) {
  if (better == nullptr) return otherwise;
  const bool compiled = better->kernel && better->kernel->result() == v1::Check::PASS;
  return Format(
      "Set CUDA_HOME={0} and put {0}/bin first on PATH.\n{1}", better->name,
      compiled ? better->kernel->evidence() + "."
               : Format("That is CUDA {}, which knows these GPUs.", better->toolkit.release()));
}

void FindMissingHeaders(const facts::Workload& workload, const ToolkitTrial& trial,
                        const std::vector<ToolkitTrial>& others, const facts::Machine& machine,
                        FindingSet& notes) {
  Strings headers;
  Strings reasons;
  Severity severity = kWarning;
  for (const facts::Workload::Compiler& compiler : workload.compilers()) {
    for (const auto* list : {&compiler.headers(), &compiler.rarer_headers()}) {
      Strings absent(list->begin(), list->end());
      std::erase_if(absent,
                    [&](auto& header) { return Contains(trial.toolkit.own_headers(), header); });
      if (absent.empty()) continue;
      const bool usual = list == &compiler.headers();
      const bool is_lent =
          !Any(absent, [&](auto& one) { return Contains(trial.toolkit.absent_headers(), one); });
      if (usual && compiler.essential() && !is_lent) severity = kError;
      if (is_lent)
        AddOnce(reasons, "It compiles for now, since another folder on the include path has them.");
      reasons.push_back(Format("{} compiles against {} {}.", compiler.package(), Join(absent),
                               usual ? compiler.when() : "in some of its modules"));
      for (const std::string& header : absent) AddOnce(headers, header);
    }
  }
  if (headers.empty()) return;
  Strings packages;
  Strings components;
  for (const std::string& header : headers) {
    const Component& component = *ComponentWithHeader(header);
    AddOnce(packages, DevelopmentPackage(component, trial.toolkit.version(), machine));
    AddOnce(components, component.name);
  }
  std::string fix = Format("{}\nOr list {} under the toolkit's `components` in a playbook.",
                           InstallCommand(packages, machine), Join(components));
  const ToolkitTrial* donor = nullptr;
  Strings lent;
  for (const ToolkitTrial& other : others) {
    Strings lendable = headers;
    std::erase_if(lendable,
                  [&](auto& header) { return !Contains(other.toolkit.own_headers(), header); });
    if (lendable.size() <= lent.size() || other.toolkit.real() == trial.toolkit.real()) continue;
    donor = &other;
    lent = lendable;
  }
  if (donor != nullptr) {
    fix += Format(
        "\nOr borrow {} from {}: headers: [{{toolkit: {}, need: [{}], via: bridge, from: {}}}]",
        lent.size() == headers.size() ? "them" : "some", donor->name, trial.toolkit.version(),
        lent[0], donor->toolkit.version());
  }
  v1::Finding& finding =
      notes.Add(severity, "header.missing", trial.name,
                Format("{} lacks {}", trial.name, Join(headers)), Join(reasons, "\n"), fix);
  std::erase_if(lent, [](auto& header) { return ComponentWithHeader(header)->tied_to_compiler; });
  if (!lent.empty()) Offer(finding, v1::Remedy::LEND, trial.name, lent, donor->name);
}

}  // namespace

bool ArchNeed::IsMetBy(const std::string& version) const {
  const Version toolkit = Version::Of(version);
  return toolkit.size() == 0 || (!Any(gpus, [&](uint32_t gpu) {
           return !CompilesFor(toolkit, gpu);
         }) && (family_user.empty() || toolkit >= FirstWithFamilies()));
}

ArchNeed NeedOf(const facts::Workload& workload, const facts::Machine& machine) {
  ArchNeed need = {{machine.capabilities().begin(), machine.capabilities().end()}};
  for (const facts::Workload::Compiler& compiler : workload.compilers()) {
    if (compiler.asks_family_target() &&
        Any(need.gpus, [](uint32_t gpu) { return gpu / 10 == 12; }))
      need.family_user = compiler.package();
  }
  return need;
}

void ReportArch(const ArchNeed& need, const ToolkitTrial& picked, const std::string& rule,
                const ToolkitTrial* better, Severity severity, FindingSet& notes) {
  const Version version = Version::Of(picked.toolkit.version());
  Version first = need.family_user.empty() ? Version() : FirstWithFamilies();
  uint32_t unknown = 0;
  for (const uint32_t gpu : need.gpus) {
    first = std::max(first, FirstToolkitFor(gpu));
    if (!CompilesFor(version, gpu)) unknown = gpu;
  }
  const bool dropped = version >= first;
  const std::string summary =
      unknown != 0 ? Format("nvcc {} in {} cannot compile for SM {}", version.Text(2), picked.name,
                            CapabilityText(unknown))
                   : Format("{} refuses SM {} with nvcc {} in {}", need.family_user,
                            CapabilityText(need.gpus.back()), version.Text(2), picked.name);
  v1::Finding& finding = notes.Add(
      severity, "toolkit.arch", picked.name, summary,
      dropped        ? "CUDA 13 no longer supports those GPUs."
      : unknown != 0 ? Format("That takes CUDA {} or later.", first.Text(2))
                     : "It asks for the target sm_120f, which came with CUDA 12.9. This nvcc knows "
                       "only sm_120 and sm_120a.",
      Recommend(
          better,
          dropped
              ? "Install CUDA 12.9, and set CUDA_HOME to it."
              : Format(
                    "Install CUDA {} or later, and set CUDA_HOME to it. No toolkit here will do.",
                    first.Text(2))));
  if (!rule.empty()) AddDetail(finding, "picked", rule);
  if (!rule.empty() && better != nullptr) Offer(finding, v1::Remedy::USE, better->name);
}

void ReportNoCompiler(const facts::Workload& workload, const ToolkitTrial& picked,
                      const ToolkitTrial* better, Severity severity, FindingSet& notes) {
  const facts::Workload::Compiler& compiler = workload.compilers(0);
  v1::Finding& finding = notes.Add(
      severity, "toolkit.incomplete", picked.name, Format("{} finds no nvcc", compiler.package()),
      Format("It compiles {}, and {} {}.", compiler.when(), picked.name,
             picked.toolkit.real().empty() ? "does not exist" : "has no bin/nvcc"),
      Recommend(better, "Install a toolkit with the component nvcc, and set CUDA_HOME to it."));
  AddDetail(finding, "picked", workload.toolkit_rule());
  if (better != nullptr) Offer(finding, v1::Remedy::USE, better->name);
}

void FindUnmetNeeds(const facts::Workload& workload, const ToolkitTrial& trial,
                    const std::vector<ToolkitTrial>& others, const facts::Machine& machine,
                    FindingSet& notes) {
  const facts::Toolkit& toolkit = trial.toolkit;
  const int mark = notes.size();
  FindMissingHeaders(workload, trial, others, machine, notes);
  const auto user = std::find_if(workload.compilers().begin(), workload.compilers().end(),
                                 [](auto& one) { return one.essential(); });
  const Severity severity = user == workload.compilers().end() ? kWarning : kError;
  const std::string& package =
      user == workload.compilers().end() ? workload.compilers(0).package() : user->package();
  const bool kernel_builds = trial.kernel && trial.kernel->result() == v1::Check::PASS;
  if (kernel_builds && trial.headers && trial.headers->result() == v1::Check::FAIL &&
      toolkit.bridges().empty()) {
    notes.Add(severity, "header.missing", trial.name + "/include",
              Format("the headers that {} needs do not compile in {}", package, trial.name),
              trial.headers->evidence(),
              "Install their component whole: one header is never enough.");
  }
  if (trial.headers) {
    notes.Check("header.compile", trial.name, trial.headers->result(), trial.headers->evidence());
  } else {
    notes.Conclude(mark, "header.present", trial.name,
                   "looked for the headers that " + package + " needs");
  }

  if (toolkit.layout() == "conda" &&
      Any(toolkit.missing_for_linking(), [](auto& part) { return part.name() == "lib64"; })) {
    v1::Finding& finding =
        notes.Add(severity, "toolkit.incomplete", trial.name + "/lib64",
                  Format("{} cannot link with {}", package, trial.name),
                  "It links from lib64, and conda's toolkit has none.",
                  Format("ln -s {} {}/lib64", toolkit.library_folder(), trial.name));
    Offer(finding, v1::Remedy::COMPLETE, trial.name);
  }
  // What it builds has no RPATH.
  const std::string runtime = Format("libcudart.so.{}", Version::Of(toolkit.version())[0]);
  if (Contains(toolkit.unreachable(), runtime) &&
      !Any(workload.loaded(), [&](auto& file) { return BaseName(file).starts_with(runtime); })) {
    // With no torch to tell, something else may load it first.
    const bool is_sure = !workload.cuda().empty() &&
                         Version::Of(workload.cuda())[0] != Version::Of(toolkit.version())[0];
    v1::Finding& finding =
        notes.Add(is_sure ? severity : kWarning, "loader.unreachable", runtime,
                  Format("what {} builds with {} will not find {}", package, trial.name, runtime),
                  "Nothing in the environment loads that runtime, and the toolkit's folder is not "
                  "in the loader's cache.",
                  Format("Add {} to the playbook's `libraries`, or use a torch for CUDA {}.",
                         runtime, toolkit.version()));
    AddDetail(finding, "found", Format("{}/{}/{}", trial.name, toolkit.library_folder(), runtime));
    if (is_sure) Offer(finding, v1::Remedy::REGISTER, trial.name, {runtime});
  }
}

}  // namespace gpuform::agent
