// Tells by how much the node's clock has been set since a text with times in it was written. The
// mark is kept in /run, and holds until the next boot.
#pragma once

#include <cstdint>
#include <string_view>

#include "agent/host/layout.h"

namespace gpuform::agent {

// It replaces the mark of any other text. Where it cannot be written, the text has none.
void MarkClock(const Layout& layout, std::string_view text);
// In milliseconds, and positive for forward. 0 if the text has no mark.
int64_t ClockStepSince(const Layout& layout, std::string_view text);

}  // namespace gpuform::agent
