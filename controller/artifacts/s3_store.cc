// An ObjectStore in an S3 bucket. Every request goes to a signed URL, the controller's own too.
#include "common/folder.h"
#include "common/store_errors.h"
#include "controller/artifacts/s3_settings.h"
#include "controller/artifacts/store_request.h"

namespace gpuform::controller {
namespace {

// A store checks this only when a request begins. It also allows for the controller's clock being
// behind the store's.
constexpr std::chrono::minutes kSignedUrlLifetime{15};
// S3 takes at most 5 GB in one request. Smaller parts also lose less to a broken connection.
constexpr uint64_t kPartBytes = 64 << 20;

// The text of the first element of that name. S3's answers are flat, and these have no attributes.
std::string XmlElement(const std::string& xml, const std::string& name) {
  const size_t open = xml.find("<" + name + ">");
  if (open == std::string::npos) return "";
  const size_t start = open + name.size() + 2;
  return xml.substr(start, xml.find('<', start) - start);
}

class S3Store final : public ObjectStore {
 public:
  S3Store(S3Settings settings, std::string profile)
      : settings_(std::move(settings)), profile_(std::move(profile)) {}

  StatusOr<uint64_t> SizeOf(const std::string& sha256,
                            const TransferControl& control) const override {
    ASSIGN_OR_RETURN(const StoreAnswer answer, Send({.method = "HEAD"}, sha256, {}, control));
    return ParseNumber(answer.Header("content-length")).value_or(0);
  }

  Status Put(const std::string& sha256, const std::string& path,
             const TransferControl& control) const override {
    const StoreRequest whole = {.method = "PUT", .path = path, .size = FileSize(path).value_or(0)};
    if (whole.size <= kPartBytes) return Send(whole, sha256, {}, control).status();

    ASSIGN_OR_RETURN(const StoreAnswer begun,
                     Send({.method = "POST"}, sha256, {{"uploads", ""}}, control));
    const Query upload = {{"uploadId", XmlElement(begun.body, "UploadId")}};
    if (upload.at("uploadId").empty())
      return StoreError(kStoreRefuses, "it does not take an upload in parts");
    Status result = PutParts(whole, sha256, upload, control);
    // The parts of an unfinished upload take room, and no listing shows them.
    if (!result.ok())
      Send({.method = "DELETE"}, sha256, upload, {.timeout = std::chrono::seconds(2)})
          .IgnoreError();
    return result;
  }

  StatusOr<std::string> UrlForNode(const std::string& sha256) const override {
    return Sign("GET", sha256, {});
  }

  std::string CaFile() const override { return settings_.ca_file; }

  std::string FixForRefusedNode() const override {
    return "Check that the bucket's policy, and any proxy of the node, let it read from there.";
  }

 private:
  using Query = std::map<std::string, std::string>;

  StatusOr<std::string> Sign(const std::string& method, const std::string& sha256,
                             const Query& query) const {
    // The keys are read each time, since a rollout may outlast temporary ones that a tool renews.
    ASSIGN_OR_RETURN(const S3Keys keys, LoadS3Keys(profile_));
    S3Call call = {method, settings_.folder, query};
    call.object.path += sha256;
    return SignS3Url(call, keys, settings_.region, std::time(nullptr), kSignedUrlLifetime);
  }

  // Fails unless the answer is a success.
  StatusOr<StoreAnswer> Send(StoreRequest request, const std::string& sha256, const Query& query,
                             const TransferControl& control) const {
    ASSIGN_OR_RETURN(request.url, Sign(request.method, sha256, query));
    request.ca_file = settings_.ca_file;
    ASSIGN_OR_RETURN(StoreAnswer answer, SendToStore(request, control));
    // Only an error's code is shown, since the rest may quote the signed request.
    const std::string code = Printable(XmlElement(answer.body, "Code").substr(0, 80));
    // S3 sends its 200 before it joins an upload's parts, so an error may follow in the body.
    if (answer.ok() && StrContains(answer.body, "<Error>"))
      return StoreError(kStoreIsFailing, "it answers with the error " + code);
    if (answer.ok()) return answer;

    Status error = answer.ToStatus(code.empty() ? "" : Format(" ({})", code));
    const std::string region = answer.Header("x-amz-bucket-region");
    if (IsWord(region, "-") && region != settings_.region)
      return Error(error).Fix("Add the option region={} to the store's URL.", region);
    if (error.code() != kStoreRefuses) return error;
    return Error(error).Fix(
        "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or the profile, their right to get and "
        "put objects there, the region, and this machine's clock.");
  }

  Status PutParts(const StoreRequest& whole, const std::string& sha256, const Query& upload,
                  const TransferControl& control) const {
    std::string parts;
    for (StoreRequest part = whole; part.offset < whole.size; part.offset += kPartBytes) {
      part.size = std::min(kPartBytes, whole.size - part.offset);
      const std::string number = std::to_string(part.offset / kPartBytes + 1);
      Query query = upload;
      query["partNumber"] = number;
      ASSIGN_OR_RETURN(const StoreAnswer stored, Send(part, sha256, query, control));
      parts += Format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number,
                      stored.Header("etag"));
    }
    const std::string list = Format(
        "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">{}"
        "</CompleteMultipartUpload>",
        parts);
    return Send({.method = "POST", .body = list}, sha256, upload, control).status();
  }

  S3Settings settings_;
  std::string profile_;
};

}  // namespace

StatusOr<std::unique_ptr<ObjectStore>> OpenS3Store(const StoreLocation& location) {
  ASSIGN_OR_RETURN(S3Settings settings, S3Settings::For(location));
  RETURN_IF_ERROR(LoadS3Keys(location.profile).status());
  return std::make_unique<S3Store>(std::move(settings), location.profile);
}

}  // namespace gpuform::controller
