// A fleet of scripted agents, reached over TLS on loopback.
#include "controller/fleet/fleet.h"

#include <fcntl.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <sstream>
#include <thread>

#include "common/findings.h"
#include "controller/cli/console.h"
#include "controller/operations/roll_out.h"
#include "tests/controller/loopback_agents.h"

namespace gpuform::controller {
namespace {

// How many hosts are restarting their service at once.
struct Downtime {
  std::atomic<int> now = 0;
  std::atomic<int> peak = 0;
  // A restart lasts until `peak` is this high, however late the other hosts' threads run.
  std::atomic<int> awaited_peak = 0;
};

class ScriptedAgent final : public GreetingAgent {
 public:
  explicit ScriptedAgent(Downtime& downtime) : downtime_(downtime) {
    plan.set_token("token");
    plan.add_restarts("sglang.service");
    status.set_state(v1::Report::VERIFIED);
    *status.add_checks() =
        MakeCheck(CheckId::kServiceActive, "sglang.service", v1::Check::PASS, "runs");
  }

  grpc::Status Reserve(grpc::ServerContext* /*context*/, const v1::ReserveRequest* /*request*/,
                       grpc::ServerWriter<v1::Report>* writer) override {
    writer->Write(reservation);
    return grpc::Status::OK;
  }

  grpc::Status Stage(grpc::ServerContext* /*context*/, const v1::ApplyRequest* /*request*/,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override {
    staged = true;
    v1::ApplyEvent event;
    event.mutable_report()->set_outcome(v1::Report::UNCHANGED);
    writer->Write(event);
    return grpc::Status::OK;
  }

  grpc::Status Status(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                      v1::Report* report) override {
    *report = status;
    return grpc::Status::OK;
  }

  grpc::Status Plan(grpc::ServerContext* /*context*/, const v1::PlanRequest* /*request*/,
                    v1::Report* report) override {
    report->set_state(v1::Report::PENDING);
    report->add_changes()->set_summary("change");
    report->mutable_findings()->Assign(findings.begin(), findings.end());
    *report->mutable_plan() = plan;
    if (status.has_records()) *report->mutable_records() = status.records();
    return grpc::Status::OK;
  }

  grpc::Status Apply(grpc::ServerContext* /*context*/, const v1::ApplyRequest* request,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override {
    applied = *request;
    if (!plan.restarts().empty()) {
      if (const int down = ++downtime_.now; down > downtime_.peak) downtime_.peak = down;
      int naps = 0;
      do {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
      } while (downtime_.peak < downtime_.awaited_peak && ++naps < 150);
      --downtime_.now;
    }
    v1::ApplyEvent event;
    event.mutable_report()->set_outcome(outcome);
    *event.mutable_report()->mutable_checks() = status.checks();
    writer->Write(event);
    return grpc::Status::OK;
  }

  void StopService() {
    status.set_state(v1::Report::FAILED);
    status.mutable_checks(0)->set_result(v1::Check::FAIL);
  }

  void AwaitRestart() {
    status.set_state(v1::Report::PENDING);
    *status.add_checks() =
        MakeCheck(CheckId::kServiceCurrent, "sglang.service", v1::Check::UNKNOWN, "stale");
  }

  v1::Report reservation;
  std::atomic<bool> staged = false;
  v1::Report status;
  v1::Plan plan;
  std::vector<v1::Finding> findings;
  v1::Report::Outcome outcome = v1::Report::CHANGED;
  std::optional<v1::ApplyRequest> applied;

 private:
  Downtime& downtime_;
};

class FleetTest : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("GPUFORM_STATE", servers_.state_folder().c_str(), 1);
    for (const std::string name : {"a", "b", "c", "d"}) {
      agents_.push_back(std::make_unique<ScriptedAgent>(downtime_));
      hosts_.push_back(servers_.Serve(name, *agents_.back()));
    }
  }

  void TearDown() override { unsetenv("GPUFORM_STATE"); }

  Fleet Connect() {
    return {hosts_,
            [this](const Host& host) { return servers_.Connect(host); },
            {.changing = true},
            progress_};
  }

  Fleet Planned() {
    Fleet fleet = Connect();
    v1::PlanRequest request;
    request.mutable_rollback();
    fleet.PlanSameForAll(request);
    return fleet;
  }

  // Gives each host's finding, or else its outcome.
  Strings RollOutPlans(Fleet fleet, const Options& options = {.yes = true}) {
    Console console(true, options.yes);
    ChangeRecords records = Must(OpenChangeRecords());
    reports_ = Must(RollOut(fleet, {kRollbackVerb, hosts_}, records, options, console)).reports;
    Strings results;
    for (const auto& [host, report] : reports_)
      results.push_back(report.findings().empty() ? v1::Report::Outcome_Name(report.outcome())
                                                  : report.findings(0).id());
    return results;
  }

  std::vector<HostReport> reports_;
  Scratch scratch_;
  Fd nowhere_ = Must(OpenFile("/dev/null", O_WRONLY));
  Progress progress_{nowhere_.get()};
  Downtime downtime_;
  std::vector<Host> hosts_;
  std::vector<std::unique_ptr<ScriptedAgent>> agents_;
  LoopbackAgents servers_;
};

TEST_F(FleetTest, ServicesRestartOneHostAtATimeUnlessMoreAreAllowed) {
  RollOutPlans(Planned());
  EXPECT_EQ(downtime_.peak, 1);
  downtime_.awaited_peak = 2;
  RollOutPlans(Planned(), {.yes = true, .rollout = {.max_unavailable = "2"}});
  EXPECT_EQ(downtime_.peak, 2);
}

TEST_F(FleetTest, NoServiceIsRestartedAfterAHostHasFailed) {
  agents_[1]->outcome = v1::Report::ROLLED_BACK;
  agents_[3]->plan.clear_restarts();
  EXPECT_THAT(RollOutPlans(Planned()),
              ElementsAre("CHANGED", "ROLLED_BACK", "change.halted", "CHANGED"));
  EXPECT_FALSE(agents_[2]->applied.has_value());
  EXPECT_EQ(reports_[2].report.outcome(), v1::Report::REFUSED);
  EXPECT_THAT(reports_[2].report.findings(0).summary(), HasSubstr("failed on b"));
}

TEST_F(FleetTest, AHostOfASharedDatabaseIsChangedOnlyIfItIsMovedOnPurpose) {
  for (const auto& agent : agents_) agent->plan.clear_restarts();
  agents_[0]->status.mutable_records()->set_id("another state folder");
  agents_[1]->status.mutable_records()->set_id("a database");
  agents_[1]->status.mutable_records()->set_shared(true);
  EXPECT_THAT(RollOutPlans(Planned()),
              ElementsAre("CHANGED", "records.other", "CHANGED", "CHANGED"));
  EXPECT_FALSE(agents_[1]->applied.has_value());
  EXPECT_THAT(RollOutPlans(Planned(), {.yes = true, .rollout = {.switch_records = true}}),
              ::testing::Each("CHANGED"));
}

TEST_F(FleetTest, AHostThatARolloutOfOtherRecordsHasReservedUsesTheBudget) {
  agents_[0]->status.mutable_records()->set_id("another state folder");
  agents_[0]->status.set_reserved(true);
  *agents_[0]->reservation.add_findings() =
      MakeFinding(v1::Finding::ERROR, FindingId::kNodeBusy, "", "it is held", "", "");
  const Strings results =
      RollOutPlans(Planned(), {.yes = true, .rollout = {.max_unavailable = "1"}});
  EXPECT_EQ(results[1], "rollout.budget");
  EXPECT_EQ(downtime_.peak, 0);
}

TEST_F(FleetTest, TheLastHostThatServesIsTakenOnlyWithTheFlag) {
  for (const size_t i : {1, 2, 3}) agents_[i]->StopService();
  EXPECT_THAT(RollOutPlans(Planned()),
              ElementsAre("rollout.budget", "CHANGED", "CHANGED", "CHANGED"));
  EXPECT_FALSE(agents_[0]->applied.has_value());
  EXPECT_THAT(reports_[0].report.findings(0).fix(), HasSubstr("--max-unavailable 4"));
  EXPECT_THAT(RollOutPlans(Planned(), {.yes = true, .rollout = {.max_unavailable = "4"}}),
              ::testing::Each("CHANGED"));
}

TEST_F(FleetTest, AHostThatOnlyAwaitsARestartIsReturnedAndServes) {
  for (size_t i = 0; i < hosts_.size(); ++i) {
    agents_[i]->AwaitRestart();
    hosts_[i].drain = {{"true"}, {"true"}};
  }
  *agents_[3]->status.add_findings() = MakeFinding(v1::Finding::WARNING, FindingId::kCheckUnknown,
                                                   "", "another check cannot tell", "", "");
  EXPECT_THAT(RollOutPlans(Planned()), ElementsAre("CHANGED", "CHANGED", "CHANGED", "drain.kept"));
  EXPECT_EQ(ExitStatus({reports_[0]}, View::kResult), 3);
}

TEST_F(FleetTest, YesAloneDoesNotConsentToLosses) {
  agents_[0]->plan.add_losses("our-patch 1.0");
  EXPECT_THAT(RollOutPlans(Planned()),
              ElementsAre("python.losses", "CHANGED", "CHANGED", "CHANGED"));
  EXPECT_THAT(reports_[0].report.findings(0).fix(), HasSubstr("--discard-local"));
  EXPECT_FALSE(agents_[0]->applied.has_value());

  RollOutPlans(Planned(), {.yes = true, .discard_local = true});
  EXPECT_TRUE(agents_[0]->applied.value_or(v1::ApplyRequest()).discard_local());
  EXPECT_FALSE(agents_[1]->applied.value_or(v1::ApplyRequest()).discard_local());
}

TEST_F(FleetTest, TheQuestionNamesLossesAndItsAnswerConsents) {
  agents_[2]->plan.add_losses("our-patch 1.0");
  const std::istringstream answer("y\n");
  std::streambuf* keyboard = std::cin.rdbuf(answer.rdbuf());
  ::testing::internal::CaptureStderr();
  RollOutPlans(Planned(), {});
  const std::string asked = ::testing::internal::GetCapturedStderr();
  std::cin.rdbuf(keyboard);
  EXPECT_THAT(asked,
              AllOf(HasSubstr("our-patch 1.0"), HasSubstr("will be lost on c. Change 4 hosts?")));
  EXPECT_TRUE(agents_[2]->applied.value_or(v1::ApplyRequest()).discard_local());
}

TEST_F(FleetTest, JobsOnTheGpusDoNotRefuseAHostThatWillBeDrained) {
  for (const size_t i : {0, 1})
    agents_[i]->findings = {
        MakeFinding(v1::Finding::ERROR, FindingId::kGpuBusy, "", "in use", "", "")};
  agents_[0]->findings.push_back(
      MakeFinding(v1::Finding::ERROR, FindingId::kDriverBusy, "", "held", "", ""));
  hosts_[0].drain.before = {"true"};
  const Fleet fleet = Planned();
  EXPECT_TRUE(fleet.members()[0].Changes());
  EXPECT_FALSE(fleet.members()[1].Changes());
}

TEST_F(FleetTest, AnAgentOfAnOlderProtocolIsRefusedAndTheOthersGoOn) {
  agents_[0]->protocol = kProtocol - 1;
  agents_[1]->protocol = kProtocol + 1;
  std::vector<StackSpec> stacks(hosts_.size());
  for (const size_t i : {0, 2}) stacks[i].stack.add_services()->set_unit("sglang.service");
  const Cache cache(scratch_.Path("cache"), progress_);
  Sources sources(cache);
  ArtifactProvider artifacts({}, false, sources, cache);
  Fleet fleet = Connect();
  fleet.PlanStacks(stacks, artifacts, false);
  EXPECT_THAT(RollOutPlans(std::move(fleet)),
              ElementsAre("agent.version", "CHANGED", "CHANGED", "CHANGED"));
  EXPECT_THAT(reports_[0].report.findings(0).fix(), HasSubstr("gpuform enroll"));
}

TEST_F(FleetTest, AHostIsStagedAheadAndSwitchedUnderItsReservation) {
  RollOutPlans(Planned());
  const v1::ApplyRequest applied = agents_[3]->applied.value_or(v1::ApplyRequest());
  EXPECT_TRUE(agents_[3]->staged);
  EXPECT_FALSE(applied.reservation().empty());
  EXPECT_FALSE(applied.change_id().empty());
}

TEST_F(FleetTest, AHostThatAnotherRolloutHasReservedIsLeftOut) {
  AddFailure(agents_[1]->reservation, Refused("bob has reserved it"), FindingId::kNodeBusy);
  EXPECT_THAT(RollOutPlans(Planned()), ElementsAre("CHANGED", "node.busy", "CHANGED", "CHANGED"));
  EXPECT_FALSE(agents_[1]->applied.has_value());
}

}  // namespace
}  // namespace gpuform::controller
