// Commands and rollouts whose hosts reboot, against scripted agents on loopback.
#include <fcntl.h>

#include <mutex>
#include <thread>

#include "common/findings.h"
#include "controller/cli/console.h"
#include "controller/operations/roll_out.h"
#include "controller/rollout/host_executor.h"
#include "controller/rollout/store.h"
#include "controller/watch/fleet_state.h"
#include "tests/controller/loopback_agents.h"

namespace gpuform::controller {
namespace {

using std::chrono::minutes;

// A node whose every change reboots it. Its next boot begins when it has refused a connection.
class RebootingAgent final : public GreetingAgent {
 public:
  grpc::Status Hello(grpc::ServerContext* context, const v1::HelloRequest* request,
                     v1::HelloResponse* response) override {
    const std::lock_guard lock(mutex_);
    response->set_boot_id(Format("boot-{}", boots));
    return GreetingAgent::Hello(context, request, response);
  }

  grpc::Status Reserve(grpc::ServerContext* /*context*/, const v1::ReserveRequest* /*request*/,
                       grpc::ServerWriter<v1::Report>* writer) override {
    const std::lock_guard lock(mutex_);
    reserved_in_boot = boots;
    writer->Write({});
    return grpc::Status::OK;
  }

  grpc::Status Status(grpc::ServerContext* /*context*/, const v1::StatusRequest* /*request*/,
                      v1::Report* report) override {
    const std::lock_guard lock(mutex_);
    return Answer(*report);
  }

  grpc::Status Plan(grpc::ServerContext* /*context*/, const v1::PlanRequest* request,
                    v1::Report* report) override {
    const std::lock_guard lock(mutex_);
    if (grpc::Status answered = Answer(*report); !answered.ok() || report->plan().busy())
      return answered;
    report->set_state(v1::Report::PENDING);
    planned_driver = request->stack().driver().version();
    if (request->stack().has_driver() && planned_driver.empty()) {
      report->mutable_plan()->mutable_needs_driver()->Assign(offers.begin(), offers.end());
      return grpc::Status::OK;
    }
    report->add_changes()->set_resource("driver");
    report->mutable_plan()->set_token("token");
    report->mutable_plan()->set_reboot(reboot);
    return grpc::Status::OK;
  }

  grpc::Status Stage(grpc::ServerContext* /*context*/, const v1::ApplyRequest* /*request*/,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override {
    return End(v1::Report::UNCHANGED, *writer);
  }

  grpc::Status Apply(grpc::ServerContext* /*context*/, const v1::ApplyRequest* request,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override {
    const std::lock_guard lock(mutex_);
    ++switches;
    BeginChange(request->change_id());
    if (!announces) return {grpc::UNAVAILABLE, "it has panicked"};
    return End(v1::Report::REBOOTING, *writer);
  }

  grpc::Status Attach(grpc::ServerContext* /*context*/, const v1::AttachRequest* /*request*/,
                      grpc::ServerWriter<v1::ApplyEvent>* writer) override {
    const std::lock_guard lock(mutex_);
    if (phase_ != kResuming || std::exchange(repeats_announcement, false))
      return End(v1::Report::REBOOTING, *writer);
    std::this_thread::sleep_for(resume_time);
    if (reboots_left_ > 0) {
      phase_ = kLeaving;
      return End(v1::Report::REBOOTING, *writer);
    }
    phase_ = kIdle;
    last_change_.set_outcome(outcome);
    if (outcome == v1::Report::CHANGED) ++generation_;
    return End(outcome, *writer);
  }

  void BeginChange(const std::string& id) {
    last_change_.Clear();
    last_change_.set_id(id);
    reboots_left_ = reboots;
    phase_ = announces ? kLeaving : kDown;
  }

  // Whether the host would accept a connection now.
  bool Accepts() {
    const std::lock_guard lock(mutex_);
    if (phase_ != kDown) return true;
    if (!returns) return false;
    ++boots;
    --reboots_left_;
    phase_ = kResuming;
    return false;
  }

  // The script.
  Strings offers;
  v1::Plan::Reboot reboot = v1::Plan::EXPECTED;
  int reboots = 1;
  bool announces = true;
  bool goes_down = true;
  bool returns = true;
  // Just after a boot, Attach still gives the report of the last one.
  bool repeats_announcement = false;
  std::chrono::seconds resume_time{0};
  v1::Report::Outcome outcome = v1::Report::CHANGED;

  // What has happened.
  int boots = 0;
  int switches = 0;
  int reserved_in_boot = -1;
  std::string planned_driver;

 private:
  enum Phase { kIdle, kLeaving, kDown, kResuming };

  grpc::Status Answer(v1::Report& report) {
    if (phase_ == kDown) return {grpc::UNAVAILABLE, "it is down"};
    report.set_generation(generation_);
    report.set_state(v1::Report::VERIFIED);
    *report.mutable_last_change() = last_change_;
    if (phase_ == kIdle) return grpc::Status::OK;
    AddFailure(report, Refused("a change is rebooting it"), FindingId::kNodeBusy);
    report.set_state(v1::Report::PENDING);
    report.mutable_plan()->set_busy(true);
    report.mutable_plan()->set_rebooting(true);
    report.mutable_plan()->set_unattended(true);
    // A node still answers for a moment after it has asked for its reboot.
    if (phase_ == kLeaving && goes_down) phase_ = kDown;
    return grpc::Status::OK;
  }

  grpc::Status End(v1::Report::Outcome how, grpc::ServerWriter<v1::ApplyEvent>& writer) const {
    v1::ApplyEvent event;
    event.mutable_report()->set_outcome(how);
    event.mutable_report()->set_state(v1::Report::VERIFIED);
    event.mutable_report()->set_generation(generation_);
    writer.Write(event);
    return grpc::Status::OK;
  }

  std::mutex mutex_;
  Phase phase_ = kIdle;
  int reboots_left_ = 0;
  uint32_t generation_ = 0;
  v1::LastChange last_change_;
};

class RebootTest : public ::testing::Test {
 protected:
  RebootTest() {
    setenv("GPUFORM_STATE", servers_.state_folder().c_str(), 1);
    for (auto& [name, agent] : agents_) hosts_.push_back(servers_.Serve(name, agent));
    rollout::Member& member = rollout_.members.emplace_back();
    *member.mutable_address() = AddressOf(hosts_[0]);
    member.mutable_agreed()->set_token("token");
    member.mutable_agreed()->set_reboot(v1::Plan::POSSIBLE);
  }
  ~RebootTest() override { unsetenv("GPUFORM_STATE"); }

  // Runs the switch of the host "a".
  StepResult Switch(HostExecutor::Job job = {}) {
    job.host.step = Step::kSwitch;
    job.change_id = "change";
    HostExecutor executor(rollout_, 0, nullptr, context_);
    StepResult result = executor.Run(job);
    report_ = executor.TakeMember().report();
    return result;
  }

  Fleet Connect() { return {hosts_, context_.connect, {.changing = true}, progress_}; }

  ChangeResult RollBack(const Options& options = {.yes = true}) {
    Fleet fleet = Connect();
    v1::PlanRequest request;
    request.mutable_rollback();
    fleet.PlanSameForAll(request);
    Console console(true, true);
    ChangeRecords records = Must(OpenChangeRecords());
    return Must(RollOut(fleet, {kRollbackVerb, hosts_}, records, options, console));
  }

  std::map<std::string, RebootingAgent> agents_ = [] {
    std::map<std::string, RebootingAgent> agents;
    for (const char* name : {"a", "b"}) agents[name];
    return agents;
  }();
  RebootingAgent& a_ = agents_["a"];
  RebootingAgent& b_ = agents_["b"];
  LoopbackAgents servers_;
  std::vector<Host> hosts_;
  Scratch scratch_;
  const Fd nowhere_ = Must(OpenFile("/dev/null", O_WRONLY));
  Progress progress_{nowhere_.get()};
  const Cache cache_{scratch_.Path("cache"), progress_};
  // How a host that is down refuses a connection.
  Status refusal_ = Unavailable("no route to it");
  const HostExecutor::Context context_ = {
      [this](const Host& host) -> StatusOr<std::unique_ptr<AgentClient>> {
        if (!agents_.at(host.name).Accepts()) return refusal_;
        return servers_.Connect(host);
      },
      cache_, progress_, "me"};
  Rollout rollout_;
  v1::Report report_;
};

TEST_F(RebootTest, ASwitchEndsAfterTheRebootWithTheNodeReservedAgain) {
  refusal_ = Failed("the system is booting, and lets no user in yet");
  const StepResult result = Switch();
  EXPECT_EQ(result.verdict, StepResult::kDone) << result.why;
  EXPECT_TRUE(result.switched);
  EXPECT_EQ(report_.outcome(), v1::Report::CHANGED);
  EXPECT_EQ(report_.generation(), 1U);
  EXPECT_EQ(a_.switches, 1);
  EXPECT_EQ(a_.reserved_in_boot, 1);
}

TEST_F(RebootTest, EachRebootOfAnUndoHasTheWholeTimeout) {
  rollout_.members[0].set_reboot_timeout_seconds(5);
  a_.reboots = 3;
  a_.outcome = v1::Report::ROLLED_BACK;
  const StepResult result = Switch();
  EXPECT_EQ(result.verdict, StepResult::kFailed) << result.why;
  EXPECT_EQ(report_.outcome(), v1::Report::ROLLED_BACK);
  EXPECT_EQ(a_.boots, 3);
}

TEST_F(RebootTest, TheTimeThatANodeWorksAfterItsBootIsNoSilence) {
  rollout_.members[0].set_reboot_timeout_seconds(3);
  a_.repeats_announcement = true;
  a_.resume_time = std::chrono::seconds(4);
  const StepResult result = Switch();
  EXPECT_EQ(result.verdict, StepResult::kDone) << result.why;
}

TEST_F(RebootTest, SilenceIsARebootIfThePlanAllowsOneThoughNoneWasAnnounced) {
  a_.announces = false;
  EXPECT_EQ(Switch().verdict, StepResult::kDone);
  EXPECT_EQ(a_.switches, 1);
}

TEST_F(RebootTest, AResumedRolloutWaitsForTheHostAndDoesNotSwitchItAgain) {
  a_.announces = false;
  a_.BeginChange("change");
  EXPECT_EQ(Switch({.switch_was_begun = true}).verdict, StepResult::kDone);
  EXPECT_EQ(a_.switches, 0);
}

TEST_F(RebootTest, TheRolloutsOwnRollbackMayRebootToo) {
  const StepResult result = Switch({.host = {.stack = StackState::kRollingBack}});
  EXPECT_EQ(result.verdict, StepResult::kDone) << result.why;
  EXPECT_EQ(report_.outcome(), v1::Report::ROLLED_BACK);
  EXPECT_EQ(a_.boots, 1);
}

TEST_F(RebootTest, AHostThatNeverGoesDownIsNotWaitedForForEver) {
  rollout_.members[0].set_reboot_timeout_seconds(1);
  a_.goes_down = false;
  EXPECT_EQ(Switch().verdict, StepResult::kLost);
  EXPECT_EQ(report_.findings(0).id(), "reboot.lost");
  EXPECT_THAT(report_.findings(0).summary(), HasSubstr("has not begun to within 1s"));
}

TEST_F(RebootTest, ARebootThatWasNotAgreedToIsRefused) {
  rollout_.members[0].mutable_agreed()->set_reboot(v1::Plan::NEVER);
  rollout_.members[0].set_plan_again(true);
  EXPECT_EQ(Switch().verdict, StepResult::kFailed);
  EXPECT_EQ(report_.findings(0).id(), "plan.stale");
  EXPECT_EQ(a_.switches, 0);
}

TEST_F(RebootTest, AHostThatDoesNotReturnKeepsTheNextFromRebooting) {
  rollout::Policy policy;
  policy.set_reboot_timeout_seconds(1);
  Must(Must(RolloutStore::Open({servers_.state_folder()})).SavePolicy("", policy));
  a_.returns = false;
  const ChangeResult result = RollBack();
  const v1::Report& lost = result.reports[0].report;
  EXPECT_EQ(lost.state(), v1::Report::UNREACHABLE);
  EXPECT_EQ(lost.findings(0).id(), "reboot.lost");
  EXPECT_THAT(lost.findings(0).summary(), HasSubstr("within 1s: no route to it"));
  EXPECT_EQ(result.reports[1].report.findings(0).id(), "change.halted");
  EXPECT_EQ(b_.switches, 0);
}

TEST_F(RebootTest, ALocalCommandSaysThatTheMachineRebootsAndPauses) {
  hosts_.pop_back();
  const ChangeResult result = RollBack({.yes = true, .local = true});
  const v1::Report& report = result.reports[0].report;
  EXPECT_EQ(report.outcome(), v1::Report::REBOOTING);
  EXPECT_EQ(report.findings(0).id(), "reboot.pending");
  EXPECT_EQ(ExitStatus(result.reports, View::kResult), 3);
  const Schedule schedule = result.rollout.value_or(Rollout()).schedule;
  EXPECT_EQ(schedule.mode, Schedule::Mode::kPaused);
  EXPECT_TRUE(schedule.hosts.at(0).switches.outcome_pending);
  EXPECT_EQ(a_.boots, 0);
}

TEST_F(RebootTest, ANewCommandOutwaitsTheRebootOfAChangeWhoseCallerHasGone) {
  a_.BeginChange("earlier");
  Fleet fleet = Connect();
  fleet.PlanSameForAll({});
  EXPECT_TRUE(fleet.members()[0].Changes());
  EXPECT_EQ(fleet.members()[0].report.generation(), 1U);
}

TEST_F(RebootTest, AStatusShowsARebootingNodeAsPending) {
  a_.BeginChange("earlier");
  Fleet fleet = Connect();
  fleet.CheckStatus(false);
  EXPECT_EQ(ExitStatus(fleet.Reports(), View::kStatus), 3);
  EXPECT_THAT(RenderText(fleet.Reports(), View::kStatus, false), HasSubstr("a: pending"));
}

TEST_F(RebootTest, APlanPinsOneDriverForAllHostsAndSaysWhichReboot) {
  a_.offers = {"580.105.08", "580.95.05"};
  b_.offers = {"580.95.05"};
  b_.reboot = v1::Plan::POSSIBLE;
  std::vector<StackSpec> stacks(2);
  for (StackSpec& spec : stacks) spec.stack.mutable_driver()->set_wanted("580");
  Sources sources(cache_);
  ArtifactProvider artifacts({}, false, sources, cache_);
  Fleet fleet = Connect();
  fleet.PlanStacks(stacks, artifacts, false);
  EXPECT_EQ(a_.planned_driver, "580.95.05");
  EXPECT_EQ(b_.planned_driver, "580.95.05");
  EXPECT_EQ(artifacts.lock().drivers_size(), 1);
  const std::vector<HostReport> reports = fleet.Reports();
  EXPECT_THAT(RenderText({reports[0]}, View::kPlan, false), HasSubstr("the host will reboot"));
  EXPECT_THAT(RenderText({reports[1]}, View::kPlan, false), HasSubstr("the host may reboot"));

  a_.offers = {"580.126.09"};
  Connect().PlanStacks(stacks, artifacts, false);
  EXPECT_EQ(a_.planned_driver, "580.95.05") << "a pin needs no question";
}

TEST(RebootTimer, ANodeThatKeepsRebootingIsGivenUp) {
  RebootTimer timer(minutes(30));
  RebootTimer::Clock::time_point now;
  for (const char* boot : {"0", "1", "2", "3", "4"}) {
    EXPECT_TRUE(timer.Check(OkStatus(), now += minutes(20)).ok()) << boot;
    timer.OnAnnounced(boot, now);
  }
  EXPECT_THAT(Said(timer.Check(OkStatus(), now + minutes(20))), HasSubstr("rebooted 4 times"));
}

TEST(ServedReboot, ASilentHostIsPendingForAsLongAsARebootMayTake) {
  const std::vector<Host> hosts = {{.name = "a"}};
  FleetState fleet(hosts, {});
  const auto shown = [&] {
    v1::Report::State state{};
    fleet.ForEach([&](const Host&, const HostAssessment& one) { state = one.overview.state; });
    return state;
  };
  constexpr int64_t kMinute = 60000;
  const Status silence = Unavailable("no route to it");
  v1::NodeState state;
  state.mutable_report()->set_state(v1::Report::PENDING);
  fleet.OnState(0, state, kMinute);
  fleet.OnState(0, silence, 2 * kMinute);
  EXPECT_EQ(shown(), v1::Report::UNREACHABLE) << "it did not say that it would reboot";

  state.mutable_report()->mutable_plan()->set_rebooting(true);
  fleet.OnState(0, state, 3 * kMinute);
  fleet.OnState(0, silence, 4 * kMinute);
  fleet.GiveUpOnReboots(32 * kMinute);
  EXPECT_EQ(shown(), v1::Report::PENDING);
  fleet.GiveUpOnReboots(34 * kMinute);
  EXPECT_EQ(shown(), v1::Report::UNREACHABLE);
}

}  // namespace
}  // namespace gpuform::controller
