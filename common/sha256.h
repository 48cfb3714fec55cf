// SHA-256, as lower-case hex.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

struct evp_md_ctx_st;

namespace gpuform {

class Sha256 {
 public:
  Sha256();
  void Add(std::string_view data);
  // Adds `field` so that its end cannot be confused with the start of the next.
  void AddField(std::string_view field);
  // Call once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Of(std::string_view data);
StatusOr<std::string> Sha256OfFile(const std::string& path);
bool IsSha256(std::string_view text);

}  // namespace gpuform
