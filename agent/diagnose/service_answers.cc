// Whether a service serves, and would survive a restart and a reboot.
#include "agent/diagnose/faults.h"

namespace gpuform::agent {
namespace {

using Answer = v1::ServiceHealth::Answer;
using facts::Subject;

Answer Say(Answer::Word word, const std::string& why) {
  Answer answer;
  answer.set_word(word);
  answer.set_why(Printable(why));
  return answer;
}

Answer IsServing(const Subject& subject, const ServiceReply& reply, FindingSet& own) {
  using enum ServingStatus::State;
  const auto [state, why] = JudgeServing(subject, reply);
  if (state == kYes) return Say(Answer::YES, reply ? why : why + "; no request was sent");
  if (state == kUnknown) return Say(Answer::UNKNOWN, why);
  if (state != kStopped) {
    own.Add(state == kDown ? kError : kWarning, "service.down", subject.name(),
            Format("{} is not serving", subject.name()), why + ".",
            subject.has_unit() ? Format("Its own words are in `journalctl -u {}`.", subject.name())
                               : "Read its log.");
  }
  return Say(Answer::NO, why);
}

Strings ErrorsIn(const FindingSet& notes, const Strings& patterns, const Strings& except) {
  Strings ids;
  for (const v1::Finding& finding : notes.report().findings()) {
    const bool counts = Any(patterns, [&](auto& one) { return GlobMatches(one, finding.id()); }) &&
                        !Contains(except, finding.id());
    if (counts && finding.severity() == kError) AddOnce(ids, finding.id());
  }
  return ids;
}

}  // namespace

v1::ServiceHealth JudgeService(const Subject& subject, const facts::Machine& machine,
                               const ServiceReply& reply, const FindingSet& host, FindingSet& own) {
  v1::ServiceHealth service;
  service.set_name(Printable(subject.name()));
  service.set_user(Printable(subject.user().name()));
  *service.mutable_serving() = IsServing(subject, reply, own);
  const Strings errors = ErrorsIn(own, {"*"}, {"service.down"});
  for (v1::Finding& finding : *own.report().mutable_findings()) {
    if (finding.id() == "service.down")
      finding.mutable_caused_by()->Assign(errors.begin(), errors.end());
  }
  const bool unsure =
      Any(own.report().checks(), [](auto& check) { return check.result() == v1::Check::UNKNOWN; });
  const auto judge = [&](const Strings& of_host, const std::string& fine) {
    Strings all = errors;
    for (const std::string& id : of_host) AddOnce(all, id);
    return !all.empty() ? Say(Answer::NO, Join(all))
           : unsure     ? Say(Answer::UNKNOWN, "some of its checks could not tell")
                        : Say(Answer::YES, fine);
  };
  Answer& restart = *service.mutable_survives_restart() = judge(
      ErrorsIn(host, {"driver.*", "gpu.*"}, {"driver.reboot"}), "nothing was found in the way");
  if (restart.word() == Answer::YES && Contains(ErrorsIn(own, {"*"}, {}), "service.down") &&
      !subject.has_running()) {
    restart = Say(Answer::UNKNOWN, "its last start failed, and not for a fault that was found");
  }
  // A boot loads the module that goes with the libraries.
  Strings at_boot = ErrorsIn(host, {"driver.*"}, {"driver.mismatch"});
  if (Any(host.report().findings(), [](auto& one) { return one.subject() == "Fabric Manager"; }))
    at_boot.emplace_back("driver.mismatch");
  Answer& reboot = *service.mutable_survives_reboot() =
      judge(at_boot, "it starts at boot, and nothing was found in the way");
  if (reboot.word() == Answer::NO) return service;
  if (!subject.has_unit()) {
    reboot = Say(subject.root().empty() ? Answer::NO : Answer::UNKNOWN,
                 subject.root().empty() ? "it is no service, so nothing is known to start it"
                                        : "its container's manager decides");
  } else if (!subject.unit().enabled()) {
    reboot = Say(Answer::NO, "it is not enabled");
  } else if (!machine.container().empty()) {
    reboot = Say(Answer::UNKNOWN, "the kernel and the driver are those of this container's host");
  } else if (restart.word() == Answer::UNKNOWN) {
    reboot = restart;
  }
  return service;
}

}  // namespace gpuform::agent
