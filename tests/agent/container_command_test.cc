// The command lines and compose files with which units start containers.
#include "agent/inspect/compose_file.h"
#include "agent/inspect/container_survey.h"
#include "agent/inspect/document.h"
#include "agent/inspect/unit_syntax.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// One line for a container: its name and image, and each thing that it asks for.
std::string Sketch(const facts::Container& container) {
  Strings parts = {container.name() + "<" + container.image() + ">"};
  if (!container.gpus().empty()) parts.push_back("gpus:" + container.gpus());
  if (!container.runtime().empty()) parts.push_back("runtime:" + container.runtime());
  for (const auto& device : container.cdi_devices()) parts.push_back(device.name());
  for (const auto& port : container.published_ports())
    parts.push_back(Format("{}>{}", port.outside(), port.inside()));
  for (const auto& variable : container.variables())
    parts.push_back(variable.name() + "=" + variable.value());
  parts.insert(parts.end(), container.volumes().begin(), container.volumes().end());
  if (container.shares_network()) parts.emplace_back("host");
  if (container.never_pulls()) parts.emplace_back("never");
  if (!container.arguments().empty()) parts.push_back("-- " + Join(container.arguments(), " "));
  return Join(parts, " ");
}

std::string Sketch(const std::vector<facts::Container>& containers) {
  Strings lines;
  for (const facts::Container& container : containers) lines.push_back(Sketch(container));
  return Join(lines, "; ");
}

StatusOr<ContainerCommand> ParseLine(const std::string& line, const Strings& variables = {"MARK=7"},
                                     const std::string& folder = "/srv") {
  return ParseContainerCommand(SplitWords(line), ParseSettings(variables, ""), folder);
}

TEST(ContainerCommand, FindsTheImageAmongTheOptions) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"docker run --rm --gpus all -p 8000:8000 --ipc=host vllm/vllm-openai:v1 --model m -p 1:2",
       "<vllm/vllm-openai:v1> gpus:all 8000>8000 -- --model m -p 1:2"},
      {"docker container run -dit --name=a --runtime nvidia -eMARK -e ABSENT -e=B=2 image",
       "a<image> runtime:nvidia MARK=7 B=2"},
      {"docker run --gpus '\"device=0,1\"' --shm-size 32g --ulimit memlock=-1 --net host image",
       "<image> gpus:\"device=0,1\" host"},
      {"docker --log-level warn run --init --no-healthcheck --health-cmd true --pull never image",
       "<image> never"},
      {"docker run -p127.0.0.1:81:80/tcp -p 10.0.0.1:82:80 -p 83 -p 84:80/udp -p 1-2:1-2 image",
       "<image> 81>80"},
      {"docker run -v /a:/b:ro -v ./c:/c -v named:/d -v /e --mount type=bind,src=/f,dst=/f image",
       "<image> /a /srv/c /f"},
      // As Quadlet writes it.
      {"/usr/bin/podman run --name systemd-q --cidfile=/run/q.cid --replace --rm --cgroups=split "
       "--sdnotify=conmon -d --device nvidia.com/gpu=all --device /dev/fuse --env MARK=x "
       "example.com:5000/a@sha256:0f --port 8001",
       "systemd-q<example.com:5000/a@sha256:0f> nvidia.com/gpu=all MARK=x -- --port 8001"},
      {"docker start -a model", "model<>"},
      {"podman start a --attach b", "a<>; b<>"},
  };
  for (const auto& [line, sketch] : cases) {
    const auto command = ParseLine(line);
    EXPECT_EQ(command.ok() ? Sketch(command->containers) : Said(command), sketch) << line;
  }
}

TEST(ContainerCommand, KnowsWhichCommandsLeaveTheirContainer) {
  for (const char* line : {"docker run -d a", "docker run -itd a", "docker start a",
                           "docker compose up -d", "docker-compose up web --wait"})
    EXPECT_TRUE(Must(ParseLine(line)).detaches) << line;
  for (const char* line : {"docker run a -d", "docker run --detach=false a", "docker start -ai a",
                           "podman compose up"})
    EXPECT_FALSE(Must(ParseLine(line)).detaches) << line;
}

TEST(ContainerCommand, AFileOfVariablesHasCommentsAndGivesWayToOptions) {
  const Scratch scratch;
  scratch.Write("env", "#OLD=1\n  # B=1\nA=1\r\nC=3\n");
  const auto command = ParseLine(Format("docker run -e A=2 --env-file {} a", scratch.Path("env")));
  EXPECT_EQ(Sketch(Must(command).containers), "<a> C=3 A=2");
}

TEST(ContainerCommand, DoesNotGuess) {
  EXPECT_THAT(Said(ParseLine("docker run --newer a serve")), HasSubstr("whether --newer takes"));
  EXPECT_EQ(Sketch(Must(ParseLine("docker run --newer=1 a")).containers), "<a>");
  for (const char* line :
       {"docker -H ssh://other run a", "podman --remote run a", "docker --context far run a",
        "podman run --rootfs /srv/root", "docker run --rm", "docker exec a run", "docker start",
        "podman start --all", "docker compose run a", "docker run \x01"})
    EXPECT_FALSE(ParseLine(line).ok()) << line;
  EXPECT_FALSE(ParseLine("docker run a", {"DOCKER_HOST=tcp://127.0.0.1:2375"}).ok());
  EXPECT_EQ(Must(ParseLine("docker run a", {"DOCKER_HOST=unix:///run/user/7/docker.sock"})).socket,
            "/run/user/7/docker.sock");
}

TEST(ContainerCommand, TellsTheNamelessContainersOfTwoInstancesApart) {
  const auto asked = [](const std::string& options) {
    return Must(ParseLine("docker run " + options)).containers[0];
  };
  const facts::Container made = asked("--gpus device=1 -p 81:80 -e A=1 -e PATH=/bin a serve");
  EXPECT_TRUE(WasMadeFor(made, asked("--gpus '\"device=1\"' -p 81:80 -e A=1 a")));
  for (const char* other :
       {"--gpus device=0 -p 81:80 a", "--gpus device=1 -p 82:80 a", "--gpus device=1 -e A=2 a",
        "--gpus device=1 a train", "--gpus device=1 b"})
    EXPECT_FALSE(WasMadeFor(made, asked(other))) << other;
}

class ComposeFiles : public ::testing::Test {
 protected:
  StatusOr<ComposeProject> Read(const std::string& line, const Strings& variables = {}) const {
    const std::string folder = scratch_.Path("My.Model");
    return ReadComposeProject(Must(ParseLine(line, variables, folder)).compose,
                              ParseSettings(variables, ""), folder);
  }
  std::string Up(const std::string& line, const Strings& variables = {}) const {
    const auto project = Read(line, variables);
    return project.ok() ? Sketch(project->containers) : Said(project);
  }
  void Write(const std::string& name, const std::string& text) const {
    scratch_.Write("My.Model/" + name, text);
  }

 private:
  Scratch scratch_;
};

TEST_F(ComposeFiles, GiveEachServiceItsImageAndGpus) {
  Write("compose.yaml", R"(
x-gpus: &gpus
  image: overruled
  deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}
services:
  llm:
    image: "vllm/vllm-openai:${TAG:-v1}"
    <<: *gpus
    ports: ["${PORT}:8000", {target: 9000, published: 9001}]
    command: --model m
    environment: [A=$$1, PORT]
  tools:
    build: .
    profiles: [debug]
    devices: [nvidia.com/gpu=0]
)");
  Write(".env", "PORT=81 # a comment\n");
  EXPECT_EQ(
      Up("docker compose up"),
      "mymodel-llm-1<vllm/vllm-openai:v1> gpus:all 81>8000 9001>9000 A=$1 PORT=81 -- --model m");
  EXPECT_THAT(Up("docker compose -p x up", {"TAG=v2", "PORT=82"}),
              HasSubstr("x-llm-1<vllm/vllm-openai:v2> gpus:all 82>8000"));
  EXPECT_EQ(Up("docker-compose up tools"), "mymodel-tools-1<mymodel-tools> nvidia.com/gpu=0");
  EXPECT_THAT(Up("docker compose --profile debug up"), HasSubstr("; mymodel-tools-1"));

  Write("compose.override.yaml", "services: {llm: {container_name: llm, image: mine}}");
  EXPECT_THAT(Up("docker compose up"), HasSubstr("llm<mine> gpus:all"));
  EXPECT_THAT(Up("docker compose -f compose.yaml up"), HasSubstr("mymodel-llm-1<vllm/"));
}

TEST_F(ComposeFiles, StartDependenciesAndReplicas) {
  Write("compose.yaml", R"(
services:
  web: {image: a, depends_on: [proxy]}
  proxy: {image: b, depends_on: {llm: {condition: service_healthy}}}
  llm: {image: c, deploy: {replicas: 2}}
  other: {image: d}
)");
  EXPECT_EQ(Up("docker compose -p x up web"), "x-llm-1<c>; x-llm-2<c>; x-proxy-1<b>; x-web-1<a>");
  EXPECT_EQ(Up("docker compose -p x up --no-deps --scale web=2 web"), "x-web-1<a>; x-web-2<a>");
}

TEST_F(ComposeFiles, TakeVariablesFromFilesOfEachForm) {
  Write("compose.yaml", R"(
services:
  a: {image: a, env_file: one, environment: {B: own}}
  b: {image: b, env_file: [one, {path: two}]}
)");
  Write("one", "A=1\nB=1\n");
  Write("two", "B='2'\n");
  EXPECT_EQ(Up("docker compose -p x up"), "x-a-1<a> A=1 B=own; x-b-1<b> A=1 B=2");
}

TEST_F(ComposeFiles, ResolveTheLinesOfAVariableFileInOrder) {
  Write("compose.yaml", "services: {a: {image: '${IMAGE}'}}");
  Write(".env", "IMAGE=server\nIMAGE=${IMAGE}:2\n");
  EXPECT_EQ(Up("docker compose -p x up"), "x-a-1<server:2>");
}

TEST_F(ComposeFiles, TellServersFromJobs) {
  Write("compose.yaml", R"(
services:
  job: {image: a, restart: on-failure}
  kept: {image: a, restart: always}
  named: {image: a, command: vllm serve m}
  published: {image: a, ports: ["80:80"]}
)");
  const ComposeProject project = Must(Read("docker compose -p x up"));
  ASSERT_EQ(project.containers.size(), 4);
  for (const facts::Container& one : project.containers)
    EXPECT_EQ(one.may_end(), one.name() == "x-job-1") << one.name();
}

TEST_F(ComposeFiles, ThatCannotBeFollowedSaySo) {
  Write("a.yml", "include: [b.yml]");
  Write("b.yml", "services: {a: {image: '${A:-${B}}'}}");
  Write("c.yml", "services: [");
  EXPECT_THAT(Up("docker compose -f a.yml up"), HasSubstr("does not follow"));
  EXPECT_THAT(Up("docker compose -f b.yml up"), HasSubstr("cannot be worked out"));
  EXPECT_THAT(Up("docker compose -f c.yml up"), HasSubstr("not valid YAML"));
}

TEST(YamlDocument, AliasesCannotExpandWithoutEnd) {
  std::string text = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) text += Format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(Said(ParseYamlDocument(text)), HasSubstr("too many values"));
  EXPECT_THAT(Said(ParseYamlDocument("&a [*a]")), HasSubstr("too many values"));
}

}  // namespace
}  // namespace gpuform::agent
