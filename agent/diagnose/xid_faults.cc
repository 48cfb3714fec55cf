// Explains the Xids in the kernel's log.
#include "agent/diagnose/gpu_health.h"

namespace gpuform::agent {
namespace {

struct XidAdvice {
  Severity severity;
  const char* meaning;
  std::string fix;
};

XidAdvice AdviceForXid(const v1::Xid& xid) {
  switch (xid.error_class()) {
    case v1::Xid::REBOOT:
      return {kError, "The GPU cannot be used until its host is restarted.",
              "Drain the host and power-cycle it. If that recurs, have the GPU, its slot and its "
              "power checked."};
    case v1::Xid::RESET:
      if (xid.from_switch())
        return {kWarning, "The NVSwitch and its GPUs need a reset after it.",
                "Unless that has been done since, drain the host and reboot it."};
      return {
          kWarning, "The GPU needs a reset after it.",
          Format("Unless that has been done since, drain it and reset it (nvidia-smi -r -i {}).",
                 xid.bus_id())};
    case v1::Xid::APPLICATION:
      return {kInfo, "It ends only the program that met it, and the GPU goes on.",
              "If it recurs, run that program under compute-sanitizer."};
    default:
      return {kWarning, "It is not known to be harmless.",
              "Look it up in NVIDIA's Xid catalogue, and read the lines around it in dmesg."};
  }
}

}  // namespace

v1::Finding ExplainXid(const v1::Xid& xid, Severity severity, const probe::Gpus& gpus) {
  const XidAdvice advice = AdviceForXid(xid);
  v1::Finding finding =
      MakeFinding(severity, FindingId::kGpuXid, xid.bus_id(),
                  Format("the {} at {} has logged {} {}", xid.from_switch() ? "NVSwitch" : "GPU",
                         xid.bus_id(), xid.from_switch() ? "SXid" : "Xid", xid.code()),
                  Format("{} The kernel's log has it {}.", advice.meaning,
                         xid.count() == 1 ? "once" : Count(xid.count(), "time")),
                  FixOnHost(gpus.in_container(), advice.fix));
  AddDetail(finding, "log", xid.text());
  return finding;
}

void FindXids(const probe::Gpus& gpus, FindingSet& findings) {
  if (!gpus.has_log()) return;
  const probe::KernelLog& log = gpus.log();
  constexpr char kSubject[] = "the kernel's log";
  if (log.result() != v1::Check::PASS) {
    // A container is not meant to read its host's log.
    return findings.AddCheck(CheckId::kGpuXid, kSubject,
                             gpus.in_container() ? v1::Check::SKIPPED : log.result(),
                             log.why_unread(), log.reason());
  }
  const int mark = findings.Mark();
  uint64_t count = 0;
  for (const v1::Xid& xid : log.xids()) {
    count += xid.count();
    if (xid.error_class() != v1::Xid::NOTICE)
      findings.Add(ExplainXid(xid, AdviceForXid(xid).severity, gpus));
  }
  findings.AddSummaryCheck(mark, CheckId::kGpuXid, kSubject,
                           count == 0 ? "it has no Xid" : "it has " + Count(count, "Xid"));
}

}  // namespace gpuform::agent
