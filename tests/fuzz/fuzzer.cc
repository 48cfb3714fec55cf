// libFuzzer's entry points. FUZZ_TARGET names the target; without it they are listed.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <numeric>

#include "tests/fuzz/targets.h"

namespace gpuform::fuzz {
namespace {

// Below the current folder.
constexpr char kRoot[] = "root";

struct Session {
  void (*target)(const std::string&) = nullptr;
  Fd machine_root;
  Fd start;
};

Session& TheSession() {
  static Session session;
  return session;
}

bool Leave() {
  const Session& session = TheSession();
  return fchdir(session.machine_root.get()) == 0 && chroot(".") == 0 &&
         fchdir(session.start.get()) == 0;
}

void Start() {
  Targets targets = AgentTargets();
  targets.merge(PlaybookTargets());
  targets.merge(ControllerTargets());
  const std::string name = Environment("FUZZ_TARGET");
  if (!targets.contains(name)) {
    std::cout << Join(KeysOf(targets), "\n") << std::endl;
    _exit(name.empty() ? 0 : 2);
  }
  TheSession() = {targets.at(name), Fd(open("/", O_RDONLY)), Fd(open(".", O_RDONLY))};
  clearenv();
  setenv("HOME", "/home", 1);
  // A small archive can unpack to gigabytes. This makes it a full disk.
  const rlimit size = {8 << 20, 8 << 20};
  Require(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &size) == 0);
}

void RunOne(const std::string& input) {
  Require(RemoveTree(kRoot).ok() && mkdir(kRoot, 0755) == 0);
  Require(chroot(kRoot) == 0 && chdir("/") == 0);
  TheSession().target(input);
  Require(Leave());
}

}  // namespace

std::string Put(const std::string& path, std::string_view content) {
  std::error_code ignored;
  std::filesystem::create_directories(Parent(path), ignored);
  const auto file = OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
  Require(file.ok() && WriteAll(file->get(), content, path).ok());
  return path;
}

void PutParts(const Strings& paths, std::string_view input) {
  constexpr std::string_view kDivider = "\n====\n";
  for (const std::string& path : paths) {
    const size_t end = input.find(kDivider);
    Put(path, input.substr(0, end));
    if (end == std::string_view::npos) return;
    input.remove_prefix(end + kDivider.size());
  }
}

std::string MendedTar(std::string archive) {
  constexpr size_t kBlock = 512;
  constexpr size_t kChecksumAt = 148;
  constexpr size_t kMagicAt = 257;
  for (size_t at = 0; at + kBlock <= archive.size(); at += kBlock) {
    if (archive.compare(at + kMagicAt, 5, "ustar") != 0) continue;
    archive.replace(at + kChecksumAt, 8, 8, ' ');
    const auto* header = reinterpret_cast<const unsigned char*>(archive.data() + at);
    archive.replace(at + kChecksumAt, 7,
                    Format("{:07o}", std::accumulate(header, header + kBlock, 0)));
  }
  return archive;
}

void Require(bool holds, std::source_location where) {
  if (holds) return;
  std::cerr << where.file_name() << ":" << where.line() << ": this does not hold\n";
  std::abort();
}

}  // namespace gpuform::fuzz

extern "C" {

int LLVMFuzzerInitialize(int*, char***) {
  gpuform::fuzz::Start();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuform::fuzz::RunOne({data, data + size});
  return 0;
}

// A report needs this machine's symbolizer.
void __asan_on_error() { gpuform::fuzz::Leave(); }
void __ubsan_on_report() { gpuform::fuzz::Leave(); }
}
