#include "common/compat_note.h"

#include <elf.h>

#include <nlohmann/json.hpp>

#include "common/bytes.h"
#include "common/json_limits.h"
#include "common/text.h"

namespace gpuform {
namespace {

// Real notes have about 100 bytes.
constexpr size_t kMaxNoteBytes = 4096;

// False unless `list` is an array of numbers.
bool ReadNoteNumbers(const nlohmann::json& list,
                     google::protobuf::RepeatedField<uint32_t>& numbers) {
  if (!list.is_array()) return false;
  for (const nlohmann::json& item : list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > UINT32_MAX) return false;
    numbers.Add(item.get<uint32_t>());
  }
  return true;
}

}  // namespace

std::optional<v1::CompatNote> ParseCompatNote(std::string_view section) {
  const auto header = RecordAt<Elf64_Nhdr>(section, 0);
  const std::string_view owner = TextAt(Slice(section, sizeof header, header.n_namesz), 0);
  if (owner != "NVIDIA Corporation" || header.n_descsz > kMaxNoteBytes) return std::nullopt;
  // The owner's name is padded to a multiple of four bytes.
  const uint64_t text_at = sizeof header + (uint64_t{header.n_namesz} + 3) / 4 * 4;
  const std::string_view text = TextAt(Slice(section, text_at, header.n_descsz), 0);
  if (!CheckJsonLimits(text).ok()) return std::nullopt;
  nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
  if (!json.is_object() || json["format"] != 1) return std::nullopt;

  v1::CompatNote note;
  if (const nlohmann::json& cuda = json["CUDA version"]; cuda.is_string())
    note.set_cuda(Printable(cuda.get<std::string>()));
  if (!ReadNoteNumbers(json["driver"], *note.mutable_branches()) ||
      !ReadNoteNumbers(json["device"], *note.mutable_brands()))
    return std::nullopt;
  return note;
}

}  // namespace gpuform
