// Logs in to the inventory's hosts as the user's ssh would. One object serves a whole command, so
// that nothing is asked twice. Safe to use from many threads.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>

#include "controller/playbook/inventory.h"
#include "controller/ssh/root_shell.h"

namespace gpuform::controller {

class SshLogins {
 public:
  using Say = std::function<void(const std::string&)>;

  // `config` is as for LoadSshConfig. `say` gets lines for the user, such as a host key's
  // acceptance.
  SshLogins(std::string config, bool accept_new_keys, Say say);

  // Fails if the configuration cannot be read.
  Status CheckConfig() { return LoadConfigOnce(config_).status(); }
  // Connects through any jump hosts, checks the host's key and authenticates.
  StatusOr<std::shared_ptr<SshSession>> Open(const Host& host);
  StatusOr<std::unique_ptr<RootShell>> BecomeRoot(const std::shared_ptr<SshSession>& session) {
    return RootShell::Open(session, prompter_);
  }
  // Returns `host`, with the HostName from ssh's configuration as its address if DNS lacks its
  // name.
  Host WithAddress(const Host& host);

 private:
  using ConfigFiles = std::vector<ConfigFile>;
  struct Route {
    SshTarget target;
    const ConfigFiles* files = nullptr;
    // The key that the inventory names. Jump hosts are offered it after their own.
    std::string identity;
  };
  // Holds one of the few slots for unfinished logins at one server.
  class LoginSlot;

  StatusOr<const ConfigFiles*> LoadConfigOnce(const std::string& config);
  StatusOr<Route> RouteTo(const Host& host);
  StatusOr<std::shared_ptr<SshSession>> Connect(const Route& route, int depth);
  StatusOr<std::unique_ptr<SshTransport>> OpenTunnel(const Route& route, int depth);

  const std::string config_;
  const bool accept_new_keys_;
  const Say say_;
  Prompter prompter_;

  std::mutex mutex_;
  std::map<std::string, StatusOr<ConfigFiles>> files_;
  std::condition_variable slot_freed_;
  struct Server {
    int logins = 0;
    // How often connecting to it has failed, and the last such error.
    int failures = 0;
    Status failure;
  };
  std::map<std::string, Server> servers_;
};

}  // namespace gpuform::controller
