#include "agent/drift/consequences.h"

#include <array>

#include "agent/diagnose/finding_set.h"
#include "agent/engine/gate.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Answer = v1::ServiceHealth::Answer;

// The findings that each kind of drift can bring.
constexpr auto kEffects = std::to_array<std::pair<const char*, const char*>>({
    {"drift.toolkit", "toolkit.* header.* loader.* abi.* cache.stale python.import"},
    {"drift.headers", "header.*"},
    {"drift.loader", "loader.* abi.* python.import"},
    {"drift.python", "python.* abi.* gpu.code loader.* header.* toolkit.arch service.environment"},
    {"drift.service", "service.environment toolkit.* header.* loader.* abi.* python.import"},
    {"drift.packages", "loader.missing header.missing toolkit.host python.files python.import"},
    {"drift.driver", "driver.mismatch"},
});

bool CanBring(const v1::Drift& drift, const v1::Finding& finding) {
  return Blocks(finding) && Any(kEffects, [&](auto& effects) {
           return effects.first == drift.id() &&
                  Any(Split(effects.second, " "),
                      [&](auto& pattern) { return GlobMatches(pattern, finding.id()); });
         });
}

bool PointsAt(const v1::Finding& finding, const Clue& clue) {
  std::string text = Join(Strings{finding.subject(), finding.summary(), finding.cause()});
  for (const v1::Finding::Detail& detail : finding.details()) text += " " + detail.text();
  return Any(clue.marks, [&](auto& mark) { return StrContains(text, mark); });
}

bool SameFolder(const std::string& a, const std::string& b) {
  return !a.empty() && RealPath(a).value_or(a) == RealPath(b).value_or(b);
}

class Assessor {
 public:
  Assessor(const Records& records, const v1::Report& status, const std::vector<Clue>& clues)
      : stack_(records.LiveStack()), status_(status) {
    DoctorOptions consultation;
    consultation.request.set_read_only(true);
    consultation.proves_managed_units = true;
    BriefDoctor(records.node, stack_, records.trees, consultation);
    const auto host = Consult(consultation);
    if (host.ok()) doctor_ = *host;
    is_sure_ = host.ok() && !Any(host->checks(), [](auto& one) { return one.id() == "host.read"; });
    // An environment that no service uses is judged by itself.
    for (const Clue& clue : clues) {
      const std::string& path = clue.drift.subject();
      if (clue.drift.id() != "drift.python" ||
          Any(doctor_.services(), [&](auto& one) { return SameFolder(one.python(), path); }))
        continue;
      DoctorOptions alone = consultation;
      alone.request.add_pythons(path);
      alone_[path] = Consult(alone).value_or(v1::Report());
    }
  }

  void Conclude(Clue& clue) const {
    v1::Drift& drift = clue.drift;
    if (IsAboutBoot(drift)) {
      drift.add_affects(Parent(drift.subject()));
      drift.set_breaks(true);
      drift.set_consequence(Parent(drift.subject()) + " will not survive a reboot");
      return drift.set_diagnosed(true);
    }
    Strings sentences;
    bool is_sure = is_sure_;
    for (const v1::ServiceHealth& service : doctor_.services()) {
      const v1::Finding* fault = FaultOf(clue, service);
      if (fault == nullptr) {
        is_sure &= !Concerns(clue, service) || service.survives_restart().word() != Answer::UNKNOWN;
        continue;
      }
      drift.add_affects(service.name());
      sentences.push_back(Format("{} {}{}", service.name(),
                                 service.serving().word() == Answer::YES
                                     ? "still serves but will not survive a restart"
                                     : "is not serving, and will not start",
                                 drift.id() == "drift.driver" ? "" : ": " + fault->summary()));
    }
    if (sentences.empty()) sentences = OtherFaults(clue);
    drift.set_breaks(!sentences.empty());
    drift.set_consequence(sentences.empty() && !is_sure ? "the doctor could not tell what it breaks"
                                                        : JoinSome(sentences, 2));
    drift.set_diagnosed(true);
  }

 private:
  bool IsAboutBoot(const v1::Drift& drift) const {
    return Any(status_.checks(), [&](const v1::Check& check) {
      return check.id() == "baseline.boot" && check.subject() == drift.subject();
    });
  }

  const v1::Service* Managed(const v1::ServiceHealth& service) const {
    const auto found = std::ranges::find(stack_.services(), service.name(), &v1::Service::unit);
    return found == stack_.services().end() ? nullptr : &*found;
  }

  // Empty if the playbook gives it none.
  std::string EnvironmentOf(const v1::ServiceHealth& service) const {
    const v1::Service* spec = Managed(service);
    for (const v1::Python& python : stack_.python()) {
      if (spec != nullptr && python.name() == spec->python()) return python.path();
    }
    return service.python();
  }

  // Whether any new error of the service may be put down to the drift. One that gpuform did not
  // start may have had errors all along.
  bool Concerns(const Clue& clue, const v1::ServiceHealth& service) const {
    const v1::Drift& drift = clue.drift;
    if (drift.id() == "drift.driver") return true;
    if (drift.id() == "drift.service") return IsWithin(drift.subject(), service.name());
    if (drift.id() == "drift.python") return SameFolder(EnvironmentOf(service), drift.subject());
    return Managed(service) != nullptr && !Managed(service)->as_found();
  }

  // Null if the drift does not stand in the way of its next start.
  const v1::Finding* FaultOf(const Clue& clue, const v1::ServiceHealth& service) const {
    const bool concerns = Concerns(clue, service);
    for (const v1::Finding& finding : doctor_.findings()) {
      const bool hits = Contains(finding.affects(), service.name()) ||
                        (finding.id() == "driver.mismatch" && finding.affects().empty());
      if (hits && CanBring(clue.drift, finding) && (concerns || PointsAt(finding, clue)))
        return &finding;
    }
    for (const v1::Finding& finding : status_.findings()) {
      if (concerns && finding.id() == "python.import" && CanBring(clue.drift, finding) &&
          finding.subject() == EnvironmentOf(service))
        return &finding;
    }
    return nullptr;
  }

  Strings OtherFaults(const Clue& clue) const {
    const v1::Drift& drift = clue.drift;
    if (drift.id() == "drift.driver") return {"no new process can use the GPUs"};
    Strings faults;
    if (const auto alone = alone_.find(drift.subject()); alone != alone_.end()) {
      for (const v1::Finding& finding : alone->second.findings()) {
        // Its compilers are judged in no service's variables, so they tell nothing.
        const bool compiles =
            finding.id().starts_with("toolkit.") || finding.id().starts_with("header.");
        if (CanBring(drift, finding) && !compiles) AddOnce(faults, finding.summary());
      }
    }
    for (const v1::Finding& finding : status_.findings()) {
      const bool is_own = finding.subject() == drift.subject();
      // Those only say again what the drift is.
      const bool restates = finding.id().starts_with("drift.") ||
                            (is_own && finding.id() != "python.import") ||
                            finding.id().starts_with("service.");
      if (Blocks(finding) && !restates && Contains(finding.caused_by(), drift.id()) &&
          (is_own || drift.id() != "drift.python"))
        AddOnce(faults, finding.summary());
    }
    return faults;
  }

  const v1::Stack& stack_;
  const v1::Report& status_;
  v1::Report doctor_;
  bool is_sure_ = false;
  // By an environment's path.
  std::map<std::string, v1::Report> alone_;
};

}  // namespace

void AddConsequences(const Records& records, const v1::Report& status, std::vector<Clue>& clues) {
  if (clues.empty()) return;
  const Assessor judge(records, status, clues);
  for (Clue& clue : clues) judge.Conclude(clue);
}

}  // namespace gpuform::agent
