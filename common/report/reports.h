// Hosts' reports as people and programs read them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "common/protocol.h"
#include "common/text.h"

namespace gpuform {

using Json = nlohmann::ordered_json;

enum class View {
  // The changes that would be made.
  kPlan,
  // The outcome, and only the checks that did not pass.
  kResult,
  // Every check, with its evidence.
  kStatus,
  kGenerations,
  // What was examined, and the findings. One finding on many hosts is shown once.
  kDoctor,
};

// Hosts with the same report are shown once.
std::string RenderText(const std::vector<HostReport>& reports, View view, bool color);
Json RenderJson(const std::vector<HostReport>& reports);
// What a command prints under --json.
std::string JsonText(const Json& json);
// Whether text for that descriptor should have colours.
bool UsesColor(int fd);

// 1 for a failure, drift or refusal; else 3 for what is unknown or did not answer; else 0.
// In a plan, drift is only a change to be made.
int ExitStatus(const std::vector<HostReport>& reports, View view);

}  // namespace gpuform
