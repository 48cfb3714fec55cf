#include "tests/agent/diagnose/fake_host.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "agent/doctor/jobs.h"
#include "agent/host/machine.h"
#include "common/findings.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent::doctor_test {
namespace {

constexpr char kInterpreter[] = "/usr/bin/python3.11";

// It exports what the doctor looks for in a Python, and prints whether its argument loads.
constexpr char kInterpreterSource[] = R"(
#include <dlfcn.h>
#include <stdio.h>
void Py_Initialize(void) {}
void PyLong_FromLong(void) {}
int main(int count, char** arguments) { printf(dlopen(arguments[1], RTLD_NOW) ? "yes" : "no"); }
)";

// c10::cuda::c10_cuda_check_implementation, whose 4th parameter is an int or an unsigned int.
constexpr char kCheckOfTorch29[] = "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib";
constexpr char kCheckOfTorch210[] = "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_jb";

std::string FolderNameOf(const std::string& package) { return Join(Split(package, "-"), "_"); }

}  // namespace

FakeHost::FakeHost()
    : answer_probe([](const probe::Request&) {
        return ProbeResult(v1::Check::PASS, "the test's probe passed");
      }) {
  Write("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n");
  Write("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n");
  Build(kInterpreter, {.source = kInterpreterSource},
        {"-rdynamic", "-Wl,--no-as-needed", "-lm", "-ldl"});
  Link("/usr/bin/python3", "python3.11");
  // All of glibc goes into the first library's folder. The loader is linked to from its usual path.
  std::string folder;
  for (const std::string& word : Split(Must(Tool({"ldd", Outside(kInterpreter)})), " \t\n")) {
    if (!word.starts_with('/')) continue;
    if (folder.empty()) folder = Parent(word);
    WriteProgram(folder + "/" + BaseName(word), Must(ReadFile(word)));
    if (Parent(word) != folder) Link(word, folder + "/" + BaseName(word));
  }
  WriteProgram("/usr/bin/g++-12");
  Link("/usr/bin/g++", "g++-12");
  Link("/usr/bin/gcc", "g++-12");
  RunLdconfig();
}

std::string FakeHost::Outside(const std::string& path) const {
  const std::string root = RealPath(scratch_.Path()).value_or(scratch_.Path());
  // An absolute link of the host leads to this machine's own files, which no test may change.
  std::string folder = Parent(root + path);
  while (!Exists(folder)) folder = Parent(folder);
  if (!IsWithin(RealPath(folder).value_or("/"), root))
    Must(Failed("{} leads out of the fake host", path));
  return root + path;
}

std::string FakeHost::Read(const std::string& path) const { return Must(ReadFile(Outside(path))); }

void FakeHost::Write(const std::string& path, const std::string& content) const {
  Remove(path);
  Must(MakeFolders(Parent(Outside(path))));
  const Fd file = Must(OpenFile(Outside(path), O_WRONLY | O_CREAT | O_EXCL, 0644));
  Must(WriteAll(file.get(), content, path));
}

void FakeHost::WriteProgram(const std::string& path, const std::string& content) const {
  Write(path, content);
  std::filesystem::permissions(Outside(path), std::filesystem::perms{0755});
}

void FakeHost::Link(const std::string& path, const std::string& target) const {
  Remove(path);
  Must(MakeFolders(Parent(Outside(path))));
  std::filesystem::create_symlink(target, Outside(path));
}

void FakeHost::Move(const std::string& from, const std::string& to) const {
  Remove(to);
  Must(MakeFolders(Parent(Outside(to))));
  std::filesystem::rename(Outside(from), Outside(to));
}

void FakeHost::Remove(const std::string& pattern) const {
  std::filesystem::remove_all(Outside(pattern));
  for (const std::string& path : Glob(Outside(pattern))) std::filesystem::remove_all(path);
}

void FakeHost::Edit(const std::string& path, const std::string& from, const std::string& to) const {
  std::string content = Read(path);
  Write(path, content.replace(content.find(from), from.size(), to));
}

std::string FakeHost::Build(const std::string& path, const LibrarySpec& spec,
                            Strings arguments) const {
  Write("/build/source.c", spec.source);
  Write(path);
  arguments.insert(arguments.begin(),
                   {"cc", "-w", "-fPIC", "-o", Outside(path), Outside("/build/source.c")});
  arguments.insert(arguments.end(), {"-Wl,--no-as-needed", "-Wl,--allow-shlib-undefined"});
  for (const std::string& library : spec.needs) arguments.push_back(Outside(library));
  if (!spec.runpath.empty()) arguments.push_back("-Wl,--enable-new-dtags,-rpath," + spec.runpath);
  if (!spec.rpath.empty()) arguments.push_back("-Wl,--disable-new-dtags,-rpath," + spec.rpath);
  if (!spec.version_script.empty()) {
    Write("/build/versions", spec.version_script);
    arguments.push_back("-Wl,--version-script=" + Outside("/build/versions"));
  }
  Must(Tool(arguments));
  return path;
}

std::string FakeHost::Library(const std::string& path, const LibrarySpec& spec) const {
  return Build(path, spec,
               {"-shared", "-Wl,-soname," + (spec.soname.empty() ? BaseName(path) : spec.soname)});
}

std::string FakeHost::Program(const std::string& path, const LibrarySpec& spec) const {
  return Build(path, spec, {});
}

void FakeHost::RunLdconfig() const { Must(Tool({"ldconfig", "-i", "-r", scratch_.Path()})); }

void FakeHost::Unit(const std::string& lines) const {
  Write("/etc/systemd/system/server.service",
        "[Service]\n" + lines + "\n[Install]\nWantedBy=multi-user.target\n");
  Link("/etc/systemd/system/multi-user.target.wants/server.service", "../server.service");
}

void FakeHost::SimulateGpus(int count, const std::string& driver) {
  gpus.Clear();
  gpus.set_driver(driver);
  Remove("/sys/bus");
  for (int index = 1; index <= count; ++index) {
    probe::Gpus::Gpu& gpu = *gpus.add_gpus();
    gpu.set_name("NVIDIA RTX PRO 6000 Blackwell Server Edition");
    gpu.set_capability(120);
    gpu.set_bus_id(Format("0000:0{}:00.0", index));
    gpu.set_uuid(Format("GPU-{}", index));
    gpu.set_idle(true);
    const std::string device = "/sys/bus/pci/devices/" + gpu.bus_id();
    Write(device + "/vendor", "0x10de\n");
    Write(device + "/device", "0x2bb5\n");
    Write(device + "/class", "0x030200\n");
  }
  Remove("/usr/lib/libcuda.so*");
  // A library that has cuInit and never calls the kernel would be a link stub.
  Library("/usr/lib/libcuda.so." + driver,
          {.source = "int ioctl(); int cuInit() { return ioctl(); }", .soname = "libcuda.so.1"});
  RunLdconfig();
}

std::string FakeHost::InstallRuntime(const std::string& release) const {
  const Version version = Version::Of(release);
  std::string root = "/usr/local/cuda-" + version.Text(2);
  const std::string target = Format("{}/{}", root, kTargetFolder);
  const uint32_t number = version[0] * 1000 + version[1] * 10;
  Write(root + "/version.json", Format(R"({{"cuda": {{"version": "{}"}}}})", release));
  Write(target + "/include/cuda.h", Format("#define CUDA_VERSION {}\n", number));
  Write(target + "/include/cuda_runtime_api.h", Format("#define CUDART_VERSION {}\n", number));
  Write(target + "/include/cuda_runtime.h");
  const std::string runtime = Library(Format("{}/lib/libcudart.so.{}", target, version[0]));
  Link(target + "/lib/libcudart.so", BaseName(runtime));
  Write(target + "/lib/libcudart_static.a");
  Link(root + "/include", Format("{}/include", kTargetFolder));
  Link(root + "/lib64", Format("{}/lib", kTargetFolder));
  Link("/usr/local/cuda", BaseName(root));
  Write(Format("/etc/ld.so.conf.d/cuda-{}-{}.conf", version[0], version[1]), root + "/lib64\n");
  RunLdconfig();
  return root;
}

std::string FakeHost::InstallCompiler(const std::string& release) const {
  std::string root = InstallRuntime(release);
  for (const char* program : {"/bin/nvcc", "/bin/ptxas", "/nvvm/bin/cicc"})
    WriteCompilerBanner(root + program, Version::Of(release).Text(2));
  Write(root + "/nvvm/libdevice/libdevice.10.bc");
  Write(root + "/include/crt/host_config.h", "#if __GNUC__ > 15\n");
  Write(root + "/include/nv/target");
  Library(root + "/lib64/stubs/libcuda.so", {.source = "int cuInit() { return 34; }"});
  return root;
}

void FakeHost::WriteCompilerBanner(const std::string& path, const std::string& version) const {
  WriteProgram(path, Format("Cuda compilation tools, release {0}, V{0}.88\n", version));
}

std::string FakeHost::RunInside(const std::function<std::string()>& work) const {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) Must(SystemError("cannot make a pipe"));
  const Fd reader(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    // Any user may change the root in a user namespace of their own.
    const bool may_chroot = geteuid() == 0 || unshare(CLONE_NEWUSER) == 0;
    if (!may_chroot || chroot(scratch_.Path().c_str()) != 0 || chdir("/") != 0) _exit(2);
    _exit(WriteAll(STDOUT_FILENO, work(), "the answer").ok() ? 0 : 1);
  }
  close(ends[1]);
  std::string answer = Must(ReadAll(reader.get(), "the answer", size_t{1} << 24));
  EXPECT_EQ(Wait(child), 0)
      << "status 2 means that this user can neither chroot nor make a user namespace";
  return answer;
}

bool FakeHost::Loads(const std::string& library, const Strings& environment) const {
  const std::string answer = RunInside([&] {
    std::vector<const char*> variables;
    for (const std::string& variable : environment) variables.push_back(variable.c_str());
    variables.push_back(nullptr);
    execle(kInterpreter, kInterpreter, library.c_str(), nullptr, variables.data());
    return MessageOf(SystemError("cannot run {}", kInterpreter));
  });
  EXPECT_TRUE(answer == "yes" || answer == "no") << answer;
  return answer == "yes";
}

StatusOr<v1::Report> FakeHost::TryDoctor(const DoctorCall& call) {
  DoctorOptions options = {.environment = {"PATH=/usr/bin:/bin", "HOME=/root"}};
  options.environment.insert(options.environment.end(), call.environment.begin(),
                             call.environment.end());
  options.waivers = waivers;
  options.locked_packages = locked_packages;
  v1::DoctorRequest& request = options.request;
  if (!call.unit.empty()) request.add_units(call.unit);
  if (!call.python.empty()) request.add_pythons(call.python);
  if (!call.toolkit.empty()) request.add_toolkits(call.toolkit);
  if (!call.elf.empty()) request.add_elves(call.elf);
  if (call.pid != 0) request.add_pids(call.pid);
  if (call.gpu_arch != 0) request.add_capabilities(call.gpu_arch);
  request.set_read_only(call.is_static);
  request.set_deep(call.is_deep);
  probes.clear();
  return DiagnoseHost(options, gpus, [&](const probe::Request& asked) {
    // This host's Python runs no code, so tests/e2e/test_doctor_trials.py has the trials.
    if (asked.sandbox().has_isolation())
      return ProbeResult(v1::Check::UNKNOWN, "this host has no sandbox");
    if (!asked.has_job()) {
      const std::lock_guard lock(probes_mutex_);
      probes.push_back(asked);
      return answer_probe(asked);
    }
    probe::Result result;
    EXPECT_TRUE(result.ParseFromString(
        RunInside([&] { return RunJobOrProbe(asked).SerializeAsString(); })));
    return result;
  });
}

FakeVenv::FakeVenv(const FakeHost& host, const std::string& prefix)
    : host_(host), prefix_(prefix), site_(prefix + "/lib/python3.11/site-packages") {
  host.Write(prefix + "/pyvenv.cfg",
             "home = /usr/bin\ninclude-system-site-packages = false\nversion = 3.11.2\n");
  host.Link(prefix + "/bin/python", "python3");
  host.Link(prefix + "/bin/python3", "/usr/bin/python3");
  host.Write(prefix + "/bin/activate",
             Format("export VIRTUAL_ENV={}\nexport PATH=$VIRTUAL_ENV/bin:$PATH\n", prefix));
  Must(MakeFolders(host.Outside(site_)));
}

void FakeVenv::Write(const std::string& name, const std::string& content) const {
  host_.Write(Site(name), content);
}

std::string FakeVenv::Module(const std::string& name, LibrarySpec spec) const {
  spec.source += Format("\nvoid* PyInit_{}() {{ return 0; }}", BaseName(name));
  return host_.Library(Site(name + ".abi3.so"), spec);
}

void FakeVenv::Record(const std::string& name, const std::string& version,
                      const std::string& folder) const {
  std::string record;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(host_.Outside(Site(folder)))) {
    if (!entry.is_regular_file()) continue;
    const std::string digest = absl::HexStringToBytes(Must(Sha256OfFile(entry.path())));
    record += Format("{},sha256={},{}\r\n",
                     entry.path().lexically_relative(host_.Outside(site_)).string(),
                     absl::WebSafeBase64Escape(digest), entry.file_size());
  }
  host_.Remove(Site(FolderNameOf(name) + "-*.dist-info"));
  const std::string info = Format("{}-{}.dist-info", FolderNameOf(name), version);
  Write(info + "/METADATA",
        Format("Metadata-Version: 2.1\nName: {}\nVersion: {}\n", name, version));
  Write(info + "/RECORD", record + info + "/RECORD,,");
}

void FakeVenv::Package(const std::string& name, const std::string& version,
                       std::string folder) const {
  if (folder.empty()) folder = FolderNameOf(name);
  Write(folder + "/__init__.py");
  Record(name, version, folder);
}

std::string FakeVenv::Runtime(int major) const {
  const std::string folder = major == 13 ? "nvidia/cu13/lib" : "nvidia/cuda_runtime/lib";
  std::string library = host_.Library(Site(Format("{}/libcudart.so.{}", folder, major)));
  Record(major == 13 ? "nvidia-cuda-runtime" : "nvidia-cuda-runtime-cu12", Format("{}.0", major),
         folder);
  return library;
}

void FakeVenv::Torch(const std::string& version, const std::string& cuda) const {
  const char* function = version.starts_with("2.9") ? kCheckOfTorch29 : kCheckOfTorch210;
  const Strings libraries = {host_.Library(Site("torch/lib/libc10.so")),
                             host_.Library(Site("torch/lib/libc10_cuda.so"),
                                           {.source = Format("void {}() {{}}", function)})};
  Runtime(static_cast<int>(Version::Of(cuda)[0]));
  Module("torch/_C", {.needs = libraries, .runpath = "$ORIGIN/lib"});
  Write("torch/version.py",
        Format("__version__ = '{}'\ncuda: Optional[str] = '{}'\n", version, cuda));
  Package("torch", version);
}

std::string FakeVenv::SglKernel() const {
  std::string module =
      Module("sgl_kernel/sm100/common_ops",
             {.source = Format("void {0}(); void* use = {0};", kCheckOfTorch29),
              .needs = {Site("torch/lib/libc10.so"), Site("torch/lib/libc10_cuda.so")}});
  Package("sgl-kernel", "0.3.21");
  return module;
}

void FakeVenv::FlashInfer(const std::string& version) const {
  Package("flashinfer-python", version, "flashinfer");
  host_.WriteProgram(prefix_ + "/bin/ninja");
}

std::string Ids(const v1::Report& report) {
  Strings ids;
  for (const v1::Finding& finding : report.findings()) ids.push_back(finding.id());
  return Join(ids, " ");
}

std::string Errors(const v1::Report& report) {
  Strings ids;
  for (const v1::Finding& finding : report.findings()) {
    if (Blocks(finding)) ids.push_back(finding.id());
  }
  return Join(ids, " ");
}

::testing::AssertionResult Says(const v1::Report& report, const std::string& id,
                                const Strings& parts) {
  Strings lines;
  for (const v1::Finding& finding : report.findings()) {
    if (finding.id() != id) continue;
    lines.insert(lines.end(),
                 {finding.subject(), finding.summary(), finding.cause(), finding.fix()});
    for (const v1::Finding::Detail& detail : finding.details()) lines.push_back(detail.text());
  }
  if (lines.empty())
    return ::testing::AssertionFailure() << "no " << id << " among: " << Ids(report);
  const std::string text = Join(lines, "\n");
  for (const std::string& part : parts) {
    if (!StrContains(text, part))
      return ::testing::AssertionFailure() << "no '" << part << "' in:\n" << text;
  }
  return ::testing::AssertionSuccess() << text;
}

std::string ResultsOf(const v1::Report& report, const std::string& id) {
  Strings results;
  for (const v1::Check& check : report.checks()) {
    if (check.id() == id) results.push_back(v1::Check::Result_Name(check.result()));
  }
  return Join(results, " ");
}

std::string AnswersOf(const v1::ServiceHealth& service) {
  Strings words;
  for (const auto& answer :
       {service.serving(), service.survives_restart(), service.survives_reboot()})
    words.push_back(v1::ServiceHealth::Answer::Word_Name(answer.word()));
  return Join(words, " ");
}

}  // namespace gpuform::agent::doctor_test
