// What the controller and the agent agree on beyond the .proto files.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "gpuform/v1/report.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform {

// Raised when a request gains a field that an older agent must not ignore.
inline constexpr uint32_t kProtocol = 4;
// The name of a stack that `repair` makes.
inline constexpr char kRepairStack[] = "repair";
inline constexpr int kDefaultPort = 7447;
inline constexpr int kMaxMessageBytes = 64 << 20;
// gRPC measures a message only once it has all of it. Past this much in its buffers it ends a call.
inline constexpr size_t kMaxBufferedBytes = size_t{256} << 20;
inline constexpr int kKeepaliveMilliseconds = 15000;
// `gpuform-agent stdio` prints this before the first byte of gRPC, to end any login banner.
inline constexpr std::string_view kStdioMarker = "gpuform-agent stdio 1\n";
inline constexpr std::array<std::string_view, 2> kPlatforms = {"linux-x86_64", "linux-sbsa"};

std::string_view ProgramVersion();

// Whether it has a toolkit, an environment or a service that is to be left as found.
bool KeepsAsFound(const v1::Stack& stack);

struct HostReport {
  std::string host;
  v1::Report report;
};

}  // namespace gpuform
