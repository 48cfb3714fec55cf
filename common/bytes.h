// Reads binary formats without ever leaving the bytes that are there.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace gpuform {

// As much of that range as there is.
inline std::string_view Slice(std::string_view bytes, uint64_t offset,
                              uint64_t size = std::string_view::npos) {
  return offset > bytes.size() ? std::string_view() : bytes.substr(offset, size);
}

inline bool Holds(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

// All zeros if it is not wholly there.
template <typename Record>
Record RecordAt(std::string_view bytes, uint64_t offset) {
  Record record{};
  if (Holds(bytes, offset, sizeof record))
    std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

template <typename Record>
Record ElementAt(std::string_view bytes, uint64_t index) {
  return RecordAt<Record>(bytes, index * sizeof(Record));
}

// Up to the next NUL.
inline std::string_view TextAt(std::string_view bytes, uint64_t offset) {
  const std::string_view rest = Slice(bytes, offset);
  return rest.substr(0, rest.find('\0'));
}

}  // namespace gpuform
