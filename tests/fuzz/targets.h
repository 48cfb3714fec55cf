// What libFuzzer's targets share. Each runs with an empty folder as its root, so it may use any
// path, and no input can make a parser read, write or run a file of this machine.
#pragma once

#include <map>
#include <source_location>
#include <string>

#include "common/folder.h"

namespace gpuform::fuzz {

// By the name of the folder of their seeds.
using Targets = std::map<std::string, void (*)(const std::string& input)>;
Targets AgentTargets();
Targets PlaybookTargets();
Targets ControllerTargets();

// Makes folders as needed, and returns the path.
std::string Put(const std::string& path, std::string_view content);
// Writes the input's parts, which lines of "====" divide, to those paths in turn.
void PutParts(const Strings& paths, std::string_view input);
// With its headers' checksums made right, so that a changed header is still read.
std::string MendedTar(std::string archive);

// Ends the run as a finding unless it holds.
void Require(bool holds, std::source_location where = std::source_location::current());

}  // namespace gpuform::fuzz
