// Reads toolkits and compiles with them, each in the environment of the subject that would use it.
#pragma once

#include <map>

#include "agent/diagnose/faults.h"
#include "agent/doctor/jobs.h"

namespace gpuform::agent {

// Remembers what it has read and compiled, so that services which share a toolkit and their
// compiler settings cost one compile. Use it from one thread; `runner` must outlive it.
class ToolkitDiagnosis {
 public:
  explicit ToolkitDiagnosis(const JobRunner& runner) : runner_(runner) {}

  // Diagnoses the toolkit that a subject's packages compile with. If that one cannot serve them, it
  // also diagnoses the one that it recommends, so that following the advice brings no new surprise.
  // Returns the one that they pick; it is empty if they need none or it cannot be read.
  facts::Toolkit ForSubject(const facts::Subject& subject, const facts::Workload& workload,
                            FindingSet& findings);

  // Diagnoses a toolkit by itself, and lists it in the report. `is_named` is whether the user asked
  // about it, which makes some warnings errors.
  void ForHost(const std::string& path, const facts::Subject& caller, bool is_named,
               FindingSet& findings);

  // The NVRTCs that ForHost has seen to work, each as the files to load in order.
  const std::vector<Strings>& nvrtcs() const { return nvrtcs_; }

 private:
  // What a subject's packages ask of their toolkit.
  struct Demands;

  // Reads a toolkit, and looks for `headers` in it. If it cannot, it adds an unknown check.
  std::optional<ProbedToolkit> Read(const std::string& path, const facts::Subject& subject,
                                    const Strings& headers, FindingSet& findings);
  // Reads the host's toolkits, and then those of `paths`. Any that cannot be read is left out.
  std::vector<ProbedToolkit> ReadAll(const facts::Subject& subject, Strings paths,
                                     const Strings& headers);

  // Sets `probed.kernel` and `probed.headers`, if the toolkit has an nvcc that may be run.
  void Compile(const facts::Subject& subject, const Strings& headers, ProbedToolkit& probed);
  // Sets `probed.nvrtc`, if the toolkit has an NVRTC that may be run.
  void ProbeNvrtc(const facts::Subject& caller, ProbedToolkit& probed);

  // The best of `candidates` for the workload, compiled with. Unset if none knows the GPUs.
  std::optional<ProbedToolkit> Recommend(const facts::Subject& subject,
                                         const facts::Workload& workload,
                                         std::vector<ProbedToolkit> candidates,
                                         const Strings& headers);
  // For a picked toolkit that has no nvcc, or one that does not know the GPUs. `broken_link` is the
  // finding that says that it leads nowhere, or null.
  void ReportUnfitChoice(const facts::Subject& subject, const facts::Workload& workload,
                         const Demands& demands, const ProbedToolkit& picked,
                         v1::Finding* broken_link, FindingSet& findings);
  // For the toolkit that a subject does, or should, compile with. `others` may lend it headers.
  void ReportUsedToolkit(const facts::Workload& workload, const ProbedToolkit& used,
                         const std::vector<ProbedToolkit>& others, Severity severity,
                         FindingSet& findings) const;
  // Offers a toolkit for a /usr/local/cuda that leads nowhere.
  void OfferDefault(const facts::Subject& caller, FindingSet& findings);

  const JobRunner& runner_;
  // Both are keyed by everything that decides the result.
  std::map<std::string, StatusOr<facts::Answer>> surveys_;
  std::map<std::string, probe::Result> compiles_;
  std::vector<Strings> nvrtcs_;
  // The version of a forward-compatibility driver that some subject loads.
  std::string compat_driver_;
};

}  // namespace gpuform::agent
