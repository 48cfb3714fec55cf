// A driver that NVIDIA's runfile has installed, which no package manager knows.
#pragma once

#include <optional>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

struct RunfileLog {
  std::string version;
  // The files and links that it has installed, and the paths at which it found something before.
  Strings installed;
  Strings displaced;
};

// Parses the installer's /var/lib/nvidia/log.
RunfileLog ParseRunfileLog(const std::string& text);

// The version of the runfile's driver. Empty if there is none, or if only its log is left.
std::string InstalledRunfileVersion(const Layout& layout);

// Saves all that the uninstaller would remove, in a blob.
StatusOr<stored::DriverSet::Runfile> KeepRunfile(const Layout& layout);

// Takes the driver out, even if it is half removed or half restored already.
Status RemoveRunfile(const Layout& layout, const stored::DriverSet::Runfile& kept);
Status RestoreRunfile(const Layout& layout, const stored::DriverSet::Runfile& kept);

}  // namespace gpuform::agent
