// The syntax of OpenSSH's client configuration. target.h gives it meaning.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

struct ConfigLine;
using ConfigFile = std::vector<ConfigLine>;

struct ConfigLine {
  // In lower case.
  std::string keyword;
  Strings words;
  // What follows the keyword, as written.
  std::string rest;
  // "file:line".
  std::string where;
  // For an Include line, the files that it names.
  std::vector<ConfigFile> included;
};

// Splits as ssh does: at blanks outside quotes, and up to a comment.
StatusOr<Strings> ConfigWords(std::string_view text);
// "Keyword value" or "Keyword=value".
StatusOr<ConfigLine> ParseConfigLine(std::string_view text, const std::string& where);

// Reads the file `named`, or if that is empty the user's file and the system's. "none" reads
// nothing.
StatusOr<std::vector<ConfigFile>> LoadSshConfig(const std::string& named);

std::string LocalUser();
// Replaces a leading ~ with $HOME, and ~user with that user's home folder.
std::string ExpandHome(const std::string& path);

// Whether a pattern with * and ? matches one of `names`, and none that starts with ! does.
bool MatchesPatterns(const Strings& patterns, const Strings& names);

}  // namespace gpuform::controller
