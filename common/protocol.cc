#include "common/protocol.h"

#include "common/text.h"

namespace gpuform {

std::string_view ProgramVersion() { return GPUFORM_VERSION; }

bool KeepsAsFound(const v1::Stack& stack) {
  const auto as_found = [](const auto& entry) { return entry.as_found(); };
  return Any(stack.toolkits(), as_found) || Any(stack.python(), as_found) ||
         Any(stack.services(), as_found);
}

std::vector<v1::Artifact> ArchivesOf(const v1::Stack& stack) {
  std::vector<v1::Artifact> archives;
  for (const v1::Toolkit& toolkit : stack.toolkits())
    archives.insert(archives.end(), toolkit.artifacts().begin(), toolkit.artifacts().end());
  if (stack.driver().has_artifact()) archives.push_back(stack.driver().artifact());
  return archives;
}

const v1::Service* FindService(const v1::Stack& stack, const std::string& unit) {
  const auto found = std::ranges::find(stack.services(), unit, &v1::Service::unit);
  return found == stack.services().end() ? nullptr : &*found;
}

}  // namespace gpuform
