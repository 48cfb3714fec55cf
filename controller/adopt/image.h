// Container images: what `docker save` writes, in its old and new layouts, and OCI archives.
#pragma once

#include "common/protocol.h"
#include "common/status.h"
#include "common/text.h"
#include "controller/progress/progress.h"

namespace gpuform::controller {

// Either may be empty. It matters only where the archive has several images.
struct ImageChoice {
  std::string tag;
  // One of kPlatforms.
  std::string platform;
};

struct UnpackedImage {
  // Its first tag, or empty.
  std::string tag;
  // As "linux/amd64".
  std::string platform;
  // NAME=value.
  Strings environment;
  std::string root;
};

// Unpacks an image below the private folder `scratch`, and checks it against its digests.
StatusOr<UnpackedImage> UnpackImage(const std::string& path, const ImageChoice& choice,
                                    const std::string& scratch, Progress& progress);

// Turns the description of what is at `root` into a stack that builds the same on a host, and adds
// a finding for each thing that it cannot carry over.
void RebuildOnHosts(const std::string& root, v1::Report& report);

}  // namespace gpuform::controller
