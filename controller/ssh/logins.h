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

  // `config` is as for LoadSshConfig.
  SshLogins(std::string config, bool accept_new_keys, Say say);

  // Fails if the configuration cannot be read.
  Status CheckConfig() { return Files(config_).status(); }
  StatusOr<std::shared_ptr<SshSession>> Open(const Host& host);
  StatusOr<std::unique_ptr<RootShell>> BecomeRoot(const std::shared_ptr<SshSession>& session) {
    return RootShell::Open(session, questions_);
  }
  // The host, with an address if its name is one that only ssh's configuration knows.
  Host WithAddress(const Host& host);

 private:
  using ConfigFiles = std::vector<ConfigFile>;
  struct Route {
    SshTarget target;
    const ConfigFiles* files = nullptr;
    // The inventory's, which jump hosts get after their own.
    std::string identity;
  };
  // Holds one of the places for logins that have not finished at one server.
  class Turn;

  StatusOr<const ConfigFiles*> Files(const std::string& config);
  StatusOr<Route> RouteTo(const Host& host);
  StatusOr<std::shared_ptr<SshSession>> Follow(const Route& route, int depth);
  StatusOr<std::unique_ptr<Carrier>> Jump(const Route& route, int depth);

  const std::string config_;
  const bool accept_new_keys_;
  const Say say_;
  Questions questions_;

  std::mutex mutex_;
  std::map<std::string, StatusOr<ConfigFiles>> files_;
  std::condition_variable turn_ended_;
  struct Server {
    int logins = 0;
    // How often it could not be dialled, and why not the last time.
    int failures = 0;
    Status failure;
  };
  std::map<std::string, Server> servers_;
};

}  // namespace gpuform::controller
