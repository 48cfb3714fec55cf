#include "controller/sources/download.h"

#include <curl/curl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <thread>

#include "common/file.h"
#include "common/protocol.h"
#include "common/redaction.h"
#include "common/text.h"
#include "common/timeout.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

constexpr int kAttempts = 4;
constexpr int64_t kWebProtocols = CURLPROTO_HTTP | CURLPROTO_HTTPS;
constexpr size_t kMaxPageBytes = 64 << 20;
// Every relative link on a page repeats the page's URL, which a server can choose by redirecting.
constexpr size_t kMaxPageUrlLength = 8 << 10;
constexpr uint64_t kMaxDownloadBytes = uint64_t{16} << 30;
// A server that stays below this for as long as the time-out has stalled.
constexpr int64_t kMinBytesPerSecond = 1024;
constexpr char kTimeoutVariable[] = "GPUFORM_MIRROR_TIMEOUT";
// A caching proxy may send nothing until it has fetched the whole file.
constexpr std::chrono::seconds kDefaultTimeout{120};
constexpr char kCheckMirror[] =
    "Check the mirror or index, and that no proxy answers in its place.";
constexpr char kEscapeLogin[] = "In a login, write / as %2F, ? as %3F and # as %23.";

// One attempt at a transfer. After Unavailable the caller may resume; after OutOfRange it may start
// again from the first byte.
class CurlRequest {
 public:
  CurlRequest(const Address& address, const std::string& accept)
      : redacted_url_(RedactUrl(address.url)),
        has_ambiguous_login_(HasAmbiguousLogin(address.url)),
        headers_(curl_slist_append(nullptr, ("Accept: " + accept).c_str()), curl_slist_free_all) {
    Set(CURLOPT_URL, address.url.c_str());
    Set(CURLOPT_PROTOCOLS, kWebProtocols | CURLPROTO_FILE);
    // A redirect may not leave TLS, since the hashes of all archives come from such a page.
    Set(CURLOPT_REDIR_PROTOCOLS,
        address.url.starts_with("https:") ? CURLPROTO_HTTPS : kWebProtocols);
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, 10L);
    Set(CURLOPT_FAILONERROR, 1L);
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_NETRC, static_cast<int64_t>(CURL_NETRC_OPTIONAL));
    Set(CURLOPT_CONNECTTIMEOUT, 20L);
    Set(CURLOPT_LOW_SPEED_LIMIT, kMinBytesPerSecond);
    Set(CURLOPT_BUFFERSIZE, 256L << 10);
    Set(CURLOPT_USERAGENT, Format("gpuform/{}", ProgramVersion()).c_str());
    Set(CURLOPT_HTTPHEADER, headers_.get());
    Set(CURLOPT_ERRORBUFFER, curl_message_.data());
    if (const std::string bundle = CaBundle(address); !bundle.empty()) {
      Set(CURLOPT_CAINFO, bundle.c_str());
    }
    if (!address.proxy.empty()) Set(CURLOPT_PROXY, address.proxy.c_str());
  }

  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  template <typename Value>
  Value Get(CURLINFO info) {
    Value value{};
    curl_easy_getinfo(curl_.get(), info, &value);
    return value;
  }

  // The whole file's size, from the answer to a request for a range. 0 for any other answer.
  uint64_t RangeTotal() { return Get<int64_t>(CURLINFO_RESPONSE_CODE) == 206 ? range_total_ : 0; }

  Status Run(const ChunkSink& sink) {
    ASSIGN_OR_RETURN(const auto timeout, TimeoutFromEnvironment(kTimeoutVariable, kDefaultTimeout));
    Set(CURLOPT_LOW_SPEED_TIME, int64_t{timeout.count()});
    sink_ = &sink;
    Set(CURLOPT_WRITEDATA, this);
    Set(
        CURLOPT_WRITEFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          auto& request = *static_cast<CurlRequest*>(self);
          request.sink_status_ = (*request.sink_)({data, size});
          return request.sink_status_.ok() ? size : 0;
        });
    Set(CURLOPT_HEADERDATA, this);
    Set(
        CURLOPT_HEADERFUNCTION, +[](char* data, size_t, size_t size, void* self) {
          static_cast<CurlRequest*>(self)->ReadHeader({data, size});
          return size;
        });
    const CURLcode code = curl_easy_perform(curl_.get());
    RETURN_IF_ERROR(sink_status_);
    const auto http = Get<int64_t>(CURLINFO_RESPONSE_CODE);
    if (code == CURLE_RANGE_ERROR || code == CURLE_BAD_DOWNLOAD_RESUME || http == 416) {
      return Error(absl::OutOfRangeError(redacted_url_ +
                                         " keeps ending early, and cannot be resumed"))
          .Fix(kCheckMirror);
    }
    return code == CURLE_OK ? OkStatus() : TranslateError(code, http);
  }

 private:
  void ReadHeader(std::string_view line) {
    // A status line begins the next answer, as after a redirect.
    if (line.starts_with("HTTP/")) range_total_ = 0;
    if (Lower(line).starts_with("content-range:"))
      range_total_ = ParseNumber(Trim(line.substr(line.rfind('/') + 1))).value_or(0);
  }

  Status TranslateError(CURLcode code, int64_t http) const {
    // curl's message quotes the proxy with its password, which cannot be redacted if it has no
    // scheme.
    if (StrContains(curl_message_.data(), "Unsupported proxy")) {
      return Refused("cannot fetch {}: the proxy's address is not valid", redacted_url_)
          .Fix("Write https_proxy, http_proxy or pip's `proxy` as http://HOST:PORT. {}",
               kEscapeLogin);
    }
    // curl's message names the host. With an unescaped login, that may be part of the password.
    const bool may_quote = curl_message_[0] != 0 && (!has_ambiguous_login_ || http != 0);
    const std::string why =
        RedactUrlsIn(Format("cannot fetch {}: {}", redacted_url_,
                            may_quote ? curl_message_.data() : curl_easy_strerror(code)));
    if (has_ambiguous_login_ && (code == CURLE_COULDNT_RESOLVE_HOST ||
                                 code == CURLE_COULDNT_CONNECT || code == CURLE_URL_MALFORMAT)) {
      return (code == CURLE_URL_MALFORMAT ? Invalid("{}", why) : Unavailable("{}", why))
          .Fix("Check the URL and the network. {}", kEscapeLogin);
    }
    if (code == CURLE_FILE_COULDNT_READ_FILE || http == 404 || http == 410) {
      return NotFound("{}", why).Fix("Check that the mirror or index is right and complete.");
    }
    if (http == 401 || http == 403) {
      return Error(absl::PermissionDeniedError(why)).Fix("Put a login in the URL or in ~/.netrc.");
    }
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      return Refused("{}", why).Fix("For a private authority, set GPUFORM_CA_BUNDLE to its file.");
    }
    if (code == CURLE_TOO_MANY_REDIRECTS) return Refused("{}", why).Fix(kCheckMirror);
    if (code == CURLE_UNSUPPORTED_PROTOCOL && http / 100 == 3) {
      return Refused("cannot fetch {}: it redirects to a less safe kind of URL", redacted_url_)
          .Fix(kCheckMirror);
    }
    if (code == CURLE_OPERATION_TIMEDOUT && StrContains(curl_message_.data(), "too slow")) {
      return Unavailable("{}", why).Fix(
          "Check the mirror and any proxy, or raise {}. Then run the command again: a download "
          "goes on where it stopped.",
          kTimeoutVariable);
    }
    if (code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT) {
      return Invalid("{}", why).Fix("Use an https://, http:// or file:// URL, or a folder.");
    }
    if (code == CURLE_HTTP_RETURNED_ERROR && http < 500 && http != 408 && http != 429) {
      return Refused("{}", why);
    }
    return Unavailable("{}", why).Fix(
        "Check the network and any proxy (https_proxy), or name a `mirror` or `index`. Then run "
        "the command again: a download goes on where it stopped.");
  }

  std::string redacted_url_;
  bool has_ambiguous_login_;
  std::array<char, CURL_ERROR_SIZE> curl_message_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  const ChunkSink* sink_ = nullptr;
  Status sink_status_;
  uint64_t range_total_ = 0;
};

// Repeats `attempt`, with a growing pause, until it fails kAttempts times in a row. An attempt that
// gets further than any before it, at a useful speed, resets the count.
Status WithRetries(const std::function<Status()>& attempt,
                   const std::function<uint64_t()>& bytes_so_far) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) return Failed("cannot start libcurl");
  uint64_t furthest = bytes_so_far();
  for (int failures = 0;;) {
    const auto began = std::chrono::steady_clock::now();
    Status result = attempt();
    if (!absl::IsUnavailable(result) && !absl::IsOutOfRange(result)) return result;
    const auto took =
        std::chrono::ceil<std::chrono::seconds>(std::chrono::steady_clock::now() - began);
    const uint64_t min_progress = kMinBytesPerSecond * took.count();
    failures = bytes_so_far() > furthest + min_progress ? 0 : failures + 1;
    furthest = std::max(furthest, bytes_so_far());
    if (failures == kAttempts) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(125 << failures));
  }
}

// Fails if a download that began at `start` and has reached `done` is too large, or will not fit.
// `total` is 0 if the server gives no length, and then the body may be endless.
Status CheckSize(const Address& address, uint64_t start, uint64_t done, uint64_t total,
                 uint64_t free_bytes) {
  if (std::max(done, total) > kMaxDownloadBytes) {
    return Corrupt("{} is larger than {}", RedactUrl(address.url), HumanBytes(kMaxDownloadBytes))
        .Fix(kCheckMirror);
  }
  if (total == 0 && done - start > free_bytes / 2) {
    return Corrupt("{} gives no length, and has not ended after {}, half of the free space",
                   RedactUrl(address.url), HumanBytes(done))
        .Fix("{} If the file is that large, make room for the download cache.", kCheckMirror);
  }
  if (total == 0 || total - start <= free_bytes) return OkStatus();
  return Refused("{} has {}, and only {} is free for the download cache", RedactUrl(address.url),
                 HumanBytes(total), HumanBytes(free_bytes))
      .Fix("Free some space, or set XDG_CACHE_HOME to a folder on a larger disk.");
}

uint64_t FreeBytes(int fd) {
  struct statvfs disk{};
  // Some file systems report no size.
  if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0) return UINT64_MAX;
  return (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
}

}  // namespace

std::string CaBundle(const Address& address) {
  if (std::string own = Environment("GPUFORM_CA_BUNDLE"); !own.empty()) return own;
  if (!address.ca_bundle.empty()) return address.ca_bundle;
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    if (std::string bundle = Environment(name); !bundle.empty()) return bundle;
  }
  return "";
}

StatusOr<Page> GetPage(const Address& address, const std::string& accept) {
  Page page;
  const auto attempt = [&]() -> Status {
    page.body.clear();
    CurlRequest request(address, accept);
    request.Set(CURLOPT_ACCEPT_ENCODING, "");
    RETURN_IF_ERROR(request.Run([&](std::string_view chunk) -> Status {
      page.body += chunk;
      if (page.body.size() <= kMaxPageBytes) return OkStatus();
      return Refused("{} is larger than {}", RedactUrl(address.url), HumanBytes(kMaxPageBytes))
          .Fix(kCheckMirror);
    }));
    page.url = ResolveLink(address.url, request.Get<const char*>(CURLINFO_EFFECTIVE_URL));
    if (page.url.size() <= kMaxPageUrlLength) return OkStatus();
    return Refused("{} leads to an address of over {}", RedactUrl(address.url),
                   HumanBytes(kMaxPageUrlLength))
        .Fix(kCheckMirror);
  };
  RETURN_IF_ERROR(WithRetries(attempt, [] { return 0; }));
  return page;
}

Status Download(const Address& address, int fd,
                const std::function<void(uint64_t, uint64_t)>& advance) {
  const auto size = [fd] { return static_cast<uint64_t>(lseek(fd, 0, SEEK_END)); };
  const auto attempt = [&]() -> Status {
    const uint64_t start = size();
    const uint64_t free_bytes = FreeBytes(fd);
    uint64_t done = start;
    CurlRequest request(address, "*/*");
    request.Set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(start));
    Status result = request.Run([&](std::string_view chunk) {
      const auto length = request.Get<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
      done += chunk.size();
      const uint64_t total = length < 0 ? 0 : start + length;
      RETURN_IF_ERROR(CheckSize(address, start, done, total, free_bytes));
      advance(done, total);
      return WriteAll(fd, chunk, "the download cache");
    });
    if ((absl::IsOutOfRange(result) || absl::IsDataLoss(result)) && ftruncate(fd, 0) != 0) {
      return SystemError("cannot write the download cache");
    }
    return result;
  };
  const auto resume_or_restart = [&] {
    const bool resumes = size() != 0;
    const Status result = attempt();
    // If the server cannot resume, start again at once. The error that is reported is then the
    // reason why the download ends early.
    return resumes && absl::IsOutOfRange(result) ? attempt() : result;
  };
  return WithRetries(resume_or_restart, size);
}

StatusOr<RemoteFile> ProbeFile(const Address& address) {
  RemoteFile file;
  const auto attempt = [&] {
    CurlRequest request(address, "*/*");
    request.Set(CURLOPT_RANGE, "0-0");
    const Status result = request.Run([&](std::string_view) {
      const auto length = request.Get<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
      file.has_ranges = request.RangeTotal() > 0;
      file.size = file.has_ranges ? request.RangeTotal() : std::max<curl_off_t>(length, 0);
      return absl::CancelledError("the headers say enough");
    });
    return absl::IsCancelled(result) || absl::IsOutOfRange(result) ? OkStatus() : result;
  };
  RETURN_IF_ERROR(WithRetries(attempt, [] { return 0; }));
  return file;
}

Status GetRange(const Address& address, uint64_t offset, uint64_t size, const ChunkSink& sink) {
  uint64_t done = 0;
  const auto attempt = [&]() -> Status {
    if (done == size) return OkStatus();
    CurlRequest request(address, "*/*");
    request.Set(CURLOPT_RANGE, Format("{}-{}", offset + done, offset + size - 1).c_str());
    RETURN_IF_ERROR(request.Run([&](std::string_view chunk) -> Status {
      if (request.Get<int64_t>(CURLINFO_RESPONSE_CODE) != 206 || chunk.size() > size - done) {
        return Refused("{} did not give the part that was asked for", RedactUrl(address.url));
      }
      done += chunk.size();
      return sink(chunk);
    }));
    if (done == size) return OkStatus();
    return Unavailable("{} gave less than was asked for", RedactUrl(address.url));
  };
  return WithRetries(attempt, [&] { return done; });
}

}  // namespace gpuform::controller
