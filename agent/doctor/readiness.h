// Asks a service whether it is ready.
#pragma once

#include "agent/diagnose/serving.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Sends the playbook's `ready` request or, without one, the health check of a known server such as
// vLLM. `spec` may be empty. Unset if there is nothing to send.
ServiceReply AskIfReady(const facts::Subject& subject, const v1::Service& spec,
                        std::chrono::seconds deadline);

}  // namespace gpuform::agent
