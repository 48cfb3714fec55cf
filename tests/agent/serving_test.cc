#include "agent/diagnose/serving.h"

#include "agent/inspect/dropped_variables.h"
#include "agent/inspect/ports.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

facts::Subject ActiveUnit(uint32_t restarts, uint32_t interval, uint32_t age) {
  facts::Subject subject;
  facts::Subject::Unit& unit = *subject.mutable_unit();
  unit.set_active_state("active");
  unit.set_restarts(restarts);
  unit.set_restart_interval_seconds(interval);
  unit.set_age_seconds(age);
  return subject;
}

TEST(Serving, ALoopLastsUntilARunHasOutlivedTheOthers) {
  using enum ServingStatus::State;
  const ServiceReply answers = StatusOr<std::string>("it answered");
  EXPECT_EQ(ServingStatusOf(ActiveUnit(0, 0, 1), {}).state, kYes);
  EXPECT_EQ(ServingStatusOf(ActiveUnit(1, 0, 1), {}).state, kUnknown);
  EXPECT_EQ(ServingStatusOf(ActiveUnit(1, 0, 1), answers).state, kYes);
  // Each run loads for ten minutes, and dies.
  EXPECT_EQ(ServingStatusOf(ActiveUnit(2, 600, 590), {}).state, kDown);
  EXPECT_EQ(ServingStatusOf(ActiveUnit(2, 600, 1300), {}).state, kYes);
  // Each run answers, until its first real request.
  EXPECT_EQ(ServingStatusOf(ActiveUnit(3, 60, 30), answers).state, kDown);
  // A crash a week is no loop.
  EXPECT_EQ(ServingStatusOf(ActiveUnit(40, 7 * 86400, 100), {}).state, kYes);
}

TEST(Serving, ACommandNamesItsPort) {
  const auto port = [](const std::string& command) {
    const NamedPort named = PortInCommand(Split(command, " "));
    return std::pair(named.number, named.has_health_check);
  };
  EXPECT_EQ(port("python -m sglang.launch_server"), std::pair(30000U, true));
  EXPECT_EQ(port("/opt/env/bin/vllm serve model --port=8001"), std::pair(8001U, true));
  EXPECT_EQ(port("vllm serve model --ssl-certfile c.pem"), std::pair(8000U, false));
  EXPECT_EQ(port("vllm serve m --config-format mistral"), std::pair(8000U, true));
  EXPECT_EQ(port("server --port 8000 --port 9000"), std::pair(9000U, false));
  for (const char* command :
       {"vllm serve model --headless", "vllm serve --config c.yaml", "server --port 0",
        "docker run vllm serve --port 8000", "python train.py", "bentoml serve vllm_service:svc",
        "api_server.py --model /m/x-vllm"}) {
    EXPECT_EQ(port(command).first, 0U) << command;
  }
}

TEST(Serving, AVariableReachesAContainerOnlyIfItIsHandedOn) {
  const auto reaches = [](const std::string& command) {
    const Launch launch = {.environment = ParseSettings({"HF_TOKEN=x"}, ""), .scripts = command};
    return DroppedVariables(Split(command, " "), launch).empty();
  };
  for (const char* command : {"podman run -e HF_TOKEN image", "docker run --env=HF_TOKEN image",
                              "podman run -e HF_* image", "docker run -e TOKEN=${HF_TOKEN} image",
                              "podman run --env-host image", "docker compose up", "sudo -E server",
                              "apptainer run image"}) {
    EXPECT_TRUE(reaches(command)) << command;
  }
  for (const char* command : {"podman run image", "docker run --env-file /dev/null image",
                              "docker run -e HF_TOKEN=old image", "docker start -a model",
                              "sudo -u serve server", "apptainer run --cleanenv image"}) {
    EXPECT_FALSE(reaches(command)) << command;
  }
}

}  // namespace
}  // namespace gpuform::agent
