// The key with which a fleet's operators seal the secrets in their shared database, by AES-256-GCM.
// Immutable.
#pragma once

#include <optional>
#include <string>

#include "common/status.h"

namespace gpuform::controller {

class RecordsKey {
 public:
  // The same `secret` always gives the same key, and the key does not reveal it.
  static RecordsKey DerivedFrom(std::string_view secret);
  // Reads the key's block from PEM text, which may have other blocks too. Unset if it has none.
  static std::optional<RecordsKey> FromPem(const std::string& text);

  std::string Pem() const;
  // 16 hex digits that tell keys apart. It is no secret.
  const std::string& id() const { return id_; }

  // `label` says where the result belongs. It is not stored, and Open must be given the same one.
  StatusOr<std::string> Seal(std::string_view plain, std::string_view label) const;
  // Whether `sealed` says that it was made with this key.
  bool Fits(std::string_view sealed) const;
  // Unset unless `sealed` is just as Seal made it with this key and label.
  std::optional<std::string> Open(std::string_view sealed, std::string_view label) const;

 private:
  explicit RecordsKey(std::string bytes);
  std::string bytes_;
  std::string id_;
};

}  // namespace gpuform::controller
