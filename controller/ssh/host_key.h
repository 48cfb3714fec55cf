// Decides whether a session's host is the one that was meant.
#pragma once

#include "controller/ssh/questions.h"
#include "controller/ssh/session.h"

namespace gpuform::controller {

// Shakes hands and checks the host's key. A changed or revoked key is always refused, and a new
// one unless the user, `accept_new` or the configuration accepts it. `say` gets what was recorded.
Status MeetHost(SshSession& session, bool accept_new, Questions& questions,
                const std::function<void(const std::string&)>& say);

}  // namespace gpuform::controller
