// A toolkit by itself.
#include "agent/diagnose/faults.h"
#include "agent/diagnose/package_names.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool Is(const std::optional<probe::Result>& result, v1::Check::Result wanted) {
  return result && result->result() == wanted;
}

std::string HowToReachToolkit(const facts::Toolkit& toolkit) {
  // conda's lib also has its own OpenSSL and libstdc++, and a wheel belongs to its environment.
  if (toolkit.layout() == "conda" || toolkit.layout() == "wheel")
    return "If a service needs them, add that folder to LD_LIBRARY_PATH for that service alone.";
  return "If programs need them, list them under a playbook's `libraries`. By hand: add that "
         "folder "
         "to LD_LIBRARY_PATH for those programs alone.";
}

class Review {
 public:
  Review(const ToolkitTrial& trial, const facts::Machine& machine, Severity severity,
         FindingSet& notes)
      : trial_(trial),
        toolkit_(trial.toolkit),
        name_(trial.name),
        machine_(machine),
        severity_(severity),
        notes_(notes) {}

  void Run(const std::set<std::string>& own_links) {
    if (toolkit_.real().empty()) return BrokenLink();
    const int mark = notes_.size();
    if (toolkit_.has_nvcc()) {
      Releases();
      Parts();
      // The compiler has the last word on what it can do.
      if (!Is(trial_.kernel, v1::Check::PASS)) HostCompiler();
      if (Is(trial_.kernel, v1::Check::FAIL) && !explained_) Unexplained();
    }
    if (trial_.kernel) {
      notes_.Check("toolkit.compile", name_, trial_.kernel->result(), trial_.kernel->evidence());
    } else {
      notes_.Check("toolkit.compile", name_, v1::Check::SKIPPED,
                   toolkit_.has_nvcc() ? "nothing is run in a static diagnosis" : "it has no nvcc");
    }
    for (const facts::Toolkit::Bridge& bridge : toolkit_.bridges()) Bridge(bridge, own_links);
    notes_.Conclude(mark, "toolkit.parts", name_,
                    Format("CUDA {}: {}", toolkit_.release(), Join(toolkit_.components())));
  }

 private:
  v1::Finding& Add(Severity severity, const char* id, const std::string& summary,
                   const std::string& cause, const std::string& fix) {
    explained_ = true;
    v1::Finding& finding =
        notes_.Add(std::max(severity, severity_), id, name_, summary, cause, fix);
    if (Is(trial_.kernel, v1::Check::FAIL) && !std::exchange(quoted_, true))
      AddDetail(finding, "nvcc", trial_.kernel->evidence());
    return finding;
  }

  void BrokenLink() {
    const std::string& end = *toolkit_.chain().rbegin();
    const bool loops = std::count(toolkit_.chain().begin(), toolkit_.chain().end(), end) > 1;
    notes_.Add(
        severity_, "toolkit.link", name_, name_ + " leads nowhere",
        Format("{}: {}.", Join(toolkit_.chain(), " -> "),
               loops ? "the links make a loop" : Format("there is no folder {}", end)),
        Any(toolkit_.chain(), [](auto& hop) { return hop.starts_with("/etc/alternatives/"); })
            ? "Choose an installed toolkit: update-alternatives --config cuda."
            : "Point it at an installed toolkit, or install the one that it names.");
  }

  void Releases() {
    Strings parts;
    bool differ = false;
    for (const facts::Toolkit::Part& part : toolkit_.releases()) {
      parts.push_back(part.name() + " " + part.value());
      differ |=
          Version::Of(part.value()).Text(2) != Version::Of(toolkit_.releases(0).value()).Text(2);
    }
    if (!differ) return;
    Add(kError, "toolkit.mismatch",
        Format("the compiler in {} is made of different releases", name_),
        Format("It has {}. CCCL refuses a compiler and headers that differ, and ptxas refuses "
               "newer PTX.",
               Join(parts)),
        Format("Install nvcc, NVVM, crt and the runtime from one release.{}",
               toolkit_.layout() == "wheel"
                   ? " NVIDIA's nvcc wheel does not pin the others, so pin all four."
                   : ""));
  }

  void Parts() {
    Strings parts;
    Strings packages;
    Strings components;
    const auto note = [&](const facts::Toolkit::Part& part) {
      const Component* component = FindComponent(part.value());
      parts.push_back(part.name() +
                      (component == nullptr ? "" : Format(" (of {})", component->name)));
      if (component == nullptr) return;
      AddOnce(components, component->name);
      AddOnce(packages, StrContains(part.name(), "stubs/")
                            ? PackageFor("cuda-driver-dev-", "cuda-driver-devel-", machine_) +
                                  Join(Split(toolkit_.version(), "."), "-")
                            : DevelopmentPackage(*component, toolkit_.version(), machine_));
    };
    std::for_each(toolkit_.missing().begin(), toolkit_.missing().end(), note);
    const size_t of_compiler = parts.size();
    const bool compiles = parts.empty() || Is(trial_.kernel, v1::Check::PASS);
    for (const facts::Toolkit::Part& part : toolkit_.missing_for_linking()) {
      // conda's own build scripts do without it.
      if (part.name() != "lib64" || toolkit_.layout() != "conda") note(part);
    }
    if (parts.empty()) return;
    Strings fixes;
    if (!packages.empty()) {
      fixes.push_back(Format("{}, or list {} under the toolkit's `components` in a playbook.",
                             InstallCommand(packages, machine_), Join(components)));
    }
    if (Contains(parts, "lib64"))
      fixes.push_back(Format("ln -s {} {}/lib64", toolkit_.library_folder(), name_));
    if (StrContains(Join(parts), "nvcc.profile"))
      fixes = {"Set CUDA_HOME to the toolkit that the link leads into."};
    const bool was_explained = explained_;
    const bool is_lent = compiles && parts.size() == of_compiler;
    const std::string harm =
        compiles ? "cannot link a framework's kernels" : "cannot build a kernel";
    const char* cause = is_lent ? "A kernel builds only because another folder on the compiler's "
                                  "paths lends what it lacks."
                        : compiles ? "Frameworks link with -lcudart -lcuda from lib64. `nvcc "
                                     "--version` succeeds all the same."
                                   : "`nvcc --version` succeeds all the same.";
    v1::Finding& finding = Add(
        is_lent ? kWarning : kError, "toolkit.incomplete",
        Format("{} {}", name_, is_lent ? "is not whole" : harm), cause,
        fixes.empty()
            ? "Install the toolkit again. If the folder is an empty leftover, remove it with rmdir."
            : Join(fixes, "\n"));
    for (const std::string& part : parts) AddDetail(finding, "lacks", part);
    const auto is_link = [](auto& part) { return part.name() == "lib64"; };
    if (std::ranges::all_of(toolkit_.missing(), is_link))
      Offer(finding, v1::Remedy::COMPLETE, name_);
    explained_ = was_explained || !compiles;
  }

  void HostCompiler() {
    const std::string said = trial_.kernel ? trial_.kernel->evidence() : "";
    const facts::Toolkit::HostCompiler& host = toolkit_.host_compiler();
    const uint32_t limit = toolkit_.gcc_limit();
    if (host.path().empty()) {
      // Another root may be only part of a system.
      Add(trial_.kernel ? kError : kWarning, "toolkit.host",
          Format("{} has no host compiler", name_),
          toolkit_.host_compiler_setting().empty()
              ? "nvcc needs g++, and none is on PATH."
              : toolkit_.host_compiler_setting() + " names one that is not there.",
          InstallCommand({PackageFor("g++", "gcc-c++", machine_)}, machine_));
    } else if ((limit != 0 && host.major() > limit) ||
               StrContains(said, "unsupported GNU version")) {
      const facts::Toolkit::HostCompiler* best = nullptr;
      for (const auto& other : toolkit_.other_compilers()) {
        if (other.major() <= limit && (best == nullptr || other.major() > best->major()))
          best = &other;
      }
      Add(kError, "toolkit.host", Format("{} accepts gcc only up to {}", name_, limit),
          Format("{} is {}{}. The limit is in include/crt/host_config.h.", host.path(),
                 host.major() == 0 ? "newer" : Format("gcc {}", host.major()),
                 toolkit_.host_compiler_setting().empty()
                     ? ""
                     : ", by " + toolkit_.host_compiler_setting()),
          best != nullptr
              ? Format("Use {0}, which fits: set NVCC_CCBIN, CC and CXX to it.", best->path())
              : Format(
                    "Install g++ {} and set NVCC_CCBIN, CC and CXX to it, or use a newer toolkit.",
                    limit));
    }
    const Version first = FirstToolkitForGlibc(Version::Of(machine_.glibc()));
    const bool too_old = !toolkit_.version().empty() && Version::Of(toolkit_.version()) < first;
    if (StrContains(said, "exception specification is incompatible") ||
        (too_old && !Is(trial_.kernel, v1::Check::FAIL))) {
      Add(kError, "toolkit.host", Format("{} does not work with glibc {}", name_, machine_.glibc()),
          "Its maths header declares functions that this glibc now has, with another exception "
          "specification. Another gcc does not help.",
          Format("Use CUDA {} or later.", first.size() == 0 ? "13.2" : first.Text(2)));
    }
  }

  void Unexplained() {
    const bool no_target = StrContains(trial_.kernel->evidence(), "has no target");
    Add(kError, no_target ? "toolkit.arch" : "toolkit.incomplete",
        Format("{} cannot build a kernel{}", name_, no_target ? " for these GPUs" : ""), "",
        no_target
            ? "Use a toolkit that supports them."
            : "Install it again, and look at CPATH and NVCC_PREPEND_FLAGS in this environment.");
  }

  void Bridge(const facts::Toolkit::Bridge& bridge, const std::set<std::string>& own_links) {
    const std::string include = toolkit_.real() + "/" + toolkit_.include_folder() + "/";
    const bool ours = std::all_of(bridge.headers().begin(), bridge.headers().end(),
                                  [&](auto& one) { return own_links.contains(include + one); });
    const Strings dangling(bridge.dangling().begin(), bridge.dangling().end());
    const bool fails = Is(trial_.kernel, v1::Check::PASS) && Is(trial_.headers, v1::Check::FAIL);
    const bool same_release = Version::Of(bridge.donor_release()).Text(2) == toolkit_.version();
    if (dangling.empty() && (same_release || (ours && !fails))) return;
    Strings packages;
    bool tied = false;
    for (const std::string& header : bridge.headers()) {
      const Component* component = ComponentWithHeader(header);
      if (component != nullptr)
        AddOnce(packages, DevelopmentPackage(*component, toolkit_.version(), machine_));
      tied |= component != nullptr && component->tied_to_compiler;
    }
    const std::string state =
        !dangling.empty() ? Format("{} of them {} nowhere: {}.", dangling.size(),
                                   dangling.size() == 1 ? "leads" : "lead", JoinSome(dangling))
        : fails           ? "They do not compile: " + trial_.headers->evidence()
        : Is(trial_.headers, v1::Check::PASS)
            ? "They still compile, but nothing records them, and they break when the donor goes."
        : tied ? "Some of them work only with their own release's compiler."
               : "Whether they compile was not tried.";
    const bool broken = !dangling.empty() || fails || (tied && Is(trial_.kernel, v1::Check::FAIL));
    v1::Finding& finding = notes_.Add(
        std::max(broken ? kError : kWarning, severity_), "header.bridge", name_ + "/include",
        Format("{} borrows {} from {}{}", name_, Count(bridge.headers_size(), "header"),
               bridge.donor(),
               bridge.donor_release().empty() ? "" : Format(" (CUDA {})", bridge.donor_release())),
        state,
        ours ? "Apply the playbook again."
             : Format("Remove the links first, since a copy would write through them. Then {}, or "
                      "let a playbook's `headers` keep the bridge.",
                      packages.empty() ? "install the toolkit's own"
                                       : InstallCommand(packages, machine_)));
    AddDetail(finding, "links", JoinSome({bridge.headers().begin(), bridge.headers().end()}));
    // The rest of their components may be all that they lack.
    Strings entries;
    for (const std::string& header : bridge.headers()) {
      if (const Component* component = ComponentWithHeader(header))
        AddOnce(entries, component->headers.front());
    }
    if (fails && dangling.empty() && !tied && !ours && !entries.empty())
      Offer(finding, v1::Remedy::LEND, name_, entries, bridge.donor());
  }

  const ToolkitTrial& trial_;
  const facts::Toolkit& toolkit_;
  const std::string& name_;
  const facts::Machine& machine_;
  // Nothing is worse than this.
  const Severity severity_;
  FindingSet& notes_;
  // Some finding accounts for a failed compile, and one quotes it.
  bool explained_ = false;
  bool quoted_ = false;
};

}  // namespace

void FindToolkitFaults(const ToolkitTrial& trial, const facts::Machine& machine, Severity severity,
                       const std::set<std::string>& own_links, FindingSet& notes) {
  Review(trial, machine, severity, notes).Run(own_links);
}

void FindToolkitLoaderFaults(const ToolkitTrial& trial, bool is_default, FindingSet& notes) {
  const facts::Toolkit& toolkit = trial.toolkit;
  const Strings sonames(toolkit.unreachable().begin(), toolkit.unreachable().end());
  const std::string folder = trial.name + "/" + toolkit.library_folder();
  const bool listed = !toolkit.loader_conf().empty();
  const bool reported = Any(notes.report().findings(), [&](const v1::Finding& one) {
    return one.id() == "loader.unreachable" && Contains(sonames, one.subject());
  });
  if (!sonames.empty() && (listed || is_default) && !reported) {
    v1::Finding& finding = notes.Add(
        kWarning, "loader.unreachable", folder,
        Format("the loader does not find {} of {}", JoinSome(sonames), trial.name),
        listed
            ? Format("{} names their folder, but ldconfig has not been run since.",
                     toolkit.loader_conf())
            : Format("{} is not in the loader's cache, so only a program with an RPATH finds them.",
                     folder),
        listed ? "Run ldconfig." : HowToReachToolkit(toolkit));
    if (listed) Offer(finding, v1::Remedy::REGISTER, trial.name);
  }
  if (!trial.nvrtc) return;
  notes.Check("nvrtc.compile", trial.name, trial.nvrtc->result(), trial.nvrtc->evidence());
  if (!Is(trial.nvrtc, v1::Check::FAIL)) return;
  const bool builtins = StrContains(trial.nvrtc->evidence(), "builtins");
  notes.Add(
      kError, builtins ? "loader.unreachable" : "toolkit.incomplete", *toolkit.nvrtc().rbegin(),
      builtins ? Format("the NVRTC of {} loads, but cannot find libnvrtc-builtins", trial.name)
               : Format("the NVRTC of {} does not work", trial.name),
      trial.nvrtc->evidence(),
      "Install the whole nvrtc component, and list its libnvrtc under a playbook's `libraries`, or "
      "add its folder to the service's LD_LIBRARY_PATH.");
}

}  // namespace gpuform::agent
