// Logs the user in, by ssh-agent, key files or a password.
#pragma once

#include "controller/ssh/prompter.h"
#include "controller/ssh/session.h"

namespace gpuform::controller {

// Call it after the host's key has been checked. The error says why each key failed.
Status Authenticate(SshSession& session, Prompter& prompter);

}  // namespace gpuform::controller
