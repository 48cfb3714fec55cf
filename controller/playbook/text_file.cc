// RapidJSON's streams do the decoding, as they tell the Unicode encodings apart by themselves and
// need no library at run time. yaml-cpp does too, but only inside its parser, and the text must be
// checked before it gets there.
#include "controller/playbook/text_file.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "controller/playbook/limits.h"

namespace gpuform::controller {
namespace {

// By rapidjson::UTFType: UTF-8, then both byte orders of UTF-16 and of UTF-32.
constexpr std::array<size_t, 5> kCodeUnitBytes = {1, 2, 2, 4, 4};

// A std::string as one of RapidJSON's output streams.
struct StringSink {
  using Ch = char;
  void Put(char byte) { text += byte; }
  std::string text;
};

}  // namespace

StatusOr<std::string> DecodeText(std::string_view bytes, const std::string& path) {
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  // The stream reads one code unit ahead, so it needs padding for its position to show the end.
  const std::string padded = std::string(bytes) + std::string(sizeof(char32_t), ' ');
  rapidjson::MemoryStream raw(padded.data(), padded.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(raw);
  StringSink output;
  bool valid = true;
  while (valid && input.Tell() <= bytes.size()) valid = Transcoder::Transcode(input, output);
  const bool ends_inside_character = bytes.size() % kCodeUnitBytes.at(input.GetType()) != 0;

  std::string text = absl::StrReplaceAll(output.text, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (valid && !ends_inside_character) return text;
  const auto line = 1 + std::ranges::count(text, '\n');
  const size_t column = 1 + text.size() - (text.rfind('\n') + 1);
  return Invalid("{}:{}:{}: this text is not UTF-8, UTF-16 or UTF-32. Save the file as UTF-8.",
                 path, line, column);
}

StatusOr<std::string> ReadTextFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path, limits::kFileBytes));
  return DecodeText(bytes, path);
}

bool IsUtf8(std::string_view text) {
  rapidjson::MemoryStream input(text.data(), text.size());
  unsigned code_point = 0;
  while (input.Tell() < text.size()) {
    if (!rapidjson::UTF8<>::Decode(input, &code_point)) return false;
  }
  return true;
}

}  // namespace gpuform::controller
