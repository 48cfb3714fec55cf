// Sees to it that a host has a copy of this controller's agent. Safe to use from many threads.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "controller/ssh/root_shell.h"

namespace gpuform::controller {

// Where a copy may go, best first. Only root can write there, and some hosts mount /var noexec.
inline constexpr std::array<const char*, 3> kAgentFolders = {
    "/var/cache/gpuform", "/usr/local/libexec/gpuform", "/run/gpuform"};

// `name` from beside this program, or from PATH.
StatusOr<std::string> FindBesideOrOnPath(const std::string& name);

struct AgentProgram {
  std::string path;
  std::string sha256;
  uint64_t size = 0;
  // As uname -m has it. Empty if the file does not tell.
  std::string machine;
};

class AgentCopies {
 public:
  using Sent = std::function<void(uint64_t done, uint64_t total)>;

  // With no `named` file, the agent is gpuform-agent, or gpuform-agent-MACHINE for another CPU.
  explicit AgentCopies(std::string named = "") : named_(std::move(named)) {}

  // The program for a host that answers so to `uname -m` and `getconf GNU_LIBC_VERSION`.
  StatusOr<AgentProgram> For(const std::string& machine, const std::string& libc);
  // Returns the copy's path on the host. It is sent only if the host has none with that hash.
  StatusOr<std::string> Place(RootShell& shell, const Sent& sent = nullptr);

 private:
  StatusOr<AgentProgram> Load(const std::string& name);

  const std::string named_;
  std::mutex mutex_;
  std::map<std::string, AgentProgram> programs_;
};

}  // namespace gpuform::controller
