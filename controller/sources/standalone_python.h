// Gets a standalone CPython for hosts that lack an environment's Python. uv knows the builds and
// their hashes, and downloads them as the user has set it up to, such as by
// UV_PYTHON_INSTALL_MIRROR.
#pragma once

#include "controller/sources/uv.h"

namespace gpuform::controller {

// Downloads the newest build of `version`, an X.Y or X.Y.Z, into the cache, and returns its pin.
// Unless it is `needed`, a download that fails is not tried again.
StatusOr<lock::Interpreter> DownloadStandalonePython(const std::string& version,
                                                     const std::string& platform, bool needed,
                                                     const Uv& uv, const Cache& cache);

}  // namespace gpuform::controller
