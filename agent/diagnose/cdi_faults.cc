// Finds CDI specs that no longer fit the host, as container.cdi.
#include "agent/diagnose/container_faults.h"

namespace gpuform::agent {
namespace {

std::string HowToWriteSpec(const std::string& path) {
  return Format("Run `nvidia-ctk cdi generate --output={}`.", path);
}

bool IsOfAnotherDriver(const facts::CdiSpec& spec, const probe::Gpus& gpus) {
  return !spec.driver().empty() && !gpus.driver().empty() && spec.driver() != gpus.driver();
}

// A device file may only be missing because nothing has used the GPUs since the boot, so the caller
// says how bad that is.
void JudgeCdiSpec(const facts::CdiSpec& spec, const probe::Gpus& gpus, Severity for_devices,
                  FindingSet& findings) {
  const std::string& path = spec.path();
  const Strings missing(spec.missing_files().begin(), spec.missing_files().end());
  if (IsOfAnotherDriver(spec, gpus)) {
    v1::Finding& finding = findings.Add(
        kError, FindingId::kContainerCdi, path,
        Format("{} names the libraries of driver {}, and {} is loaded", path, spec.driver(),
               gpus.driver()),
        missing.empty()
            ? "Those files are still there, so a container starts, and NVML then says "
              "\"Driver/library version mismatch\"."
            : "Those files are gone, so a container that asks for a GPU does not start.",
        HowToWriteSpec(path) +
            " Remove the other driver's libraries first, or nvidia-ctk may pick them again.");
    AddInvolved(finding, {path, "libcuda.so.1"});
  } else if (!missing.empty()) {
    v1::Finding& finding = findings.Add(
        kError, FindingId::kContainerCdi, path, Format("{} names files that the host lacks", path),
        "A container that asks for one of its devices does not start.",
        "Put them back, or write the spec anew. " + HowToWriteSpec(path));
    AddDetail(finding, "lacks", JoinSome(missing));
    AddInvolved(finding, missing);
  }
  if (spec.missing_devices().empty()) return;
  v1::Finding& finding = findings.Add(
      for_devices, FindingId::kContainerCdi, path,
      Format("{} names device files that the host lacks", path),
      "A container that needs one does not start. Some are made only at the first use of CUDA.",
      "Run `nvidia-modprobe -u -c 0`, at each boot too. If the GPUs have changed, write the spec "
      "anew. " +
          HowToWriteSpec(path));
  AddDetail(finding, "lacks",
            JoinSome({spec.missing_devices().begin(), spec.missing_devices().end()}));
}

}  // namespace

void FindCdiFaults(const facts::Machine& machine, FindingSet& findings) {
  for (const facts::CdiSpec& spec : machine.cdi_specs()) {
    const std::string& path = spec.path();
    const int mark = findings.Mark();
    if (spec.is_unreadable()) {
      findings.AddCheck(CheckId::kContainerCdi, path, v1::Check::UNKNOWN, spec.damage(),
                        v1::Check::ACCESS_DENIED);
    } else if (spec.has_damage()) {
      findings.Add(kWarning, FindingId::kContainerCdi, path,
                   Format("{} is no CDI spec that an engine can read", path),
                   Format("The engine ignores it, since {}.", spec.damage()), HowToWriteSpec(path));
    } else if (!spec.has_overridden_by()) {
      JudgeCdiSpec(spec, machine.gpus(), kWarning, findings);
      findings.AddSummaryCheck(mark, CheckId::kContainerCdi, path,
                               "compared the files that it names with the host's and its driver");
    } else if (IsOfAnotherDriver(spec, machine.gpus()) || !spec.missing_files().empty()) {
      findings.Add(kInfo, FindingId::kContainerCdi, path,
                   Format("{} is out of date, and not in use", path),
                   Format("{} overrides it. A boot empties /run, so something must write that one "
                          "again, as nvidia-cdi-refresh does.",
                          spec.overridden_by()),
                   "Delete it. Or write it anew: " + HowToWriteSpec(path));
    }
  }
}

void FindCdiFaultsOf(const facts::Subject& unit, const facts::Container& container,
                     const probe::Gpus& gpus, FindingSet& findings) {
  for (const facts::Container::CdiDevice& device : container.cdi_devices()) {
    if (device.has_spec()) {
      // The spec's other devices may be the ones that are gone, and what runs before the engine may
      // make a device file.
      const bool is_sure = device.name().ends_with("=all") && !unit.unit().has_preparation();
      JudgeCdiSpec(device.spec(), gpus, ErrorIf(is_sure), findings);
    } else if (!device.why_unresolved().empty()) {
      findings.Add(
          kError, FindingId::kContainerCdi, device.name(),
          Format("{} cannot resolve the CDI device {}", EngineOf(container), device.name()),
          device.why_unresolved(),
          "Keep one spec that the engine can read, as `nvidia-ctk cdi generate "
          "--output=/etc/cdi/nvidia.yaml` writes it, and name one of its devices. Podman 4 "
          "cannot read a spec of version 0.7.");
    }
  }
}

}  // namespace gpuform::agent
