// Renders hosts' reports as text and as JSON, and derives a command's exit status from them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "common/protocol.h"
#include "common/text.h"

namespace gpuform {

using Json = nlohmann::ordered_json;

// Which parts of a report a command shows.
enum class View {
  // The changes that would be made.
  kPlan,
  // The outcome, and only the checks that did not pass.
  kResult,
  // Every check, with its evidence.
  kStatus,
  // The node's list of generations.
  kGenerations,
  // What was examined, and the findings. One finding on many hosts is shown once.
  kDoctor,
};

// Hosts whose text would be the same share one block.
std::string RenderText(const std::vector<HostReport>& reports, View view, bool color);
Json RenderJson(const std::vector<HostReport>& reports);
// Adds the schema's version to `json` and formats it, as every command prints it under --json.
std::string JsonText(const Json& json);
// Whether text for that descriptor should have colours.
bool UsesColor(int fd);

// 1 if any host has a failure, drift or a refusal; otherwise 3 if any is unknown or did not answer;
// otherwise 0. In a plan, drift is only a change to be made.
int ExitStatus(const std::vector<HostReport>& reports, View view);

}  // namespace gpuform
