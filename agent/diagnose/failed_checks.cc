#include "agent/diagnose/failed_checks.h"

#include <optional>

#include "agent/diagnose/compile_probes.h"
#include "agent/diagnose/driver_checks.h"
#include "common/components.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// What a failed check means. Each check has one in the catalogue; the ones here are more exact.
struct FailureMeaning {
  FindingId finding;
  // Follows the check's subject.
  std::string_view summary;
  std::string_view fix;
};

constexpr FailureMeaning kNoAccess = {
    FindingId::kToolkitAccess, "cannot be used by an ordinary user",
    "If it is in a home or another private folder, move it below /usr/local or /opt. If it is "
    "there, let every user enter the folders above it (chmod o+rx)."};
constexpr FailureMeaning kOtherFolderFirst = {
    FindingId::kLoaderShadowed, "gives another copy of a library",
    "Rename the file that names that folder, so that it sorts after 00-gpuform.conf, and run "
    "ldconfig. First give a program that needs that copy its own LD_LIBRARY_PATH."};
constexpr FailureMeaning kOtherCopyLoaded = {
    FindingId::kLoaderShadowed, "loads from the wrong place",
    "Give whatever needs the other copy its own LD_LIBRARY_PATH, and then take that copy out of "
    "the loader's configuration."};
constexpr FailureMeaning kIncludedHeaderMissing = {
    FindingId::kHeaderMissing, "needs a header that is missing",
    "Add that header to `need`, or its component to the toolkit."};
constexpr FailureMeaning kSystemLibraryTooOld = {FindingId::kAbiVersion,
                                                 "needs a newer system library than this node has",
                                                 "Use an older toolkit, or a newer distribution."};
constexpr FailureMeaning kSymbolMissing = {
    FindingId::kAbiSymbol, "needs a symbol that no library has",
    "Install it and the libraries that it needs from one release. `gpuform doctor --elf FILE` "
    "shows which copies it gets."};
constexpr FailureMeaning kBuiltinsUnreachable = {
    FindingId::kLoaderUnreachable, "cannot compile",
    "Check that libnvrtc-builtins of the same release is on the loader's path."};
constexpr FailureMeaning kNvrtcIncomplete = {
    FindingId::kToolkitIncomplete, "cannot compile",
    "Install the whole nvrtc component, from a release that supports this node's GPUs."};

constexpr FailureMeaning kAddOnBroken = {
    FindingId::kToolkitIncomplete, "cannot be used",
    "Its headers and libraries must all be of one release, built for the toolkit's CUDA major. "
    "Move "
    "a copy that was made by hand out of the toolkit, and gpuform installs the right one. A mirror "
    "must hold NVIDIA's archives unchanged."};

std::optional<FailureMeaning> MeaningOfCompileFailure(const v1::Check& check) {
  if (const CompileFault* fault = FindCompileFault(check.reason(), check.evidence()))
    return FailureMeaning{fault->finding, fault->summary, fault->fix};
  if (check.id() == CheckId::kToolkitCompile && IsAddOn(BaseName(check.subject())))
    return kAddOnBroken;
  // The compiler's words.
  if (check.id() == CheckId::kHeaderCompile && StrContains(check.evidence(), "No such file"))
    return kIncludedHeaderMissing;
  return std::nullopt;
}

std::optional<FailureMeaning> MeaningOfLoadFailure(const v1::Check& check) {
  if (check.reason() == v1::Check::OTHER_COPY_LOADED) return kOtherCopyLoaded;
  // The loader's words.
  if (StrContains(check.evidence(), "version `GLIBC")) return kSystemLibraryTooOld;
  if (StrContains(check.evidence(), "undefined symbol")) return kSymbolMissing;
  if (check.id() == CheckId::kToolkitLibrary &&
      AddOnWithFile("lib/" + BaseName(check.subject())) != nullptr)
    return kAddOnBroken;
  if (check.reason() != v1::Check::NVRTC_CANNOT_COMPILE) return std::nullopt;
  // toolkit.library loads the toolkit's files by their paths, so the loader's search is not at
  // fault.
  return check.id() == CheckId::kToolkitLibrary ? kNvrtcIncomplete : kBuiltinsUnreachable;
}

// Unset where the check's row in the catalogue says all that is known.
std::optional<FailureMeaning> ExactMeaningOf(CheckId id, const v1::Check& check) {
  const bool is_denied = IsAccessDenied(check.reason(), check.evidence());
  switch (id) {
    case CheckId::kToolkitCompile:
    case CheckId::kHeaderCompile:
      return is_denied ? kNoAccess : MeaningOfCompileFailure(check);
    case CheckId::kToolkitLibrary:
    case CheckId::kLibraryLoad:
    case CheckId::kNvrtcCompile:
      return is_denied ? kNoAccess : MeaningOfLoadFailure(check);
    case CheckId::kToolkitLink:
    case CheckId::kHeaderBridge:
    case CheckId::kLoaderConf:
    case CheckId::kLoaderLinks:
    case CheckId::kLoaderCache:
      if (is_denied) return kNoAccess;
      if (check.reason() == v1::Check::OTHER_FOLDER_FIRST) return kOtherFolderFirst;
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

// The finding for a check that failed or is unknown.
v1::Finding ExplainCheck(const v1::Check& check) {
  const std::optional<CheckId> id = ParseCheckId(check.id());
  // service.current is unknown by design, and has a finding of its own.
  const bool is_unknown = check.result() == v1::Check::UNKNOWN;
  if (!id || (is_unknown && id != CheckId::kServiceCurrent)) return ExplainUnknownCheck(check);
  if (IsDriverCheck(check)) return ExplainDriverCheck(check);
  const CheckInfo& info = InfoOf(check);
  const FailureMeaning meaning =
      ExactMeaningOf(*id, check).value_or(FailureMeaning{info.finding, info.summary, info.fix});
  return MakeFinding(is_unknown ? v1::Finding::WARNING : v1::Finding::ERROR, meaning.finding,
                     check.subject(), Format("{} {}", check.subject(), meaning.summary),
                     check.evidence(), meaning.fix);
}

// Marks `finding`, which `check` gave, as following from each drift in `report` that can cause it.
// Mending that drift is then its fix.
void BlameDrift(const v1::Check& check, const v1::Report& report, v1::Finding& finding) {
  // No drift changes the host's compiler or C library.
  if (finding.severity() != v1::Finding::ERROR || finding.id() == FindingId::kToolkitHost) return;
  for (const FindingId cause : InfoOf(check).causes) {
    const auto drift = std::ranges::find(report.findings(), Name(cause), &v1::Finding::id);
    if (drift == report.findings().end()) continue;
    finding.add_caused_by(Name(cause));
    finding.set_fix(drift->fix());
  }
}

bool IsSettledWell(const v1::Check& check) {
  return check.result() == v1::Check::PASS || check.result() == v1::Check::SKIPPED;
}

v1::Report::State StateOfChecks(const Waivers& waivers, const v1::Report& report) {
  const auto has = [&](v1::Check::Result result) {
    return Any(report.checks(), [&](const v1::Check& check) {
      return check.result() == result && FailsUnwaived(waivers, check);
    });
  };
  if (has(v1::Check::FAIL)) return v1::Report::FAILED;
  return has(v1::Check::UNKNOWN) ? v1::Report::PENDING : v1::Report::VERIFIED;
}

std::string_view FixForUnknownCheck(const v1::Check& check) {
  const bool is_about_gpus = InfoOf(check).area == Area::kGpu;
  if (is_about_gpus && check.reason() == v1::Check::ACCESS_DENIED) {
    return "Run the command as root. The agent's unit must leave it CAP_SYSLOG, CAP_SYS_ADMIN and "
           "the GPUs' device files.";
  }
  if (IsAccessDenied(check.reason(), check.evidence()))
    return "Run the command as root. If it ran as root, let the service's user read that path.";
  if (check.reason() == v1::Check::NO_ANSWER) {
    return "Try again when the host is less busy; the doctor takes a longer --timeout. If it "
           "still gives no answer, look for a hung mount or driver in dmesg.";
  }
  if (check.reason() == v1::Check::NO_DEVICE_FILE) {
    return "That is no fault: the first CUDA program makes the driver's device files, which "
           "gpuform leaves alone. To make them now, run `nvidia-smi` and `nvidia-modprobe -u -c "
           "0`.";
  }
  if (check.id() == CheckId::kGpuNvml)
    return "See whether `nvidia-smi` works, and install the driver's libnvidia-ml if it is "
           "missing.";
  if (check.id() == CheckId::kElfRead || check.id() == CheckId::kPythonRead)
    return "Reinstall the package that has this file, or remove the file if nothing uses it.";
  if (check.id() == CheckId::kLoaderCache) return "Run ldconfig, which writes the cache again.";
  if (check.id() == CheckId::kServiceRead)
    return "Tell the doctor what to look at, with --pid, --python or --elf.";
  return "Correct what the cause names, and run the command again. Until then the node is not "
         "verified.";
}

}  // namespace

void ApplyWaivers(const Waivers& waivers, v1::Finding& finding) {
  if (!InfoOf(finding).is_waivable) return;
  for (const v1::Waiver& waiver : waivers) {
    const bool covers_subject =
        waiver.subject().empty() || GlobMatches(waiver.subject(), finding.subject());
    if (GlobMatches(waiver.id(), finding.id()) && covers_subject)
      finding.set_waived(waiver.reason().empty() ? "no reason was given" : waiver.reason());
  }
}

void ExplainFailedChecks(const Waivers& waivers, v1::Report& report) {
  // Only drift that these checks show is blamed, whatever findings the report came with.
  v1::Report drifts;
  std::vector<std::pair<const v1::Check*, v1::Finding>> faults;
  for (const v1::Check& check : report.checks()) {
    if (IsSettledWell(check)) continue;
    v1::Finding finding = ExplainCheck(check);
    // Two checks of one subject, such as service.active and service.ready, can give one finding.
    const bool is_repeat = !faults.empty() && faults.back().second.summary() == finding.summary();
    if (IsDrift(finding)) {
      *drifts.add_findings() = std::move(finding);
    } else if (!is_repeat) {
      faults.emplace_back(&check, std::move(finding));
    }
  }
  report.mutable_findings()->MergeFrom(drifts.findings());
  for (auto& [check, finding] : faults) {
    BlameDrift(*check, drifts, finding);
    *report.add_findings() = std::move(finding);
  }
  for (v1::Finding& finding : *report.mutable_findings()) ApplyWaivers(waivers, finding);
  report.set_state(drifts.findings().empty() ? StateOfChecks(waivers, report)
                                             : v1::Report::DRIFTED);
}

bool FailsUnwaived(const Waivers& waivers, const v1::Check& check) {
  if (IsSettledWell(check)) return false;
  v1::Finding finding = ExplainCheck(check);
  ApplyWaivers(waivers, finding);
  return finding.waived().empty();
}

v1::Finding ExplainUnknownCheck(const v1::Check& check) {
  return MakeFinding(v1::Finding::WARNING, FindingId::kCheckUnknown, check.subject(),
                     Format("{} could not tell for {}", check.id(), check.subject()),
                     check.evidence(), FixForUnknownCheck(check));
}

bool IsAccessDenied(v1::Check::Reason reason, std::string_view evidence) {
  // A compiler or the loader tells of EACCES only in the C library's words.
  return reason == v1::Check::ACCESS_DENIED || StrContains(evidence, "Permission denied");
}

}  // namespace gpuform::agent
