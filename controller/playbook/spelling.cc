#include "controller/playbook/spelling.h"

#include <google/protobuf/stubs/common.h>
#include <iconv.h>

#include <memory>

#include "common/file.h"
#include "common/text.h"
#include "controller/playbook/limits.h"

namespace gpuform::controller {
namespace {

using namespace std::string_view_literals;

// By YAML's rule: a file starts with a byte-order mark or with ASCII. Null for UTF-8.
const char* WideEncoding(std::string_view text) {
  if (text.size() < 2) return nullptr;
  if (text.starts_with("\0\0"sv)) return "UTF-32BE";
  if (text[0] == 0 || text.starts_with("\xfe\xff")) return "UTF-16BE";
  if (text[1] != 0 && !text.starts_with("\xff\xfe")) return nullptr;
  return text.substr(2).starts_with("\0\0"sv) ? "UTF-32LE" : "UTF-16LE";
}

StatusOr<std::string> Decode(std::string wide, const char* encoding, const std::string& path) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    return Invalid("{}:1:1: this system cannot read {}. Save the file as UTF-8.", path, encoding);
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(wide.size() * 3 / 2, '\0');
  char* from = wide.data();
  char* to = text.data();
  size_t unread = wide.size();
  size_t room = text.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  text.resize(text.size() - room);
  if (unread == 0) return text;
  return Invalid("{}:{}:1: the file starts as {}, and this line is not. Save it as UTF-8.", path,
                 1 + std::count(text.begin(), text.end(), '\n'), encoding);
}

}  // namespace

StatusOr<std::string> ReadTextFile(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  ASSIGN_OR_RETURN(std::string text, ReadFile(path, limits::kFileBytes));
  if (const char* encoding = WideEncoding(text)) {
    ASSIGN_OR_RETURN(text, Decode(text, encoding, path));
  }
  size_t kept = 0;
  for (size_t at = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; at < text.size();
       ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

bool IsUtf8(std::string_view text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                             static_cast<int>(text.size()));
}

std::optional<uint64_t> ParseWhole(std::string_view text) {
  text = Trim(text);
  // Only one zero: 1.000 may be a thousand.
  if (text.ends_with(".0")) text.remove_suffix(2);
  return ParseNumber(text);
}

std::optional<bool> ParseFlag(std::string_view text) {
  const std::string word = Lower(Trim(text));
  if (Contains(Strings{"true", "yes", "on", "y", "1"}, word)) return true;
  if (Contains(Strings{"false", "no", "off", "n", "0"}, word)) return false;
  return std::nullopt;
}

}  // namespace gpuform::controller
