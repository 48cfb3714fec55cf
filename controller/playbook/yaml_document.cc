#include "controller/playbook/yaml_document.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>

#include <sstream>

#include "controller/playbook/limits.h"
#include "controller/playbook/text_file.h"

namespace gpuform::controller {
namespace {

// Only one document may have content. This bounds the empty ones, as between two lines of dashes.
constexpr int kMaxDocuments = 100;

// An exception is the only way to stop yaml-cpp's parser. This one never leaves this file.
struct ParseError {
  YAML::Mark mark;
  std::string message;
};

YAML::Mark MarkAt(std::string_view text, size_t at) {
  const std::string_view before = text.substr(0, at);
  YAML::Mark mark;
  mark.line = static_cast<int>(std::count(before.begin(), before.end(), '\n'));
  mark.column = static_cast<int>(at - (before.rfind('\n') + 1));
  return mark;
}

// Refuses characters that yaml-cpp misreads. Also bounds the number of tokens, by counting the
// characters that can start one: inside [ ] or { }, yaml-cpp buffers them all before any event.
void CheckCharacters(std::string_view text) {
  size_t indicators = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    // yaml-cpp takes NUL for a backslash, and \4 for the end of the file.
    if (text[at] == '\0' || text[at] == '\4') {
      throw ParseError{MarkAt(text, at),
                       "there is a control character here. Save the file as UTF-8."};
    }
    if (Contains(std::string_view("[]{},:\"'&*!?#"), text[at]) && ++indicators > limits::kValues) {
      throw ParseError{MarkAt(text, at),
                       Format("the file has over {} brackets, commas, colons and quotes by here.",
                              limits::kValues)};
    }
  }
}

// Whether an unquoted scalar has a no-break or zero-width space where YAML needs a plain one, as in
// text pasted from a web page.
bool HasMisplacedUnicodeSpace(const std::string& plain) {
  return Any(Strings{"\u00a0", "\u200b", "\ufeff"}, [&](const std::string& space) {
    // French prose has no-break spaces around colons, so a colon counts only after a single word.
    const size_t colon = plain.find(":" + space);
    return plain.starts_with(space) || plain.starts_with("-" + space) ||
           (colon != std::string::npos && IsWord(plain.substr(0, colon), "_-.")) ||
           (plain.ends_with(space) && !StrContains(plain, " "));
  });
}

std::string TooDeep() { return Format("this is nested more than {} deep.", limits::kNesting); }

// Checks a document against the limits from the parser's events, without building it.
class DocumentChecker final : public YAML::EventHandler {
 public:
  explicit DocumentChecker(Dialect dialect = Dialect::kAnsible) : dialect_(dialect) {}

  void Read(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(*this)) {
    }
  }
  const YAML::Mark& last_scalar() const { return last_scalar_; }

 private:
  struct Size {
    size_t values = 0;
    size_t bytes = 0;
    size_t depth = 0;
  };
  struct Collection {
    YAML::anchor_t anchor = YAML::NullAnchor;
    Size size;
  };

  void OnDocumentStart(const YAML::Mark& mark) override {
    // The parser never gets past a comma outside brackets: it finds empty documents for ever.
    if (++documents_ > kMaxDocuments) throw YAML::ParserException(mark, "this is out of place");
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!open_.empty()) AddLeaf(mark, anchor, {1});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) {
      throw ParseError{mark, "this alias is inside its own anchor, so it would never end."};
    }
    AddLeaf(mark, YAML::NullAnchor, anchors_.at(anchor));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    last_scalar_ = mark;
    if (dialect_ == Dialect::kOwn && Any(value, [](unsigned char c) { return c >= 0x80; })) {
      if (!IsUtf8(value)) throw ParseError{mark, "this text is not UTF-8. Save the file as UTF-8."};
      if (tag == "?" && HasMisplacedUnicodeSpace(value)) {
        throw ParseError{mark, "there is a no-break or invisible space here. Type a plain one."};
      }
    }
    AddLeaf(mark, anchor, {1, value.size()});
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    Open(mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    Open(mark, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

  void AddLeaf(const YAML::Mark& mark, YAML::anchor_t anchor, Size size) {
    AddToTotal(mark, size);
    AddToParent(anchor, size);
  }

  void Open(const YAML::Mark& mark, YAML::anchor_t anchor) {
    const Size empty = {1, 0, 1};
    AddToTotal(mark, empty);
    open_.push_back({anchor, empty});
  }

  void Close() {
    const Collection closed = open_.back();
    open_.pop_back();
    AddToParent(closed.anchor, closed.size);
  }

  void AddToTotal(const YAML::Mark& mark, Size size) {
    if (open_.empty() && total_.values > 0)
      throw ParseError{mark, "a second document starts here."};
    if (open_.size() + size.depth > limits::kNesting) throw ParseError{mark, TooDeep()};
    total_.values += size.values;
    total_.bytes += size.bytes;
    if (total_.values > limits::kValues || total_.bytes > limits::kTextBytes) {
      throw ParseError{
          mark, Format("with its aliases expanded, the file has over {} values or {} by here.",
                       limits::kValues, HumanBytes(limits::kTextBytes))};
    }
  }

  void AddToParent(YAML::anchor_t anchor, Size size) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = size;
    if (open_.empty()) return;
    Size& parent = open_.back().size;
    parent = {parent.values + size.values, parent.bytes + size.bytes,
              std::max(parent.depth, size.depth + 1)};
  }

  const Dialect dialect_;
  int documents_ = 0;
  Size total_;
  std::vector<Collection> open_;
  // The expanded size of each anchor whose value has ended.
  std::map<YAML::anchor_t, Size> anchors_;
  YAML::Mark last_scalar_;
};

// Returns where the unclosed quote in `text` starts. Given a final line end, yaml-cpp closes the
// quote itself and reports it as the last scalar.
YAML::Mark FindUnclosedQuote(const std::string& text) {
  DocumentChecker checker;
  try {
    checker.Read(text + "\n");
  } catch (const YAML::Exception&) {
    // The quotes have swallowed a closing bracket.
  }
  return checker.last_scalar();
}

YAML::Node Parse(const std::string& text, Dialect dialect) {
  CheckCharacters(text);
  // The final line end is cut off, since with it yaml-cpp accepts a quote that is never closed.
  const std::string trimmed = text.substr(0, text.find_last_not_of(" \t\n") + 1);
  try {
    DocumentChecker(dialect).Read(trimmed);
  } catch (const YAML::DeepRecursion& error) {
    throw ParseError{error.mark, TooDeep()};
  } catch (const YAML::Exception& error) {
    if (error.msg != YAML::ErrorMsg::EOF_IN_SCALAR) throw;
    throw ParseError{FindUnclosedQuote(trimmed), "a quote is not closed."};
  }
  for (const YAML::Node& document : YAML::LoadAll(text)) {
    if (!document.IsNull()) return document;
  }
  return {};
}

}  // namespace

std::optional<YAML::Node> ParseYaml(const std::string& text, Dialect dialect, Problems& problems) {
  const char* advice =
      dialect == Dialect::kOwn ? "; inside [ ] or { }, put \"${name}\" in quotes" : "";
  ParseError failure;
  try {
    return Parse(text, dialect);
  } catch (const ParseError& thrown) {
    failure = thrown;
  } catch (const YAML::Exception& error) {
    // yaml-cpp's message may quote the file after a colon, so that part is dropped.
    failure = {error.mark,
               Format("this is not valid YAML: {}. Check the brackets, quotes and indentation "
                      "(spaces, not tabs){}.",
                      error.msg.substr(0, error.msg.find(':')), advice)};
  }
  problems.Add(failure.mark.line + 1, failure.mark.column + 1, failure.message);
  return std::nullopt;
}

}  // namespace gpuform::controller
