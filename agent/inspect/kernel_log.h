// Finds the Xids that NVIDIA's driver has written to the kernel's log, and classes them.
#pragma once

#include <string>
#include <string_view>

#include "common/text.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// Reads /dev/kmsg, which holds only as much of this boot's log as fits in the kernel's buffer.
probe::KernelLog ReadKernelLog();

// `records` are lines as /dev/kmsg gives them: "PRIORITY,SEQUENCE,TIME,FLAGS;MESSAGE". Xids from
// before the driver was last loaded are left out.
probe::KernelLog ParseKernelLog(std::string_view records);

// The first line of each message from or about the driver whose number is above `after`.
Strings DriverMessagesIn(std::string_view records, uint64_t after);
Strings ReadDriverMessages(uint64_t after);

}  // namespace gpuform::agent
