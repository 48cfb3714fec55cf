// Container images: what `docker save` writes, in its old and new layouts, and OCI archives.
#pragma once

#include "common/protocol.h"
#include "common/status.h"
#include "common/text.h"
#include "controller/progress/progress.h"

namespace gpuform::controller {

// Picks one image from an archive that has several. Either field may be empty.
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
  // The folder that holds the image's files.
  std::string root;
};

// Unpacks an image below the private folder `scratch`, and checks it against its digests.
StatusOr<UnpackedImage> UnpackImage(const std::string& path, const ImageChoice& choice,
                                    const std::string& scratch, Progress& progress);

// Rewrites the report's stack, which describes the image at `root` as found, into one that builds
// the same on a host. Adds a finding for each thing that cannot be carried over.
void MakeStackBuildable(const std::string& root, v1::Report& report);

}  // namespace gpuform::controller
