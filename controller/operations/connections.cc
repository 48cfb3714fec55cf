#include "controller/operations/connections.h"

#include "controller/operations/workspace.h"
#include "controller/transport/open_files.h"

namespace gpuform::controller {

Connections::Connections(const Options& options, UserInterface& user)
    : say_([&user](const std::string& line) { user.progress().PrintLine(line); }),
      logins_(options.ssh.config, options.ssh.accept_new_keys, say_),
      copies_(options.agent) {
  // A login takes several descriptors. Under a low limit, the first few still work.
  RaiseOpenFileLimit(/*hosts=*/0).IgnoreError();
}

Connections& Connections::Shared(const Options& options, UserInterface& user) {
  static Connections connections(options, user);
  return connections;
}

const StatusOr<std::shared_ptr<Trust>>& Connections::trust() {
  std::call_once(trust_loaded_, [&] { trust_ = Trust::Load(Authority(StateFolder()), say_); });
  return trust_;
}

StatusOr<std::unique_ptr<AgentClient>> Connections::OverSsh(const Host& host) {
  ASSIGN_OR_RETURN(HostLogin login, HostLogin::Open(host, logins_, copies_));
  return login.StartAgent();
}

StatusOr<std::unique_ptr<AgentClient>> Connections::OverTls(const Host& host) {
  RETURN_IF_ERROR(trust().status());
  return (*trust())->Connect(logins_.WithAddress(host));
}

StatusOr<Fleet::Connector> MakeConnector(const std::vector<Host>& hosts, const Options& options,
                                         UserInterface& user, TlsFailure on_tls_failure) {
  if (options.local) return Fleet::Connector([](const Host&) { return AgentClient::AsChild(); });
  AgentClient::PaceKeepalivesFor(hosts.size());
  RETURN_IF_ERROR(RaiseOpenFileLimit(hosts.size()));
  Connections& connections = Connections::Shared(options, user);
  const auto by_ssh = [only = options.ssh.only](const Host& host) { return only || host.over_ssh; };
  // A fault of the controller's is reported once, and not for each host.
  if (Any(hosts, by_ssh)) RETURN_IF_ERROR(connections.logins().CheckConfig());
  if (on_tls_failure == TlsFailure::kFail && !std::ranges::all_of(hosts, by_ssh)) {
    RETURN_IF_ERROR(connections.trust().status());
  }
  return Fleet::Connector([&connections, &user, by_ssh, on_tls_failure](const Host& host) {
    if (by_ssh(host)) return connections.OverSsh(host);
    auto agent = connections.OverTls(host);
    if (agent.ok() || on_tls_failure == TlsFailure::kFail) return agent;
    auto over_ssh = connections.OverSsh(host);
    if (IdOf(agent.status()) != FindingId::kAgentVersion) return over_ssh;
    // The daemon did answer, so its refusal says more than a failed login does.
    if (!over_ssh.ok()) return agent;
    user.progress().PrintLine(Format(
        "warning: {0} is reached over SSH, since its agent is too old; run `gpuform enroll {0}`",
        host.name));
    return over_ssh;
  });
}

Fleet::Options FleetOptions(const Options& options, FleetAccess access) {
  return {.hosts_at_once = options.parallel,
          .actor = Actor(),
          .changing = access == FleetAccess::kChange,
          .wait = options.wait,
          .package_wait_seconds = options.package_wait};
}

StatusOr<std::unique_ptr<Fleet>> ConnectFleet(const std::vector<Host>& hosts, FleetAccess access,
                                              const Options& options, UserInterface& user) {
  if (hosts.empty()) {
    return Invalid("no host is selected")
        .Fix("Check the hosts in the inventory, in the playbook and on the command line.");
  }
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, user));
  return std::make_unique<Fleet>(hosts, connect, FleetOptions(options, access), user.progress());
}

StatusOr<std::unique_ptr<Fleet>> ConnectFleet(FleetAccess access, const Options& options,
                                              UserInterface& user) {
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, SelectHosts(options));
  return ConnectFleet(hosts, access, options, user);
}

}  // namespace gpuform::controller
