// The keys that sign the metadata of dnf's repositories (`repo_gpgcheck`). dnf keeps those that it
// has imported in its cache, and not in rpm's database.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"

namespace gpuform::agent {

// Copies those keys from the cache that dnf uses below `root` to the empty folder `cache`, so that
// a dnf with that cache trusts exactly what the node's own does.
Status CopyRepositoryKeys(const std::string& root, const std::string& cache);

// A repository whose metadata dnf could not verify.
struct SignatureFailure {
  std::string repository;
  // In dnf's words.
  std::string reason;
  // Fingerprints of the keys in its `gpgkey` that dnf has not imported.
  std::vector<std::string> new_keys;
};

// Finds them in the standard error of a dnf that ran with --assumeno.
std::vector<SignatureFailure> ReadSignatureFailures(const std::string& errors);

Error SignatureError(const SignatureFailure& failure);

}  // namespace gpuform::agent
