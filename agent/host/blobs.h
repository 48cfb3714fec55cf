// Checks the node's blobs, which are archives named by their SHA-256, and remembers for a while
// which have passed. Safe to call from any thread.
#pragma once

#include <string>

namespace gpuform::agent {

// Whether the file's hash is its name. It is not hashed again if this process did that within the
// last hour and the file has not been touched since.
bool IsIntactBlob(const std::string& path);
// Remembers a blob as intact, because it was hashed while it was written.
void RememberIntactBlob(const std::string& path);
// Has every blob hashed again at its next use. Call it after a failed change, which a damaged
// archive may have caused.
void ForgetBlobHashes();

}  // namespace gpuform::agent
