// Colours, indentation and blocks that the text reports of all commands share.
#pragma once

#include "common/report/reports.h"

namespace gpuform {

// The values are ANSI codes: red, green, yellow and faint.
enum class Tone { kBad = 31, kGood = 32, kUnsure = 33, kQuiet = 2 };
// Wraps `text` in the escape codes of `tone`, or returns it unchanged if `color` is false.
std::string Colorize(bool color, Tone tone, const std::string& text);

// Makes `text` printable, and indents each line after the first to `column`.
std::string HangingIndent(const std::string& text, size_t column);

// Members by key, such as hosts by the text of their report, in the order in which keys first came.
using Groups = std::vector<std::pair<std::string, Strings>>;
// Appends `member` to the group for `key`, which it adds if it is new.
void AddToGroup(Groups& groups, const std::string& key, const std::string& member);

// One block of lines for each finding that is a root cause, with its consequences listed inside it.
Strings FindingBlocks(const v1::Report& report, bool color);
// For each service: whether it is serving, and whether it would survive a restart and a reboot.
std::string ServicesText(const v1::Report& report, bool color);
// The whole report of View::kDoctor.
std::string DoctorText(const std::vector<HostReport>& reports, bool color);

}  // namespace gpuform
