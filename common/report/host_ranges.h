// Shortens a list of host names with the ranges that an inventory and the HOSTS argument accept.
#pragma once

#include "common/text.h"

namespace gpuform {

// Writes neighbours that count up as a range: "gpu[01-06], gpu08". After `max_ranges` of them it
// counts the remaining hosts: "gpu[01-06] and 40 more".
std::string HostRangesText(const Strings& hosts, size_t max_ranges);

}  // namespace gpuform
