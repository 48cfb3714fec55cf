// What an agent's failures mean to the controller. The message is the same for all, and
// misleading, since only the status code and the trailer may decide.
#include "controller/transport/agent_client.h"

#include "tests/controller/loopback_agents.h"

namespace gpuform::controller {
namespace agent_client_test {

class FailingAgent final : public GreetingAgent {
 public:
  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::Report* /*report*/) override {
    // The test says in its request how to fail.
    if (!request->origin().empty())
      context->AddTrailingMetadata(kFindingTrailer, request->origin());
    return {static_cast<grpc::StatusCode>(request->collect().keep()), "role revoked clock"};
  }
};

TEST(AgentClient, AFailureGetsItsIdFromTheCodeAndTheTrailerAndNotFromTheMessage) {
  FailingAgent agent;
  LoopbackAgents servers;
  const auto client = Must(servers.Connect(servers.Serve("a", agent)));
  const auto id_of = [&](absl::StatusCode code, const std::string& trailer = "") {
    v1::PlanRequest request;
    request.mutable_collect()->set_keep(static_cast<uint32_t>(code));
    request.set_origin(trailer);
    return IdOf(client->Plan(request).status());
  };
  EXPECT_EQ(id_of(absl::StatusCode::kPermissionDenied, "tls.role"), "tls.role");
  EXPECT_EQ(id_of(absl::StatusCode::kPermissionDenied), "");
  EXPECT_EQ(id_of(absl::StatusCode::kFailedPrecondition, "tls.expired"), "tls.expired");
  EXPECT_EQ(id_of(absl::StatusCode::kFailedPrecondition), "");
  EXPECT_EQ(id_of(absl::StatusCode::kUnauthenticated), "tls.revoked");
  EXPECT_EQ(id_of(kRevocationsUnreadable), "tls.rejected");
  EXPECT_EQ(id_of(absl::StatusCode::kUnavailable), "node.unreachable");
}

}  // namespace agent_client_test
}  // namespace gpuform::controller
