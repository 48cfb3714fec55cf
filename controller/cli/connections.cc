#include "controller/cli/connections.h"

#include "controller/cli/workspace.h"

namespace gpuform::controller {

Connections::Connections(const Options& options, Console& console)
    : say_([&console](const std::string& line) { console.progress().Say(line); }),
      logins_(options.ssh.config, options.ssh.accept_new_keys, say_),
      copies_(options.agent) {}

Connections& Connections::Of(const Options& options, Console& console) {
  static Connections connections(options, console);
  return connections;
}

const StatusOr<std::shared_ptr<Trust>>& Connections::trust() {
  std::call_once(trust_loaded_, [&] { trust_ = Trust::Load(Authority(StateFolder()), say_); });
  return trust_;
}

StatusOr<std::unique_ptr<AgentClient>> Connections::OverSsh(const Host& host) {
  ASSIGN_OR_RETURN(Visit visit, Visit::Begin(host, logins_, copies_));
  return visit.Agent();
}

StatusOr<std::unique_ptr<AgentClient>> Connections::OverTls(const Host& host) {
  RETURN_IF_ERROR(trust().status());
  return (*trust())->Connect(logins_.WithAddress(host));
}

StatusOr<Fleet::Connector> MakeConnector(const std::vector<Host>& hosts, const Options& options,
                                         Console& console, Reach reach) {
  if (options.local) return Fleet::Connector([](const Host&) { return AgentClient::AsChild(); });
  Connections& connections = Connections::Of(options, console);
  const auto by_ssh = [only = options.ssh.only](const Host& host) { return only || host.over_ssh; };
  if (Any(hosts, by_ssh)) RETURN_IF_ERROR(connections.logins().CheckConfig());
  if (reach == Reach::kAsAsked && !std::all_of(hosts.begin(), hosts.end(), by_ssh)) {
    RETURN_IF_ERROR(connections.trust().status());
  }
  return Fleet::Connector([&connections, by_ssh, reach](const Host& host) {
    if (by_ssh(host)) return connections.OverSsh(host);
    auto agent = connections.OverTls(host);
    if (reach == Reach::kAsAsked) return agent;
    if (agent.ok() && (*agent)->hello().protocol() >= kStagingProtocol) return agent;
    return connections.OverSsh(host);
  });
}

StatusOr<AgentCare> MakeAgentCare(const Options& options, Console& console) {
  Connections& connections = Connections::Of(options, console);
  RETURN_IF_ERROR(connections.logins().CheckConfig());
  const auto enroller = std::make_shared<const Enroller>(
      connections.logins(), connections.copies(), Authority(StateFolder()),
      connections.trust().value_or(nullptr), CertificateOrder().days);
  const auto needs = [](const Enrollment& result) -> StatusOr<AgentNeeds> {
    RETURN_IF_ERROR(result.error);
    return result.needs;
  };
  return AgentCare{
      [=](const Host& host) { return needs(enroller->Examine(host, Purpose::kRepair)); },
      [=](const Host& host) { return needs(enroller->Mend(host, Purpose::kRepair, {})); }};
}

}  // namespace gpuform::controller
