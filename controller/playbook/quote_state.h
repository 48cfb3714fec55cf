// Tracks single and double quotes while a line is split into words.
#pragma once

namespace gpuform::controller {

class QuoteState {
 public:
  // Returns true if `c` opens or closes a quotation, and so is not part of the word.
  bool Toggle(char c) {
    const bool is_delimiter = inside() ? c == open_quote_ : c == '"' || c == '\'';
    if (is_delimiter) open_quote_ = inside() ? '\0' : c;
    return is_delimiter;
  }

  bool inside() const { return open_quote_ != '\0'; }
  // The character that opened the quotation, or NUL outside one.
  char open_quote() const { return open_quote_; }

 private:
  char open_quote_ = '\0';
};

}  // namespace gpuform::controller
