#include "common/protocol.h"

#include "common/text.h"

namespace gpuform {

std::string_view ProgramVersion() { return GPUFORM_VERSION; }

bool KeepsAsFound(const v1::Stack& stack) {
  const auto as_found = [](const auto& entry) { return entry.as_found(); };
  return Any(stack.toolkits(), as_found) || Any(stack.python(), as_found) ||
         Any(stack.services(), as_found);
}

const v1::Service* FindService(const v1::Stack& stack, const std::string& unit) {
  const auto found = std::ranges::find(stack.services(), unit, &v1::Service::unit);
  return found == stack.services().end() ? nullptr : &*found;
}

}  // namespace gpuform
