#include "controller/transport/deadline.h"

#include <grpcpp/client_context.h>

#include "common/timeout.h"

namespace gpuform::controller {
namespace {

constexpr char kTimeoutVariable[] = "GPUFORM_ANSWER_TIMEOUT";
// Enough to hash a large stack and to send its smoke requests.
constexpr std::chrono::hours kDefaultAnswerTimeout{1};
constexpr uint64_t kMinBytesPerSecond = 64 << 10;

}  // namespace

Status WithDeadline(const std::function<Status(grpc::ClientContext&)>& call,
                    uint64_t uploaded_bytes) {
  ASSIGN_OR_RETURN(std::chrono::seconds timeout,
                   TimeoutFromEnvironment(kTimeoutVariable, kDefaultAnswerTimeout));
  timeout += std::chrono::seconds(uploaded_bytes / kMinBytesPerSecond);
  const auto end = std::chrono::steady_clock::now() + timeout;
  grpc::ClientContext context;
  context.set_deadline(gpr_time_from_seconds(timeout.count(), GPR_TIMESPAN));
  Status result = call(context);
  if (!absl::IsUnavailable(result) || std::chrono::steady_clock::now() < end) return result;
  return Unavailable("the agent is up, but gave no answer within {} s", timeout.count())
      .Id(FindingId::kNodeUnreachable)
      .Fix("Look on the host for a disk, mount or GPU that hangs. If it is only slow, raise {}.",
           kTimeoutVariable);
}

}  // namespace gpuform::controller
