#include "controller/match/symbol_tables.h"

#include <elf.h>

#include <array>

#include "common/bytes.h"

namespace gpuform::controller {
namespace {

template <typename Record>
void Append(const Record& record, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
}

}  // namespace

// Each table becomes a segment of its own at its old address, so the dynamic tags stay true.
std::string SymbolTablesOf(const ElfFile& library) {
  constexpr auto kKept =
      std::to_array<uint32_t>({SHT_DYNAMIC, SHT_DYNSYM, SHT_STRTAB, SHT_HASH, SHT_GNU_HASH,
                               SHT_GNU_versym, SHT_GNU_verneed, SHT_GNU_verdef, SHT_RELA});
  const std::string_view bytes = library.bytes();
  auto header = RecordAt<Elf64_Ehdr>(bytes, 0);
  std::vector<Elf64_Phdr> segments;
  std::string tables;
  bool dynamic = false;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = ElementAt<Elf64_Shdr>(Slice(bytes, header.e_shoff), i);
    if ((section.sh_flags & SHF_ALLOC) == 0 || !Contains(kKept, section.sh_type)) continue;
    const std::string_view table = Slice(bytes, section.sh_offset, section.sh_size);
    if (tables.size() + table.size() > bytes.size()) return std::string(bytes);
    Elf64_Phdr segment = {.p_type = PT_LOAD,
                          .p_offset = tables.size(),
                          .p_vaddr = section.sh_addr,
                          .p_filesz = table.size()};
    segments.push_back(segment);
    tables += table;
    if (section.sh_type != SHT_DYNAMIC) continue;
    segment.p_type = PT_DYNAMIC;
    segments.push_back(segment);
    dynamic = true;
  }
  if (!dynamic) return std::string(bytes);
  header.e_phoff = sizeof header;
  header.e_phnum = segments.size();
  header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  std::string cut;
  Append(header, cut);
  for (Elf64_Phdr& segment : segments) {
    segment.p_offset += sizeof header + segments.size() * sizeof segment;
    Append(segment, cut);
  }
  return cut + tables;
}

}  // namespace gpuform::controller
