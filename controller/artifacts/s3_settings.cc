#include "controller/artifacts/s3_settings.h"

#include "common/file.h"
#include "controller/sources/download.h"

namespace gpuform::controller {
namespace {

std::string FirstNonEmpty(const Strings& values) {
  const auto found = std::ranges::find_if(values, [](auto& one) { return !one.empty(); });
  return found == values.end() ? "" : *found;
}

S3Keys KeysInCredentialsFile(const std::string& text, const std::string& profile) {
  std::map<std::string, std::string> values;
  bool in_profile = false;
  for (const std::string& raw : Split(text, "\n")) {
    const std::string_view line = Trim(raw);
    if (line.starts_with('[')) in_profile = Trim(line.substr(1, line.find(']') - 1)) == profile;
    const size_t equals = line.find('=');
    if (in_profile && equals != std::string_view::npos)
      values[Lower(Trim(line.substr(0, equals)))] = Trim(line.substr(equals + 1));
  }
  return {values["aws_access_key_id"], values["aws_secret_access_key"],
          values["aws_session_token"]};
}

// A certificate for *.s3.REGION.amazonaws.com does not cover a bucket whose name has a dot.
std::string AmazonBucketUrl(const std::string& bucket, const std::string& region) {
  const std::string server =
      Format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  if (IsWord(bucket, "-") && Lower(bucket) == bucket)
    return Format("https://{}.{}", bucket, server);
  return Format("https://{}/{}", server, bucket);
}

}  // namespace

StatusOr<S3Settings> S3Settings::For(const StoreLocation& location) {
  const std::string region = FirstNonEmpty(
      {location.region, Environment("AWS_REGION"), Environment("AWS_DEFAULT_REGION"), "us-east-1"});
  if (!IsWord(region, "._-")) return Invalid("'{}' is not a region", Printable(region));
  std::string endpoint = FirstNonEmpty(
      {location.endpoint, Environment("AWS_ENDPOINT_URL_S3"), Environment("AWS_ENDPOINT_URL")});
  endpoint.resize(endpoint.find_last_not_of('/') + 1);
  const std::string bucket = endpoint.empty() ? AmazonBucketUrl(location.bucket, region)
                                              : endpoint + "/" + location.bucket;
  const auto folder = WebUrl::Parse(bucket + "/" + location.prefix);
  if (!folder || folder->has_login || StrContains(endpoint, "?")) {
    return Invalid("the endpoint in AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL is not valid")
        .Fix("Write it as https://s3.example.com, with no login.");
  }
  return S3Settings{*folder, region, CaBundle({.ca_bundle = Environment("AWS_CA_BUNDLE")})};
}

StatusOr<S3Keys> LoadS3Keys(const std::string& profile) {
  S3Keys keys = {Environment("AWS_ACCESS_KEY_ID"), Environment("AWS_SECRET_ACCESS_KEY"),
                 Environment("AWS_SESSION_TOKEN")};
  if (profile.empty() && keys.id.empty() != keys.secret.empty())
    return Invalid("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set");
  if (profile.empty() && !keys.id.empty()) return keys;

  const std::string named = FirstNonEmpty({profile, Environment("AWS_PROFILE")});
  const std::string file = FirstNonEmpty(
      {Environment("AWS_SHARED_CREDENTIALS_FILE"), Environment("HOME") + "/.aws/credentials"});
  const auto text = ReadFile(file);
  if (!absl::IsNotFound(text.status())) RETURN_IF_ERROR(text.status());
  keys = KeysInCredentialsFile(text.value_or(""), named.empty() ? "default" : named);
  if (!keys.id.empty() && !keys.secret.empty()) return keys;
  if (named.empty()) return S3Keys();
  return Invalid("{} has no keys for the profile '{}'", file, Printable(named))
      .Fix("Add them there, or set the variables that `aws configure export-credentials` gives.");
}

}  // namespace gpuform::controller
