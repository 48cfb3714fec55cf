// The command-line flags that `gpuform doctor` and `gpuform-agent doctor` share.
#pragma once

#include "common/status.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform {

struct DoctorFlags {
  // Adds the flags to `command`, a CLI::App, which must not outlive this object. It is a template
  // so that this header need not include CLI11, which is slow to compile.
  template <typename Command>
  void Declare(Command& command) {
    const auto repeatable = [&](const char* flag, auto& values, const char* type,
                                const char* help) {
      command.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
    };
    repeatable("--unit", units, "UNIT", "Only this service, as systemd would start it");
    repeatable("--pid", pids, "PID", "Only this running process");
    repeatable("--python", pythons, "ENV", "Only this Python environment");
    repeatable("--toolkit", toolkits, "DIR", "Only this CUDA toolkit");
    repeatable("--elf", elf_files, "FILE", "Only this library or program");
    repeatable("--gpu-arch", gpu_archs, "X.Y", "Assume GPUs of this compute capability");
    command.add_flag("--deep", deep, "Also hash every file of each Python environment");
    command.add_flag("--static", read_only, "Only read files: run and load nothing");
    command.add_option("--timeout", timeout, "Seconds after which a probe counts as unknown");
  }

  // Validates the parsed flags and builds the request. A relative path is resolved against the
  // working directory if the doctor runs on this machine, and is InvalidArgument otherwise.
  StatusOr<v1::DoctorRequest> Request(bool on_this_machine) const;

  Strings units;
  std::vector<uint32_t> pids;
  Strings pythons;
  Strings toolkits;
  Strings elf_files;
  Strings gpu_archs;
  bool deep = false;
  bool read_only = false;
  uint32_t timeout = 0;
};

}  // namespace gpuform
