// Reads YAML strictly, and collects every problem and its position. Nothing here throws.
// A value that is wrong reads as absent, so a reader can go on and find the next problem.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace YAML {
class Node;
}

namespace gpuform::controller {

using Variables = std::map<std::string, std::string>;

// The errors in one file, each with its line and column.
class Problems {
 public:
  explicit Problems(std::string file) : file_(std::move(file)) {}
  // Lines and columns count from 1. The same problem is kept once.
  void Add(int line, int column, const std::string& message);
  // OK if there are none. Otherwise InvalidArgument, with a line for each in the file's order.
  Status ToStatus() const;
  const std::string& file() const { return file_; }

 private:
  std::string file_;
  std::vector<std::tuple<int, int, std::string>> problems_;
};

class Fields;

// One value in a file. Use it from one thread; `problems` must outlive it.
class Yaml {
 public:
  // Fails only if the file cannot be read or parsed.
  static StatusOr<Yaml> Load(Problems& problems);

  // The same value, in whose text ${name} is replaced. `variables` must outlive the result.
  Yaml With(const Variables& variables) const;

  // Null where ${name} is left as it is, as in a key.
  const Variables* variables() const { return variables_; }

  // False for a missing key and for an empty value.
  bool present() const;
  bool is_map() const;
  bool is_scalar() const;
  // "file:line:column".
  std::string Where() const;
  // Adds an error at this value's position to the file's problems.
  void AddError(const std::string& message) const;

  // Each of these is unset if the value is absent. If it is of another kind, that is reported too.
  std::optional<std::string> Text() const;
  std::optional<bool> Flag() const;
  std::optional<uint64_t> Number(uint64_t least, uint64_t most) const;
  std::optional<std::string> Choice(const Strings& choices) const;
  // Reports a `version` other than `known`. `files` is the kind of file, such as "playbooks".
  void ExpectVersion(uint64_t known, std::string_view files) const;
  // The items of a list, without empty ones. A single value counts as a list of one.
  std::vector<Yaml> List() const;
  // The same with the empty ones, such as ~ and null, for a list in which each place counts.
  std::vector<Yaml> AllItems() const;
  // Keys and values, with merge keys (<<) applied. Reports a key that is given twice.
  std::vector<std::pair<Yaml, Yaml>> Pairs() const;
  // A map of text to text.
  Variables TextMap() const;
  // The value as JSON. Numbers, true, false and null keep their types unless they are quoted.
  std::string AsJson() const;
  // Reads a map, and reports each key that is not among `known`. Keys that start with "x-" are
  // ignored, so that users have a place for anchors.
  Fields Keys(const Strings& known) const;

 private:
  friend class Fields;
  Yaml Child(const YAML::Node& node) const;
  void AddPairs(int depth, size_t& budget, std::vector<std::pair<Yaml, Yaml>>& pairs) const;
  void AppendJson(int depth, std::string& json) const;
  std::optional<std::string> Substitute(const std::string& text) const;

  // Null for a missing key, whose position is that of its map.
  std::shared_ptr<const YAML::Node> node_;
  int line_ = 1;
  int column_ = 1;
  Problems* problems_ = nullptr;
  const Variables* variables_ = nullptr;
};

// The values of a map, by key. A missing key gives an absent value at the map's position.
class Fields {
 public:
  Yaml operator[](const std::string& key) const;
  // As operator[], but reports an absent value.
  Yaml Required(const std::string& key) const;

 private:
  friend class Yaml;
  Yaml map_;
  std::map<std::string, Yaml> values_;
};

}  // namespace gpuform::controller
