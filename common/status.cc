#include "common/status.h"

#include <system_error>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

namespace gpuform {
namespace {

constexpr char kIdKey[] = "gpuform/id";
constexpr char kFixKey[] = "gpuform/fix";
constexpr char kErrnoKey[] = "gpuform/errno";

std::string Payload(const Status& status, const char* key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

Error ErrorForErrno(int number, const std::string& message) {
  switch (number) {
    case ENOENT:
      return NotFound("{}", message);
    case ENOSPC:
    case EDQUOT:
      return Refused("{}", message)
          .Id(FindingId::kDiskFull)
          .Fix("Free some space there and try again.");
    case EROFS:
      return Refused("{}", message).Fix("Mount that file system read-write and try again.");
    case EACCES:
      return {absl::StatusCode::kPermissionDenied, message};
    default:
      return Failed("{}", message);
  }
}

}  // namespace

Error&& Error::Id(FindingId id) && { return std::move(*this).ReceivedId(Name(id)); }

Error&& Error::OrId(FindingId id) && {
  return IdOf(status_).empty() ? std::move(*this).Id(id) : std::move(*this);
}

Error&& Error::ReceivedId(std::string_view name) && {
  status_.SetPayload(kIdKey, absl::Cord(std::string(name)));
  return std::move(*this);
}

void Error::SetFix(const std::string& fix) { status_.SetPayload(kFixKey, absl::Cord(fix)); }

Error&& Error::In(std::string_view context) && {
  Status wider(status_.code(), Format("{}: {}", context, MessageOf(status_)));
  status_.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { wider.SetPayload(key, value); });
  status_ = wider;
  return std::move(*this);
}

Error ErrnoError(int number, const std::string& action) {
  Status error =
      ErrorForErrno(number, Format("{}: {}", action, std::generic_category().message(number)));
  error.SetPayload(kErrnoKey, absl::Cord(std::to_string(number)));
  return Error(error);
}

std::string MessageOf(const Status& status) { return std::string(status.message()); }
std::string IdOf(const Status& status) { return Payload(status, kIdKey); }
std::string FixOf(const Status& status) { return Payload(status, kFixKey); }

int ErrnoOf(const Status& status) {
  int number = 0;
  return absl::SimpleAtoi(Payload(status, kErrnoKey), &number) ? number : 0;
}

}  // namespace gpuform
