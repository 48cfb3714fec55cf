#include "agent/doctor/readiness.h"

#include "agent/doctor/doctor.h"
#include "agent/host/http.h"
#include "agent/host/service_control.h"

namespace gpuform::agent {

ServiceReply AskIfReady(const facts::Subject& subject, const v1::Service& spec,
                        std::chrono::seconds deadline) {
  using Reply = StatusOr<std::string>;
  if (spec.has_ready() && subject.unit().active_state() == "active") {
    UnitSecrets secrets = SecretsOfUnit(spec.unit());
    // The reply is quoted in reports, and could repeat a secret of either request.
    secrets.AddRequest(spec.smoke());
    return SendServiceRequest(spec.ready(), deadline, secrets);
  }
  const std::string& url = subject.running().health_url();
  if (url.empty()) return std::nullopt;
  const auto response = SendHttpRequest({.url = url, .deadline = deadline});
  if (!response.ok()) return Reply(Error(response.status()).In(url));
  const std::string answered = Format("{} answered {}", url, response->status);
  // Only a 5xx counts as down. A server that answers 401 for want of a key is up.
  return response->status / 100 == 5 ? Reply(Failed("{}", answered)) : Reply(answered);
}

}  // namespace gpuform::agent
