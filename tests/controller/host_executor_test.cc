// One host's steps, against a scripted agent on loopback.
#include "controller/rollout/host_executor.h"

#include <fcntl.h>

#include "common/findings.h"
#include "tests/controller/loopback_agents.h"

namespace gpuform::controller {
namespace {

// Answers Status with `status`, and counts the switches that it is asked for.
class StatusAgent final : public GreetingAgent {
 public:
  grpc::Status Status(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                      v1::Report* report) override {
    *report = status;
    return grpc::Status::OK;
  }

  grpc::Status Apply(grpc::ServerContext* /*context*/, const v1::ApplyRequest* /*request*/,
                     grpc::ServerWriter<v1::ApplyEvent>* /*writer*/) override {
    ++switches;
    return {grpc::INTERNAL, "this agent does not switch"};
  }

  grpc::Status Reserve(grpc::ServerContext* /*context*/, const v1::ReserveRequest* /*request*/,
                       grpc::ServerWriter<v1::Report>* writer) override {
    writer->Write(answer_to_reserve);
    return grpc::Status::OK;
  }

  void AddCheck(CheckId id, const std::string& unit, v1::Check::Result result) {
    *status.add_checks() = MakeCheck(id, unit, result, "");
  }

  v1::Report status;
  v1::Report answer_to_reserve;
  int switches = 0;
};

class HostExecutorTest : public ::testing::Test {
 protected:
  HostExecutorTest() {
    *rollout_.members.emplace_back().mutable_address() = AddressOf(agents_.Serve("a", agent_));
  }

  StatusAgent agent_;
  LoopbackAgents agents_;
  Scratch scratch_;
  const Fd nowhere_ = Must(OpenFile("/dev/null", O_WRONLY));
  Progress progress_{nowhere_.get()};
  const Cache cache_{scratch_.Path("cache"), progress_};
  const HostExecutor::Context context_ = {
      [this](const Host& host) { return agents_.Connect(host); }, cache_, progress_, "me"};
  Rollout rollout_;
};

TEST_F(HostExecutorTest, ACanaryPassesItsSoakWhileItAwaitsARestartButNotOnceItHasStopped) {
  HostExecutor executor(rollout_, 0, nullptr, context_);
  const HostExecutor::Job probe = {.host = {.step = Step::kProbe}};

  agent_.status.set_state(v1::Report::PENDING);
  agent_.AddCheck(CheckId::kServiceActive, "sglang.service", v1::Check::PASS);
  agent_.AddCheck(CheckId::kServiceCurrent, "sglang.service", v1::Check::UNKNOWN);
  EXPECT_EQ(executor.Run(probe).verdict, StepResult::kDone);
  EXPECT_EQ(executor.AskHealth().state, Health::kServing);

  agent_.status.set_state(v1::Report::FAILED);
  agent_.status.mutable_checks(0)->set_result(v1::Check::FAIL);
  EXPECT_EQ(executor.Run(probe).verdict, StepResult::kFailed);
  EXPECT_EQ(executor.AskHealth().state, Health::kDown);

  agent_.AddCheck(CheckId::kServiceActive, "b.service", v1::Check::PASS);
  EXPECT_EQ(executor.AskHealth().state, Health::kPartlyServing);
}

TEST_F(HostExecutorTest, ASwitchThatWasBegunIsAskedAboutAndNotMadeAgain) {
  HostExecutor executor(rollout_, 0, nullptr, context_);
  const HostExecutor::Job job = {.host = {.step = Step::kSwitch},
                                 .change_id = "token-0-1",
                                 .switch_was_begun = true,
                                 .switch_is_wanted = false};
  EXPECT_EQ(executor.Run(job).verdict, StepResult::kCancelled) << "the node never heard of it";

  agent_.status.set_generation(7);
  agent_.status.mutable_last_change()->set_id(job.change_id);
  agent_.status.mutable_last_change()->set_outcome(v1::Report::CHANGED);
  const StepResult result = executor.Run(job);
  EXPECT_EQ(result.verdict, StepResult::kDone);
  EXPECT_TRUE(result.switched);
  EXPECT_EQ(executor.TakeMember().to_generation(), 7U);
  EXPECT_EQ(agent_.switches, 0);
}

TEST_F(HostExecutorTest, AControllerThatLostItsLeaseReturnsAHostOnlyIfTheNodeKnowsNoSuccessor) {
  const std::string returned = scratch_.Path("returned");
  Host host = HostAt(rollout_.members[0].address());
  host.drain = {.before = {"/bin/true"}, .after = {"/bin/touch", returned}};
  *rollout_.members[0].mutable_address() = AddressOf(host);
  HostExecutor executor(rollout_, 0, nullptr, context_);
  HostExecutor::Job job = {.holds_lease = [] { return false; }};
  job.host.step = Step::kReturn;
  job.host.drain = DrainState::kDrained;
  job.host.must_verify = false;

  *agent_.answer_to_reserve.add_findings() =
      MakeFinding(v1::Finding::ERROR, FindingId::kRolloutLease, "", "it was taken over", "", "");
  EXPECT_EQ(executor.Run(job).verdict, StepResult::kFailed);
  EXPECT_FALSE(Exists(returned));

  agent_.answer_to_reserve.Clear();
  EXPECT_EQ(executor.Run(job).why, "");
  EXPECT_TRUE(Exists(returned));
}

}  // namespace
}  // namespace gpuform::controller
