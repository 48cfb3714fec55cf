// Builds an image's root folder from its layers.
#pragma once

#include "controller/sources/tar_reader.h"

namespace gpuform::controller {

// Lays one layer over `root`, with its whiteouts. Links are followed as they would be inside the
// image, so nothing outside `root` is written or removed; no one else may write below `root`.
//
// The result is for reading only. Everything is the caller's and readable by all, there are no
// devices, and large static libraries and model weights have their sizes but not their data.
Status ApplyLayer(TarReader& layer, const std::string& root);

}  // namespace gpuform::controller
