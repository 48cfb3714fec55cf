// A POSIX shell that runs as root on a host, through sudo if need be. Use it from one thread.
//
// The login shell, which may be csh or fish, gets one fixed line. Scripts go over standard input,
// each only after the one before it has ended.
#pragma once

#include <map>
#include <memory>

#include "controller/ssh/channel.h"
#include "controller/ssh/questions.h"

namespace gpuform::controller {

// One word that a POSIX shell takes as it is.
std::string ShellQuote(std::string_view text);

class RootShell {
 public:
  struct Result {
    // The output's lines that read NAME=value. Those of one name are joined by newlines.
    std::map<std::string, std::string> Values() const;

    int exit_status = 0;
    // With the errors.
    std::string output;
  };

  static StatusOr<std::unique_ptr<RootShell>> Open(const std::shared_ptr<SshSession>& session,
                                                   Questions& questions);

  // Runs `script` under `set -e`. It goes on to its end if the connection is lost.
  StatusOr<Result> Run(const std::string& script);
  // For a script that reads exactly the bytes of `path`. If it fails, the shell ends.
  Status Feed(const std::string& script, const std::string& path,
              const std::function<void(size_t)>& sent);
  // Gives the connection to `program stdio`, and returns it once that has printed `marker`.
  StatusOr<std::unique_ptr<SshChannel>> HandOver(const std::string& program,
                                                 std::string_view marker) &&;

 private:
  explicit RootShell(std::unique_ptr<SshChannel> channel) : channel_(std::move(channel)) {}
  Status Send(std::string_view text);
  // Reads no further than one of `markers`, and returns its index. `seen_` gets what came before.
  StatusOr<size_t> ReadUntil(const Strings& markers, std::chrono::seconds patience);
  Status AnswerSudo(const SshTarget& target, Questions& questions);
  // The end of what the host has printed.
  std::string LastWords() const;

  std::unique_ptr<SshChannel> channel_;
  std::string seen_;
};

}  // namespace gpuform::controller
