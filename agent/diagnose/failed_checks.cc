#include "agent/diagnose/failed_checks.h"

#include <array>

#include "agent/diagnose/driver_checks.h"
#include "common/findings.h"
#include "common/format.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

struct Rule {
  // A pattern for the check's id, and words in its evidence.
  const char* check;
  const char* sign;
  const char* id;
  // Follows the check's subject.
  const char* summary;
  const char* fix;
};

constexpr char kApplyAgain[] = "Apply the playbook again: it mends only what differs.";

constexpr char kSeeJournal[] = "See its journal, and `gpuform doctor`.";

constexpr char kPutBackOrAccept[] =
    "gpuform has no copy of it. Put it back with what installed it; or, to accept it as it is now, "
    "apply the playbook.";

// The first that fits is used.
constexpr auto kRules = std::to_array<Rule>({
    {"baseline.toolkit", "", "drift.toolkit", "are not as they were verified", kPutBackOrAccept},
    {"baseline.python", "", "drift.python", "is not as it was verified", kPutBackOrAccept},
    {"baseline.command", "", "drift.service", "is not as it was verified",
     "Undo the edit; or, to accept it, apply the playbook."},
    {"baseline.boot", "", "drift.service", "is not as it was verified",
     "Enable the unit with systemctl, after unmasking it if need be. To accept that it is "
     "disabled, apply the playbook."},
    {"toolkit.files", "", "drift.toolkit", "is not as it was installed", kApplyAgain},
    {"toolkit.components", "", "drift.toolkit", "is not whole",
     "Apply the playbook again. With `source: existing`, put it back by hand."},
    {"toolkit.retired", "", "drift.toolkit", "is retired, but is there", kApplyAgain},
    {"packages.installed", "", "drift.packages", "must be installed", kApplyAgain},
    {"python.link", "", "drift.python", "is not the environment that was built", kApplyAgain},
    {"python.files", "", "drift.python", "is not as it was installed", kApplyAgain},
    {"python.packages", "", "drift.python", "does not have the packages that are pinned",
     "It is `as_found`, so gpuform does not change it. Put the packages back, correct the pins, or "
     "take `as_found` out to have it built anew."},
    {"python.import", "", "python.import", "cannot import its modules",
     "Mend what the other findings name, or correct `imports`."},
    {"service.dropin", "", "drift.service", "does not have the drop-in that gpuform wrote",
     kApplyAgain},
    {"service.environment", "", "service.environment", "would not run as the playbook says",
     "Correct the line that is named, in the unit's own files."},
    {"service.smoke", "", "service.down", "fails its smoke request", kSeeJournal},
    {"service.active", "", "service.down", "does not serve",
     "See its journal, and `gpuform doctor`. If it was stopped, find out why before you start it."},
    {"service.*", "", "service.down", "does not serve", kSeeJournal},
    {"requires.gpus", "", "gpu.health", "are not as the playbook requires",
     "Check the hardware with nvidia-smi, or change `requires`."},
    {"requires.driver", "", "driver.old", "does not fit the stack",
     "`gpuform plan` gives the steps to upgrade it."},
    {"*", "Permission denied", "toolkit.access", "cannot be used by an ordinary user",
     "If it is in a home or another private folder, move it below /usr/local or /opt. If it is "
     "there, let every user enter the folders above it (chmod o+rx)."},
    {"toolkit.link", "", "drift.toolkit", "is not as it was installed", kApplyAgain},
    {"header.bridge", "", "drift.headers", "is not as it was bridged", kApplyAgain},
    {"loader.cache", "is ahead of", "loader.shadowed", "gives another copy of a library",
     "Rename the file that names that folder, so that it sorts after 00-gpuform.conf, and run "
     "ldconfig. First give a program that needs that copy its own LD_LIBRARY_PATH."},
    {"loader.*", "", "drift.loader", "is not as gpuform left it", kApplyAgain},
    {"*.compile", "no host compiler", "toolkit.host", "cannot be compiled without g++",
     "Install g++ on the node (gcc-c++ on RHEL), then apply again."},
    {"*.compile", "unsupported GNU version", "toolkit.host", "does not accept this node's gcc",
     "Use a newer toolkit. Leave the node's default gcc alone: the driver's kernel module is built "
     "with it."},
    {"*.compile", "exception specification is incompatible", "toolkit.host",
     "does not work with this node's glibc",
     "glibc 2.41 needs CUDA 13.0 or later, and glibc 2.42 needs CUDA 13.2 or later."},
    {"*.compile", "has no target", "toolkit.arch", "cannot compile for this node's GPUs",
     "Use a toolkit that supports them."},
    {"header.compile", "No such file", "header.missing", "needs a header that is missing",
     "Add that header to `need`, or its component to the toolkit."},
    {"header.compile", "", "header.bridge", "does not compile",
     "Install the toolkit's own component (via: install), or bridge from a nearer toolkit."},
    {"toolkit.compile", "", "toolkit.incomplete", "cannot build a kernel",
     "List nvcc in its `components`, with a source that can complete it. A mirror must hold "
     "NVIDIA's archives unchanged."},
    {"*", "in place of", "loader.shadowed", "loads from the wrong place",
     "Give whatever needs the other copy its own LD_LIBRARY_PATH, and then take that copy out of "
     "the loader's configuration."},
    {"*", "GLIBC", "abi.version", "needs a newer system library than this node has",
     "Use an older toolkit, or a newer distribution."},
    {"nvrtc.compile", "cannot compile", "loader.unreachable", "cannot compile",
     "Check that libnvrtc-builtins of the same release is on the loader's path."},
    {"*", "", "loader.missing", "does not load",
     "Install the component or the OS package that has the missing library."},
});

v1::Finding ExplainCheck(const v1::Check& check) {
  v1::Finding finding;
  finding.set_subject(check.subject());
  finding.set_cause(check.evidence());
  if (check.id() == kCurrentCheck) {
    finding.set_id("service.stale");
    finding.set_severity(v1::Finding::WARNING);
    finding.set_summary(Format("{} does not run the stack that is live", check.subject()));
    finding.set_fix(
        "Restart it when the host can be spared. `gpuform repair` does that within the budget, if "
        "it "
        "is under `services` without `restart: never`.");
    return finding;
  }
  if (check.result() == v1::Check::UNKNOWN) {
    finding.set_id("check.unknown");
    finding.set_severity(v1::Finding::WARNING);
    finding.set_summary(Format("{} could not tell for {}", check.id(), check.subject()));
    finding.set_fix("Remove the cause and try again. Until then the node is not verified.");
    return finding;
  }
  if (IsDriverCheck(check)) return ExplainDriverCheck(check);
  const Rule& rule = *std::find_if(kRules.begin(), kRules.end(), [&](const Rule& one) {
    return GlobMatches(one.check, check.id()) && StrContains(check.evidence(), one.sign);
  });
  finding.set_id(rule.id);
  finding.set_summary(Format("{} {}", check.subject(), rule.summary));
  finding.set_fix(rule.fix);
  return finding;
}

// The kinds of drift that can make a probe fail.
Strings PossibleCauses(const v1::Check& check, const v1::Finding& finding) {
  if (finding.severity() != v1::Finding::ERROR || finding.id() == "toolkit.host" ||
      check.id().starts_with("requires.") || IsDriverCheck(check))
    return {};
  if (check.id().starts_with("service.")) return {"drift.service", "drift.python"};
  if (check.id().starts_with("python.")) return {"drift.python", "drift.loader"};
  if (check.id().starts_with("toolkit.")) return {"drift.toolkit"};
  return {"drift.toolkit", check.id().starts_with("header.") ? "drift.headers" : "drift.loader"};
}

}  // namespace

bool Fails(const Waivers& waivers, const v1::Check& check) {
  if (check.result() == v1::Check::PASS || check.result() == v1::Check::SKIPPED) return false;
  v1::Finding finding = ExplainCheck(check);
  Waive(waivers, finding);
  return finding.waived().empty();
}

void Diagnose(const Waivers& waivers, v1::Report& report) {
  Strings drifts;
  std::vector<std::pair<const v1::Check*, v1::Finding>> others;
  bool failed = false;
  bool unknown = false;
  for (const v1::Check& check : report.checks()) {
    if (check.result() == v1::Check::PASS || check.result() == v1::Check::SKIPPED) continue;
    const bool counts = Fails(waivers, check);
    (check.result() == v1::Check::FAIL ? failed : unknown) |= counts;
    v1::Finding finding = ExplainCheck(check);
    if (finding.id().starts_with("drift.")) {
      drifts.push_back(finding.id());
      *report.add_findings() = std::move(finding);
    } else if (others.empty() || others.back().second.summary() != finding.summary()) {
      others.emplace_back(&check, std::move(finding));
    }
  }
  for (auto& [check, finding] : others) {
    for (const std::string& cause : PossibleCauses(*check, finding)) {
      if (!Contains(drifts, cause)) continue;
      finding.add_caused_by(cause);
      finding.set_fix(std::ranges::find(report.findings(), cause, &v1::Finding::id)->fix());
    }
    *report.add_findings() = std::move(finding);
  }
  for (v1::Finding& finding : *report.mutable_findings()) Waive(waivers, finding);
  report.set_state(!drifts.empty() ? v1::Report::DRIFTED
                   : failed        ? v1::Report::FAILED
                   : unknown       ? v1::Report::PENDING
                                   : v1::Report::VERIFIED);
}

}  // namespace gpuform::agent
