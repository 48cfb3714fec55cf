// The doctor's flags, which both programs take.
#pragma once

#include "common/status.h"
#include "common/text.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform {

struct DoctorFlags {
  // `command` is a CLI::App. As a template it keeps that large header in the two main files.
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
    repeatable("--elf", elves, "FILE", "Only this library or program");
    repeatable("--gpu-arch", gpu_archs, "X.Y", "Assume GPUs of this compute capability");
    command.add_flag("--deep", deep, "Also hash every file of each Python environment");
    command.add_flag("--static", read_only, "Only read files: run and load nothing");
    command.add_option("--timeout", timeout, "Seconds after which a probe counts as unknown");
  }

  // With `here`, a relative path starts at the working directory; otherwise it is refused.
  StatusOr<v1::DoctorRequest> Request(bool here) const;

  Strings units;
  std::vector<uint32_t> pids;
  Strings pythons;
  Strings toolkits;
  Strings elves;
  Strings gpu_archs;
  bool deep = false;
  bool read_only = false;
  uint32_t timeout = 0;
};

}  // namespace gpuform
