// Keeps each subject's last trial, for the drift watch, which asks about one drift again and again.
// The files are in /run, and count only for the release that wrote them.
#pragma once

#include <ctime>
#include <optional>

#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// The trial that was kept for `job`, if it is recent and nothing that it read has changed since.
std::optional<facts::Trial> RecallTrial(const facts::Job& job);

// Keeps `trial`, unless one of its inputs has changed since it `began`. It only saves time, so a
// failure is ignored.
void KeepTrial(const facts::Job& job, facts::Trial trial, std::time_t began);

}  // namespace gpuform::agent
