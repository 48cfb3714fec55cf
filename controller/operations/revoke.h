// `gpuform cert revoke`: revokes certificates, and tells the nodes.
#pragma once

#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"

namespace gpuform::controller {

struct RevokeResult {
  struct Delivery {
    std::string host;
    // OK if the node has the new list.
    Status status;
  };

  Strings names;
  // False if the authority has no record of its certificates, against which to check the names.
  bool names_checked = true;
  // This controller's own certificate was revoked, and it has been given a new one.
  bool own_replaced = false;
  // Whether there is an inventory with any host.
  bool has_hosts = false;
  // One for each of those hosts, except any that has no certificates.
  std::vector<Delivery> deliveries;
};

// Revokes all certificates of `options.names`, with the user's consent. A host that cannot be told
// is no error, since every later connection over TLS passes the list on.
StatusOr<RevokeResult> RevokeCertificates(const Options& options, UserInterface& user);

}  // namespace gpuform::controller
