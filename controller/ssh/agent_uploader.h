// Uploads this controller's agent to hosts that lack it. Safe to use from many threads.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "controller/ssh/root_shell.h"

namespace gpuform::controller {

// Where the agent may be put, in order of preference. Only root can write there. There are several
// because some hosts mount /var noexec.
inline constexpr std::array<const char*, 3> kAgentFolders = {
    "/var/cache/gpuform", "/usr/local/libexec/gpuform", "/run/gpuform"};

// Finds the program `name` in this program's own folder, or else on PATH.
StatusOr<std::string> FindBesideOrOnPath(const std::string& name);

// An agent's executable on the controller.
struct AgentProgram {
  std::string path;
  std::string sha256;
  uint64_t size = 0;
  // Its CPU, as `uname -m` prints it. Empty if it is not an ELF file.
  std::string machine;
};

class AgentUploader {
 public:
  using UploadProgress = std::function<void(uint64_t done, uint64_t total)>;

  // `named` is the file to upload. If it is empty, that is gpuform-agent, or gpuform-agent-MACHINE
  // for a host with another CPU.
  explicit AgentUploader(std::string named = "") : named_(std::move(named)) {}

  // Picks the agent for a host, given its `uname -m` and `getconf GNU_LIBC_VERSION`. Fails if none
  // can run there.
  StatusOr<AgentProgram> ProgramFor(const std::string& machine, const std::string& libc);
  // Returns the agent's path on the host. It is uploaded only if the host has none with its hash.
  StatusOr<std::string> EnsureOnHost(RootShell& shell, const UploadProgress& sent = nullptr);

 private:
  StatusOr<AgentProgram> Load(const std::string& name);

  const std::string named_;
  std::mutex mutex_;
  std::map<std::string, AgentProgram> programs_;
};

}  // namespace gpuform::controller
