// What the controller and the agent agree on beyond the .proto files.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/status.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform {

// Raised when a request gains a field that an older agent must not ignore.
inline constexpr uint32_t kProtocol = 1;
inline constexpr int kDefaultPort = 7447;
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr int kKeepaliveMilliseconds = 15000;
// `gpuform-agent stdio` prints this before the first byte of gRPC, to end any login banner.
inline constexpr std::string_view kStdioMarker = "gpuform-agent stdio 1\n";
inline constexpr std::array<std::string_view, 2> kPlatforms = {"linux-x86_64", "linux-sbsa"};

std::string_view ProgramVersion();

// Marks `report` as failed and adds `error` as a finding. `id` serves if the error has none.
void AddFailure(v1::Report& report, const Status& error, std::string_view id);

}  // namespace gpuform
