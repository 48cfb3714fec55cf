// The room's kernel, as files. A kill leaves them, and a power cut takes them.
#pragma once

namespace gpuform::agent::faults {

// It is there while the node is up. A change below it is not a point, since the kernel makes each
// of its own at once. The room's /sys and /proc/sys/kernel lead into it.
inline constexpr char kKernel[] = "/run/kernel";
// How many boots there have been. Only this, of all in /run, outlasts a power cut.
inline constexpr char kBootCount[] = "/run/boots";
// While this exists, the harness is stopping or starting the kernel, and no call is a point.
inline constexpr char kBetweenBoots[] = "/tmp/between-boots";
inline constexpr char kKernelRelease[] = "6.1.0";

}  // namespace gpuform::agent::faults
