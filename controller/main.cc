#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "controller/cli/commands.h"
#include "controller/ssh/questions.h"

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  // For the names in archives.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // Resolve names as ssh and ping do, and leave the explaining of failures to gpuform.
  setenv("GRPC_DNS_RESOLVER", "native", 0);
  setenv("GRPC_VERBOSITY", "NONE", 0);
  gpuform::controller::TakeSecretsFromEnvironment();
  // Output is flushed as it is written, and gRPC's threads may still be running.
  const int status = gpuform::controller::RunCommandLine(argc, argv);
  std::cout.flush();
  _exit(status);
}
