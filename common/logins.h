// For text that may quote a URL: another program's complaint, or a line of the user's input.
#pragma once

#include <string>
#include <string_view>

#include "common/text.h"
#include "common/url.h"

namespace gpuform {

// Whether the value of a variable or a flag of that name is to be hidden.
inline bool SuggestsSecret(const std::string& name) {
  const std::string lower = Lower(name);
  return Any(Split("token secret pass key credential auth cookie", " "),
             [&](const std::string& word) { return StrContains(lower, word); });
}

// `text`, with each URL in it as RedactUrl gives it.
inline std::string HideLogins(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(" \t\n", 1));
    // What ends the quotation or the sentence is no part of the query.
    const size_t end = word.find_last_not_of("'\"),.:;") + 1;
    shown.append(RedactUrl(word.substr(0, end))).append(word.substr(end));
    text.remove_prefix(word.size());
  }
  return shown;
}

}  // namespace gpuform
