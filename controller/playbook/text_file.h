// Reads the text files that people write: playbooks, inventories and requirements files.
#pragma once

#include <string>
#include <string_view>

#include "common/status.h"

namespace gpuform::controller {

// Returns `bytes` as UTF-8, with no byte-order mark and with \n for every line end. They may be
// UTF-8, UTF-16 or UTF-32. InvalidArgument gives `path`, and the line and column of the first
// character that cannot be decoded.
StatusOr<std::string> DecodeText(std::string_view bytes, const std::string& path);

// Reads a file of at most limits::kFileBytes, and decodes it with DecodeText.
StatusOr<std::string> ReadTextFile(const std::string& path);

bool IsUtf8(std::string_view text);

}  // namespace gpuform::controller
