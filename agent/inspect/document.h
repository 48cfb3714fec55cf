// Reads JSON and YAML that other programs or users wrote, and looks into it without exceptions: a
// value that is absent or of another type reads as empty.
#pragma once

#include <nlohmann/json.hpp>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

using Document = nlohmann::json;

// Both give DataLoss for text that is malformed or too large. YAML's scalars all become strings,
// and its aliases and merge keys are expanded.
StatusOr<Document> ParseJsonDocument(const std::string& text);
StatusOr<Document> ParseYamlDocument(const std::string& text);
// Reads a file with a limit on its size. It is JSON unless its name ends in .yaml or .yml.
StatusOr<Document> ReadDocument(const std::string& path);

// The value below `keys`, which dots separate. Null if there is none.
const Document& ValueAt(const Document& document, std::string_view keys);
std::string TextAt(const Document& document, std::string_view keys);
// The strings of a list, or a single string.
Strings TextsAt(const Document& document, std::string_view keys);

}  // namespace gpuform::agent
