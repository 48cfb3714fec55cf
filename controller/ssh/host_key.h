// Decides whether a session's host is the one that was meant.
#pragma once

#include "controller/ssh/prompter.h"
#include "controller/ssh/session.h"

namespace gpuform::controller {

// Performs the handshake, and checks the host's key. A changed or revoked key is always refused. A
// new one is refused unless the user, `accept_new` or the configuration accepts it. `say` gets a
// line for each key that is accepted.
Status HandshakeAndVerifyHost(SshSession& session, bool accept_new, Prompter& prompter,
                              const std::function<void(const std::string&)>& say);

}  // namespace gpuform::controller
