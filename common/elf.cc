#include "common/elf.h"

#include <elf.h>
#include <unistd.h>

#include <cstring>
#include <optional>

#include "common/file.h"

namespace gpuform {
namespace {

constexpr size_t kMostRecords = 4096;
constexpr size_t kLongestString = 8192;

template <typename Record>
std::optional<std::vector<Record>> ReadRecords(int fd, uint64_t offset, uint64_t count) {
  if (count > kMostRecords) return std::nullopt;
  std::vector<Record> records(count);
  const size_t bytes = count * sizeof(Record);
  if (pread(fd, records.data(), bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) {
    return std::nullopt;
  }
  return records;
}

std::optional<std::string> ReadString(int fd, uint64_t offset) {
  std::string text(kLongestString, '\0');
  const ssize_t got = pread(fd, text.data(), text.size(), static_cast<off_t>(offset));
  const size_t end = text.find('\0');
  if (got <= 0 || end >= static_cast<size_t>(got)) return std::nullopt;
  text.resize(end);
  return text;
}

std::optional<uint64_t> FileOffset(const std::vector<Elf64_Phdr>& segments, uint64_t address) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && address >= segment.p_vaddr &&
        address - segment.p_vaddr < segment.p_filesz) {
      return address - segment.p_vaddr + segment.p_offset;
    }
  }
  return std::nullopt;
}

std::optional<DynamicSection> Read(int fd) {
  const auto headers = ReadRecords<Elf64_Ehdr>(fd, 0, 1);
  if (!headers) return std::nullopt;
  const Elf64_Ehdr& header = headers->front();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_ident[EI_DATA] != ELFDATA2LSB) {
    return std::nullopt;
  }
  const auto segments = ReadRecords<Elf64_Phdr>(fd, header.e_phoff, header.e_phnum);
  if (!segments) return std::nullopt;
  DynamicSection section;
  const auto dynamic = std::find_if(segments->begin(), segments->end(),
                                    [](const auto& one) { return one.p_type == PT_DYNAMIC; });
  if (dynamic == segments->end()) return section;
  auto tags = ReadRecords<Elf64_Dyn>(fd, dynamic->p_offset, dynamic->p_filesz / sizeof(Elf64_Dyn));
  if (!tags) return std::nullopt;
  const auto with_tag = [&](int64_t wanted) {
    return std::find_if(tags->begin(), tags->end(), [&](auto& tag) { return tag.d_tag == wanted; });
  };
  tags->erase(with_tag(DT_NULL), tags->end());
  if (with_tag(DT_STRTAB) == tags->end()) return std::nullopt;
  const auto strings = FileOffset(*segments, with_tag(DT_STRTAB)->d_un.d_ptr);
  if (!strings) return std::nullopt;

  for (const Elf64_Dyn& tag : *tags) {
    const bool is_path = tag.d_tag == DT_RPATH || tag.d_tag == DT_RUNPATH;
    if (!is_path && tag.d_tag != DT_SONAME && tag.d_tag != DT_NEEDED) continue;
    const auto text = ReadString(fd, *strings + tag.d_un.d_val);
    if (!text) return std::nullopt;
    if (tag.d_tag == DT_SONAME) section.soname = *text;
    if (tag.d_tag == DT_NEEDED) section.needed.push_back(*text);
    if (is_path) {
      for (const std::string& folder : Split(*text, ":")) section.search_paths.push_back(folder);
    }
  }
  return section;
}

}  // namespace

StatusOr<DynamicSection> ReadDynamicSection(const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, OpenRegularFile(path));
  if (auto section = Read(fd.get())) return *std::move(section);
  return Corrupt("{} is not a whole 64-bit ELF file", path);
}

}  // namespace gpuform
