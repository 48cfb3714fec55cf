// Answers three questions about a service: whether it serves, and whether it would survive a
// restart and a reboot.
#include "agent/diagnose/faults.h"

namespace gpuform::agent {
namespace {

using Answer = v1::ServiceHealth::Answer;
using facts::Subject;

Answer MakeAnswer(Answer::Word word, const std::string& why) {
  Answer answer;
  answer.set_word(word);
  answer.set_why(Printable(why));
  return answer;
}

// Adds service.down to `own`, unless the service serves or someone has stopped it.
Answer AnswerIfServing(const Subject& subject, const ServiceReply& reply, FindingSet& own) {
  using enum ServingStatus::State;
  const auto [state, why] = ServingStatusOf(subject, reply);
  if (state == kYes) return MakeAnswer(Answer::YES, reply ? why : why + "; no request was sent");
  if (state == kUnknown) return MakeAnswer(Answer::UNKNOWN, why);
  if (state != kStopped) {
    own.Add(ErrorIf(state == kDown), FindingId::kServiceDown, subject.name(),
            Format("{} is not serving", subject.name()), why + ".",
            subject.has_unit() ? Format("Read its log with `journalctl -u {}`.", subject.name())
                               : "Read its log.");
  }
  return MakeAnswer(Answer::NO, why);
}

// The ids of the errors among `findings` that `counts` accepts, each once.
template <typename Predicate>
Strings ErrorIdsIn(const FindingSet& findings, Predicate counts) {
  Strings ids;
  for (const v1::Finding& finding : findings.all()) {
    if (Blocks(finding) && counts(finding)) AddOnce(ids, finding.id());
  }
  return ids;
}

bool IsServiceDown(const v1::Finding& finding) { return finding.id() == FindingId::kServiceDown; }

// Whether a fault of the host keeps a new process from using the GPUs.
bool StopsRestart(const v1::Finding& fault) {
  const Area area = InfoOf(fault).area;
  return area == Area::kGpu || (area == Area::kDriver && fault.id() != FindingId::kDriverReboot);
}

// Whether a fault of the host would still be there after a reboot. A boot loads the kernel module
// that goes with the driver's libraries, but does not replace Fabric Manager.
bool OutlastsReboot(const v1::Finding& fault) {
  if (fault.id() == FindingId::kDriverMismatch || fault.id() == FindingId::kGpuFabric)
    return fault.subject() == kFabricManagerSubject;
  return InfoOf(fault).area == Area::kDriver;
}

// Whether the service would start, given its own errors and the host's. `why_yes` explains a yes.
Answer AnswerIfItStarts(const FindingSet& own, const Strings& host_errors,
                        const std::string& why_yes) {
  Strings errors = ErrorIdsIn(own, std::not_fn(IsServiceDown));
  for (const std::string& id : host_errors) AddOnce(errors, id);
  if (!errors.empty()) return MakeAnswer(Answer::NO, Join(errors));
  if (Any(own.report().checks(), [](auto& check) { return check.result() == v1::Check::UNKNOWN; }))
    return MakeAnswer(Answer::UNKNOWN, "some of its checks could not tell");
  return MakeAnswer(Answer::YES, why_yes);
}

Answer AnswerForRestart(const Subject& subject, const facts::Workload& workload,
                        const FindingSet& host, const FindingSet& own) {
  std::string why_yes = workload.was_tried()
                            ? "what it starts was loaded, and nothing is in the way"
                            : "nothing was found in the way";
  if (!workload.was_tried() && !workload.basis().empty()) why_yes += ", but " + workload.basis();
  Answer answer = AnswerIfItStarts(own, ErrorIdsIn(host, StopsRestart), why_yes);
  const bool has_failed = !subject.has_running() && !ErrorIdsIn(own, IsServiceDown).empty();
  if (answer.word() == Answer::YES && has_failed)
    return MakeAnswer(Answer::UNKNOWN, "its last start failed, and not for a fault that was found");
  return answer;
}

Answer AnswerForReboot(const Subject& subject, const facts::Machine& machine,
                       const FindingSet& host, const FindingSet& own, const Answer& for_restart) {
  Answer answer = AnswerIfItStarts(own, ErrorIdsIn(host, OutlastsReboot),
                                   "it starts at boot, and nothing was found in the way");
  if (answer.word() == Answer::NO) return answer;
  if (!subject.has_unit()) {
    if (!subject.root().empty())
      return MakeAnswer(Answer::UNKNOWN, "its container's manager decides");
    return MakeAnswer(Answer::NO, "it is no service, so nothing is known to start it");
  }
  if (!subject.unit().enabled()) return MakeAnswer(Answer::NO, "it is not enabled");
  if (!machine.container().empty())
    return MakeAnswer(Answer::UNKNOWN,
                      "the kernel and the driver are those of this container's host");
  return for_restart.word() == Answer::UNKNOWN ? for_restart : answer;
}

}  // namespace

v1::ServiceHealth AssessService(const Subject& subject, const facts::Workload& workload,
                                const facts::Machine& machine, const ServiceReply& reply,
                                const FindingSet& host, FindingSet& own) {
  v1::ServiceHealth service;
  service.set_name(Printable(subject.name()));
  service.set_user(Printable(subject.user().name()));
  *service.mutable_serving() = AnswerIfServing(subject, reply, own);
  const Strings causes = ErrorIdsIn(own, std::not_fn(IsServiceDown));
  for (v1::Finding& finding : *own.report().mutable_findings()) {
    if (IsServiceDown(finding)) finding.mutable_caused_by()->Assign(causes.begin(), causes.end());
  }
  *service.mutable_survives_restart() = AnswerForRestart(subject, workload, host, own);
  *service.mutable_survives_reboot() =
      AnswerForReboot(subject, machine, host, own, service.survives_restart());
  service.mutable_serving()->set_tried(reply.has_value());
  service.mutable_survives_restart()->set_tried(workload.was_tried());
  service.mutable_survives_reboot()->set_tried(workload.was_tried());
  return service;
}

}  // namespace gpuform::agent
