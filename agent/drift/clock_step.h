// Detects that the wall clock was set after a file with deadlines in it was written, so that a
// hold or a back-off can still last as long as it was meant to. The reference time is kept in /run,
// so a step across a reboot is not detected.
#pragma once

#include <cstdint>
#include <string_view>

#include "agent/host/layout.h"

namespace gpuform::agent {

// Remembers how the clock stood when `content` was first seen, in place of the reference for any
// other content. If that cannot be written, ClockStepSince will return 0.
void SaveClockReference(const Layout& layout, std::string_view content);

// Returns the milliseconds by which the clock has been set since then; positive is forward.
// Returns 0 if there is no reference for `content`.
int64_t ClockStepSince(const Layout& layout, std::string_view content);

}  // namespace gpuform::agent
