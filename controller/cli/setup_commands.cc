// The commands that make certificates and starter files.
#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "controller/cli/commands.h"
#include "controller/cli/starter_playbooks.h"
#include "controller/operations/workspace.h"

namespace gpuform::controller {
namespace {

constexpr char kStarterInventory[] =
    R"(# The hosts that gpuform manages. `gpuform enroll` installs their agents over SSH.
groups:
  gpu:
    hosts: []    # such as: ["gpu[01-08].example.com"]
)";

constexpr char kStarterPlaybook[] = R"(version: 1
name: cuda13
hosts: all

stack:
  toolkits:
    - version: 13.0          # its newest update, then fixed by playbook.lock
      source: nvidia         # or pypi, for NVIDIA's wheels through your package index
      components: [nvcc, nvrtc, curand]    # leave out for the compiler and all libraries
  default_toolkit: 13.0      # /usr/local/cuda, with its libraries on the loader's path
  libraries: [libnvrtc.so.13]
  headers:
    - {toolkit: 13.0, need: [curand.h]}
)";

}  // namespace

StatusOr<int> RunInit(const Options& options, Console& console) {
  const Authority authority(StateFolder());
  std::string text;
  Strings created;
  const auto note = [&](bool made, const char* what, const std::string& path) {
    text += Format("{}  {}: {}\n", made ? "made" : "kept", what, path);
    if (made) created.push_back(path);
  };
  ASSIGN_OR_RETURN(const bool new_authority, authority.Create());
  note(new_authority, "the certificate authority (back it up, and keep it secret)",
       authority.folder());

  const auto own = authority.OwnCredentials();
  const bool renew = !own.ok() || IsDueForRenewal(own->certificate);
  if (renew)
    RETURN_IF_ERROR(authority.Issue({Actor(), kOperatorRole}, authority.OwnFolder()).status());
  note(renew, "this controller's certificate", authority.OwnFolder());

  std::string playbook_file = "playbook.yaml";
  std::string_view playbook = kStarterPlaybook;
  for (const auto& [server, serving] : kServingPlaybooks) {
    if (server != options.playbook) continue;
    playbook_file = options.playbook + ".yaml";
    playbook = serving;
  }
  using Starter = std::tuple<std::string, const char*, std::string_view>;
  for (const auto& [path, what, content] :
       {Starter(kDefaultInventory, "the inventory", kStarterInventory),
        Starter(playbook_file, "a playbook", playbook)}) {
    const bool missing = !Exists(path);
    if (missing) RETURN_IF_ERROR(WriteFileAtomically(path, content));
    note(missing, what, path);
  }
  text += "\nNext, list your hosts in inventory.yaml and run `gpuform enroll`.\n";
  if (new_authority) {
    text +=
        "This starts a new fleet. For hosts that someone has enrolled already, ask them for a "
        "certificate instead.\n";
  }
  console.Print(Printable(text), {{"state", StateFolder()}, {"created", created}});
  return 0;
}

StatusOr<int> RunCertIssue(const Options& options, Console& console) {
  CertificateOrder order = options.certificate;
  const bool node = order.role == kNodeRole;
  Strings names;
  Strings taken;
  for (const std::string& pattern : options.names) {
    ASSIGN_OR_RETURN(const Strings expanded, ExpandRanges(pattern));
    for (const std::string& name : expanded) {
      if (node ? !IsHostName(name) : !IsWord(name, "._-@") || name[0] == '.') {
        return Invalid("'{}' cannot be the name in a certificate", name)
            .Fix("Use letters, digits, '.', '_' and '-'.");
      }
      names.push_back(name);
      const std::string folder = options.out + "/" + name;
      if (Exists(folder + Credentials::kKeyFile)) taken.push_back(folder);
    }
  }
  for (const std::string& address : order.addresses) {
    if (!IsHostName(address)) return Invalid("'{}' is not a host name or an IP address", address);
    if (!node || names.size() > 1) return Invalid("--address goes with one node's certificate");
  }
  if (!taken.empty()) {
    ASSIGN_OR_RETURN(const bool agreed,
                     console.Confirm(Format("Replace the key in {}?", JoinSome(taken))));
    if (!agreed) return Refused("nothing was issued");
  }

  std::string text;
  Json issued = Json::array();
  for (const std::string& name : names) {
    order.name = name;
    const std::string folder = options.out + "/" + name;
    ASSIGN_OR_RETURN(const Certificate certificate, Authority(StateFolder()).Issue(order, folder));
    const std::string expires = Timestamp(certificate.expires());
    text += Format("{}: {} certificate for {}, valid until {}\n", folder, order.role, name,
                   expires.substr(0, 10));
    issued.push_back(
        {{"name", name}, {"role", order.role}, {"folder", folder}, {"expires", expires}});
  }
  text +=
      node
          ? "Move each folder's three files to /etc/gpuform/tls on its node, and start the agent.\n"
          : "Move each folder's three files to tls/ in its holder's state folder.\n";
  console.Print(Printable(text), {{"certificates", issued}});
  return 0;
}

}  // namespace gpuform::controller
