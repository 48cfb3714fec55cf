#include "controller/playbook/yaml_document.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>

#include <sstream>

#include "controller/playbook/limits.h"
#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

// Empty ones, as between two lines of dashes.
constexpr int kMaxDocuments = 100;

// Thrown, since nothing else stops the parser. It never leaves this file.
struct Refusal {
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

// Inside [ ] or { } the parser holds every token before it reports the first, so those are counted
// here, by the signs that can start one.
void CheckCharacters(std::string_view text) {
  size_t signs = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    // The parser takes the first for a backslash, and the second for the file's end.
    if (text[at] == '\0' || text[at] == '\4') {
      throw Refusal{MarkAt(text, at), "there is a control character here. Save the file as UTF-8."};
    }
    if (Contains(std::string_view("[]{},:\"'&*!?#"), text[at]) && ++signs > limits::kValues) {
      throw Refusal{MarkAt(text, at),
                    Format("the file has over {} brackets, commas, colons and quotes by here.",
                           limits::kValues)};
    }
  }
}

// Text from a web page or a word processor has these where YAML needs a space.
bool HasFalseSpace(const std::string& plain) {
  return Any(Strings{"\u00a0", "\u200b", "\ufeff"}, [&](const std::string& space) {
    // French has one on each side of a colon, so only a lone word counts.
    const size_t colon = plain.find(":" + space);
    return plain.starts_with(space) || plain.starts_with("-" + space) ||
           (colon != std::string::npos && IsWord(plain.substr(0, colon), "_-.")) ||
           (plain.ends_with(space) && !StrContains(plain, " "));
  });
}

std::string TooDeep() { return Format("this is nested more than {} deep.", limits::kNesting); }

// Adds up what the document stands for, without building it.
class Survey final : public YAML::EventHandler {
 public:
  explicit Survey(Dialect dialect = Dialect::kAnsible) : dialect_(dialect) {}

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
    if (!open_.empty()) Leaf(mark, anchor, {1});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) {
      throw Refusal{mark, "this alias is inside its own anchor, so it would never end."};
    }
    Leaf(mark, YAML::NullAnchor, anchors_.at(anchor));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    last_scalar_ = mark;
    if (dialect_ == Dialect::kOwn && Any(value, [](unsigned char c) { return c >= 0x80; })) {
      if (!IsUtf8(value)) throw Refusal{mark, "this text is not UTF-8. Save the file as UTF-8."};
      if (tag == "?" && HasFalseSpace(value)) {
        throw Refusal{mark, "there is a no-break or invisible space here. Type a plain one."};
      }
    }
    Leaf(mark, anchor, {1, value.size()});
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

  void Leaf(const YAML::Mark& mark, YAML::anchor_t anchor, Size size) {
    Tally(mark, size);
    Finish(anchor, size);
  }

  void Open(const YAML::Mark& mark, YAML::anchor_t anchor) {
    const Size empty = {1, 0, 1};
    Tally(mark, empty);
    open_.push_back({anchor, empty});
  }

  void Close() {
    const Collection closed = open_.back();
    open_.pop_back();
    Finish(closed.anchor, closed.size);
  }

  void Tally(const YAML::Mark& mark, Size size) {
    if (open_.empty() && total_.values > 0) throw Refusal{mark, "a second document starts here."};
    if (open_.size() + size.depth > limits::kNesting) throw Refusal{mark, TooDeep()};
    total_.values += size.values;
    total_.bytes += size.bytes;
    if (total_.values > limits::kValues || total_.bytes > limits::kTextBytes) {
      throw Refusal{mark,
                    Format("with its aliases expanded, the file has over {} values or {} by here.",
                           limits::kValues, HumanBytes(limits::kTextBytes))};
    }
  }

  void Finish(YAML::anchor_t anchor, Size size) {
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
  // Only those whose value has ended.
  std::map<YAML::anchor_t, Size> anchors_;
  YAML::Mark last_scalar_;
};

// `text` ends inside quotes. After a line end the parser closes them itself, and so tells.
YAML::Mark OpenQuote(const std::string& text) {
  Survey survey;
  try {
    survey.Read(text + "\n");
  } catch (const YAML::Exception&) {
    // The quotes have swallowed a closing bracket.
  }
  return survey.last_scalar();
}

YAML::Node Parse(const std::string& text, Dialect dialect) {
  CheckCharacters(text);
  // With its last line end, a quote that is left open would take the rest of the file unnoticed.
  const std::string cut = text.substr(0, text.find_last_not_of(" \t\n") + 1);
  try {
    Survey(dialect).Read(cut);
  } catch (const YAML::DeepRecursion& error) {
    throw Refusal{error.mark, TooDeep()};
  } catch (const YAML::Exception& error) {
    if (error.msg != YAML::ErrorMsg::EOF_IN_SCALAR) throw;
    throw Refusal{OpenQuote(cut), "a quote is not closed."};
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
  Refusal refusal;
  try {
    return Parse(text, dialect);
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const YAML::Exception& error) {
    // After a colon, the parser quotes the file.
    refusal = {error.mark,
               Format("this is not valid YAML: {}. Check the brackets, quotes and indentation "
                      "(spaces, not tabs){}.",
                      error.msg.substr(0, error.msg.find(':')), advice)};
  }
  problems.Add(refusal.mark.line + 1, refusal.mark.column + 1, refusal.message);
  return std::nullopt;
}

}  // namespace gpuform::controller
