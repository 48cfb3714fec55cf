// The controller, `gpuform`. cli/commands.h lists its commands.
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/synchronization/mutex.h"
#include "controller/cli/commands.h"
#include "controller/ssh/prompter.h"

// jemalloc's settings. Its thread gives freed memory back while `serve` is idle.
extern "C" {
const char* malloc_conf = "background_thread:true";
}

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  // libarchive needs this to read file names that are not ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // Resolve names as ssh and ping do, and leave the explaining of failures to gpuform.
  setenv("GRPC_DNS_RESOLVER", "native", 0);
  setenv("GRPC_VERBOSITY", "NONE", 0);
  // Debian's Abseil keeps a graph of every mutex, to find deadlocks. With thousands of connections
  // that costs more than all else.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  gpuform::controller::TakeSecretsFromEnvironment();
  const int status = gpuform::controller::RunCommandLine(argc, argv);
  std::cout.flush();
  // Skip the static destructors, since gRPC's threads may still be running.
  _exit(status);
}
