// Finds settings of a service that its imports survive and its first work on a GPU does not:
// systemd's hardening, and a network interface that the host lacks.
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/shell_script.h"
#include "common/folder.h"
#include "common/gpu_packages.h"

namespace gpuform::agent {
namespace {

void CheckHardening(SubjectContext& context) {
  const facts::Subject& subject = context.subject;
  const facts::Subject::Unit& unit = subject.unit();
  if (unit.has_no_gpus() && context.HasGpu() && !AsksForCpu(subject)) {
    context.findings.Add(
        kError, FindingId::kServiceHost, unit.no_gpus().name(),
        Format("{} may not open the GPUs", subject.name()),
        Format("{} ({}) keeps it from /dev/nvidia*.", unit.no_gpus().name(),
               unit.no_gpus().origin()),
        "Take that line out. To limit its devices, use DeviceAllow with the GPUs' own.");
  }
  const bool has_framework =
      Any(context.python.distributions, [](auto& one) { return IsAlwaysLoaded(one.name); });
  if (unit.has_no_generated_code() && has_framework) {
    context.findings.Add(
        kWarning, FindingId::kServiceHost, unit.no_generated_code().name(),
        Format("{} may not run the code that its framework generates", subject.name()),
        Format("{} ({}) forbids that. torch then fails with \"could not create a primitive\".",
               unit.no_generated_code().name(), unit.no_generated_code().origin()),
        "Take that line out.");
  }
}

// NCCL takes a list of prefixes, or of whole names after "=". After "^" it is a list to leave out.
void CheckInterface(SubjectContext& context, const char* variable) {
  const std::string value = context.Variable(variable);
  const Strings interfaces = ListFolder("/sys/class/net").value_or(Strings());
  if (value.empty() || value.starts_with('^') || StrContains(value, kUnknownText) ||
      interfaces.empty())
    return;
  const bool is_exact = value.starts_with('=');
  for (const std::string& wanted : Split(value, "=,")) {
    // What follows a colon is an alias or a port.
    const std::string name = wanted.substr(0, wanted.find(':'));
    if (Any(interfaces, [&](auto& one) { return is_exact ? one == name : one.starts_with(name); }))
      return;
  }
  context.findings.Add(ErrorIf(!context.subject.unit().has_preparation()), FindingId::kServiceHost,
                       variable,
                       Format("{} names {}, and this host has no such interface", variable, value),
                       Format("{} sets it. A group of processes cannot form without one.",
                              NameAndOrigin(context.subject.environment(), variable)),
                       Format("Name one of {}, or unset it.", JoinSome(interfaces, 8)));
}

}  // namespace

void FindUnitFaults(SubjectContext& context) {
  // The settings of a unit that starts a container do not reach what runs in it.
  if (!context.subject.opaque().empty()) return;
  CheckHardening(context);
  for (const char* variable : {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"})
    CheckInterface(context, variable);
}

}  // namespace gpuform::agent
