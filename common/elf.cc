// Opening a file: its headers, dynamic tags and version tables.
#include "common/elf.h"

#include <elf.h>
#include <unistd.h>

#include <array>
#include <map>

#include "common/bytes.h"
#include "common/file.h"

namespace gpuform {
namespace {

constexpr size_t kMaxRecords = 32768;
// The limit on all the names in a file's headers and tags together. Any number of them can point at
// one long string, so a small file could otherwise take gigabytes to hold.
constexpr size_t kMaxNameBytes = 1 << 20;

#if defined(__x86_64__)
constexpr uint16_t kOwnMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr uint16_t kOwnMachine = EM_AARCH64;
#endif

}  // namespace

// Fills in an ElfFile from its bytes.
class ElfFile::Parser {
 public:
  explicit Parser(ElfFile& elf) : elf_(elf), bytes_(elf.bytes()) {}

  Status Run(const std::string& path) {
    if (!bytes_.starts_with(ELFMAG)) return Corrupt("{} is not an ELF file", path);
    if (bytes_.size() < sizeof(Elf64_Ehdr)) return Corrupt("{} is cut short", path);
    const auto header = RecordAt<Elf64_Ehdr>(bytes_, 0);
    if (header.e_ident[EI_CLASS] == ELFCLASS32 || header.e_ident[EI_DATA] == ELFDATA2MSB) {
      return absl::UnimplementedError(path + " is for another kind of processor");
    }
    if (header.e_ident[EI_CLASS] != ELFCLASS64) return Corrupt("{} has a damaged header", path);
    if (const char* damage = Parse(header)) return Corrupt("{} {}", path, damage);
    return OkStatus();
  }

 private:
  // Returns what is wrong with the file, as the rest of a sentence, or null.
  const char* Parse(const Elf64_Ehdr& header) {
    elf_.machine_ = header.e_machine;
    elf_.is_program_ = header.e_type == ET_EXEC;
    if (header.e_type != ET_EXEC && header.e_type != ET_DYN) return nullptr;
    if (header.e_phentsize != sizeof(Elf64_Phdr)) return "has a damaged header";
    if (!HasRange(bytes_, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)))
      return "is cut short";
    std::optional<uint64_t> dynamic;
    for (size_t i = 0; i < header.e_phnum; ++i) {
      const auto segment = ElementAt<Elf64_Phdr>(Slice(bytes_, header.e_phoff), i);
      if (segment.p_type == PT_INTERP) elf_.interpreter_ = NameAt(bytes_, segment.p_offset);
      if (segment.p_type == PT_DYNAMIC && segment.p_filesz > 0) dynamic = segment.p_vaddr;
      if (segment.p_type != PT_LOAD || segment.p_filesz == 0) continue;
      if (!HasRange(bytes_, segment.p_offset, segment.p_filesz)) return "is cut short";
      segments_.push_back(segment);
    }
    const bool is_valid =
        !dynamic || (ReadTags(BytesAt(*dynamic)) && ReadVersionNeeds() && ReadVersionDefinitions());
    if (room_for_names_ == 0) return "has over 1 MiB of names of libraries, folders and versions";
    return is_valid ? nullptr : "has damaged dynamic tables";
  }

  // The bytes from a virtual address to the end of its segment. Empty if no segment has it.
  std::string_view BytesAt(uint64_t address) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (address >= segment.p_vaddr && address - segment.p_vaddr < segment.p_filesz) {
        return Slice(Slice(bytes_, segment.p_offset, segment.p_filesz), address - segment.p_vaddr);
      }
    }
    return {};
  }

  uint64_t TagValue(int64_t tag) const { return tags_.contains(tag) ? tags_.at(tag) : 0; }
  std::string_view TagTable(int64_t tag) const {
    return tags_.contains(tag) ? BytesAt(TagValue(tag)) : "";
  }
  std::string_view StringAt(uint64_t offset) { return NameAt(elf_.strings_, offset); }

  std::string_view NameAt(std::string_view table, uint64_t offset) {
    const std::string_view name = TextAt(Slice(table, offset, room_for_names_), 0);
    room_for_names_ -= name.size();
    return name;
  }

  bool ReadTags(std::string_view table) {
    std::vector<uint64_t> needed;
    for (size_t i = 0; i < kMaxRecords; ++i) {
      const auto tag = ElementAt<Elf64_Dyn>(table, i);
      if (tag.d_tag == DT_NULL) break;
      tags_[tag.d_tag] = tag.d_un.d_val;
      if (tag.d_tag == DT_NEEDED || tag.d_tag == DT_FILTER) needed.push_back(tag.d_un.d_val);
    }
    elf_.strings_ = TagTable(DT_STRTAB);
    elf_.symbols_ = TagTable(DT_SYMTAB);
    elf_.symbol_versions_ = TagTable(DT_VERSYM);
    elf_.gnu_hash_ = TagTable(DT_GNU_HASH);
    elf_.sysv_hash_ = TagTable(DT_HASH);
    // The first DT_RELACOUNT relocations are relative ones, which name no symbol.
    elf_.relocations_ = Slice(Slice(TagTable(DT_RELA), 0, TagValue(DT_RELASZ)),
                              TagValue(DT_RELACOUNT) * sizeof(Elf64_Rela));
    elf_.call_relocations_ = Slice(TagTable(DT_JMPREL), 0, TagValue(DT_PLTRELSZ));
    for (const uint64_t offset : needed) elf_.needed_.emplace_back(StringAt(offset));
    if (tags_.contains(DT_SONAME)) elf_.soname_ = StringAt(TagValue(DT_SONAME));
    if (tags_.contains(DT_RUNPATH)) {
      elf_.runpath_ = StringAt(TagValue(DT_RUNPATH));
    } else if (tags_.contains(DT_RPATH)) {
      elf_.rpath_ = StringAt(TagValue(DT_RPATH));
    }
    const uint64_t flags = TagValue(DT_FLAGS_1);
    elf_.is_program_ |= (flags & DF_1_PIE) != 0;
    elf_.skips_default_folders_ = (flags & DF_1_NODEFLIB) != 0;
    elf_.binds_now_ = (flags & DF_1_NOW) != 0 || (TagValue(DT_FLAGS) & DF_BIND_NOW) != 0 ||
                      tags_.contains(DT_BIND_NOW);
    return !elf_.strings_.empty() && !elf_.symbols_.empty() && !Contains(elf_.needed_, "");
  }

  // Records the version that symbols refer to by `index`.
  void SetVersionEntry(uint16_t index, const VersionEntry& entry) {
    const size_t slot = index & 0x7fffU;
    if (elf_.version_table_.size() <= slot) elf_.version_table_.resize(slot + 1);
    elf_.version_table_[slot] = entry;
  }

  bool ReadVersionNeeds() {
    for (std::string_view rest = TagTable(DT_VERNEED); !rest.empty();) {
      const auto need = RecordAt<Elf64_Verneed>(rest, 0);
      if (need.vn_version != 1) return false;
      for (std::string_view entries = Slice(rest, need.vn_aux); !entries.empty();) {
        if (elf_.version_needs_.size() == kMaxRecords) return false;
        const auto entry = RecordAt<Elf64_Vernaux>(entries, 0);
        elf_.version_needs_.push_back({StringAt(need.vn_file), StringAt(entry.vna_name),
                                       (entry.vna_flags & VER_FLG_WEAK) != 0});
        SetVersionEntry(entry.vna_other, {StringAt(entry.vna_name), StringAt(need.vn_file)});
        entries = entry.vna_next == 0 ? "" : Slice(entries, entry.vna_next);
      }
      rest = need.vn_next == 0 ? "" : Slice(rest, need.vn_next);
    }
    return true;
  }

  bool ReadVersionDefinitions() {
    for (std::string_view rest = TagTable(DT_VERDEF); !rest.empty();) {
      const auto definition = RecordAt<Elf64_Verdef>(rest, 0);
      if (definition.vd_version != 1 || elf_.versions_.size() == kMaxRecords) return false;
      const std::string_view name =
          StringAt(RecordAt<Elf64_Verdaux>(rest, definition.vd_aux).vda_name);
      elf_.versions_.push_back(name);
      // The first stands for the file itself, and its symbols count as having no version.
      if ((definition.vd_flags & VER_FLG_BASE) == 0) SetVersionEntry(definition.vd_ndx, {name, ""});
      rest = definition.vd_next == 0 ? "" : Slice(rest, definition.vd_next);
    }
    return true;
  }

  ElfFile& elf_;
  const std::string_view bytes_;
  std::vector<Elf64_Phdr> segments_;
  std::map<int64_t, uint64_t> tags_;
  size_t room_for_names_ = kMaxNameBytes;
};

StatusOr<ElfFile> ElfFile::Open(const std::string& path) {
  ElfFile elf;
  ASSIGN_OR_RETURN(elf.file_, MappedFile::Open(path));
  Status parsed;
  if (!elf.file_.Read([&] { parsed = Parser(elf).Run(path); }))
    return Corrupt("{} was cut short while it was read, or its disk has failed", path);
  RETURN_IF_ERROR(parsed);
  return elf;
}

bool ElfFile::HasMagic(const std::string& path) {
  const auto fd = OpenRegularFile(path);
  std::array<char, SELFMAG> start{};
  return fd.ok() && read(fd->get(), start.data(), SELFMAG) == SELFMAG &&
         std::string_view(start.data(), SELFMAG) == ELFMAG;
}

bool ElfFile::is_native() const { return machine_ == kOwnMachine; }

std::string_view ElfFile::Section(std::string_view name) const {
  const auto header = RecordAt<Elf64_Ehdr>(bytes(), 0);
  const std::string_view table = Slice(bytes(), header.e_shoff);
  const auto content = [&](const Elf64_Shdr& section) {
    return Slice(bytes(), section.sh_offset, section.sh_type == SHT_NOBITS ? 0 : section.sh_size);
  };
  const std::string_view names = content(ElementAt<Elf64_Shdr>(table, header.e_shstrndx));
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = ElementAt<Elf64_Shdr>(table, i);
    if (TextAt(Slice(names, section.sh_name, name.size() + 1), 0) == name) return content(section);
  }
  return {};
}

}  // namespace gpuform
