// Logs the user in, by ssh-agent, key files or a password.
#pragma once

#include "controller/ssh/questions.h"
#include "controller/ssh/session.h"

namespace gpuform::controller {

// The error says what became of each key.
Status Authenticate(SshSession& session, Questions& questions);

}  // namespace gpuform::controller
