// The CUDA back ends of a native server, such as Ollama's or llama.cpp's libggml-cuda.so. The
// server opens them by name after it has started, and runs on the CPU if none loads.
#pragma once

#include "common/text.h"

namespace gpuform::agent {

// The back ends beside `program`, and below lib/NAME next to its folder. Cheap if there are none.
Strings FindNativeBackends(const std::string& program);

// The folders in which such a server has the loader look for what `backend` needs: its own, and
// those above it that belong to the server.
Strings LibraryFoldersOf(const std::string& backend, const std::string& program);

}  // namespace gpuform::agent
