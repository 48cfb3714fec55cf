// Keeps secrets out of messages that quote another program's output or the user's input.
#pragma once

#include <string>
#include <string_view>

#include "common/text.h"
#include "common/url.h"

namespace gpuform {

// Whether a variable or a flag of that name probably holds a secret, so its value must not be
// shown.
inline bool SuggestsSecret(const std::string& name) {
  const std::string lower = Lower(name);
  return Any(Split("token secret pass key credential auth cookie", " "),
             [&](const std::string& word) { return StrContains(lower, word); });
}

// Returns `text` with RedactUrl applied to each URL in it.
inline std::string RedactUrlsIn(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(" \t\n", 1));
    // Closing quotes and punctuation belong to the sentence, not to the URL's query.
    const size_t end = word.find_last_not_of("'\"),.:;") + 1;
    shown.append(RedactUrl(word.substr(0, end))).append(word.substr(end));
    text.remove_prefix(word.size());
  }
  return shown;
}

}  // namespace gpuform
