#include "agent/fetch/download_child.h"

#include <curl/curl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "agent/host/identity.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/store_errors.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {
namespace {

// The caller of the RPC decides when a store is too slow. This only ends a forgotten child.
constexpr int64_t kMaxSilentSeconds = 900;
// Where Debian and Ubuntu, and where RHEL, keep the authorities that the host trusts.
constexpr char kDebianAuthorities[] = "/etc/ssl/certs/ca-certificates.crt";
constexpr char kRhelAuthorities[] = "/etc/pki/tls/certs/ca-bundle.crt";

int ExitWith(int exit_status, std::string_view text) {
  WriteAll(STDERR_FILENO, text, "standard error").IgnoreError();
  return exit_status;
}

int ExitWithError(absl::StatusCode code, std::string_view why) {
  return ExitWith(kDownloadFailed + static_cast<int>(code), why);
}

class StoreGet {
 public:
  StoreGet(const v1::FetchBlobRequest& request, uint64_t offset) : offset_(offset) {
    Set(CURLOPT_URL, request.url().c_str());
    Set(CURLOPT_USERAGENT, Format("gpuform-agent/{}", ProgramVersion()).c_str());
    if (offset != 0) Set(CURLOPT_RANGE, Format("{}-", offset).c_str());
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, kMaxSilentSeconds);
    Set(CURLOPT_BUFFERSIZE, 256L << 10);
    Set(CURLOPT_ERRORBUFFER, curl_message_.data());
    if (std::string pem = request.authorities(); pem.empty()) {
      Set(CURLOPT_CAINFO, Exists(kRhelAuthorities) ? kRhelAuthorities : kDebianAuthorities);
    } else {
      curl_blob authorities = {pem.data(), pem.size(), CURL_BLOB_COPY};
      Set(CURLOPT_CAINFO_BLOB, &authorities);
    }
    Set(CURLOPT_WRITEDATA, this);
    Set(
        CURLOPT_WRITEFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          return static_cast<StoreGet*>(self)->Take({data, size}) ? size : 0;
        });
  }

  // Returns the exit status.
  int Run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    const int64_t http = HttpStatus();
    if (const auto* url = Get<const char*>(CURLINFO_REDIRECT_URL); url != nullptr)
      return ExitWith(kDownloadRedirected, url);
    if (offset_ != 0 && (http == 200 || http == 416)) return kDownloadCannotResume;
    if (http != 0 && !HasWantedBody()) {
      const std::string why = Format("it answers HTTP {}", http);
      if (http == 404 || http == 410) return ExitWithError(kStoreLacksArchive, why);
      return ExitWithError(IsTransientHttpStatus(http) ? kStoreIsFailing : kStoreRefuses, why);
    }
    if (code == CURLE_OK) return 0;
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
      return ExitWithError(kStoreIsUntrusted, curl_message_.data());
    // curl's longer message may quote a proxy's password.
    std::string why = curl_easy_strerror(code);
    if (const auto number = Get<int64_t>(CURLINFO_OS_ERRNO); number != 0)
      why += Format(" ({})", strerrordesc_np(static_cast<int>(number)));
    return ExitWithError(code == CURLE_OPERATION_TIMEDOUT ? kStoreIsSilent : kStoreIsFailing, why);
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  template <typename Value>
  Value Get(CURLINFO info) const {
    Value value{};
    curl_easy_getinfo(curl_.get(), info, &value);
    return value;
  }

  int64_t HttpStatus() const { return Get<int64_t>(CURLINFO_RESPONSE_CODE); }
  bool HasWantedBody() const { return HttpStatus() == (offset_ == 0 ? 200 : 206); }

  // Returning false ends the transfer.
  bool Take(std::string_view chunk) const {
    if (HasWantedBody()) return WriteAll(STDOUT_FILENO, chunk, "standard output").ok();
    // curl gives a redirect's target only after it has read the whole answer.
    return HttpStatus() / 100 == 3;
  }

  uint64_t offset_;
  std::array<char, CURL_ERROR_SIZE> curl_message_{};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

int ServeDownload(uint64_t offset) {
  v1::FetchBlobRequest request;
  if (!request.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  if (const Status dropped = DropPrivileges({.uid = kNobody, .gid = kNobody}); !dropped.ok())
    return ExitWith(1, MessageOf(dropped));
  return StoreGet(request, offset).Run();
}

}  // namespace gpuform::agent
