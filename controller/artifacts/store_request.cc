#include "controller/artifacts/store_request.h"

#include <curl/curl.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <cstring>

#include "common/file.h"
#include "common/protocol.h"
#include "common/store_errors.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxAnswerBytes = 64 << 10;
constexpr size_t kMaxAnswerHeaders = 200;
// A server may move or join a large file before it answers, so a write gets more time than a HEAD.
constexpr int64_t kWriteTimeoutFactor = 4;

class StoreAttempt {
 public:
  // `file` is what a PUT sends.
  StoreAttempt(const StoreRequest& request, const TransferControl& control, const Fd& file)
      : request_(request), control_(control), file_(file) {
    const int64_t seconds = control.timeout.count();
    Set(CURLOPT_URL, request.url.c_str());
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_USERAGENT, Format("gpuform/{}", ProgramVersion()).c_str());
    Set(CURLOPT_ERRORBUFFER, curl_message_.data());
    Set(CURLOPT_CONNECTTIMEOUT, seconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1024L);
    Set(CURLOPT_LOW_SPEED_TIME, seconds * kWriteTimeoutFactor);
    if (request.uses_netrc) Set(CURLOPT_NETRC, static_cast<int64_t>(CURL_NETRC_OPTIONAL));
    if (!request.ca_file.empty()) Set(CURLOPT_CAINFO, request.ca_file.c_str());
    SetMethod();
    SetCallbacks();
  }

  StatusOr<StoreAnswer> Run() && {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (control_.stop.stop_requested()) return absl::CancelledError("it was stopped");
    RETURN_IF_ERROR(read_error_);
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &answer_.status);
    // A server that refuses an upload may hang up while it is still being sent.
    if (code == CURLE_OK || answer_.status >= 400) return std::move(answer_);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      return StoreError(kStoreIsUntrusted, Printable(curl_message_.data()))
          .Fix("For a private authority, set GPUFORM_CA_BUNDLE to its file.");
    }
    // curl's longer message may quote a proxy's password.
    std::string why = curl_easy_strerror(code);
    int64_t number = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_OS_ERRNO, &number);
    if (number != 0) why += Format(" ({})", strerrordesc_np(static_cast<int>(number)));
    return StoreError(code == CURLE_OPERATION_TIMEDOUT ? kStoreIsSilent : kStoreIsFailing, why);
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void SetMethod() {
    if (request_.method == "HEAD") {
      Set(CURLOPT_NOBODY, 1L);
      Set(CURLOPT_TIMEOUT, int64_t{control_.timeout.count()});
      Set(CURLOPT_FOLLOWLOCATION, 1L);
      Set(CURLOPT_MAXREDIRS, 5L);
      const int64_t plain = Lower(request_.url).starts_with("https:") ? 0 : CURLPROTO_HTTP;
      Set(CURLOPT_REDIR_PROTOCOLS, CURLPROTO_HTTPS | plain);
    } else if (request_.method == "PUT") {
      Set(CURLOPT_UPLOAD, 1L);
      Set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.size));
    } else if (request_.method == "POST") {
      Set(CURLOPT_POSTFIELDS, request_.body.c_str());
      headers_.reset(curl_slist_append(nullptr, "Content-Type: application/octet-stream"));
      Set(CURLOPT_HTTPHEADER, headers_.get());
    } else {
      Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    }
  }

  void SetCallbacks() {
    for (const CURLoption option :
         {CURLOPT_READDATA, CURLOPT_WRITEDATA, CURLOPT_HEADERDATA, CURLOPT_XFERINFODATA}) {
      Set(option, this);
    }
    Set(
        CURLOPT_READFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          return static_cast<StoreAttempt*>(self)->ReadFromFile(data, size);
        });
    Set(
        CURLOPT_WRITEFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          std::string& body = static_cast<StoreAttempt*>(self)->answer_.body;
          return body.append(data, size).size() > kMaxAnswerBytes ? 0 : size;
        });
    Set(
        CURLOPT_HEADERFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          static_cast<StoreAttempt*>(self)->KeepHeader({data, size});
          return size;
        });
    Set(CURLOPT_NOPROGRESS, 0L);
    Set(
        CURLOPT_XFERINFOFUNCTION, +[](void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
          return static_cast<StoreAttempt*>(self)->control_.stop.stop_requested() ? 1 : 0;
        });
  }

  size_t ReadFromFile(char* data, size_t size) {
    const size_t wanted = std::min(size, request_.size - sent_);
    const auto offset = static_cast<off_t>(request_.offset + sent_);
    const ssize_t got = TEMP_FAILURE_RETRY(pread(file_.get(), data, wanted, offset));
    if (got < 0 || (got == 0 && wanted != 0)) {
      read_error_ = Failed("cannot read all of {}", request_.path);
      return CURL_READFUNC_ABORT;
    }
    sent_ += got;
    if (control_.on_sent) control_.on_sent(request_.offset + sent_);
    return got;
  }

  void KeepHeader(std::string_view line) {
    // A status line begins the next answer, as after a redirect.
    if (line.starts_with("HTTP/")) answer_.headers.clear();
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || answer_.headers.size() >= kMaxAnswerHeaders) return;
    answer_.headers[Lower(line.substr(0, colon))] = Trim(line.substr(colon + 1));
  }

  const StoreRequest& request_;
  const TransferControl& control_;
  const Fd& file_;
  uint64_t sent_ = 0;
  Status read_error_;
  StoreAnswer answer_;
  std::array<char, CURL_ERROR_SIZE> curl_message_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string StoreAnswer::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Status StoreAnswer::ToStatus(const std::string& detail) const {
  if (ok()) return OkStatus();
  const std::string why = Format("it answers HTTP {}{}", status, detail);
  if (status == 404 || status == 410) return StoreError(kStoreLacksArchive, why);
  // An upload follows no redirect, which could take its login to another server.
  if (const std::string target = Header("location"); status / 100 == 3 && !target.empty()) {
    return StoreError(kStoreRefuses,
                      Format("{}, and redirects to {}", why, Printable(RedactUrl(target))))
        .Fix("Give `artifacts` the store's final address.");
  }
  if (status == 413) {
    return StoreError(kStoreLimitsSize, why)
        .Fix("Raise the server's limit on uploads, such as nginx's client_max_body_size.");
  }
  return StoreError(IsTransientHttpStatus(status) ? kStoreIsFailing : kStoreRefuses, why);
}

StatusOr<StoreAnswer> SendToStore(const StoreRequest& request, const TransferControl& control) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) return Failed("cannot start libcurl");
  Fd file;
  if (!request.path.empty()) {
    ASSIGN_OR_RETURN(file, OpenRegularFile(request.path));
  }
  for (int failures = 1;; ++failures) {
    StatusOr<StoreAnswer> answer = StoreAttempt(request, control, file).Run();
    const Status error = answer.ok() ? answer->ToStatus() : answer.status();
    if (error.code() != kStoreIsFailing || failures == kMaxStoreFailures) return answer;
    RETURN_IF_ERROR(PauseAfterStoreFailure(failures, control.stop));
  }
}

Status PauseAfterStoreFailure(int failures, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(125 << failures),
                                         [] { return false; });
  return stop.stop_requested() ? absl::CancelledError("it was stopped") : OkStatus();
}

}  // namespace gpuform::controller
