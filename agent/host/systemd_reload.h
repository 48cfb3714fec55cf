// Reloads systemd without taking the GPUs from a running container.
//
// NVIDIA's legacy hook (`docker run --gpus`) lets a container open its GPUs by editing the cgroup's
// device filter, and does not tell systemd. A reload builds that filter anew from the scope's
// DeviceAllow, and from then on the container cannot open them. Some versions of
// runc also leave GPUs that were given by CDI or --device out of that list. Every reload goes
// through here.
#pragma once

#include <cstdint>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// Refuses if a container has an NVIDIA device that its scope's DeviceAllow lacks. The error has
// the id service.reload. Only reads.
Status CheckReloadIsSafe();

// The same for a change that restarts the containers with these ids. It stops `stopped` before its
// reload, and calls MakeReloadSafe for `waiting`, which run until their turn.
Status CheckReloadIsSafeBesides(const Strings& stopped, const Strings& waiting);

// `systemctl daemon-reload`, unless CheckReloadIsSafe refuses.
Status ReloadSystemd();

// For a reload that gpuform cannot refuse: one in an undo, after services were stopped, or by a
// package's script. Adds to each scope's DeviceAllow those devices of the host that were mounted
// into its container. A device node that the container could have made itself is never added, so
// this can still refuse as CheckReloadIsSafe does.
Status MakeReloadSafe();

// Refuses if MakeReloadSafe would. Only reads.
Status CheckReloadCanBeMadeSafe();

// MakeReloadSafe, and then `systemctl daemon-reload`.
Status ReloadSystemdKeepingGpus();

struct CharDevice {
  // The form that DeviceAllow takes, such as "/dev/char/195:0".
  std::string Path() const;

  uint32_t major = 0;
  uint32_t minor = 0;
};

// Whether one of a unit's DeviceAllow entries, such as "char-nvidia* rw", lets it read and write
// the device. `proc_devices` is the text of /proc/devices.
bool DeviceAllowCovers(const Strings& entries, CharDevice device, const std::string& proc_devices);

}  // namespace gpuform::agent
