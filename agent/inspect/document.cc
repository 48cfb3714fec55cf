#include "agent/inspect/document.h"

#include <yaml-cpp/yaml.h>

#include "common/file.h"
#include "common/json_limits.h"

namespace gpuform::agent {
namespace {

// Podman's list of a thousand images has about 2 MiB, and a CDI spec for 56 MIG devices 100 KiB.
constexpr size_t kMaxJsonBytes = 32 << 20;
constexpr size_t kMaxYamlBytes = 1 << 20;

// Aliases can make a small text expand without end, so the values and their bytes are counted.
class YamlConverter {
 public:
  Document Convert(const YAML::Node& node, int depth) {
    constexpr int kMaxDepth = 64;
    constexpr size_t kBytesPerValue = 32;
    bytes_ += kBytesPerValue + node.Scalar().size();
    is_too_large_ |= depth > kMaxDepth || bytes_ > 8 * kMaxYamlBytes;
    if (is_too_large_) return nullptr;
    if (node.IsScalar()) return node.Scalar();
    Document result;
    for (const auto& item : node) {
      if (node.IsSequence()) {
        result.push_back(Convert(item, depth + 1));
      } else {
        AddEntry(item.first.Scalar(), Convert(item.second, depth + 1), result);
      }
    }
    return result;
  }

  bool is_too_large() const { return is_too_large_; }

 private:
  void AddEntry(const std::string& key, Document value, Document& map) {
    bytes_ += key.size();
    if (is_too_large_) return;
    if (key != "<<") {
      map[key] = std::move(value);
      return;
    }
    // A merge key gives a map or a list of maps, whose entries never replace the map's own.
    if (!value.is_array()) value = Document::array({value});
    for (const Document& base : value) {
      if (!base.is_object()) continue;
      for (const auto& entry : base.items()) map.emplace(entry.key(), entry.value());
    }
  }

  size_t bytes_ = 0;
  bool is_too_large_ = false;
};

}  // namespace

StatusOr<Document> ParseJsonDocument(const std::string& text) {
  RETURN_IF_ERROR(CheckJsonLimits(text));
  Document document = Document::parse(text, nullptr, false);
  if (document.is_discarded()) return Corrupt("it is not valid JSON");
  return StatusOr<Document>(absl::in_place, std::move(document));
}

StatusOr<Document> ParseYamlDocument(const std::string& text) {
  if (text.size() > kMaxYamlBytes) return Corrupt("it has over {}", HumanBytes(kMaxYamlBytes));
  try {
    YamlConverter converter;
    Document document = converter.Convert(YAML::Load(text), 0);
    if (converter.is_too_large()) return Corrupt("it expands to too many values");
    return StatusOr<Document>(absl::in_place, std::move(document));
  } catch (const YAML::Exception& error) {
    // yaml-cpp's own message may quote the file, which may hold a secret.
    return Corrupt("it is not valid YAML, at line {}", error.mark.line + 1);
  }
}

StatusOr<Document> ReadDocument(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxJsonBytes));
  const bool is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
  return is_yaml ? ParseYamlDocument(text) : ParseJsonDocument(text);
}

const Document& ValueAt(const Document& document, std::string_view keys) {
  static const Document kNothing;
  const Document* value = &document;
  for (const std::string& key : Split(keys, ".")) {
    const auto found = value->find(key);
    if (found == value->end()) return kNothing;
    value = &*found;
  }
  return *value;
}

std::string TextAt(const Document& document, std::string_view keys) {
  const Document& value = ValueAt(document, keys);
  return value.is_string() ? value.get<std::string>() : "";
}

Strings TextsAt(const Document& document, std::string_view keys) {
  Strings texts;
  for (const Document& item : ValueAt(document, keys)) {
    if (item.is_string()) texts.push_back(item.get<std::string>());
  }
  return texts;
}

}  // namespace gpuform::agent
