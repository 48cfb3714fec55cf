// How the FetchBlob RPC says what was wrong with an artifact store. Each such error has the id
// artifact.store and one of these codes. Unavailable is not among them, since to the caller of an
// RPC that means a lost agent.
#pragma once

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// The connection failed or broke, or the server says that it is in trouble. A retry may help.
inline constexpr auto kStoreIsFailing = absl::StatusCode::kResourceExhausted;
// It sends nothing, or too little to be of use.
inline constexpr auto kStoreIsSilent = absl::StatusCode::kAborted;
inline constexpr auto kStoreLacksArchive = absl::StatusCode::kNotFound;
inline constexpr auto kStoreGaveOtherBytes = absl::StatusCode::kDataLoss;
// It wants a login, or gives some other answer that a retry would not change.
inline constexpr auto kStoreRefuses = absl::StatusCode::kPermissionDenied;
// Its certificate does not pass.
inline constexpr auto kStoreIsUntrusted = absl::StatusCode::kFailedPrecondition;

inline Error StoreError(absl::StatusCode code, const std::string& message) {
  return Error(code, message).Id(FindingId::kArtifactStore);
}

// Whether an answer with this HTTP status is worth asking for again.
inline bool IsTransientHttpStatus(int64_t status) {
  return Contains(std::initializer_list<int64_t>{408, 429, 500, 502, 503, 504}, status);
}

}  // namespace gpuform
