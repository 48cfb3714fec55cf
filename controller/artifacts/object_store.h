// A server that keeps archives under their SHA-256: any HTTP server, or an S3 bucket. These are its
// bare operations; ArtifactStore decides when to use them. Safe to share between threads.
//
// Errors have the codes of common/store_errors.h, and name neither the store nor the archive.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>

#include "common/status.h"
#include "controller/playbook/store_location.h"

namespace gpuform::controller {

// How a caller limits and follows a request.
struct TransferControl {
  // How long the store may stay silent.
  std::chrono::seconds timeout{30};
  // Ends the request with Cancelled.
  std::stop_token stop;
  // Gets how many of a file's bytes have been sent. May be null.
  std::function<void(uint64_t)> on_sent;
};

// The store takes no file of that size, though it may take smaller ones.
inline constexpr auto kStoreLimitsSize = absl::StatusCode::kOutOfRange;

class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // The size of the store's copy, or 0 if the store gives none.
  virtual StatusOr<uint64_t> SizeOf(const std::string& sha256,
                                    const TransferControl& control) const = 0;
  // Uploads the file at `path`, replacing any copy.
  virtual Status Put(const std::string& sha256, const std::string& path,
                     const TransferControl& control) const = 0;
  // Where a node gets the archive. It holds no lasting credential, and may expire within minutes.
  virtual StatusOr<std::string> UrlForNode(const std::string& sha256) const = 0;
  // The controller's file of certificate authorities for this store. Empty for the system's own.
  virtual std::string CaFile() const = 0;
  // What a user can do if the store refuses a node an archive that it has.
  virtual std::string FixForRefusedNode() const = 0;
};

std::unique_ptr<ObjectStore> OpenHttpStore(const StoreLocation& location);
// Fails if the AWS_* variables, or the file that they name, are wrong.
StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(const StoreLocation& location);

}  // namespace gpuform::controller
