// A small host for the doctor to diagnose, in a scratch folder.
//
// The doctor's jobs run in a child whose root is that folder, so they see the test's files and none
// of this machine's. Its libraries are real, and so is the loader that Loads asks. Probes, which
// would run nvcc or a GPU, are answered by the test.
#pragma once

#include <functional>
#include <mutex>

#include "agent/diagnose/failed_checks.h"
#include "agent/doctor/doctor.h"
#include "tests/support.h"

namespace gpuform::agent::doctor_test {

struct LibrarySpec {
  // In C.
  std::string source;
  // The paths of the libraries that it links.
  Strings needs;
  // The folder that it names as its DT_RUNPATH, or as its DT_RPATH.
  std::string runpath;
  std::string rpath;
  // The file's name, unless this gives another.
  std::string soname;
  std::string version_script;
};

// The doctor's command line. Empty fields are left out.
struct DoctorCall {
  std::string unit;
  std::string python;
  std::string toolkit;
  std::string elf;
  uint32_t pid = 0;
  uint32_t gpu_arch = 0;
  bool is_static = false;
  bool is_deep = false;
  // NAME=value.
  Strings environment;
};

// It starts with glibc, a Python 3.11 and a g++ 12. All paths are as the host itself sees them.
class FakeHost {
 public:
  FakeHost();

  // Where a file of the host really is.
  std::string Outside(const std::string& path) const;
  std::string Read(const std::string& path) const;
  // These make folders as needed, and replace what is there.
  void Write(const std::string& path, const std::string& content = "") const;
  void WriteProgram(const std::string& path, const std::string& content = "#!/bin/sh\n") const;
  void Link(const std::string& path, const std::string& target) const;
  void Move(const std::string& from, const std::string& to) const;
  // Removes the files and folders that match a glob.
  void Remove(const std::string& pattern) const;
  // Replaces the first `from` in a file.
  void Edit(const std::string& path, const std::string& from, const std::string& to) const;

  // These compile and link the file, and return its path.
  std::string Library(const std::string& path, const LibrarySpec& spec = {}) const;
  std::string Program(const std::string& path, const LibrarySpec& spec) const;
  void RunLdconfig() const;

  // Writes server.service with these lines under [Service], and enables it.
  void Unit(const std::string& lines) const;
  // Puts that many Blackwell GPUs on the bus and in `gpus`, and installs the driver's library.
  void SimulateGpus(int count = 1, const std::string& driver = "580.105.08");
  // Lays out a toolkit's runtime as NVIDIA's runfile does, makes it the default and registers it
  // with the loader. Returns its folder.
  std::string InstallRuntime(const std::string& release) const;
  // The same with every part of the compiler. Its programs hold only their banners.
  std::string InstallCompiler(const std::string& release) const;
  void WriteCompilerBanner(const std::string& path, const std::string& version) const;

  // Whether glibc's loader can open the library, with every symbol bound.
  bool Loads(const std::string& library, const Strings& environment = {}) const;

  StatusOr<v1::Report> TryDoctor(const DoctorCall& call);
  v1::Report Doctor(const DoctorCall& call = {}) { return Must(TryDoctor(call)); }

  probe::Gpus gpus;
  // Answers each probe. By default they all pass.
  std::function<probe::Result(const probe::Request&)> answer_probe;
  // As from a node's records.
  Waivers waivers;
  std::map<std::string, Strings> locked_packages;
  // The probes of the last diagnosis.
  std::vector<probe::Request> probes;

 private:
  std::string Build(const std::string& path, const LibrarySpec& spec, Strings arguments) const;
  // Calls `work` in a child whose root is the host's folder, and returns what it returned.
  std::string RunInside(const std::function<std::string()>& work) const;

  Scratch scratch_;
  std::mutex probes_mutex_;
};

// A virtual environment on a FakeHost.
class FakeVenv {
 public:
  explicit FakeVenv(const FakeHost& host, const std::string& prefix = "/opt/env");

  // The path of a file in site-packages. The functions below take such names.
  std::string Site(const std::string& name) const { return site_ + "/" + name; }
  void Write(const std::string& name, const std::string& content = "") const;
  // An extension module, such as "pkg/ops". Returns its path.
  std::string Module(const std::string& name, LibrarySpec spec = {}) const;
  // Makes a distribution of the files that are in `folder` now, in place of any older one.
  void Record(const std::string& name, const std::string& version, const std::string& folder) const;
  // The same, after adding an empty __init__.py. The folder is by default named after the package.
  void Package(const std::string& name, const std::string& version, std::string folder = "") const;

  // NVIDIA's wheel of libcudart. Returns the library's path.
  std::string Runtime(int major) const;
  // Its one function changes from 2.9 to 2.10 as the real torch's did.
  void Torch(const std::string& version = "2.9.1", const std::string& cuda = "13.0") const;
  // sgl-kernel, as built against torch 2.9.1. Returns its module's path.
  std::string SglKernel() const;
  void FlashInfer(const std::string& version = "0.6.7") const;

 private:
  const FakeHost& host_;
  const std::string prefix_;
  const std::string site_;
};

// The ids of a report's findings, or of its errors that are not waived, with spaces between them.
std::string Ids(const v1::Report& report);
std::string Errors(const v1::Report& report);
// Whether the findings with that id have each of `parts` somewhere in their text.
::testing::AssertionResult Says(const v1::Report& report, const std::string& id,
                                const Strings& parts);
// The results of the checks with that id, such as "PASS SKIPPED".
std::string ResultsOf(const v1::Report& report, const std::string& id);
// Whether it serves, survives a restart and survives a reboot, such as "YES YES NO".
std::string AnswersOf(const v1::ServiceHealth& service);

}  // namespace gpuform::agent::doctor_test
