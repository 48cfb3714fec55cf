// Runs the system's programs that work on a driver, such as modprobe and dkms. They are looked up
// below the layout's root, so a test in a scratch folder can never reach this machine's kernel.
#pragma once

#include <chrono>

#include "agent/host/layout.h"
#include "common/process.h"

namespace gpuform::agent {

bool HasSystemProgram(const Layout& layout, const std::string& name);

// Returns the program's output. An exit status other than 0 is an error that quotes it.
StatusOr<std::string> RunSystemProgram(const Layout& layout, Strings arguments,
                                       std::chrono::minutes deadline = std::chrono::minutes(5));

// Makes systemctl ignore a package's script that would start, stop or reload anything. Enabling a
// unit still works.
inline constexpr char kSystemdOffline[] = "SYSTEMD_OFFLINE=1";

}  // namespace gpuform::agent
