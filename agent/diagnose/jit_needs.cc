// Compares a toolkit with what the packages that compile at run time need of it: targets for the
// GPUs, headers, and libraries to link and load.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using JitCompiler = facts::Workload::Compiler;

// Family targets, such as sm_120f, came with this release.
Version FirstWithFamilies() { return Version::Of("12.9"); }

// The fix that points a service at `better`, or `otherwise` if there is no such toolkit.
std::string HowToSwitchToolkit(const ProbedToolkit* better, const std::string& otherwise) {
  if (better == nullptr) return otherwise;
  const std::string proof =
      Passed(better->kernel)
          ? EvidenceOf(better->kernel) + "."
          : Format("That is CUDA {}, which knows these GPUs.", better->toolkit.release());
  return Format("Set CUDA_HOME={0} and put {0}/bin first on PATH.\n{1}", better->name, proof);
}

// The headers that packages include and that a toolkit lacks.
struct MissingHeaders {
  // Takes in those of `wanted` that `toolkit` lacks. `is_usual` is false for headers that only some
  // of the package's modules include.
  void Add(const JitCompiler& compiler, Strings wanted, bool is_usual,
           const facts::Toolkit& toolkit) {
    std::erase_if(wanted, [&](auto& header) { return Contains(toolkit.own_headers(), header); });
    if (wanted.empty()) return;
    const bool is_found_elsewhere =
        !Any(wanted, [&](auto& header) { return Contains(toolkit.absent_headers(), header); });
    is_fatal |= is_usual && compiler.essential() && !is_found_elsewhere;
    if (is_found_elsewhere)
      AddOnce(causes, "It compiles for now, since another folder on the include path has them.");
    causes.push_back(Format("{} compiles against {} {}.", compiler.package(), Join(wanted),
                            is_usual ? compiler.when() : "in some of its modules"));
    for (const std::string& header : wanted) AddOnce(headers, header);
  }

  Strings headers;
  // Sentences for the finding's cause.
  Strings causes;
  bool is_fatal = false;
};

struct HeaderDonor {
  // Null if no other toolkit has any of the headers.
  const ProbedToolkit* toolkit = nullptr;
  Strings headers;
};

// The toolkit among `others` that has most of `headers`.
HeaderDonor FindHeaderDonor(const Strings& headers, const ProbedToolkit& borrower,
                            const std::vector<ProbedToolkit>& others) {
  HeaderDonor best;
  for (const ProbedToolkit& other : others) {
    if (other.toolkit.real() == borrower.toolkit.real()) continue;
    Strings lendable = headers;
    std::erase_if(lendable,
                  [&](auto& header) { return !Contains(other.toolkit.own_headers(), header); });
    if (lendable.size() > best.headers.size()) best = {&other, lendable};
  }
  return best;
}

std::string HowToInstallHeaders(const Strings& headers, const facts::Toolkit& toolkit,
                                const facts::Machine& machine) {
  Strings packages;
  Strings components;
  for (const std::string& header : headers) {
    const Component& component = *ComponentWithHeader(header);
    AddOnce(packages, DevelopmentPackage(component, toolkit.version(), machine));
    AddOnce(components, component.name);
  }
  return Format("{}\nOr list {} under the toolkit's `components` in a playbook.",
                InstallCommand(packages, machine), Join(components));
}

void FindMissingHeaders(const facts::Workload& workload, const ProbedToolkit& probed,
                        const std::vector<ProbedToolkit>& others, const facts::Machine& machine,
                        FindingSet& findings) {
  MissingHeaders missing;
  for (const JitCompiler& compiler : workload.compilers()) {
    const auto& usual = compiler.headers();
    const auto& rarer = compiler.rarer_headers();
    missing.Add(compiler, {usual.begin(), usual.end()}, /*is_usual=*/true, probed.toolkit);
    missing.Add(compiler, {rarer.begin(), rarer.end()}, /*is_usual=*/false, probed.toolkit);
  }
  const Strings& headers = missing.headers;
  if (headers.empty()) return;
  std::string fix = HowToInstallHeaders(headers, probed.toolkit, machine);
  HeaderDonor donor = FindHeaderDonor(headers, probed, others);
  if (donor.toolkit != nullptr) {
    fix += Format(
        "\nOr borrow {} from {}: headers: [{{toolkit: {}, need: [{}], via: bridge, from: {}}}]",
        donor.headers.size() == headers.size() ? "them" : "some", donor.toolkit->name,
        probed.toolkit.version(), donor.headers[0], donor.toolkit->toolkit.version());
  }
  v1::Finding& finding = findings.Add(
      ErrorIf(missing.is_fatal), FindingId::kHeaderMissing, probed.name,
      Format("{} lacks {}", probed.name, Join(headers)), Join(missing.causes, "\n"), fix);
  AddInvolved(finding, headers);
  AddInvolved(finding, probed.Paths());
  // A header that is tied to its own release's compiler cannot be lent.
  std::erase_if(donor.headers,
                [](auto& header) { return ComponentWithHeader(header)->tied_to_compiler; });
  if (!donor.headers.empty())
    OfferRemedy(finding, v1::Remedy::LEND, probed.name, donor.headers, donor.toolkit->name);
}

void CheckLib64(const std::string& package, const ProbedToolkit& probed, Severity severity,
                FindingSet& findings) {
  const facts::Toolkit& toolkit = probed.toolkit;
  const bool lacks_lib64 =
      Any(toolkit.missing_for_linking(), [](auto& part) { return part.name() == "lib64"; });
  if (toolkit.layout() != "conda" || !lacks_lib64) return;
  v1::Finding& finding =
      findings.Add(severity, FindingId::kToolkitIncomplete, probed.name + "/lib64",
                   Format("{} cannot link with {}", package, probed.name),
                   "It links from lib64, and conda's toolkit has none.",
                   Format("ln -s {} {}/lib64", toolkit.library_folder(), probed.name));
  AddInvolved(finding, probed.Paths());
  OfferRemedy(finding, v1::Remedy::COMPLETE, probed.name);
}

// What a package builds has no RPATH, so the toolkit's runtime must be loaded already, or be in the
// loader's cache.
void CheckRuntimeIsReachable(const std::string& package, const facts::Workload& workload,
                             const ProbedToolkit& probed, Severity severity, FindingSet& findings) {
  const facts::Toolkit& toolkit = probed.toolkit;
  const uint32_t major = Version::Of(toolkit.version())[0];
  const std::string runtime = Format("libcudart.so.{}", major);
  const bool is_loaded =
      Any(workload.loaded(), [&](auto& file) { return BaseName(file).starts_with(runtime); });
  if (is_loaded || !Contains(toolkit.unreachable(), runtime)) return;
  // Unless the environment is known to use another CUDA, something may load this runtime first.
  const bool is_sure = !workload.cuda().empty() && Version::Of(workload.cuda())[0] != major;
  v1::Finding& finding = findings.Add(
      is_sure ? severity : kWarning, FindingId::kLoaderUnreachable, runtime,
      Format("what {} builds with {} will not find {}", package, probed.name, runtime),
      "Nothing in the environment loads that runtime, and the toolkit's folder is not in the "
      "loader's cache.",
      Format("Add {} to the playbook's `libraries`, or use a torch for CUDA {}.", runtime,
             toolkit.version()));
  AddFileDetail(finding, "found",
                Format("{}/{}/{}", probed.name, toolkit.library_folder(), runtime));
  AddInvolved(finding, probed.Paths());
  if (is_sure) OfferRemedy(finding, v1::Remedy::REGISTER, probed.name, {runtime});
}

// Returns true if the toolkit can serve none of the packages. Another minor release of CUDA does no
// harm.
bool ReportOtherMajorThanTorch(const facts::Workload& workload, const ProbedToolkit& probed,
                               FindingSet& findings) {
  const uint32_t own = Version::Of(workload.cuda())[0];
  const uint32_t major = Version::Of(probed.toolkit.version())[0];
  if (own == 0 || major == 0 || own == major) return false;
  bool is_error = false;
  Strings packages;
  for (const JitCompiler& compiler : workload.compilers()) {
    if (!compiler.extends_torch()) continue;
    const bool fails = compiler.essential() || compiler.refuses_other_major();
    is_error |= fails;
    packages.insert(fails ? packages.begin() : packages.end(), compiler.package());
  }
  if (packages.empty()) return false;
  v1::Finding& finding = findings.Add(
      ErrorIf(is_error), FindingId::kToolkitMismatch, probed.name,
      Format("{} would compile with CUDA {}, and {} is for CUDA {}", JoinSome(packages),
             probed.toolkit.version(), workload.cuda_user(), workload.cuda()),
      "What is built on torch must use torch's CUDA major, and DeepSpeed refuses any other.",
      Format("Set CUDA_HOME to a toolkit of CUDA {}, or install a torch for CUDA {}.", own, major));
  AddDetail(finding, "picked", workload.toolkit_rule());
  AddInvolved(finding, probed.Paths());
  return is_error && std::ranges::all_of(workload.compilers(), &JitCompiler::extends_torch);
}

}  // namespace

bool ArchNeed::IsMetBy(const std::string& version) const {
  const Version toolkit = Version::Of(version);
  if (toolkit.size() == 0) return true;
  const bool knows_all =
      std::ranges::all_of(gpus, [&](auto gpu) { return CompilesFor(toolkit, gpu); });
  return knows_all && (family_user.empty() || toolkit >= FirstWithFamilies());
}

ArchNeed ArchNeedOf(const facts::Workload& workload, const facts::Machine& machine) {
  ArchNeed need = {{machine.capabilities().begin(), machine.capabilities().end()}};
  const bool has_sm_12x = Any(need.gpus, [](uint32_t gpu) { return gpu / 10 == 12; });
  for (const JitCompiler& compiler : workload.compilers()) {
    if (has_sm_12x && compiler.asks_family_target()) need.family_user = compiler.package();
  }
  return need;
}

void ReportUnfitToolkit(const ArchNeed& need, const ProbedToolkit& picked, const std::string& rule,
                        const ProbedToolkit* better, Severity severity, FindingSet& findings) {
  const Version version = Version::Of(picked.toolkit.version());
  Version first = need.family_user.empty() ? Version() : FirstWithFamilies();
  uint32_t unknown_gpu = 0;
  for (const uint32_t gpu : need.gpus) {
    first = std::max(first, FirstToolkitFor(gpu));
    if (!CompilesFor(version, gpu)) unknown_gpu = gpu;
  }
  const std::string nvcc = Format("nvcc {} in {}", version.Text(2), picked.name);
  std::string summary;
  std::string cause;
  if (unknown_gpu != 0) {
    summary = Format("{} cannot compile for SM {}", nvcc, CapabilityText(unknown_gpu));
    cause = Format("That takes CUDA {} or later.", first.Text(2));
  } else {
    summary = Format("{} refuses SM {} with {}", need.family_user, CapabilityText(need.gpus.back()),
                     nvcc);
    cause =
        "It asks for the target sm_120f, which came with CUDA 12.9. This nvcc knows only sm_120 "
        "and sm_120a.";
  }
  std::string install = Format(
      "Install CUDA {} or later, and set CUDA_HOME to it. No toolkit here will do.", first.Text(2));
  // A toolkit that is new enough and still unfit has dropped those GPUs.
  if (version >= first) {
    cause = "CUDA 13 no longer supports those GPUs.";
    install = "Install CUDA 12.9, and set CUDA_HOME to it.";
  }
  v1::Finding& finding = findings.Add(severity, FindingId::kToolkitArch, picked.name, summary,
                                      cause, HowToSwitchToolkit(better, install));
  AddInvolved(finding, picked.Paths());
  if (!rule.empty()) AddDetail(finding, "picked", rule);
  if (!rule.empty() && better != nullptr) OfferRemedy(finding, v1::Remedy::USE, better->name);
}

void ReportMissingNvcc(const facts::Workload& workload, const ProbedToolkit& picked,
                       const ProbedToolkit* better, Severity severity, FindingSet& findings) {
  const facts::Workload::Compiler& compiler = workload.compilers(0);
  v1::Finding& finding = findings.Add(
      severity, FindingId::kToolkitIncomplete, picked.name,
      Format("{} finds no nvcc", compiler.package()),
      Format("It compiles {}, and {} {}.", compiler.when(), picked.name,
             picked.toolkit.real().empty() ? "does not exist" : "has no bin/nvcc"),
      HowToSwitchToolkit(better,
                         "Install a toolkit with the component nvcc, and set CUDA_HOME to it."));
  AddInvolved(finding, picked.Paths());
  AddDetail(finding, "picked", workload.toolkit_rule());
  if (better != nullptr) OfferRemedy(finding, v1::Remedy::USE, better->name);
}

void FindUnmetNeeds(const facts::Workload& workload, const ProbedToolkit& probed,
                    const std::vector<ProbedToolkit>& others, const facts::Machine& machine,
                    FindingSet& findings) {
  // Nothing that could be added to such a toolkit would make it fit.
  if (ReportOtherMajorThanTorch(workload, probed, findings)) return;
  const int mark = findings.Mark();
  FindMissingHeaders(workload, probed, others, machine, findings);
  // The findings below name the package that cannot do without a compiler, or else the first.
  const auto essential = std::ranges::find_if(workload.compilers(), &JitCompiler::essential);
  const bool has_essential = essential != workload.compilers().end();
  const Severity severity = ErrorIf(has_essential);
  const std::string& package =
      has_essential ? essential->package() : workload.compilers(0).package();
  // If the toolkit borrows headers, header.bridge reports this failure.
  if (Passed(probed.kernel) && HasFailed(probed.headers) && probed.toolkit.bridges().empty()) {
    v1::Finding& finding = findings.Add(
        severity, FindingId::kHeaderMissing, probed.name + "/include",
        Format("the headers that {} needs do not compile in {}", package, probed.name),
        EvidenceOf(probed.headers), "Install their component whole: one header is never enough.");
    AddInvolved(finding, probed.Paths());
  }
  if (probed.headers) {
    AddProbeCheck(CheckId::kHeaderCompile, probed.name, *probed.headers, findings);
  } else {
    findings.AddSummaryCheck(mark, CheckId::kHeaderPresent, probed.name,
                             "looked for the headers that " + package + " needs");
  }
  CheckLib64(package, probed, severity, findings);
  CheckRuntimeIsReachable(package, workload, probed, severity, findings);
}

}  // namespace gpuform::agent
