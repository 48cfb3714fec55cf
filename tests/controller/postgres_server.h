// A PostgreSQL server for one test, which tests/lab/postgres.py runs.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "common/file.h"
#include "common/process.h"
#include "tests/support.h"

namespace gpuform::controller {

class PostgresServer {
 public:
  PostgresServer() {
    std::array<int, 2> input{};
    std::array<int, 2> output{};
    if (pipe2(input.data(), O_CLOEXEC) != 0 || pipe2(output.data(), O_CLOEXEC) != 0) std::abort();
    commands_ = Fd(input[1]);
    answers_ = Fd(output[0]);
    {
      const Fd its_input(input[0]);
      const Fd its_output(output[1]);
      child_ = Must(Spawn({{"/usr/bin/python3", "tests/lab/postgres.py"}, InheritedEnvironment()},
                          its_input.get(), its_output.get(), STDERR_FILENO));
    }
    url_ = ReadAnswer();
  }
  PostgresServer(const PostgresServer&) = delete;
  PostgresServer& operator=(const PostgresServer&) = delete;
  ~PostgresServer() {
    commands_ = Fd();
    Wait(child_);
  }

  const std::string& url() const { return url_; }
  // The superuser's.
  std::string AdminUrl() const { return url_ + "&user=admin"; }

  // Calls a method of its class Postgres: "stop", "start", "restart", "crash", "freeze" or "thaw".
  void Do(const std::string& method) {
    Must(WriteAll(commands_.get(), method + "\n", "postgres.py"));
    ReadAnswer();
  }

 private:
  std::string ReadAnswer() {
    std::string line;
    for (char byte = 0; read(answers_.get(), &byte, 1) == 1; line += byte) {
      if (byte == '\n') return line;
    }
    Must(Failed("tests/lab/postgres.py has failed"));
    return line;
  }

  Fd commands_;
  Fd answers_;
  pid_t child_ = 0;
  std::string url_;
};

}  // namespace gpuform::controller
