#include "agent/diagnose/container_faults.h"

#include "agent/inspect/driver_library.h"
#include "agent/inspect/settings.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

using facts::Container;

std::string CommandOf(const Container& container) { return Lower(EngineOf(container)); }

void ReportAbsentImage(const facts::Subject& unit, const Container& container, bool is_managed,
                       FindingSet& findings) {
  if (container.must_exist()) {
    // An ExecStartPre may create it.
    findings.Add(ErrorIf(!unit.unit().has_preparation()), FindingId::kContainerImage,
                 container.name(),
                 Format("{} has no container {}", EngineOf(container), container.name()),
                 Format("{} starts it, and does not create it.", unit.name()),
                 Format("Make it with `{} create`.", CommandOf(container)));
    return;
  }
  const bool is_sure = container.never_pulls() && !unit.unit().has_preparation();
  findings.Add(ErrorIf(is_managed || is_sure), FindingId::kContainerImage, container.image(),
               Format("the image {} is not on this host", container.image()),
               is_sure ? "Its container may not pull it, and so cannot start."
                       : "The next start would have to fetch it, while the service is down.",
               Format("Run `{} pull {}` as {}, or load or build it. gpuform pulls no image.",
                      CommandOf(container), container.image(), unit.user().name()));
}

void CheckContainerName(const facts::Subject& unit, const Container& container,
                        FindingSet& findings) {
  if (!container.name_is_taken() && !container.name_may_stay()) return;
  findings.Add(
      ErrorIf(container.name_is_taken()), FindingId::kServiceEnvironment, unit.name(),
      Format("{} does not free the name {} for its next container", unit.name(), container.name()),
      Format("{} A start then fails, since the name is already in use.",
             container.name_is_taken() ? "A container has it now, and nothing removes that."
                                       : "A stop may leave the last container behind."),
      container.engine() == Container::PODMAN
          ? "Add --replace to `podman run`."
          : Format("Add --rm, and ExecStartPre=-docker rm -f {0}. For a playbook's `command`, stop "
                   "the unit and run `docker rm {0}` once.",
                   container.name()));
}

// Whether the image may run on its own forward-compatibility driver. NVIDIA's images list the
// branches on which that works, and a hook of the container toolkit then turns it on.
bool MayUseOwnDriver(const Container& container, const probe::Gpus& gpus) {
  if (LacksForwardCompatibility(gpus)) return false;
  const Settings& variables = container.variables();
  const bool turns_it_on =
      StrContains(ValueOf(variables, "LD_LIBRARY_PATH"), "compat") || Any(variables, [](auto& one) {
        return StrContains(one.name(), "CUDA_COMPAT") && one.value() != "0";
      });
  const bool has_hook =
      container.cdi_devices().empty() || Any(container.cdi_devices(), [](auto& device) {
        return !device.has_spec() || device.spec().enables_compat();
      });
  const std::string branch = Format("driver>={},", Version::Of(gpus.driver())[0]);
  return turns_it_on ||
         (has_hook && StrContains(ValueOf(variables, "NVIDIA_REQUIRE_CUDA"), branch));
}

// NVIDIA's legacy hook refuses an image for a newer minor release too, unless it lists the driver.
void CheckRequiredCuda(const Container& container, const probe::Gpus& gpus, FindingSet& findings) {
  const Strings terms = Split(ValueOf(container.variables(), "NVIDIA_REQUIRE_CUDA"), " ");
  const bool is_checked = container.cdi_devices().empty() &&
                          container.engine() == Container::DOCKER &&
                          ValueOf(container.variables(), "NVIDIA_DISABLE_REQUIRE").empty();
  if (!is_checked || terms.empty() || !terms[0].starts_with("cuda>=")) return;
  const uint32_t wanted = DriverReleasedWith(Version::Of(terms[0].substr(6)));
  if (Version::Of(gpus.driver())[0] >= wanted || MayUseOwnDriver(container, gpus)) return;
  findings.Add(
      kWarning, FindingId::kDriverOld, "the driver",
      Format("the image {} requires {}, which driver {} does not meet", container.image(), terms[0],
             gpus.driver()),
      "NVIDIA's hook refuses to start it, with \"unsatisfied condition\". CDI does not "
      "check that.",
      Format("Upgrade to driver {}, or give the container NVIDIA_DISABLE_REQUIRE=1.", wanted));
}

// Returns the evidence for a pass.
std::string CheckCudaOfImage(const Container& container, const facts::Workload& inside,
                             const probe::Gpus& gpus, FindingSet& findings) {
  // What its server is built for counts for more than what its base image had.
  const Version cuda = Version::Of(
      inside.cuda().empty() ? ValueOf(container.variables(), "CUDA_VERSION") : inside.cuda());
  if (cuda.size() == 0 || gpus.driver().empty()) return "";
  const uint32_t lowest = MinimumDriverFor(cuda[0]);
  const std::string fits = Format("the image {} has CUDA {}", container.image(), cuda.Text(2));
  if (Version::Of(inside.compat_driver())[0] >= lowest)
    return Format("{}, and loads its own driver {}", fits, inside.compat_driver());
  if (Version::Of(gpus.driver())[0] >= lowest) {
    CheckRequiredCuda(container, gpus, findings);
    return Format("{}, which runs on driver {}", fits, gpus.driver());
  }
  const bool may_work = MayUseOwnDriver(container, gpus);
  findings.Add(
      ErrorIf(!may_work), FindingId::kDriverOld, "the driver",
      Format("driver {} is too old for CUDA {} of the image {}", gpus.driver(), cuda.Text(2),
             container.image()),
      Format("It needs {} or later. {}", lowest,
             may_work ? "It works only if the image's forward-compatibility driver does."
                      : "CUDA says \"driver version is insufficient for CUDA runtime "
                        "version\"."),
      Format("Upgrade the driver to {} or later, or use an image for an older CUDA.", lowest));
  return "";
}

// Records what was looked at since `mark`: a failed check for each error, with that error's
// subject so that one waiver covers both; or else a pass, if there is `evidence` for one.
void AddContainerCheck(CheckId id, int mark, const std::string& unit, const std::string& evidence,
                       FindingSet& findings) {
  for (int i = mark; i < findings.all().size(); ++i) {
    const v1::Finding& found = findings.all()[i];
    if (found.severity() == kError)
      findings.AddCheck(id, found.subject(), v1::Check::FAIL, found.summary());
  }
  if (findings.Mark() == mark && !evidence.empty())
    findings.AddCheck(id, unit, v1::Check::PASS, evidence);
}

}  // namespace

std::string EngineOf(const Container& container) {
  return container.engine() == Container::DOCKER ? "Docker" : "Podman";
}

void FindContainerFaults(const facts::Subject& unit, const Container& container,
                         const facts::Workload& inside, const probe::Gpus& gpus, bool is_managed,
                         FindingSet& findings) {
  if (container.has_why_unknown()) {
    findings.AddCheck(CheckId::kContainerImage, unit.name(), v1::Check::UNKNOWN,
                      container.why_unknown());
    return;
  }
  CheckContainerName(unit, container, findings);
  for (const std::string& path : container.missing_paths()) {
    findings.Add(kError, FindingId::kServiceEnvironment, unit.name(),
                 Format("the container of {} needs {}, which does not exist", unit.name(), path),
                 Format("{} then refuses to start it.", EngineOf(container)),
                 "Put it back, or take it out of the unit's command.");
  }
  if (container.runs_other_image()) {
    findings.Add(kWarning, FindingId::kServiceStale, unit.name(),
                 Format("{} runs another image than its next start would", unit.name()),
                 Format("A restart would take what is now {}.", container.image()),
                 "Restart it when the host can be spared.");
  }
  int mark = findings.Mark();
  if (container.image_id().empty()) ReportAbsentImage(unit, container, is_managed, findings);
  AddContainerCheck(CheckId::kContainerImage, mark, unit.name(),
                    Format("{} has the image {}", EngineOf(container), container.image()),
                    findings);
  if (!container.gets_gpus()) return;

  mark = findings.Mark();
  if (container.has_toolkit_fault()) {
    findings.Add(kError, FindingId::kContainerToolkit, unit.name(),
                 Format("{} cannot give its container GPUs", unit.name()),
                 container.toolkit_fault(), container.toolkit_fix());
  }
  const bool uses_hook = container.engine() == Container::DOCKER &&
                         container.cdi_devices().empty() &&
                         (!container.gpus().empty() || StrContains(container.runtime(), "nvidia"));
  AddContainerCheck(CheckId::kContainerToolkit, mark, unit.name(),
                    uses_hook ? "Docker has NVIDIA's container toolkit" : "", findings);

  mark = findings.Mark();
  FindCdiFaultsOf(unit, container, gpus, findings);
  Strings sources;
  for (const Container::CdiDevice& device : container.cdi_devices()) {
    if (device.has_spec())
      sources.push_back(Format("{} is from {}", device.name(), device.spec().path()));
  }
  AddContainerCheck(CheckId::kContainerCdi, mark, unit.name(), JoinSome(sources), findings);

  mark = findings.Mark();
  const std::string evidence = CheckCudaOfImage(container, inside, gpus, findings);
  AddContainerCheck(CheckId::kContainerCuda, mark, unit.name(), evidence, findings);
}

void TreatAsGuesses(FindingSet& findings) {
  for (v1::Finding& finding : *findings.report().mutable_findings())
    finding.set_severity(std::max(finding.severity(), kWarning));
  for (v1::Check& check : *findings.report().mutable_checks()) {
    if (check.result() != v1::Check::PASS) check.set_result(v1::Check::SKIPPED);
  }
}

void ReportLooseContainer(const Container& container, FindingSet& findings) {
  v1::Finding& finding = findings.Add(
      kInfo, FindingId::kContainerLoose, container.name(),
      Format("{}'s container {} has GPUs, and belongs to no unit", EngineOf(container),
             container.name()),
      "gpuform never restarts it. While it uses a GPU, a restart of a service is refused.",
      Format(
          "To manage it, give it a unit that runs `{} start -a {}`, and put that under `services`.",
          CommandOf(container), container.name()));
  if (!container.image().empty()) AddDetail(finding, "image", container.image());
}

}  // namespace gpuform::agent
