// The names on which the driver's scenarios and their stand-in programs agree.
#pragma once

namespace gpuform::agent::faults {

inline constexpr char kOldDriver[] = "570.172.08";
inline constexpr char kNewDriver[] = "580.95.05";
// The repository has these two, at both versions.
inline constexpr char kModulePackage[] = "nvidia-kernel-open-dkms";
inline constexpr char kLibraryPackage[] = "nvidia-driver-cuda";
// If this exists, the new driver's module does not load.
inline constexpr char kNewDriverFails[] = "/etc/new-driver-fails";
// dpkg's next run overwrites it.
inline constexpr char kDpkgScratch[] = "/var/lib/dpkg/status-new";
// While this exists, nvidia-persistenced runs. stand_in.c has the same path.
inline constexpr char kDaemonRuns[] = "/run/kernel/persistenced";
// gpuform-resume.service has met an error in this boot.
inline constexpr char kResumeUnitFailed[] = "/run/kernel/resume-failed";

}  // namespace gpuform::agent::faults
