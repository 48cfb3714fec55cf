// Revokes certificates, and tells the nodes.
#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "common/parallel.h"
#include "controller/cli/commands.h"
#include "controller/cli/connections.h"
#include "controller/cli/workspace.h"
#include "controller/transport/enrollment_client.h"

namespace gpuform::controller {
namespace {

// A slip in a name would leave the lost certificate valid, and say that all is well.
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
            .Fix("{} To revoke it all the same, add --role.", Suggest(name, *holders));
      }
      AddOnce(names, name);
    }
  }
  return names;
}

// False for a host that has no certificates, and so nothing to hear.
StatusOr<bool> Tell(const Host& host, bool by_ssh, Connections& connections) {
  Trust& trust = **connections.trust();
  if (!by_ssh) {
    // A node that is revoked itself must still hear of the others.
    ASSIGN_OR_RETURN(const auto agent, AgentClient::OverTls(connections.logins().WithAddress(host),
                                                            trust.credentials()));
    RETURN_IF_ERROR(trust.ShareRevocations(*agent));
    return true;
  }
  ASSIGN_OR_RETURN(Visit visit, Visit::Begin(host, connections.logins(), connections.copies()));
  ASSIGN_OR_RETURN(RootShell* const shell, visit.Shell());
  ASSIGN_OR_RETURN(const Installation found, Installation::Read(*shell));
  if (!found.authority) return false;
  ASSIGN_OR_RETURN(const auto agent, visit.Agent());
  ASSIGN_OR_RETURN(const Revocations sum,
                   EnrollmentClient(*agent, found.tls_folder).Share(trust.revoked()));
  if (sum.Includes(trust.revoked())) return true;
  return Refused("the node's certificate authority is another one");
}

}  // namespace

StatusOr<int> RevokeCertificates(const Options& options, Console& console) {
  if (options.local) return Invalid("--local uses no certificates");
  const Authority authority(StateFolder());
  RETURN_IF_ERROR(authority.CheckPresent());
  ASSIGN_OR_RETURN(const Strings names, NamesToRevoke(options, authority));
  std::vector<Host> hosts;
  if (options.inventory || Exists(kDefaultInventory)) {
    ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
    hosts = inventory.hosts;
  }
  const std::string role = options.revoked_role.empty() ? kEveryRole : options.revoked_role;
  ASSIGN_OR_RETURN(
      const bool agreed,
      console.Confirm(Format("Revoke for good every {}certificate that was issued to {}?",
                             role == kEveryRole ? "" : role + " ", JoinSome(names))));
  if (!agreed) return Refused("nothing was revoked");

  const bool had_own = authority.OwnCredentials().ok();
  for (const std::string& name : names) RETURN_IF_ERROR(authority.Revoke(role, name));
  std::string text = Format("revoked the certificates of {}\n", Join(names));
  if (!authority.Holders()) {
    text += "This authority has no record of whom it has issued to, so check the spelling.\n";
  }
  if (had_own && !authority.OwnCredentials().ok()) {
    RETURN_IF_ERROR(authority.Issue({Actor(), kOperatorRole}, authority.OwnFolder()).status());
    text += "This controller's was among them, and it has a new one.\n";
  }

  Connections& connections = Connections::Of(options, console);
  std::vector<StatusOr<bool>> results(hosts.size());
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    if (!connections.trust().ok()) {
      results[i] = connections.trust().status();
      return;
    }
    results[i] = Tell(hosts[i], options.ssh.only || hosts[i].over_ssh, connections);
  });
  Strings heard;
  std::string unheard;
  Json told = Json::array();
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (!results[i].value_or(true)) continue;
    const Status& result = results[i].status();
    if (result.ok()) heard.push_back(hosts[i].name);
    if (!result.ok()) unheard += Format("  {}: {}\n", hosts[i].name, MessageOf(result));
    told.push_back({{"host", hosts[i].name},
                    {"heard", result.ok()},
                    {"error", result.ok() ? Json() : Json(Printable(MessageOf(result)))}});
  }
  if (!heard.empty()) text += Format("told {}: {}\n", Count(heard.size(), "host"), JoinSome(heard));
  if (!unheard.empty())
    text +=
        "These have not heard yet. Each is told at the next contact over mutual TLS:\n" + unheard;
  if (hosts.empty())
    text += "No inventory lists a host. Each is told at the next contact over mutual TLS.\n";
  console.Print(Printable(text), {{"revoked", names}, {"hosts", told}});
  return unheard.empty() ? 0 : 3;
}

}  // namespace gpuform::controller
