#include "agent/doctor/readiness.h"

#include "agent/host/http.h"
#include "agent/host/service_control.h"

namespace gpuform::agent {

ServiceReply AskIfReady(const facts::Subject& subject, const v1::Service& spec,
                        std::chrono::seconds deadline) {
  using Reply = StatusOr<std::string>;
  if (spec.has_ready() && subject.unit().active_state() == "active") {
    UnitSecrets secrets(spec.unit());
    secrets.AddRequest(spec.smoke());
    return AskService(spec.ready(), deadline, secrets);
  }
  const std::string& url = subject.running().health_url();
  if (url.empty()) return std::nullopt;
  const auto response = Send({.url = url, .deadline = deadline});
  if (!response.ok()) return Reply(Error(response.status()).In(url));
  const std::string answered = Format("{} answered {}", url, response->status);
  // A server that wants a key for it is up.
  return response->status / 100 == 5 ? Reply(Failed("{}", answered)) : Reply(answered);
}

}  // namespace gpuform::agent
