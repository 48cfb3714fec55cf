#include "agent/drift/consequences.h"

#include <map>

#include "agent/verifying/gate.h"
#include "agent/verifying/outside_drift.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

// For drift.driver: whether the libcuda that a new process gets no longer fits the loaded module.
bool BreaksDriverLibrary(const v1::Drift& drift) {
  return drift.subject() == kDriverSubject || drift.subject() == kCompatSubject;
}

using Answer = v1::ServiceHealth::Answer;

// Whether the finding is an error of a kind that this kind of drift can bring about.
bool CanCause(const v1::Drift& drift, const v1::Finding& finding) {
  return Blocks(finding) &&
         Any(InfoOf(finding).causes, [&](FindingId cause) { return drift.id() == cause; });
}

bool InvolvesDrift(const v1::Finding& finding, const DriftDetail& detail) {
  return Any(detail.touched_names, [&](auto& name) { return Involves(finding, name); });
}

bool IsSameFolder(const std::string& a, const std::string& b) {
  return !a.empty() && RealPath(a).value_or(a) == RealPath(b).value_or(b);
}

// Runs the doctor once for all drifts, and then attributes its findings to each.
class ImpactAssessor {
 public:
  ImpactAssessor(const Records& records, const v1::Report& status,
                 const std::vector<DriftDetail>& details)
      : stack_(records.LiveStack()), status_(status) {
    DoctorOptions options;
    options.request.set_read_only(true);
    options.proves_managed_units = true;
    options.tries_managed = true;
    options.reuses_trials = true;
    AddRecordsToDoctorOptions(records.node, stack_, records.trees, options);
    if (const auto diagnosis = RunDoctor(options); diagnosis.ok()) {
      diagnosis_ = *diagnosis;
      // That check is reported only when the doctor could not survey the host.
      is_diagnosis_complete_ =
          !Any(diagnosis_.checks(), [](auto& one) { return one.id() == CheckId::kHostRead; });
    }
    // The doctor looks at the environments of services, so any other needs a run of its own.
    for (const DriftDetail& detail : details) {
      const std::string& path = detail.drift.subject();
      const bool has_service =
          Any(diagnosis_.services(), [&](auto& one) { return IsSameFolder(one.python(), path); });
      if (detail.drift.id() != FindingId::kDriftPython || has_service) continue;
      DoctorOptions for_environment = options;
      for_environment.request.add_pythons(path);
      environment_diagnoses_[path] = RunDoctor(for_environment).value_or(v1::Report());
    }
  }

  void Assess(DriftDetail& detail) const {
    v1::Drift& drift = detail.drift;
    drift.set_diagnosed(true);
    if (IsAboutBoot(drift)) {
      // The subject is UNIT/boot.
      const std::string unit = Parent(drift.subject());
      drift.add_affects(unit);
      drift.set_breaks(true);
      drift.set_consequence(unit + " will not survive a reboot");
      return;
    }
    Strings sentences;
    bool is_certain = is_diagnosis_complete_;
    Strings untried;
    for (const v1::ServiceHealth& service : diagnosis_.services()) {
      if (const v1::Finding* fault = FindStartFault(detail, service)) {
        drift.add_affects(service.name());
        sentences.push_back(DescribeServiceFault(drift, service, *fault));
      } else if (DependsOn(service, drift) &&
                 service.survives_restart().word() == Answer::UNKNOWN) {
        is_certain = false;
      } else if (DependsOn(service, drift) && !service.survives_restart().tried()) {
        untried.push_back(service.name());
      }
    }
    if (sentences.empty()) sentences = FaultsOutsideServices(drift);
    drift.set_breaks(!sentences.empty());
    if (HasUntriedEnvironment(drift)) untried.push_back(drift.subject());
    // An empty consequence reads as "it breaks nothing", which only a trial can show.
    if (sentences.empty() && !is_certain) sentences = {"the doctor could not tell what it breaks"};
    if (sentences.empty() && !untried.empty())
      sentences = {
          Format("no fault was found by reading, but {} could not be tried", JoinSome(untried))};
    drift.set_consequence(JoinSome(sentences, 2));
  }

 private:
  static std::string DescribeServiceFault(const v1::Drift& drift, const v1::ServiceHealth& service,
                                          const v1::Finding& fault) {
    const char* outlook = service.serving().word() == Answer::YES
                              ? "still serves but will not survive a restart"
                              : "is not serving, and will not start";
    // For the driver, the finding would only repeat the drift's own summary.
    if (drift.id() == FindingId::kDriftDriver) return Format("{} {}", service.name(), outlook);
    return Format("{} {}: {}", service.name(), outlook, fault.summary());
  }

  // For an environment that no service uses. Its `imports` count as a trial.
  bool HasUntriedEnvironment(const v1::Drift& drift) const {
    const auto own = environment_diagnoses_.find(drift.subject());
    if (own == environment_diagnoses_.end()) return false;
    const auto has_passed = [&](const v1::Report& report, CheckId id) {
      return Any(report.checks(), [&](const v1::Check& check) {
        return check.id() == id && check.subject() == drift.subject() &&
               check.result() == v1::Check::PASS;
      });
    };
    const bool has_imports = Any(stack_.python(), [&](auto& one) {
      return one.path() == drift.subject() && !one.imports().empty();
    });
    return !has_passed(own->second, CheckId::kStackTrial) &&
           !(has_imports && has_passed(status_, CheckId::kPythonImport));
  }

  bool IsAboutBoot(const v1::Drift& drift) const {
    return Any(status_.checks(), [&](const v1::Check& check) {
      return check.id() == CheckId::kBaselineBoot && check.subject() == drift.subject();
    });
  }

  // The environment that the playbook gives the service, or else the one that the doctor found.
  std::string EnvironmentOf(const v1::ServiceHealth& service) const {
    const v1::Service* spec = FindService(stack_, service.name());
    for (const v1::Python& python : stack_.python()) {
      if (spec != nullptr && python.name() == spec->python()) return python.path();
    }
    return service.python();
  }

  // Whether the service's errors, of the kinds that this drift can cause, can be put down to it.
  // For a drift of a toolkit or the loader that holds only if gpuform verified the service: any
  // other service may have had errors all along.
  bool DependsOn(const v1::ServiceHealth& service, const v1::Drift& drift) const {
    if (drift.id() == FindingId::kDriftDriver) return BreaksDriverLibrary(drift);
    if (drift.id() == FindingId::kDriftService) return IsWithin(drift.subject(), service.name());
    if (drift.id() == FindingId::kDriftPython)
      return IsSameFolder(EnvironmentOf(service), drift.subject());
    const v1::Service* spec = FindService(stack_, service.name());
    return spec != nullptr && !spec->as_found();
  }

  // The error by which the drift would keep the service from starting. Null if there is none.
  const v1::Finding* FindStartFault(const DriftDetail& detail,
                                    const v1::ServiceHealth& service) const {
    const v1::Drift& drift = detail.drift;
    const bool depends = DependsOn(service, drift);
    for (const v1::Finding& finding : diagnosis_.findings()) {
      const bool affects_all =
          finding.id() == FindingId::kDriverMismatch && finding.affects().empty();
      const bool affects_service = affects_all || Contains(finding.affects(), service.name());
      if (affects_service && CanCause(drift, finding) &&
          (depends || InvolvesDrift(finding, detail)))
        return &finding;
    }
    if (!depends) return nullptr;
    // The status imports the modules that the playbook names, which the doctor may not have tried.
    for (const v1::Finding& finding : status_.findings()) {
      if (finding.id() == FindingId::kPythonImport && CanCause(drift, finding) &&
          finding.subject() == EnvironmentOf(service))
        return &finding;
    }
    return nullptr;
  }

  // What the drift breaks even though no service is affected.
  Strings FaultsOutsideServices(const v1::Drift& drift) const {
    if (drift.id() == FindingId::kDriftDriver)
      return BreaksDriverLibrary(drift) ? Strings{"no new process can use the GPUs"} : Strings();
    Strings faults;
    if (const auto own = environment_diagnoses_.find(drift.subject());
        own != environment_diagnoses_.end()) {
      for (const v1::Finding& finding : own->second.findings()) {
        // Which toolkit a package compiles with depends on a service's variables, and no service
        // uses this environment.
        const Area area = InfoOf(finding).area;
        const bool is_about_compiling = area == Area::kToolkit || area == Area::kHeaders;
        if (CanCause(drift, finding) && !is_about_compiling) AddOnce(faults, finding.summary());
      }
    }
    for (const v1::Finding& finding : status_.findings()) {
      if (IsStatusFaultOf(drift, finding)) AddOnce(faults, finding.summary());
    }
    return faults;
  }

  static bool IsStatusFaultOf(const v1::Drift& drift, const v1::Finding& finding) {
    if (!Blocks(finding) || !Contains(finding.caused_by(), drift.id())) return false;
    // Services were assessed already.
    if (IsDrift(finding) || InfoOf(finding).area == Area::kService) return false;
    // A finding about the drift's own subject only restates it, unless it is a failed import.
    if (finding.subject() == drift.subject()) return finding.id() == FindingId::kPythonImport;
    // One environment's drift breaks no other.
    return drift.id() != FindingId::kDriftPython;
  }

  const v1::Stack& stack_;
  const v1::Report& status_;
  v1::Report diagnosis_;
  bool is_diagnosis_complete_ = false;
  // For the drifted environments that no service uses, by path.
  std::map<std::string, v1::Report> environment_diagnoses_;
};

}  // namespace

void AddConsequences(const Records& records, const v1::Report& status,
                     std::vector<DriftDetail>& details) {
  if (details.empty()) return;
  const ImpactAssessor assessor(records, status, details);
  for (DriftDetail& detail : details) assessor.Assess(detail);
}

}  // namespace gpuform::agent
