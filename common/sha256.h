// SHA-256, as lower-case hex.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

struct evp_md_ctx_st;

namespace gpuform {

// Hashes data that arrives in pieces.
class Sha256 {
 public:
  Sha256();
  void Add(std::string_view data);
  // Adds `field` so that its end cannot be confused with the start of the next.
  void AddField(std::string_view field);
  // Returns the digest. Nothing may be called afterwards.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Of(std::string_view data);
StatusOr<std::string> Sha256OfFile(const std::string& path);
// Whether `text` has the form of a digest: 64 lower-case hex digits.
bool IsSha256(std::string_view text);

}  // namespace gpuform
