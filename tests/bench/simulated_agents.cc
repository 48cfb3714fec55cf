// Many agents in one process, on one loopback port, each with a certificate for its own name. Only
// the nodes are simulated: TLS, gRPC and the protocol are real. See tests/lab/simulated.py.
//
//   simulated_agents STATE_FOLDER NAMES      NAMES may be a range, such as gpu[001-500]
//
// It prints its port, then answers each line of its input with "ok" or an error:
//
//   state GLOB,... JSON    the NodeState that those hosts tell; its report is also their status
//   mode GLOB,... MODE     up; silent (tells nothing); down (ends every call); hung (answers no
//                          call); or old (speaks too old a protocol)
//   count GLOB,... RPC     answers with how often that RPC was called on those hosts
#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <iostream>
#include <mutex>
#include <sstream>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/openssl.h"
#include "controller/playbook/inventory.h"
#include "controller/transport/authority.h"
#include "gpuform/v1/drift.grpc.pb.h"
#include "tests/bench/simulated_agent_service.h"

namespace gpuform::controller {
namespace {

class WatchStream final : public NodeStream<v1::WatchEvent> {
 public:
  WatchStream(Node& node, uint32_t heartbeat) : NodeStream(node), heartbeat_(heartbeat) { Tell(); }

  void CountSecond() override {
    if (++seconds_ % heartbeat_ == 0) Send(std::make_shared<v1::WatchEvent>());
  }

 private:
  void SendNews() override { Send(node().state); }

  const uint32_t heartbeat_;
  uint32_t seconds_ = 0;
};

class DriftService final : public v1::DriftWatch::CallbackService {
  grpc::ServerUnaryReactor* Look(grpc::CallbackServerContext* context, const v1::LookRequest*,
                                 v1::NodeState* state) override {
    const std::lock_guard lock(mutex);
    *state = NodeOf(*context).state->state();
    return Answer(*context, NodeOf(*context).Refusal());
  }
  grpc::ServerWriteReactor<v1::WatchEvent>* Watch(grpc::CallbackServerContext* context,
                                                  const v1::WatchRequest* request) override {
    const std::lock_guard lock(mutex);
    const uint32_t seconds = request->heartbeat_seconds();
    return new WatchStream(NodeOf(*context), seconds == 0 ? 30 : seconds);
  }
};

StatusOr<std::vector<Node*>> NodesMatching(const std::string& globs) {
  std::vector<Node*> found;
  for (const std::string& glob : Split(globs, ",")) {
    const size_t before = found.size();
    for (auto& [name, node] : nodes) {
      if (GlobMatches(glob, name)) found.push_back(&node);
    }
    if (found.size() == before) return Invalid("no host matches '{}'", glob);
  }
  return found;
}

StatusOr<std::string> Obey(const std::string& line) {
  std::istringstream words(line);
  std::string verb, globs, rest;
  std::getline(words >> verb >> globs >> std::ws, rest);
  const std::lock_guard lock(mutex);
  ASSIGN_OR_RETURN(const std::vector<Node*> chosen, NodesMatching(globs));
  if (verb == "count") {
    size_t calls = 0;
    for (Node* node : chosen) calls += node->calls[rest];
    return std::to_string(calls);
  }
  const auto event = std::make_shared<v1::WatchEvent>();
  if (verb == "state") {
    const auto parsed = google::protobuf::util::JsonStringToMessage(rest, event->mutable_state());
    if (!parsed.ok()) return Invalid("{}", Join(Split(parsed.ToString(), "\n"), " "));
  } else if (verb != "mode" || !Contains(Strings{"up", "silent", "down", "hung", "old"}, rest)) {
    return Invalid("cannot understand '{}'", line);
  }
  for (Node* node : chosen) {
    if (verb == "state") node->state = event;
    if (verb == "mode") node->mode = rest;
    for (OpenStream* stream : std::set(node->streams)) stream->Tell();
  }
  return "ok";
}

// The name that the controller asks for picks the certificate.
StatusOr<grpc::SslServerCredentialsOptions> Certify(const Authority& authority) {
  ASSIGN_OR_RETURN(const Credentials own, authority.OwnCredentials());
  const PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const std::string shown =
      CaptureBioOutput([&](BIO* bio) { PEM_write_bio_PUBKEY(bio, key.get()); });
  const std::string secret = CaptureBioOutput([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = own.authority.Pem();
  for (const auto& [name, node] : nodes) {
    ASSIGN_OR_RETURN(const Certificate certificate, authority.Certify({name, kNodeRole}, shown));
    tls.pem_key_cert_pairs.push_back({secret, certificate.Pem()});
  }
  return tls;
}

Status Simulate(const std::string& state_folder, const std::string& pattern) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  ASSIGN_OR_RETURN(const Strings names, ExpandRanges(pattern));
  for (const std::string& name : names) nodes[name];
  ASSIGN_OR_RETURN(const auto tls, Certify(Authority(state_folder)));

  AgentService agent;
  DriftService drift;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::SslServerCredentials(tls), &port);
  // As the agent has them.
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMilliseconds / 2);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 4 * kKeepaliveMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const auto server = builder.RegisterService(&agent).RegisterService(&drift).BuildAndStart();
  if (!server) return Failed("cannot listen");
  std::cout << port << std::endl;

  std::thread([] {
    for (;; sleep(1)) {
      const std::lock_guard lock(mutex);
      for (const auto& [name, node] : nodes) {
        for (OpenStream* stream : std::set(node.streams)) stream->CountSecond();
      }
    }
  }).detach();
  for (std::string line; std::getline(std::cin, line);) {
    const StatusOr<std::string> answer = Obey(line);
    std::cout << (answer.ok() ? *answer : MessageOf(answer.status())) << std::endl;
  }
  _exit(0);
}

}  // namespace
}  // namespace gpuform::controller

int main(int argc, char** argv) {
  // As in the controller.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  std::cerr << (argc == 3 ? gpuform::MessageOf(gpuform::controller::Simulate(argv[1], argv[2]))
                          : "usage: simulated_agents STATE_FOLDER NAMES")
            << "\n";
  return 2;
}
