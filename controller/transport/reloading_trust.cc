#include "controller/transport/reloading_trust.h"

#include "common/file.h"

namespace gpuform::controller {

constexpr std::chrono::hours kReloadInterval{1};

StatusOr<std::shared_ptr<Trust>> ReloadingTrust::Current() {
  const std::lock_guard lock(mutex_);
  const Authority authority(folder_);
  const std::string files =
      ReadFile(authority.OwnFolder() + Credentials::kCertificateFile).value_or("") +
      ReadFile(folder_ + Revocations::kFile).value_or("");
  const auto now = std::chrono::steady_clock::now();
  if (trust_ && files == files_ && now - loaded_at_ < kReloadInterval) return trust_;
  ASSIGN_OR_RETURN(trust_, Trust::Load(authority, say_));
  files_ = files;
  loaded_at_ = now;
  return trust_;
}

StatusOr<std::unique_ptr<AgentClient>> ReloadingTrust::Connect(const Host& host) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Trust> trust, Current());
  return trust->Connect(host);
}

}  // namespace gpuform::controller
