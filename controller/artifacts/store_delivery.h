// Has one node fetch its archives from its store: resumes broken downloads, judges stalls, and has
// a bad copy replaced. Use it from one thread.
#pragma once

#include "controller/artifacts/artifact_store.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::controller {

class StoreDelivery {
 public:
  // Gets how many bytes the node has. An error must end the call with that error.
  using OnReceived = std::function<Status(uint64_t)>;
  // Makes the FetchBlob RPC. Unavailable means that the agent is lost.
  using NodeFetch = std::function<Status(const v1::FetchBlobRequest&, const OnReceived&)>;

  // `store` must outlive it. `node` is the host's name.
  StoreDelivery(ArtifactStore& store, std::string node, NodeFetch fetch, TransferControl control)
      : store_(store),
        node_(std::move(node)),
        fetch_(std::move(fetch)),
        control_(std::move(control)) {}

  // Fails if the store is known to be unable to give the archive. Uploads it if need be.
  Status Offer(const WantedArchive& archive) { return store_.Ensure(archive, control_).status(); }

  // After success the node has the archive. After Cancelled or Unavailable the caller should stop.
  // After any other error it should send the archive itself.
  Status Deliver(const WantedArchive& archive, const std::function<void(uint64_t)>& on_received);

 private:
  // Records that the node has failed on `copy` and tries no other. Returns the error with advice.
  Status GiveUp(const WantedArchive& archive, const ArtifactStore::Copy& copy, const Status& error);
  // Calls the node again for as long as that gets it further.
  Status FetchWithRetries(const WantedArchive& archive,
                          const std::function<void(uint64_t)>& on_received);
  // One call. `furthest` is the most that the node has had. `advanced` says whether this call has
  // added to that at a useful speed.
  Status FetchOnce(const v1::FetchBlobRequest& request,
                   const std::function<void(uint64_t)>& on_received, uint64_t& furthest,
                   bool& advanced);
  // Returns false if there are no further authorities for the node to try.
  bool LoadAuthorities();

  ArtifactStore& store_;
  const std::string node_;
  const NodeFetch fetch_;
  const TransferControl control_;
  // Sent only once the node's own have failed, since a bundle can be larger than a wheel.
  std::string authorities_;
  // Why this node cannot use the store at all. Its other archives then cost no further wait.
  Status given_up_;
};

}  // namespace gpuform::controller
