// A file's imports and exports, by the rules of glibc's symbol lookup.
#include <elf.h>

#include <map>

#include "common/bytes.h"
#include "common/elf.h"

namespace gpuform {
namespace {

// An entry of the version table is an index, and a bit that marks a version as not the default.
constexpr uint16_t kHidden = 0x8000;
constexpr uint16_t kIndexBits = 0x7fff;
// An import with no version takes a library's first version as readily as none.
constexpr uint16_t kFirstVersion = 2;

// The header of DT_GNU_HASH. A Bloom filter, the buckets and the chains follow it.
struct GnuHashHeader {
  uint64_t BucketsAt() const { return sizeof *this + uint64_t{bloom_words} * 8; }
  uint64_t ChainsAt() const { return BucketsAt() + uint64_t{buckets} * 4; }

  uint32_t buckets;
  uint32_t first_symbol;
  uint32_t bloom_words;
  uint32_t bloom_shift;
};

uint32_t SysvHashOf(std::string_view name) {
  uint32_t hash = 0;
  for (const char c : name) {
    hash = (hash << 4) + static_cast<unsigned char>(c);
    hash = (hash ^ ((hash & 0xf0000000) >> 24)) & 0x0fffffff;
  }
  return hash;
}

}  // namespace

uint32_t ElfFile::HashOf(std::string_view name) {
  uint32_t hash = 5381;
  for (const char c : name) hash = hash * 33 + static_cast<unsigned char>(c);
  return hash;
}

uint16_t ElfFile::VersionIndex(uint32_t index) const {
  return ElementAt<uint16_t>(symbol_versions_, index);
}

ElfSymbol ElfFile::SymbolAt(uint32_t index) const {
  const auto entry = ElementAt<Elf64_Sym>(symbols_, index);
  const size_t slot = VersionIndex(index) & kIndexBits;
  const VersionEntry version = slot < version_table_.size() ? version_table_[slot] : VersionEntry();
  return {TextAt(strings_, entry.st_name), version.name, version.library,
          ELF64_ST_BIND(entry.st_info) == STB_WEAK};
}

bool ElfFile::IsExported(uint32_t index) const {
  const auto entry = ElementAt<Elf64_Sym>(symbols_, index);
  const int visibility = ELF64_ST_VISIBILITY(entry.st_other);
  const bool has_value =
      entry.st_value != 0 || entry.st_shndx == SHN_ABS || ELF64_ST_TYPE(entry.st_info) == STT_TLS;
  return entry.st_shndx != SHN_UNDEF && has_value && ELF64_ST_BIND(entry.st_info) != STB_LOCAL &&
         visibility != STV_HIDDEN && visibility != STV_INTERNAL;
}

std::vector<ElfSymbol> ElfFile::Imports() const {
  const uint32_t copy = machine_ == EM_AARCH64 ? R_AARCH64_COPY : R_X86_64_COPY;
  const uint32_t call = machine_ == EM_AARCH64 ? R_AARCH64_JUMP_SLOT : R_X86_64_JUMP_SLOT;
  std::map<uint32_t, bool> only_called;
  for (const std::string_view table : {relocations_, call_relocations_}) {
    for (size_t i = 0; i < table.size() / sizeof(Elf64_Rela); ++i) {
      const uint64_t info = ElementAt<Elf64_Rela>(table, i).r_info;
      const auto entry = ElementAt<Elf64_Sym>(symbols_, ELF64_R_SYM(info));
      const bool outside = entry.st_shndx == SHN_UNDEF || ELF64_R_TYPE(info) == copy;
      if (!outside || ELF64_ST_BIND(entry.st_info) == STB_LOCAL) continue;
      only_called.try_emplace(ELF64_R_SYM(info), true).first->second &= ELF64_R_TYPE(info) == call;
    }
  }
  std::vector<ElfSymbol> imports;
  imports.reserve(only_called.size());
  for (const auto& [index, lazy] : only_called) imports.emplace_back(SymbolAt(index)).lazy = lazy;
  return imports;
}

template <typename Visit>
bool ElfFile::SearchChain(std::string_view name, uint32_t hash, Visit visit) const {
  const size_t max_symbols = symbols_.size() / sizeof(Elf64_Sym);
  if (gnu_hash_.empty()) {
    const auto buckets = ElementAt<uint32_t>(sysv_hash_, 0);
    if (buckets == 0) return false;
    auto index = ElementAt<uint32_t>(sysv_hash_, 2 + uint64_t{SysvHashOf(name) % buckets});
    for (size_t steps = 0; index != 0 && steps < max_symbols; ++steps) {
      if (visit(index)) return true;
      index = ElementAt<uint32_t>(sysv_hash_, 2 + uint64_t{buckets} + index);
    }
    return false;
  }
  const auto header = RecordAt<GnuHashHeader>(gnu_hash_, 0);
  if (header.buckets == 0) return false;
  const auto bloom = ElementAt<uint64_t>(gnu_hash_, 2 + ((hash / 64) & (header.bloom_words - 1)));
  if (((bloom >> (hash % 64)) & (bloom >> ((hash >> (header.bloom_shift % 32)) % 64)) & 1) == 0) {
    return false;
  }
  const std::string_view chains = Slice(gnu_hash_, header.ChainsAt());
  auto index = ElementAt<uint32_t>(Slice(gnu_hash_, header.BucketsAt()), hash % header.buckets);
  for (; index != 0 && index < max_symbols; ++index) {
    const auto link = ElementAt<uint32_t>(chains, index - header.first_symbol);
    if ((link | 1) == (hash | 1) && visit(index)) return true;
    if ((link & 1) != 0) break;
  }
  return false;
}

bool ElfFile::Defines(const ElfSymbol& wanted, uint32_t hash) const {
  return SearchChain(wanted.name, hash, [&](uint32_t index) {
    const ElfSymbol symbol = SymbolAt(index);
    if (symbol.name != wanted.name || !IsExported(index)) return false;
    const bool hidden = (VersionIndex(index) & kHidden) != 0;
    if (wanted.version.empty()) {
      return !hidden || (VersionIndex(index) & kIndexBits) <= kFirstVersion;
    }
    return symbol.version == wanted.version || (symbol.version.empty() && !hidden);
  });
}

// No tag gives the size of the symbol table, so it is taken from the end of the last hash chain.
uint32_t ElfFile::SymbolCount() const {
  const auto max_symbols = static_cast<uint32_t>(symbols_.size() / sizeof(Elf64_Sym));
  if (gnu_hash_.empty()) return std::min(max_symbols, ElementAt<uint32_t>(sysv_hash_, 1));
  const auto header = RecordAt<GnuHashHeader>(gnu_hash_, 0);
  const std::string_view buckets = Slice(gnu_hash_, header.BucketsAt(), header.buckets * 4ULL);
  uint32_t last = 0;
  for (size_t i = 0; i < buckets.size() / 4; ++i) {
    last = std::max(last, ElementAt<uint32_t>(buckets, i));
  }
  if (last == 0 || last >= max_symbols) return 0;
  const std::string_view chains = Slice(gnu_hash_, header.ChainsAt());
  while (last + 1 < max_symbols &&
         (ElementAt<uint32_t>(chains, last - header.first_symbol) & 1) == 0) {
    ++last;
  }
  return last + 1;
}

void ElfFile::ForEachExport(const std::function<void(const ElfSymbol&)>& visit) const {
  const uint32_t count = SymbolCount();
  for (uint32_t index = 1; index < count; ++index) {
    if (IsExported(index)) visit(SymbolAt(index));
  }
}

}  // namespace gpuform
