// The journal: what a change is about to do, stored before it does any of it.
#pragma once

#include <string>
#include <string_view>

#include "agent/host/layout.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// The kinds of step that format 1 of the journal knew. They are stored, so they never change.
inline constexpr std::string_view kRestartStepName = "restart";
inline constexpr std::string_view kCacheSwapStepName = "jit-cache";
inline constexpr std::string_view kCarryStepName = "carry";
inline constexpr std::string_view kPathStepName = "path";
inline constexpr std::string_view kLdconfigStepName = "ldconfig";
inline constexpr std::string_view kReloadStepName = "systemd-reload";
inline constexpr std::string_view kPackageStepName = "packages";

// A journal with no steps yet, for a change that `actor` begins now.
stored::Journal StartJournal(const std::string& actor, stored::Journal::Phase phase);

// A step in the form in which the journal stores it.
stored::Action MakeAction(std::string_view kind, const google::protobuf::Message& record);

// Converts a journal of format 1, which has a field for each kind of step, to a list of typed
// steps. Any other journal is returned unchanged.
stored::Journal MigrateJournal(const stored::Journal& journal);

// Whether the journal's change is waiting for a reboot that can still be expected to go on with it.
// A shutdown, or a boot, that takes longer leaves it an interrupted change like any other.
bool AwaitsBoot(const Layout& layout, const stored::Journal& journal);

}  // namespace gpuform::agent
