// Whether the node's blobs match their names. Safe from any thread.
#pragma once

#include <string>

namespace gpuform::agent {

// Hashes the file, unless this process did so within the hour and nothing has touched it since.
bool IsIntactBlob(const std::string& path);
// For a blob that was hashed as it was written.
void NoteIntactBlob(const std::string& path);
// After a failure, which a rotten archive may have caused: each is hashed again.
void DoubtBlobs();

}  // namespace gpuform::agent
