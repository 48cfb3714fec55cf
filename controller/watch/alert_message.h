// An alert, and the JSON that tells a webhook how it has changed.
#pragma once

#include <map>

#include "controller/watch/host_assessment.h"

namespace gpuform::controller {

// One cause, and all the hosts that have it.
struct Alert {
  // The condition of the host with the worst severity.
  AlertCondition condition;
  // Each host's name, and its condition's detail. Empty once the alert is resolved.
  std::map<std::string, std::string> hosts;
  // These are set once it has been announced. Times are in milliseconds since 1970.
  int64_t started_at = 0;
  int64_t sent_at = 0;
  uint32_t messages = 0;
};

// The body of the webhook's request. `before` is the alert as it was last announced, and has no
// hosts if it is new.
std::string AlertMessage(const Alert& before, const Alert& after);
// The body that resolves `alert` because its cause has also been announced under another id.
std::string RepeatResolvedMessage(const Alert& alert, int64_t now);
// The same body, with a note that it is not stored, so another `gpuform serve` may send it too.
std::string MarkedAsMayRepeat(const std::string& body);

}  // namespace gpuform::controller
