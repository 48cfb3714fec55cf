// container.*, from the files of Podman and of CDI, and from the answers of Docker's daemon.
#include "agent/diagnose/container_faults.h"

#include <absl/strings/escaping.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <thread>

#include "agent/diagnose/serving.h"
#include "agent/inspect/document.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

constexpr char kLoadedDriver[] = "580.105.08";
constexpr char kRunWithCdi[] = "podman run --rm --device nvidia.com/gpu=all ";
// What NVIDIA's images for CUDA 13.0 set, shortened.
constexpr char kListsDriver570[] =
    "NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=nvidia,driver>=570,driver<571";

// In the layout of `nvidia-ctk cdi generate`.
std::string CdiYaml(const std::string& driver, const std::string& version = "0.5.0",
                    const std::string& hook = "update-ldcache") {
  return Format(R"(---
cdiVersion: {0}
containerEdits:
  deviceNodes:
  - path: /dev/nvidiactl
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  hooks:
  - args:
    - nvidia-cdi-hook
    - {1}
    hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
  mounts:
  - containerPath: /usr/lib/libnvidia-egl-gbm.so.1.1.2
    hostPath: /usr/lib/libnvidia-egl-gbm.so.1.1.2
  - containerPath: /usr/lib/libcuda.so.{2}
    hostPath: /usr/lib/libcuda.so.{2}
    options:
    - ro
    - bind
devices:
- containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
  name: "0"
- containerEdits:
    deviceNodes:
    - path: /dev/nvidia0
  name: all
kind: nvidia.com/gpu
)",
                version, hook, driver);
}

// A host with a GPU, both engines' programs, a current CDI spec, and one image in Podman's store.
class DoctorContainers : public ::testing::Test {
 protected:
  DoctorContainers() {
    for (const char* file :
         {"/dev/nvidia0", "/dev/nvidiactl", "/usr/lib/libnvidia-egl-gbm.so.1.1.2"})
      host_.Write(file);
    for (const char* program : {"podman", "docker", "nvidia-cdi-hook", "sh"})
      host_.WriteProgram(Format("/usr/bin/{}", program));
    UseDriver(kLoadedDriver);
    StoreImage("docker.io/library/server:1", {"CUDA_VERSION=13.0.1"});
  }

  void UseDriver(const std::string& driver) {
    host_.SimulateGpus(1, driver);
    host_.Write("/etc/cdi/nvidia.yaml", CdiYaml(driver));
  }

  void StoreImage(const std::string& name, const Strings& variables,
                  const std::string& root = "/var/lib/containers/storage") const {
    const Document image = {{"id", "abc123"}, {"digest", "sha256:d1"}, {"names", {name}}};
    host_.Write(root + "/overlay-images/images.json", Document::array({image}).dump());
    host_.Write(root + "/overlay-images/abc123/=" + absl::Base64Escape("sha256:abc123"),
                Document({{"config", {{"Env", variables}}}}).dump());
  }

  v1::Report Starting(const std::string& command, const std::string& more_lines = "") {
    host_.Unit(more_lines + "\nExecStart=/usr/bin/" + command);
    return host_.Doctor();
  }

  void AddProcess(uint32_t pid, const std::string& name, const std::string& cgroup,
                  const std::string& command = "", uint32_t parent = 1) const {
    const std::string folder = Format("/proc/{}", pid);
    host_.Write(folder + "/status", Format("Name:\t{}\nPPid:\t{}\nVmSize:\t1 kB\n", name, parent));
    host_.Write(folder + "/comm", name + "\n");
    host_.Write(folder + "/cgroup", "0::" + cgroup + "\n");
    host_.Write(folder + "/cmdline", Join(Split(command, " "), {"\0", 1}));
  }

  FakeHost host_;
};

TEST_F(DoctorContainers, AHealthyUnitHasNoFinding) {
  const v1::Report report = Starting(Format("{}server:1", kRunWithCdi));
  EXPECT_EQ(Ids(report), "");
  EXPECT_EQ(ResultsOf(report, "container.cdi"), "PASS PASS");
  EXPECT_EQ(ResultsOf(report, "container.cuda"), "PASS");
  ASSERT_EQ(report.services_size(), 1);
  EXPECT_EQ(AnswersOf(report.services(0)), "UNKNOWN YES YES");
  EXPECT_THAT(Starting("podman run --rm server:1").services(), IsEmpty());
}

TEST_F(DoctorContainers, ASpecOfAnEarlierDriverIsAnErrorEvenWhileItsFilesAreThere) {
  host_.Write("/etc/cdi/nvidia.yaml", CdiYaml("570.133.07"));
  v1::Report report = host_.Doctor();
  EXPECT_EQ(Errors(report), "container.cdi");
  EXPECT_TRUE(Says(report, "container.cdi", {"570.133.07", kLoadedDriver, "are gone"}));

  host_.Write("/usr/lib/libcuda.so.570.133.07");
  report = Starting(Format("{}server:1", kRunWithCdi));
  EXPECT_EQ(Errors(report), "container.cdi");
  EXPECT_TRUE(Says(report, "container.cdi", {"still there", "--output=/etc/cdi/nvidia.yaml"}));
  EXPECT_THAT(report.findings(0).affects(), ElementsAre("server.service"));
  EXPECT_EQ(AnswersOf(report.services(0)), "UNKNOWN NO NO");

  report = Starting(Format("{}server:1", kRunWithCdi),
                    "ExecStartPre=nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml");
  EXPECT_EQ(AnswersOf(report.services(0)), "UNKNOWN YES YES");
}

TEST_F(DoctorContainers, ASpecInRunOverridesOneInEtc) {
  host_.Write("/run/cdi/nvidia.json", Must(ParseYamlDocument(CdiYaml("570.133.07"))).dump());
  v1::Report report = Starting(Format("{}server:1", kRunWithCdi));
  EXPECT_TRUE(Says(report, "container.cdi", {"/run/cdi/nvidia.json names the libraries"}));
  EXPECT_EQ(Errors(report), "container.cdi");

  host_.Write("/run/cdi/nvidia.json", Must(ParseYamlDocument(CdiYaml(kLoadedDriver))).dump());
  host_.Write("/etc/cdi/nvidia.yaml", CdiYaml("570.133.07"));
  report = host_.Doctor();
  EXPECT_EQ(Errors(report), "");
  EXPECT_TRUE(
      Says(report, "container.cdi", {"/etc/cdi/nvidia.yaml is out of date, and not in use"}));
}

TEST_F(DoctorContainers, AMissingFileIsAnErrorAndAMissingDeviceOnlyWhereItIsSure) {
  host_.Remove("/dev/nvidiactl");
  EXPECT_EQ(Ids(host_.Doctor()), "container.cdi");
  EXPECT_EQ(Errors(host_.Doctor()), "");
  EXPECT_EQ(Errors(Starting(Format("{}server:1", kRunWithCdi))), "container.cdi");
  EXPECT_EQ(Errors(Starting(Format("{}server:1", kRunWithCdi), "ExecStartPre=nvidia-modprobe")),
            "");
  host_.Remove("/usr/bin/nvidia-cdi-hook");
  EXPECT_EQ(Errors(host_.Doctor()), "container.cdi");
  EXPECT_TRUE(Says(host_.Doctor(), "container.cdi", {"/usr/bin/nvidia-cdi-hook"}));
}

TEST_F(DoctorContainers, ADeviceThatCannotBeResolvedSaysWhy) {
  EXPECT_TRUE(Says(Starting("podman run --device=nvidia.com/gpu=7 server:1"), "container.cdi",
                   {"cannot resolve", "only nvidia.com/gpu=0, nvidia.com/gpu=all"}));
  host_.Write("/etc/cdi/second.yaml", CdiYaml(kLoadedDriver));
  EXPECT_TRUE(
      Says(Starting(Format("{}server:1", kRunWithCdi)), "container.cdi", {"takes neither"}));
  host_.Remove("/etc/cdi/*");
  EXPECT_TRUE(Says(host_.Doctor(), "container.cdi", {"has no CDI spec"}));
  host_.Write("/etc/cdi/nvidia.yaml", "kind: [");
  host_.Write("/etc/cdi/other-vendor.yaml", "kind: [");
  EXPECT_TRUE(Says(host_.Doctor(), "container.cdi", {"not valid YAML"}));
  EXPECT_FALSE(Says(host_.Doctor(), "container.cdi", {"other-vendor"}));
  // Podman may then read other folders.
  host_.Write("/etc/containers/containers.conf", "[engine]\ncdi_spec_dirs = [\"/opt/cdi\"]\n");
  EXPECT_EQ(Errors(host_.Doctor()), "");
}

TEST_F(DoctorContainers, AnImageIsFoundByEachNameThatPodmanTakes) {
  const auto ids_for = [&](const std::string& image) { return Ids(Starting(kRunWithCdi + image)); };
  for (const char* image : {"server:1", "library/server:1", "docker.io/server:1", "abc1",
                            "docker://docker.io/library/server:1", "server:9@sha256:d1"})
    EXPECT_EQ(ids_for(image), "") << image;
  for (const char* image :
       {"server", "server:2", "erver:1", "example.com/server:1", "server@sha256:d2"})
    EXPECT_EQ(ids_for(image), "container.image") << image;
  // Podman would pull it, which may work.
  EXPECT_EQ(Errors(Starting(Format("{}server:2", kRunWithCdi))), "");
  EXPECT_EQ(Errors(Starting(Format("{}--pull=never server:2", kRunWithCdi))), "container.image");
}

TEST_F(DoctorContainers, PodmansStoreIsWhereItsSettingsSay) {
  const std::string command = Format("{}mine", kRunWithCdi);
  StoreImage("localhost/mine:latest", {}, "/data/store");
  EXPECT_EQ(Ids(Starting(command)), "container.image");
  EXPECT_EQ(Ids(Starting("podman --root /data/store run --device nvidia.com/gpu=0 mine")), "");
  for (const char* text : {"[storage]\ngraphroot = \"/data/store\"\n",
                           "[storage.options]\nadditionalimagestores = [\n\"/data/store\",\n]\n"}) {
    host_.Write("/etc/containers/storage.conf", text);
    EXPECT_EQ(Ids(Starting(command)), "") << text;
  }
  host_.Write("/etc/containers/storage.conf", "[storage");
  EXPECT_EQ(Ids(Starting(command)), "check.unknown");

  host_.Write("/etc/containers/storage.conf", "[storage]\ngraphroot = \"/data/store\"\n");
  host_.Write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nserve:x:7:7::/home/serve:/bin/sh\n");
  EXPECT_EQ(Ids(Starting(command, "User=serve")), "container.image");
  StoreImage("localhost/mine:latest", {}, "/home/serve/.local/share/containers/storage");
  EXPECT_EQ(Ids(Starting(command, "User=serve")), "");
}

TEST_F(DoctorContainers, AnImagesCudaMustFitTheDriverUnlessItMayUseItsOwn) {
  const std::string command = Format("{}server:1", kRunWithCdi);
  UseDriver("570.133.07");
  EXPECT_TRUE(
      Says(Starting(command), "driver.old", {"570.133.07", "CUDA 13.0", "server:1", "580"}));
  StoreImage("localhost/server:1", {"CUDA_VERSION=13.0.1", kListsDriver570});
  EXPECT_EQ(Errors(Starting(command)), "driver.old");

  host_.Write("/etc/cdi/nvidia.yaml", CdiYaml("570.133.07", "0.5.0", "enable-cuda-compat"));
  EXPECT_EQ(Errors(Starting(command)), "");
  EXPECT_TRUE(Says(Starting(command), "driver.old", {"forward-compatibility"}));
  host_.gpus.mutable_gpus(0)->set_name("NVIDIA GeForce RTX 5090");
  EXPECT_EQ(Errors(Starting(command)), "driver.old");

  StoreImage("localhost/server:1", {"CUDA_VERSION=12.9.1"});
  EXPECT_EQ(Ids(Starting(command)), "");
}

TEST_F(DoctorContainers, ANameThatNothingFreesKeepsTheNextStartFromWorking) {
  const std::string named = "podman run --device nvidia.com/gpu=all --name model ";
  EXPECT_EQ(Ids(Starting(named + "--rm server:1", "KillMode=mixed")), "");
  const v1::Report report = Starting(named + "--rm server:1");
  EXPECT_TRUE(Says(report, "service.environment", {"may leave", "--replace"}));
  EXPECT_EQ(Errors(report), "");

  host_.Write("/var/lib/containers/storage/overlay-containers/containers.json",
              R"([{"id": "c1", "names": ["model"]}])");
  EXPECT_EQ(Errors(Starting(named + "server:1")), "service.environment");
  // --rm is only about the next container.
  EXPECT_EQ(Errors(Starting(named + "--rm server:1")), "service.environment");
  EXPECT_EQ(Ids(Starting(named + "--replace server:1")), "");
  EXPECT_EQ(Ids(Starting(named + "server:1", "ExecStopPost=podman rm -f model")), "");
}

TEST_F(DoctorContainers, AScriptIsFollowedToItsEngine) {
  host_.WriteProgram(
      "/usr/bin/start",
      "#!/usr/bin/sh\nTAG=2\npodman rm -f a\npodman run --gpus all \\\n server:$TAG\n");
  EXPECT_TRUE(Says(Starting("start"), "container.image", {"server:2"}));
}

TEST_F(DoctorContainers, AScriptsHelpersAndSidecarsAreNotItsServer) {
  host_.WriteProgram("/usr/local/bin/fetch");
  host_.WriteProgram("/usr/bin/start",
                     "#!/usr/bin/sh\n/usr/local/bin/fetch\npodman run -d --gpus all server:2\n"
                     "podman run -d exporter\n");
  EXPECT_TRUE(Says(Starting("start"), "container.image", {"server:2"}));
}

TEST_F(DoctorContainers, APathThatTheCommandNeedsMustExist) {
  for (const char* option : {"--env-file /srv/a", "-v /srv/a:/a", "--mount type=bind,src=/srv/a"}) {
    const std::string command = Format("{}{} server:1", kRunWithCdi, option);
    EXPECT_TRUE(Says(Starting(command), "service.environment", {"needs /srv/a"})) << option;
    EXPECT_EQ(Errors(Starting(command, "ExecStartPre=touch /srv/a")), "") << option;
    host_.Write("/srv/a");
    EXPECT_EQ(Ids(Starting(command)), "") << option;
    host_.Remove("/srv/a");
  }
  EXPECT_EQ(Ids(Starting(Format("{}-v /run/model:/a server:1", kRunWithCdi))), "");
}

TEST_F(DoctorContainers, AnImageThatComposeBuiltIsFoundByItsOlderName) {
  host_.WriteProgram("/usr/bin/podman-compose");
  host_.Write("/srv/compose.yml", "services: {llm: {build: ., devices: [nvidia.com/gpu=0]}}");
  EXPECT_EQ(Ids(Starting("podman-compose -f /srv/compose.yml up")), "container.image");
  StoreImage("localhost/srv_llm:latest", {});
  EXPECT_EQ(Ids(host_.Doctor()), "");
}

TEST_F(DoctorContainers, AContainerBelongsToTheUnitOfItsConmon) {
  const std::string folder = "/var/lib/containers/storage/overlay-containers";
  host_.Write(folder + "/volatile-containers.json",
              R"([{"id": "c0ffee0123456789", "image": "abc123"}])");
  host_.Write(folder + "/c0ffee0123456789/userdata/config.json",
              R"({"linux": {"devices": [{"path": "/dev/nvidia0"}]}})");
  const std::string conmon =
      Format("conmon -c c0ffee0123456789 -b {}/c0ffee0123456789/userdata -n happy_bell", folder);
  AddProcess(20, "conmon", "/system.slice/server.service", conmon);
  AddProcess(21, "server", "/machine.slice/libpod-c0ffee0123456789.scope/container", "server", 20);
  v1::Report report = Starting(Format("{}server:1", kRunWithCdi));
  EXPECT_EQ(Ids(report), "");
  EXPECT_EQ(AnswersOf(report.services(0)), "YES YES YES");
  // Its command cannot be read, and what runs stands in for that.
  EXPECT_EQ(Ids(Starting("podman run --newer server:1")), "");

  AddProcess(20, "conmon", "/machine.slice/libpod-conmon-c0ffee0123456789.scope", conmon);
  report = Starting(Format("{}server:1", kRunWithCdi));
  EXPECT_TRUE(Says(report, "container.loose", {"Podman's container happy_bell"}));
  EXPECT_EQ(Errors(report), "");
}

TEST_F(DoctorContainers, AProcessInPodmansCgroupCountsForTheUnitOfItsConmon) {
  AddProcess(20, "conmon", "/system.slice/server.service");
  AddProcess(21, "init", "/machine.slice/libpod-c1.scope/container/init.scope", "", 20);
  AddProcess(22, "server", "/machine.slice/libpod-c1.scope/container/system.slice/a.service", "",
             21);
  host_.Link("/proc/22/exe", "/usr/bin/python3.11");
  host_.Write("/proc/22/maps", "0-1 r-xp 0 0:0 1 /usr/lib/libcuda.so.1\n");
  EXPECT_EQ(Starting("podman kube play pod.yaml").services(0).name(), "server.service");
  AddProcess(20, "conmon", "/machine.slice/libpod-conmon-c1.scope");
  EXPECT_EQ(host_.Doctor().services(0).name(), "process 22 (server)");
}

// Answers GET requests at the host's /run/docker.sock, from `pages_`.
class DoctorDocker : public DoctorContainers {
 protected:
  DoctorDocker() {
    AddProcess(10, "dockerd", "/system.slice/docker.service");
    host_.Write("/run/docker.pid");
    host_.WriteProgram("/usr/bin/nvidia-container-runtime-hook");
    sockaddr_un address = {.sun_family = AF_UNIX};
    host_.Outside("/run/docker.sock").copy(address.sun_path, sizeof address.sun_path - 1);
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(listen(listener_.get(), 1), 0);
    server_ = std::jthread([this] { Serve(); });
    Answer("/info", R"({"Runtimes": {"runc": {}}, "DefaultRuntime": "runc"})");
    Answer("/containers/json", "[]");
    Answer("/images/a/server:1/json",
           R"({"Id": "sha256:1", "Config": {"Env": ["CUDA_VERSION=12.8.1"]}})");
  }
  ~DoctorDocker() override { shutdown(listener_.get(), SHUT_RDWR); }

  void Answer(const std::string& path, const std::string& body) {
    const std::lock_guard lock(mutex_);
    pages_[path] = body;
  }

  void RunContainer(const std::string& name) {
    const std::string answer = R"({"Id": "c1", "Image": "sha256:1", "State": {"Pid": 31},
      "Config": {"Image": "a/server:1"}, "HostConfig": {"AutoRemove": true, "DeviceRequests":
      [{"Driver": "", "Count": -1, "DeviceIDs": null, "Capabilities": [["gpu"]]}]}, "Name": "/)" +
                               name + "\"}";
    Answer("/containers/json", R"([{"Id": "c1"}])");
    Answer("/containers/c1/json", answer);
    Answer(Format("/containers/{}/json", name), answer);
    AddProcess(31, "server", "/system.slice/docker-c1.scope");
  }

 private:
  void Serve() {
    for (Fd peer; (peer = Fd(accept(listener_.get(), nullptr, nullptr))).valid();) {
      std::string request(4096, '\0');
      EXPECT_GT(recv(peer.get(), request.data(), request.size(), 0), 0);
      EXPECT_TRUE(request.starts_with("GET "));
      const std::lock_guard lock(mutex_);
      const auto page = pages_.find(Split(request, " ")[1]);
      const std::string answer = page == pages_.end() ? "HTTP/1.0 404 Not Found\r\n\r\n{}"
                                                      : "HTTP/1.0 200 OK\r\n\r\n" + page->second;
      Must(WriteAll(peer.get(), answer, "the answer"));
      // The doctor's child was forked with a copy of any descriptor.
      shutdown(peer.get(), SHUT_WR);
    }
  }

  const Fd listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::mutex mutex_;
  std::map<std::string, std::string> pages_;
  std::jthread server_;
};

TEST_F(DoctorDocker, NeedsTheToolkitForEachWayToTheGpus) {
  EXPECT_EQ(Ids(Starting("docker run --gpus all a/server:1")), "");
  EXPECT_TRUE(Says(Starting("docker run --runtime=nvidia a/server:1"), "container.toolkit",
                   {"no runtime nvidia"}));
  const std::string with_cdi = "docker run --device nvidia.com/gpu=all a/server:1";
  EXPECT_TRUE(Says(Starting(with_cdi), "container.toolkit", {"does not use CDI"}));
  Answer("/info", R"({"CDISpecDirs": ["/etc/cdi", "/var/run/cdi"]})");
  EXPECT_EQ(Ids(Starting(with_cdi)), "");
  host_.Remove("/usr/bin/nvidia-container-runtime-hook");
  EXPECT_EQ(Errors(Starting("docker run --gpus all a/server:1")), "container.toolkit");
}

TEST_F(DoctorDocker, ANewDockerTakesItsGpusOptionFromCdi) {
  host_.Write("/etc/cdi/nvidia.yaml", CdiYaml("570.133.07"));
  Answer("/info", R"({"ServerVersion": "29.1.5", "CDISpecDirs": ["/etc/cdi"]})");
  EXPECT_EQ(AnswersOf(Starting("docker run --gpus all a/server:1").services(0)), "UNKNOWN YES YES");
  Answer("/info", R"({"ServerVersion": "29.2.0+dfsg1", "CDISpecDirs": ["/etc/cdi"]})");
  EXPECT_EQ(AnswersOf(host_.Doctor().services(0)), "UNKNOWN NO NO");

  UseDriver(kLoadedDriver);
  // The hook serves what the spec lacks.
  EXPECT_EQ(Ids(Starting("docker run --gpus device=7 a/server:1")), "");
  host_.Remove("/usr/bin/nvidia-container-runtime-hook");
  EXPECT_EQ(Ids(host_.Doctor()), "container.toolkit");
  EXPECT_EQ(Ids(Starting("docker run --gpus device=0 a/server:1")), "");
}

TEST_F(DoctorDocker, AnAbsentImageIsToldFromADaemonThatDoesNotRun) {
  EXPECT_TRUE(Says(Starting("docker run --gpus all a/server:2"), "container.image",
                   {"docker pull a/server:2"}));
  host_.Remove("/proc/10");
  EXPECT_EQ(Ids(host_.Doctor()), "check.unknown");
}

TEST_F(DoctorDocker, TheLegacyHooksRequirementIsAWarning) {
  Answer("/images/a/server:1/json", R"({"Id": "sha256:1", "Config": {"Env":
    ["CUDA_VERSION=12.9.1", "NVIDIA_REQUIRE_CUDA=cuda>=12.9 brand=tesla,driver>=535,driver<536"]}})");
  UseDriver("570.133.07");
  const v1::Report report = Starting("docker run --gpus all a/server:1");
  EXPECT_TRUE(Says(report, "driver.old", {"unsatisfied condition"}));
  EXPECT_EQ(Errors(report), "");
  EXPECT_EQ(Ids(Starting("docker run --gpus all -e NVIDIA_DISABLE_REQUIRE=1 a/server:1")), "");
}

TEST_F(DoctorDocker, AContainerBelongsToTheUnitThatNamesIt) {
  RunContainer("srv_llm_1");
  EXPECT_TRUE(Says(host_.Doctor(), "container.loose", {"docker start -a srv_llm_1"}));
  host_.Write("/srv/compose.yml", "services: {llm: {image: 'a/server:1', gpus: all}}");
  for (const char* command :
       {"docker run --rm --name srv_llm_1 --gpus all a/server:1", "docker start -a srv_llm_1",
        "docker compose -f /srv/compose.yml up -d"}) {
    const v1::Report report = Starting(command);
    EXPECT_EQ(Ids(report), "") << command;
    ASSERT_EQ(report.services_size(), 1) << command;
    EXPECT_EQ(AnswersOf(report.services(0)), "YES YES YES") << command;
  }
  EXPECT_EQ(Ids(Starting("docker run --gpus all a/server:1")), "container.loose");
  AddProcess(30, "docker", "/system.slice/server.service", "docker run --gpus all a/server:1");
  EXPECT_EQ(Ids(host_.Doctor()), "");

  host_.Unit("ExecStart=/usr/bin/docker start -a other");
  EXPECT_TRUE(
      Says(host_.Doctor({.unit = "server"}), "container.image", {"has no container other"}));
}

TEST_F(DoctorDocker, APublishedPortIsOpenOnceTheContainerListens) {
  RunContainer("model");
  const std::string command =
      "docker run --rm --name model --gpus all -p 81:8000 a/server:1 --port 8000";
  EXPECT_TRUE(Says(Starting(command), "service.down", {"nothing of it listens"}));
  host_.Link("/proc/31/ns/net", "net:[2]");
  host_.Link("/proc/31/fd/3", "socket:[9]");
  host_.Write("/proc/31/net/tcp", "0: 00000000:1F40 00000000:0000 0A 0:0 0:0 0 0 0 9\n");
  EXPECT_THAT(host_.Doctor().services(0).serving().why(), HasSubstr("it listens on port 81;"));

  Answer("/images/a/server:1/json", R"({"Id": "sha256:2"})");
  EXPECT_TRUE(Says(host_.Doctor(), "service.stale", {"another image", "a/server:1"}));
}

TEST(ContainerServing, AnActiveUnitWhoseDetachedContainerHasEndedIsDown) {
  facts::Subject subject;
  subject.mutable_unit()->set_active_state("active");
  facts::Container& container = *subject.add_containers();
  container.set_name("model");
  container.set_gets_gpus(true);
  container.set_is_detached(true);
  EXPECT_EQ(ServingStatusOf(subject, std::nullopt).state, ServingStatus::State::kDown);
  container.set_pid(7);
  EXPECT_EQ(ServingStatusOf(subject, std::nullopt).state, ServingStatus::State::kYes);
}

TEST(ContainerServing, AJobBesideAServerMayHaveEnded) {
  facts::Subject subject;
  subject.mutable_unit()->set_active_state("active");
  for (const char* name : {"model", "warm-up"}) {
    facts::Container& container = *subject.add_containers();
    container.set_name(name);
    container.set_gets_gpus(true);
    container.set_is_detached(true);
    container.set_may_end(true);
  }
  EXPECT_EQ(ServingStatusOf(subject, std::nullopt).state, ServingStatus::State::kDown);
  subject.mutable_containers(0)->set_pid(7);
  EXPECT_EQ(ServingStatusOf(subject, std::nullopt).state, ServingStatus::State::kYes);
  subject.mutable_containers(1)->set_may_end(false);
  EXPECT_EQ(ServingStatusOf(subject, std::nullopt).state, ServingStatus::State::kDown);
}

TEST(DoctorLoader, TheLoaderNeedNotBeInAFolderThatItSearches) {
  FakeHost host;
  const std::string library = host.Library("/opt/libserver.so");
  const std::string program = host.Program("/opt/server", {.source = "int main() {}"});
  const Strings links = Glob(host.Outside("/lib64/ld-linux-*"));
  if (links.empty()) GTEST_SKIP() << "this processor's loader is in a folder that it searches";
  const std::string path = "/lib64/" + BaseName(links[0]);
  const std::string real = ReadLink(links[0]).value_or("");
  host.Remove(path);
  host.Move(real, path);
  host.Remove("/etc/ld.so.cache");
  ASSERT_TRUE(host.Loads(library));
  EXPECT_EQ(Errors(host.Doctor({.elf = program})), "");
  EXPECT_EQ(Errors(host.Doctor({.elf = library})), "");
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
