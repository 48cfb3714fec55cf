// Makes TLS connections, and keeps the fleet's certificates in order as it goes: it refuses a
// revoked node, passes revocations on in both directions, and renews what is due if the authority
// is on this controller. Safe to use from many threads.
#pragma once

#include <memory>
#include <mutex>

#include "controller/transport/agent_client.h"
#include "controller/transport/authority.h"

namespace gpuform::controller {

class Trust {
 public:
  // Shows the user a line about a renewal, or a warning.
  using Say = std::function<void(const std::string&)>;

  // Renews this controller's certificate if that is due. Fails as Authority::OwnCredentials does.
  static StatusOr<std::shared_ptr<Trust>> Load(const Authority& authority, Say say);

  // Connects, shares revocations, and renews the node's certificate if that is due. Fails with
  // tls.revoked for a revoked node. A failure to share or to renew is only a warning.
  StatusOr<std::unique_ptr<AgentClient>> Connect(const Host& host);
  // Connects and refuses a revoked node, but changes nothing on either side.
  StatusOr<std::unique_ptr<AgentClient>> ConnectWithoutUpkeep(const Host& host);
  // After success the node and this controller know the same revocations.
  Status ShareRevocations(AgentClient& agent);

  const Credentials& credentials() const { return credentials_; }
  Revocations revoked() const;

 private:
  Trust(Authority authority, Credentials credentials, Revocations revoked, Say say)
      : authority_(std::move(authority)),
        credentials_(std::move(credentials)),
        say_(std::move(say)),
        revoked_(std::move(revoked)) {}
  Status CheckNotRevoked(const Host& host, AgentClient& agent) const;
  StatusOr<Certificate> Renew(AgentClient& agent) const;

  const Authority authority_;
  const Credentials credentials_;
  const Say say_;
  mutable std::mutex mutex_;
  Revocations revoked_;
};

}  // namespace gpuform::controller
