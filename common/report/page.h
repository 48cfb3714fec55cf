// The pieces that every text report is made of.
#pragma once

#include "common/report/reports.h"

namespace gpuform {

enum class Tone { kBad = 31, kGood = 32, kUnsure = 33, kQuiet = 2 };
std::string Paint(bool color, Tone tone, const std::string& text);

// Later lines of `text` start at `column`.
std::string Hanging(const std::string& text, size_t column);

using Groups = std::vector<std::pair<std::string, Strings>>;
// Adds `member` to the entry for `key`, keeping the order in which keys first came.
void Group(Groups& groups, const std::string& key, const std::string& member);

// A block for each root cause, with what follows from it folded in.
Strings FindingBlocks(const v1::Report& report, bool color);
// Each service's three answers.
std::string ServicesText(const v1::Report& report, bool color);
std::string DoctorText(const std::vector<HostReport>& reports, bool color);

}  // namespace gpuform
