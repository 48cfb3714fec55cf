// ELF files that no linker would write, for tests of the limits on input.
#pragma once

#include <elf.h>

#include <string>

namespace gpuform {

// The bytes of a library with `times` DT_NEEDED entries, which share one name of `length` bytes.
inline std::string LibraryThatNeeds(size_t times, size_t length) {
  const size_t tags_at = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr);
  const size_t names_at = tags_at + (times + 4) * sizeof(Elf64_Dyn);
  const std::string names = std::string("libx.so") + '\0' + std::string(length, 'a') + '\0';
  std::string bytes;
  const auto add = [&](const auto& record) {
    bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
  };
  add(Elf64_Ehdr{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                 .e_type = ET_DYN,
                 .e_phoff = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 2});
  add(Elf64_Phdr{.p_type = PT_LOAD, .p_filesz = names_at + names.size()});
  add(Elf64_Phdr{.p_type = PT_DYNAMIC, .p_vaddr = tags_at, .p_filesz = names_at - tags_at});
  for (const int tag : {DT_STRTAB, DT_SYMTAB}) add(Elf64_Dyn{tag, {names_at}});
  add(Elf64_Dyn{DT_SONAME, {0}});
  for (size_t i = 0; i < times; ++i) add(Elf64_Dyn{DT_NEEDED, {names.find('a')}});
  add(Elf64_Dyn{DT_NULL, {0}});
  return bytes + names;
}

}  // namespace gpuform
