#include "controller/playbook/yaml.h"

#include <set>

#include "common/redaction.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/scalars.h"
#include "controller/playbook/text_file.h"
#include "controller/playbook/yaml_document.h"

namespace gpuform::controller {
namespace {

constexpr int kMaxMergeDepth = 16;
constexpr size_t kMaxMerges = 1000;
constexpr size_t kMaxMessageLength = 4000;
constexpr size_t kMaxSuggested = 500;

// Cuts the middle out of a long message, which may quote a value of megabytes.
std::string Shortened(const std::string& message) {
  if (message.size() <= kMaxMessageLength) return message;
  return message.substr(0, kMaxMessageLength / 2) + "..." +
         message.substr(message.size() - kMaxMessageLength / 2);
}

}  // namespace

void Problems::Add(int line, int column, const std::string& message) {
  std::tuple problem(line, column, Printable(Shortened(RedactUrlsIn(message))));
  const auto place = std::lower_bound(problems_.begin(), problems_.end(), problem);
  if (place != problems_.end() && *place == problem) return;
  problems_.insert(place, std::move(problem));
  // One more than the limit is kept, to show where the unreported ones begin.
  if (problems_.size() > limits::kProblems + 1) problems_.pop_back();
}

Status Problems::ToStatus() const {
  if (problems_.empty()) return OkStatus();
  Strings lines;
  for (const auto& [line, column, message] : problems_) {
    const bool shown = lines.size() < limits::kProblems;
    lines.push_back(Format("{}:{}:{}: {}", file_, line, column,
                           shown ? message : "the problems from here on are not shown."));
  }
  return Invalid("{}", Join(lines, "\n"));
}

StatusOr<Yaml> Yaml::Load(Problems& problems) {
  const auto text = ReadTextFile(problems.file());
  if (!text.ok()) return Invalid("{}", MessageOf(text.status()));
  Yaml file;
  file.problems_ = &problems;
  const auto root = ParseYaml(*text, Dialect::kOwn, problems);
  if (root && !root->IsNull()) return file.Child(*root);
  if (root) file.AddError("the file is empty.");
  return problems.ToStatus();
}

Yaml Yaml::Child(const YAML::Node& node) const {
  Yaml child = *this;
  child.node_ = std::make_shared<const YAML::Node>(node);
  if (!node.IsNull()) {
    child.line_ = node.Mark().line + 1;
    child.column_ = node.Mark().column + 1;
  }
  return child;
}

Yaml Yaml::With(const Variables& variables) const {
  Yaml copy = *this;
  copy.variables_ = &variables;
  return copy;
}

bool Yaml::present() const { return node_ && !node_->IsNull(); }
bool Yaml::is_map() const { return node_ && node_->IsMap(); }
bool Yaml::is_scalar() const { return node_ && node_->IsScalar(); }
std::string Yaml::Where() const { return Format("{}:{}:{}", problems_->file(), line_, column_); }
void Yaml::AddError(const std::string& message) const { problems_->Add(line_, column_, message); }

// Replaces each ${name}; $${ stands for a literal ${. Unset after reporting an error.
std::optional<std::string> Yaml::Substitute(const std::string& text) const {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const bool is_escape = text.compare(at, 3, "$${") == 0;
    if (is_escape) ++at;
    if (is_escape || text.compare(at, 2, "${") != 0) {
      result += text[at++];
      continue;
    }
    const size_t end = text.find('}', at);
    const std::string name = text.substr(at + 2, end - at - 2);
    if (end == std::string::npos || !variables_->contains(name)) {
      const bool few = variables_->size() <= kMaxSuggested;
      AddError(Format("the variable '{}' is not set in `vars` or the inventory. {}", name,
                      few ? SpellingHint(name, KeysOf(*variables_)) : "Check its spelling."));
      return std::nullopt;
    }
    if (!IsUtf8(variables_->at(name))) {
      AddError(Format("the variable '{}' is not UTF-8. Save its file as UTF-8.", name));
      return std::nullopt;
    }
    result += variables_->at(name);
    if (result.size() > limits::kValueBytes) {
      AddError(Format("with its variables filled in, this value is over {}.",
                      HumanBytes(limits::kValueBytes)));
      return std::nullopt;
    }
    at = end + 1;
  }
  return result;
}

std::optional<std::string> Yaml::Text() const {
  if (!present()) return std::nullopt;
  if (!is_scalar()) {
    AddError(Format("expected one value here, not a {}.", is_map() ? "map" : "list"));
    return std::nullopt;
  }
  return variables_ == nullptr ? node_->Scalar() : Substitute(node_->Scalar());
}

std::optional<bool> Yaml::Flag() const {
  const auto text = Text();
  if (!text) return std::nullopt;
  const auto flag = ParseFlag(*text);
  if (!flag) AddError(Format("expected true or false, not '{}'.", *text));
  return flag;
}

std::optional<uint64_t> Yaml::Number(uint64_t least, uint64_t most) const {
  const auto text = Text();
  if (!text) return std::nullopt;
  const auto number = ParseWholeNumber(*text);
  if (number && *number >= least && *number <= most) return number;
  AddError(Format("expected a whole number from {} to {}, not '{}'.", least, most, *text));
  return std::nullopt;
}

std::optional<std::string> Yaml::Choice(const Strings& choices) const {
  const auto text = Text();
  if (!text) return std::nullopt;
  if (Contains(choices, Lower(Trim(*text)))) return Lower(Trim(*text));
  AddError(Format("'{}' is not allowed here. {}", *text, SpellingHint(*text, choices)));
  return std::nullopt;
}

void Yaml::ExpectVersion(uint64_t known, std::string_view files) const {
  if (const auto version = Text(); version && ParseWholeNumber(*version) != known)
    AddError(Format("this gpuform reads {} of version {}, not '{}'.", files, known, *version));
}

std::vector<Yaml> Yaml::List() const {
  std::vector<Yaml> items = AllItems();
  std::erase_if(items, [](const Yaml& item) { return !item.present(); });
  return items;
}

std::vector<Yaml> Yaml::AllItems() const {
  if (!present()) return {};
  if (!node_->IsSequence()) return {*this};
  std::vector<Yaml> items;
  for (const YAML::Node& item : *node_) items.push_back(Child(item));
  return items;
}

void Yaml::AddPairs(int depth, size_t& merges_left,
                    std::vector<std::pair<Yaml, Yaml>>& pairs) const {
  if (!present()) return;
  if (!is_map()) return AddError("expected keys with values here, as in `key: value`.");
  if (depth > kMaxMergeDepth || merges_left == 0) return AddError("too many maps are merged here.");
  --merges_left;
  std::map<std::string, int> lines;
  std::vector<Yaml> merged;
  for (const auto& pair : *node_) {
    Yaml key = Child(pair.first);
    const Yaml value = key.Child(pair.second);
    key.variables_ = nullptr;
    if (!key.is_scalar()) {
      key.AddError("expected a plain key here.");
    } else if (const std::string& name = pair.first.Scalar(); name == "<<") {
      for (const Yaml& map : value.List()) merged.push_back(map);
    } else if (!lines.emplace(name, key.line_).second) {
      key.AddError(Format("'{}' is given twice; the first is on line {}. Keep one of them.", name,
                          lines[name]));
    } else {
      pairs.emplace_back(key, value);
    }
  }
  for (const Yaml& map : merged) map.AddPairs(depth + 1, merges_left, pairs);
}

std::vector<std::pair<Yaml, Yaml>> Yaml::Pairs() const {
  std::vector<std::pair<Yaml, Yaml>> pairs;
  size_t merges_left = kMaxMerges;
  AddPairs(0, merges_left, pairs);
  // A map's own keys come before those that it merges, and the first of a name wins.
  std::set<std::string> seen;
  std::erase_if(pairs,
                [&](const auto& pair) { return !seen.insert(pair.first.node_->Scalar()).second; });
  return pairs;
}

Variables Yaml::TextMap() const {
  Variables map;
  for (const auto& [key, value] : Pairs()) map[key.Text().value_or("")] = value.Text().value_or("");
  return map;
}

Fields Yaml::Keys(const Strings& known) const {
  Fields fields;
  fields.map_ = *this;
  for (const auto& [key, value] : Pairs()) {
    const std::string name = key.Text().value_or("");
    if (Contains(known, name)) {
      fields.values_.emplace(name, value);
    } else if (!name.starts_with("x-")) {
      key.AddError(Format("unknown key '{}'. {}", name, SpellingHint(name, known)));
    }
  }
  return fields;
}

Yaml Fields::operator[](const std::string& key) const {
  if (values_.contains(key)) return values_.at(key);
  Yaml missing = map_;
  missing.node_ = nullptr;
  return missing;
}

Yaml Fields::Required(const std::string& key) const {
  Yaml value = (*this)[key];
  if (!value.present() && map_.is_map()) value.AddError(Format("'{}' is needed here.", key));
  return value;
}

}  // namespace gpuform::controller
