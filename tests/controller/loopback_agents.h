// Serves tests' own gRPC services on loopback, over the same TLS as real agents.
#pragma once

#include <grpcpp/grpcpp.h>

#include "common/protocol.h"
#include "controller/transport/agent_client.h"
#include "controller/transport/authority.h"
#include "gpuform/v1/agent.grpc.pb.h"
#include "tests/support.h"

namespace gpuform::controller {

// An agent that answers Hello as a real one does. Tests override the other RPCs.
class GreetingAgent : public v1::Agent::Service {
 public:
  grpc::Status Hello(grpc::ServerContext* /*context*/, const v1::HelloRequest* request,
                     v1::HelloResponse* response) override {
    if (request->oldest_protocol() > protocol) return {grpc::FAILED_PRECONDITION, "no"};
    response->set_protocol(protocol);
    response->set_platform("linux-x86_64");
    return grpc::Status::OK;
  }

  uint32_t protocol = kProtocol;
};

// A certificate authority, an operator, and the servers of its nodes.
class LoopbackAgents {
 public:
  LoopbackAgents() {
    Must(authority_.Create());
    Must(authority_.Issue({"me", kOperatorRole}, authority_.OwnFolder()));
  }

  // `agent` must outlive this object.
  Host Serve(const std::string& name, grpc::Service& agent) {
    Must(authority_.Issue({name, kNodeRole}, scratch_.Path(name)));
    const Credentials own = Must(Credentials::Load(scratch_.Path(name)));
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({own.key_pem, own.certificate.Pem()});
    Host host = {name, "127.0.0.1"};
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::SslServerCredentials(tls), &host.port);
    servers_.push_back(builder.RegisterService(&agent).BuildAndStart());
    return host;
  }

  StatusOr<std::unique_ptr<AgentClient>> Connect(const Host& host) const {
    return AgentClient::OverTls(host, Must(authority_.OwnCredentials()));
  }

  const std::string& state_folder() const { return state_folder_; }

 private:
  Scratch scratch_;
  std::string state_folder_ = scratch_.Path("state");
  Authority authority_{state_folder_};
  std::vector<std::unique_ptr<grpc::Server>> servers_;
};

}  // namespace gpuform::controller
