#include "controller/operations/revoke.h"

#include "common/folder.h"
#include "common/parallel.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/transport/enrollment_client.h"

namespace gpuform::controller {
namespace {

// A mistyped name would leave the lost certificate valid, and say that all is well. So a name that
// the authority does not know is refused.
StatusOr<Strings> NamesToRevoke(const Options& options, const Authority& authority) {
  const std::optional<Strings> holders = authority.Holders();
  Strings names;
  for (const std::string& pattern : options.names) {
    ASSIGN_OR_RETURN(const Strings expanded, ExpandRanges(pattern));
    for (const std::string& name : expanded) {
      if (!IsWord(name, "._-@:")) {
        return Invalid("'{}' cannot be the name in a certificate", name)
            .Fix("Give the name that it was issued to, not a file.");
      }
      if (holders && !Contains(*holders, name) && options.revoked_role.empty()) {
        return Invalid("this authority has issued no certificate to '{}'", name)
            .Fix("{} To revoke it all the same, add --role.", SpellingHint(name, *holders));
      }
      AddOnce(names, name);
    }
  }
  return names;
}

// Returns false for a host that has no certificates, and so needs no revocations.
StatusOr<bool> SendRevocationsOverSsh(const Host& host, const Trust& trust,
                                      Connections& connections) {
  ASSIGN_OR_RETURN(HostLogin login,
                   HostLogin::Open(host, connections.logins(), connections.copies()));
  ASSIGN_OR_RETURN(RootShell* const shell, login.Shell());
  ASSIGN_OR_RETURN(const Installation found, Installation::Read(*shell));
  if (!found.authority) return false;
  ASSIGN_OR_RETURN(const auto agent, login.StartAgent());
  ASSIGN_OR_RETURN(const Revocations merged,
                   EnrollmentClient(*agent, found.tls_folder).Share(trust.revoked()));
  if (merged.Includes(trust.revoked())) return true;
  return Refused("the node's certificate authority is another one");
}

// Gives a host this controller's revocations. Returns false if it needs none.
StatusOr<bool> SendRevocations(const Host& host, bool by_ssh, Connections& connections) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Trust> trust, connections.trust());
  if (by_ssh) return SendRevocationsOverSsh(host, *trust, connections);
  // This bypasses Trust::Connect, since a node that is itself revoked must still be told.
  const auto agent =
      AgentClient::OverTls(connections.logins().WithAddress(host), trust->credentials());
  if (agent.ok()) {
    RETURN_IF_ERROR(trust->ShareRevocations(**agent));
    return true;
  }
  if (IdOf(agent.status()) != FindingId::kAgentVersion) return agent.status();
  // A revocation cannot wait for the agent's upgrade.
  if (auto told = SendRevocationsOverSsh(host, *trust, connections); told.ok()) return told;
  return Error(agent.status()).In("it must be upgraded with `gpuform enroll` first");
}

}  // namespace

StatusOr<RevokeResult> RevokeCertificates(const Options& options, UserInterface& user) {
  const Authority authority(StateFolder());
  RETURN_IF_ERROR(authority.CheckPresent());
  RevokeResult result;
  ASSIGN_OR_RETURN(result.names, NamesToRevoke(options, authority));
  std::vector<Host> hosts;
  if (options.inventory || Exists(kDefaultInventory)) {
    ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
    hosts = inventory.hosts;
  }
  result.has_hosts = !hosts.empty();
  const std::string role = options.revoked_role.empty() ? kEveryRole : options.revoked_role;
  ASSIGN_OR_RETURN(
      const bool agreed,
      user.Confirm(Format("Revoke for good every {}certificate that was issued to {}?",
                          role == kEveryRole ? "" : role + " ", JoinSome(result.names))));
  if (!agreed) return Refused("nothing was revoked");

  const bool had_own = authority.OwnCredentials().ok();
  for (const std::string& name : result.names) RETURN_IF_ERROR(authority.Revoke(role, name));
  result.names_checked = authority.Holders().has_value();
  result.own_replaced = had_own && !authority.OwnCredentials().ok();
  if (result.own_replaced) {
    RETURN_IF_ERROR(authority.Issue({Actor(), kOperatorRole}, authority.OwnFolder()).status());
  }

  Connections& connections = Connections::Shared(options, user);
  std::vector<StatusOr<bool>> sent(hosts.size());
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    sent[i] = SendRevocations(hosts[i], options.ssh.only || hosts[i].over_ssh, connections);
  });
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (sent[i].value_or(true)) result.deliveries.push_back({hosts[i].name, sent[i].status()});
  }
  return result;
}

}  // namespace gpuform::controller
