// Faults of a toolkit by itself, whoever uses it.
#include "agent/diagnose/compile_probes.h"
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

std::string HowToReachToolkit(const facts::Toolkit& toolkit) {
  // conda's lib also has its own OpenSSL and libstdc++, and a wheel belongs to its environment.
  if (toolkit.layout() == "conda" || toolkit.layout() == "wheel")
    return "If a service needs them, add that folder to LD_LIBRARY_PATH for that service alone.";
  return "If programs need them, list them under a playbook's `libraries`. By hand: add that "
         "folder to LD_LIBRARY_PATH for those programs alone.";
}

// The parts that a toolkit lacks, and what would install them.
struct MissingParts {
  void Add(const facts::Toolkit::Part& part, const facts::Toolkit& toolkit,
           const facts::Machine& machine) {
    names.push_back(part.name());
    const Component* component = FindComponent(part.value());
    labels.push_back(part.name() +
                     (component == nullptr ? "" : Format(" (of {})", component->name)));
    if (component == nullptr) return;
    AddOnce(components, component->name);
    // NVIDIA packages the driver's link stub apart from the rest of its component.
    AddOnce(packages, part.name().starts_with("stubs/")
                          ? PackageFor("cuda-driver-dev-", "cuda-driver-devel-", machine) +
                                Join(Split(toolkit.version(), "."), "-")
                          : DevelopmentPackage(*component, toolkit.version(), machine));
  }

  // Each part's name begins with its path, where it has one.
  Strings names;
  // The same with their components, for people.
  Strings labels;
  Strings components;
  Strings packages;
};

// Explains what is wrong with a toolkit's compiler. The facts suggest causes, and the result of the
// real compile, where there is one, decides how much they matter.
class CompilerReview {
 public:
  CompilerReview(const ProbedToolkit& probed, const facts::Machine& machine, Severity max_severity,
                 FindingSet& findings)
      : probed_(probed),
        toolkit_(probed.toolkit),
        name_(probed.name),
        machine_(machine),
        max_severity_(max_severity),
        findings_(findings) {
    if (probed.kernel)
      compile_fault_ = FindCompileFault(probed.kernel->reason(), probed.kernel->evidence());
  }

  void Run() {
    CheckReleases();
    CheckParts();
    // A compile that passed has proved the host's compiler and C library.
    if (Passed(probed_.kernel)) return;
    CheckHostCompiler();
    CheckGlibc();
    if (HasFailed(probed_.kernel) && !is_failure_explained_) ReportOtherFailure();
  }

 private:
  v1::Finding& Add(Severity severity, FindingId id, const std::string& summary,
                   std::string_view cause, std::string_view fix) {
    is_failure_explained_ = true;
    v1::Finding& finding =
        findings_.Add(std::max(severity, max_severity_), id, name_, summary, cause, fix);
    AddInvolved(finding, probed_.Paths());
    if (HasFailed(probed_.kernel) && !std::exchange(is_nvcc_quoted_, true))
      AddDetail(finding, "nvcc", EvidenceOf(probed_.kernel));
    return finding;
  }

  bool FailedWith(CompileFault::Kind kind) const {
    return compile_fault_ != nullptr && compile_fault_->kind == kind;
  }

  void CheckReleases() {
    Strings parts;
    bool differ = false;
    for (const facts::Toolkit::Part& part : toolkit_.releases()) {
      parts.push_back(part.name() + " " + part.value());
      differ |=
          Version::Of(part.value()).Text(2) != Version::Of(toolkit_.releases(0).value()).Text(2);
    }
    if (!differ) return;
    Add(kError, FindingId::kToolkitMismatch,
        Format("the compiler in {} is made of different releases", name_),
        Format("It has {}. CCCL refuses a compiler and headers that differ, and ptxas refuses "
               "newer PTX.",
               Join(parts)),
        Format("Install nvcc, NVVM, crt and the runtime from one release.{}",
               toolkit_.layout() == "wheel"
                   ? " NVIDIA's nvcc wheel does not pin the others, so pin all four."
                   : ""));
  }

  std::string HowToComplete(const MissingParts& missing) const {
    // nvcc looks for its parts beside the link that it was started by, so nothing is really
    // missing.
    if (Any(missing.names, [](auto& name) { return name.starts_with("bin/nvcc.profile"); }))
      return "Set CUDA_HOME to the toolkit that the link leads into.";
    Strings fixes;
    if (!missing.packages.empty()) {
      fixes.push_back(Format("{}, or list {} under the toolkit's `components` in a playbook.",
                             InstallCommand(missing.packages, machine_), Join(missing.components)));
    }
    if (Contains(missing.names, "lib64"))
      fixes.push_back(Format("ln -s {} {}/lib64", toolkit_.library_folder(), name_));
    if (!fixes.empty()) return Join(fixes, "\n");
    return "Install the toolkit again. If the folder is an empty leftover, remove it with rmdir.";
  }

  void CheckParts() {
    MissingParts missing;
    for (const facts::Toolkit::Part& part : toolkit_.missing())
      missing.Add(part, toolkit_, machine_);
    const bool compiles = toolkit_.missing().empty() || Passed(probed_.kernel);
    bool links = true;
    for (const facts::Toolkit::Part& part : toolkit_.missing_for_linking()) {
      // conda's own build scripts do without lib64. FindUnmetNeeds reports it for other users.
      if (part.name() == "lib64" && toolkit_.layout() == "conda") continue;
      missing.Add(part, toolkit_, machine_);
      links = false;
    }
    if (missing.names.empty()) return;

    std::string_view harm = "cannot build a kernel";
    std::string_view cause = "`nvcc --version` succeeds all the same.";
    if (compiles && links) {
      harm = "is not whole";
      cause =
          "A kernel builds only because another folder on the compiler's paths lends what it "
          "lacks.";
    } else if (compiles) {
      harm = "cannot link a framework's kernels";
      cause =
          "Frameworks link with -lcudart -lcuda from lib64. `nvcc --version` succeeds all the "
          "same.";
    }
    const bool was_explained = is_failure_explained_;
    v1::Finding& finding = Add(ErrorIf(!compiles || !links), FindingId::kToolkitIncomplete,
                               Format("{} {}", name_, harm), cause, HowToComplete(missing));
    for (const std::string& label : missing.labels) AddDetail(finding, "lacks", label);
    const auto is_lib64 = [](auto& part) { return part.name() == "lib64"; };
    if (std::ranges::all_of(toolkit_.missing(), is_lib64))
      OfferRemedy(finding, v1::Remedy::COMPLETE, name_);
    // The probe does not link with parts that are missing, so those cannot be why it failed.
    is_failure_explained_ = was_explained || !compiles;
  }

  std::string HowToGetOlderGcc() const {
    const uint32_t limit = toolkit_.gcc_limit();
    const facts::Toolkit::HostCompiler* best = nullptr;
    for (const facts::Toolkit::HostCompiler& other : toolkit_.other_compilers()) {
      if (other.major() <= limit && (best == nullptr || other.major() > best->major()))
        best = &other;
    }
    if (best != nullptr)
      return Format("Use {}, which fits: set NVCC_CCBIN, CC and CXX to it.", best->path());
    return Format("Install g++ {} and set NVCC_CCBIN, CC and CXX to it, or use a newer toolkit.",
                  limit);
  }

  void CheckHostCompiler() {
    const facts::Toolkit::HostCompiler& host = toolkit_.host_compiler();
    const std::string& setting = toolkit_.host_compiler_setting();
    if (host.path().empty()) {
      // Without a compile this is a guess: a root that is read with --root may be only part of a
      // system.
      Add(ErrorIf(probed_.kernel.has_value()), FindingId::kToolkitHost,
          Format("{} has no host compiler", name_),
          setting.empty() ? "nvcc needs g++, and none is on PATH."
                          : setting + " names one that is not there.",
          InstallCommand({PackageFor("g++", "gcc-c++", machine_)}, machine_));
      return;
    }
    const uint32_t limit = toolkit_.gcc_limit();
    const bool is_over_limit = limit != 0 && host.major() > limit;
    if (!is_over_limit && !FailedWith(CompileFault::Kind::kGccTooNew)) return;
    Add(kError, FindingId::kToolkitHost, Format("{} accepts gcc only up to {}", name_, limit),
        Format("{} is {}{}. The limit is in include/crt/host_config.h.", host.path(),
               host.major() == 0 ? "newer" : Format("gcc {}", host.major()),
               setting.empty() ? "" : ", by " + setting),
        HowToGetOlderGcc());
  }

  void CheckGlibc() {
    const Version first = FirstToolkitForGlibc(Version::Of(machine_.glibc()));
    // A compile that failed for another reason does not confirm what the versions suggest.
    const bool seems_too_old = !toolkit_.version().empty() &&
                               Version::Of(toolkit_.version()) < first &&
                               !HasFailed(probed_.kernel);
    if (!seems_too_old && !FailedWith(CompileFault::Kind::kGlibcTooNew)) return;
    Add(kError, FindingId::kToolkitHost,
        Format("{} does not work with glibc {}", name_, machine_.glibc()),
        "Its maths header declares functions that this glibc now has, with another exception "
        "specification. Another gcc does not help.",
        Format("Use CUDA {} or later.", first.size() == 0 ? "13.2" : first.Text(2)));
  }

  // For a failed compile that none of the facts explains.
  void ReportOtherFailure() {
    if (compile_fault_ != nullptr) {
      Add(kError, compile_fault_->finding, Format("{} {}", name_, compile_fault_->summary), "",
          compile_fault_->fix);
      return;
    }
    Add(kError, FindingId::kToolkitIncomplete, name_ + " cannot build a kernel", "",
        "Install it again, and look at CPATH and NVCC_PREPEND_FLAGS in this environment.");
  }

  const ProbedToolkit& probed_;
  const facts::Toolkit& toolkit_;
  const std::string& name_;
  const facts::Machine& machine_;
  const Severity max_severity_;
  FindingSet& findings_;
  // Null unless the compile failed in a known way.
  const CompileFault* compile_fault_ = nullptr;
  bool is_failure_explained_ = false;
  // Only the first finding repeats what nvcc said.
  bool is_nvcc_quoted_ = false;
};

void ReportBrokenLink(const ProbedToolkit& probed, Severity severity, FindingSet& findings) {
  const auto& chain = probed.toolkit.chain();
  const std::string& end = *chain.rbegin();
  const bool is_loop = std::count(chain.begin(), chain.end(), end) > 1;
  const bool is_alternative =
      Any(chain, [](auto& hop) { return hop.starts_with("/etc/alternatives/"); });
  v1::Finding& finding = findings.Add(
      severity, FindingId::kToolkitLink, probed.name, probed.name + " leads nowhere",
      Format("{}: {}.", Join(chain, " -> "),
             is_loop ? "the links make a loop" : Format("there is no folder {}", end)),
      is_alternative ? "Choose an installed toolkit: update-alternatives --config cuda."
                     : "Point it at an installed toolkit, or install the one that it names.");
  AddInvolved(finding, probed.Paths());
}

void CheckLibrariesAreReachable(const ProbedToolkit& probed, bool is_default,
                                FindingSet& findings) {
  const facts::Toolkit& toolkit = probed.toolkit;
  const Strings sonames(toolkit.unreachable().begin(), toolkit.unreachable().end());
  // A toolkit that is neither the default nor in a conf file is not meant to load host-wide.
  const bool is_listed = !toolkit.loader_conf().empty();
  const bool is_reported = Any(findings.all(), [&](const v1::Finding& one) {
    return one.id() == FindingId::kLoaderUnreachable && Contains(sonames, one.subject());
  });
  if (sonames.empty() || (!is_listed && !is_default) || is_reported) return;
  const std::string folder = probed.name + "/" + toolkit.library_folder();
  v1::Finding& finding = findings.Add(
      kWarning, FindingId::kLoaderUnreachable, folder,
      Format("the loader does not find {} of {}", JoinSome(sonames), probed.name),
      is_listed
          ? Format("{} names their folder, but ldconfig has not been run since.",
                   toolkit.loader_conf())
          : Format("{} is not in the loader's cache, so only a program with an RPATH finds them.",
                   folder),
      is_listed ? "Run ldconfig." : HowToReachToolkit(toolkit));
  AddInvolved(finding, sonames);
  AddInvolved(finding, probed.Paths());
  if (is_listed) OfferRemedy(finding, v1::Remedy::REGISTER, probed.name);
}

void CheckNvrtc(const ProbedToolkit& probed, const probe::Result& nvrtc, FindingSet& findings) {
  AddProbeCheck(CheckId::kNvrtcCompile, probed.name, nvrtc, findings);
  if (nvrtc.result() != v1::Check::FAIL) return;
  // NVRTC's log, or the loader, names the file.
  const bool lacks_builtins = StrContains(nvrtc.evidence(), "nvrtc-builtins");
  v1::Finding& finding = findings.Add(
      kError, lacks_builtins ? FindingId::kLoaderUnreachable : FindingId::kToolkitIncomplete,
      *probed.toolkit.nvrtc().rbegin(),
      lacks_builtins
          ? Format("the NVRTC of {} loads, but cannot find libnvrtc-builtins", probed.name)
          : Format("the NVRTC of {} does not work", probed.name),
      nvrtc.evidence(),
      "Install the whole nvrtc component, and list its libnvrtc under a playbook's `libraries`, or "
      "add its folder to the service's LD_LIBRARY_PATH.");
  AddInvolved(finding, probed.Paths());
}

}  // namespace

Strings ProbedToolkit::Paths() const {
  Strings paths = {name, toolkit.real()};
  paths.insert(paths.end(), toolkit.chain().begin(), toolkit.chain().end());
  return paths;
}

void AddProbeCheck(CheckId id, const std::string& subject, const probe::Result& probe,
                   FindingSet& findings) {
  findings.AddCheck(id, subject, probe.result(), probe.evidence(), probe.reason());
}

void FindToolkitFaults(const ProbedToolkit& probed, const facts::Machine& machine,
                       Severity max_severity, const std::set<std::string>& own_links,
                       FindingSet& findings) {
  const facts::Toolkit& toolkit = probed.toolkit;
  if (toolkit.real().empty()) return ReportBrokenLink(probed, max_severity, findings);
  const int mark = findings.Mark();
  if (toolkit.has_nvcc()) CompilerReview(probed, machine, max_severity, findings).Run();
  if (probed.kernel) {
    AddProbeCheck(CheckId::kToolkitCompile, probed.name, *probed.kernel, findings);
  } else {
    findings.AddCheck(
        CheckId::kToolkitCompile, probed.name, v1::Check::SKIPPED,
        toolkit.has_nvcc() ? "nothing is run in a static diagnosis" : "it has no nvcc");
  }
  FindBridgeFaults(probed, machine, max_severity, own_links, findings);
  findings.AddSummaryCheck(mark, CheckId::kToolkitParts, probed.name,
                           Format("CUDA {}: {}", toolkit.release(), Join(toolkit.components())));
}

void FindToolkitLoaderFaults(const ProbedToolkit& probed, bool is_default, FindingSet& findings) {
  CheckLibrariesAreReachable(probed, is_default, findings);
  if (probed.nvrtc) CheckNvrtc(probed, *probed.nvrtc, findings);
}

}  // namespace gpuform::agent
