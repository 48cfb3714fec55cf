// What the controller and the agent agree on beyond the .proto files.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/status.h"
#include "common/text.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform {

// Raised when a request gains a field that an older agent must not ignore.
inline constexpr uint32_t kProtocol = 4;
// The name of a stack that `repair` makes.
inline constexpr char kRepairStack[] = "repair";
inline constexpr int kDefaultPort = 7447;
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr int kKeepaliveMilliseconds = 15000;
// `gpuform-agent stdio` prints this before the first byte of gRPC, to end any login banner.
inline constexpr std::string_view kStdioMarker = "gpuform-agent stdio 1\n";
inline constexpr std::array<std::string_view, 2> kPlatforms = {"linux-x86_64", "linux-sbsa"};

std::string_view ProgramVersion();

struct HostReport {
  std::string host;
  v1::Report report;
};

// The ids that a playbook's `accept` may name.
const Strings& WaivableFindings();

// Its text is made printable.
v1::Finding MakeFinding(v1::Finding::Severity severity, std::string_view id,
                        std::string_view subject, std::string_view summary, std::string_view cause,
                        std::string_view fix);
v1::Check MakeCheck(std::string_view id, std::string_view subject, v1::Check::Result result,
                    std::string_view evidence);
// Whether it is an error that is neither waived nor older than the change that reports it.
bool Blocks(const v1::Finding& finding);

// Marks `report` as failed and adds `error` as a finding. `id` serves if the error has none.
void AddFailure(v1::Report& report, const Status& error, std::string_view id);

}  // namespace gpuform
