// Errors. Each is an absl::Status that can also carry a finding id and the user's next step.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/catalogue.h"
#include "common/format.h"

namespace gpuform {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// A Status under construction: `return Refused("{} is full", path).Fix("Free some space.");`
class [[nodiscard]] Error {
 public:
  Error(absl::StatusCode code, const std::string& message) : status_(code, message) {}
  explicit Error(Status status) : status_(std::move(status)) {}

  // Names the finding that a report shows for this error.
  Error&& Id(FindingId id) &&;
  // The same, unless the error has an id already.
  Error&& OrId(FindingId id) &&;
  // For an id that another program sent, which this build may not know.
  Error&& ReceivedId(std::string_view name) &&;
  // Says what the user should do next.
  template <typename... Args>
  Error&& Fix(fmt::format_string<const Args&...> pattern, const Args&... arguments) && {
    SetFix(Format(pattern, arguments...));
    return std::move(*this);
  }
  // Puts "context: " before the message.
  Error&& In(std::string_view context) &&;

  operator Status() const { return status_; }  // NOLINT(google-explicit-constructor)

 private:
  void SetFix(const std::string& fix);
  Status status_;
};

#define GPUFORM_DEFINE_ERROR(Name, code)                                             \
  template <typename... Args>                                                        \
  Error Name(fmt::format_string<const Args&...> pattern, const Args&... arguments) { \
    return {absl::StatusCode::code, Format(pattern, arguments...)};                  \
  }
GPUFORM_DEFINE_ERROR(Invalid, kInvalidArgument)     // The user's input is wrong.
GPUFORM_DEFINE_ERROR(Refused, kFailedPrecondition)  // The input is fine, but not here or now.
GPUFORM_DEFINE_ERROR(NotFound, kNotFound)
GPUFORM_DEFINE_ERROR(Unavailable, kUnavailable)  // The other side did not answer.
GPUFORM_DEFINE_ERROR(Corrupt, kDataLoss)
GPUFORM_DEFINE_ERROR(Failed, kInternal)
#undef GPUFORM_DEFINE_ERROR

// Returns "action: reason" for an errno. The code is NotFound for ENOENT, and PermissionDenied for
// EACCES.
Error ErrnoError(int number, const std::string& action);

// ErrnoError for the current errno, with a formatted action.
template <typename... Args>
Error SystemError(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  const int number = errno;
  return ErrnoError(number, Format(pattern, arguments...));
}

std::string MessageOf(const Status& status);
// The name of its finding, which compares with a FindingId. Empty if the error has none.
std::string IdOf(const Status& status);
// Empty if the error has none.
std::string FixOf(const Status& status);
// The errno of an error from ErrnoError or SystemError, else 0.
int ErrnoOf(const Status& status);

}  // namespace gpuform

#define GPUFORM_PASTE_(a, b) a##b
#define GPUFORM_PASTE(a, b) GPUFORM_PASTE_(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GPUFORM_RETURN_IF_ERROR(result, expression)                        \
  do {                                                                     \
    if (::absl::Status result = (expression); !result.ok()) return result; \
  } while (false)
#define GPUFORM_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return result.status();                  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define RETURN_IF_ERROR(expression) \
  GPUFORM_RETURN_IF_ERROR(GPUFORM_PASTE(result_, __COUNTER__), expression)
#define ASSIGN_OR_RETURN(target, expression) \
  GPUFORM_ASSIGN_OR_RETURN(GPUFORM_PASTE(result_, __COUNTER__), target, expression)
