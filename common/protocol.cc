#include "common/protocol.h"

#include "common/text.h"

namespace gpuform {

std::string_view ProgramVersion() { return GPUFORM_VERSION; }

bool KeepsAsFound(const v1::Stack& stack) {
  const auto as_found = [](const auto& entry) { return entry.as_found(); };
  return Any(stack.toolkits(), as_found) || Any(stack.python(), as_found) ||
         Any(stack.services(), as_found);
}

}  // namespace gpuform
