// Bounds-checked reads for parsers of binary formats. No offset or size, however wrong, reads
// outside `bytes`.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace gpuform {

// Returns the part of the range that lies inside `bytes`, which may be empty.
inline std::string_view Slice(std::string_view bytes, uint64_t offset,
                              uint64_t size = std::string_view::npos) {
  return offset > bytes.size() ? std::string_view() : bytes.substr(offset, size);
}

// Whether the whole range lies inside `bytes`.
inline bool HasRange(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

// Copies the struct at `offset`, which need not be aligned. Returns zeros if it is out of range.
template <typename Record>
Record RecordAt(std::string_view bytes, uint64_t offset) {
  Record record{};
  if (HasRange(bytes, offset, sizeof record))
    std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

// Like RecordAt, for `bytes` that hold an array of Record.
template <typename Record>
Record ElementAt(std::string_view bytes, uint64_t index) {
  return RecordAt<Record>(bytes, index * sizeof(Record));
}

// Returns the string at `offset`, up to the next NUL or the end of `bytes`.
inline std::string_view TextAt(std::string_view bytes, uint64_t offset) {
  const std::string_view rest = Slice(bytes, offset);
  return rest.substr(0, rest.find('\0'));
}

}  // namespace gpuform
