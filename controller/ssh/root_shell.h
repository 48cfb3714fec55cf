// A POSIX shell that runs as root on a host, through sudo if need be. Use it from one thread.
//
// The login shell, which may be csh or fish, gets one fixed line. Scripts go over standard input,
// each only after the one before it has ended.
#pragma once

#include <map>
#include <memory>

#include "controller/ssh/channel.h"
#include "controller/ssh/prompter.h"

namespace gpuform::controller {

// Quotes `text` so that a POSIX shell takes it as one literal word.
std::string ShellQuote(std::string_view text);

class RootShell {
 public:
  struct Result {
    // The output's lines that read NAME=value. Those of one name are joined by newlines.
    std::map<std::string, std::string> Values() const;

    int exit_status = 0;
    // Standard output and standard error together.
    std::string output;
  };

  // Starts the shell, and gives sudo a password if it asks for one.
  static StatusOr<std::unique_ptr<RootShell>> Open(const std::shared_ptr<SshSession>& session,
                                                   Prompter& prompter);

  // Runs `script` under `set -e`. The script runs to its end even if the connection is lost.
  StatusOr<Result> Run(const std::string& script);
  // Runs a script with the file `path` as its input, which it must read exactly. If the script
  // fails, the shell ends. `sent` gets the size of each piece.
  Status RunWithInput(const std::string& script, const std::string& path,
                      const std::function<void(size_t)>& sent);
  // Runs `program stdio`, and returns the channel once that has printed `marker`.
  StatusOr<std::unique_ptr<SshChannel>> StartAgent(const std::string& program,
                                                   std::string_view marker) &&;

 private:
  explicit RootShell(std::unique_ptr<SshChannel> channel) : channel_(std::move(channel)) {}
  Status Send(std::string_view text);
  // Reads up to and including the first of `markers`, and returns its index. `seen_` gets what came
  // before it.
  StatusOr<size_t> ReadUntil(const Strings& markers, std::chrono::seconds timeout);
  Status AnswerSudo(const SshTarget& target, Prompter& prompter);
  // The last few lines that the host has printed. Empty if there are none.
  std::string OutputTail() const;

  std::unique_ptr<SshChannel> channel_;
  std::string seen_;
};

}  // namespace gpuform::controller
