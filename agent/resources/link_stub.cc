#include "agent/resources/link_stub.h"

#include <elf.h>

#include <array>
#include <cctype>
#include <cstring>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The machine code of "return 34", which is CUDA_ERROR_STUB_LIBRARY.
#if defined(__x86_64__)
constexpr uint16_t kMachine = EM_X86_64;
constexpr std::array<uint8_t, 8> kCode = {0xb8, 34, 0, 0, 0, 0xc3, 0x90, 0x90};
#elif defined(__aarch64__)
constexpr uint16_t kMachine = EM_AARCH64;
constexpr std::array<uint8_t, 8> kCode = {0x40, 0x04, 0x80, 0x52, 0xc0, 0x03, 0x5f, 0xd6};
#endif

// The largest page size in use. The writable view of the file is mapped a multiple of it higher.
constexpr uint64_t kPage = 0x10000;

enum Section : uint16_t { kNone, kText, kStrings, kSymbols, kHash, kDynamic, kSections };

template <typename Records>
std::string_view Bytes(const Records& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof records[0]};
}

uint32_t AddString(std::string& table, const std::string& text) {
  const auto offset = static_cast<uint32_t>(table.size());
  table.append(text).push_back('\0');
  return offset;
}

bool IsFunctionName(const std::string& word) {
  return word.size() > 2 && word.starts_with("cu") && std::isupper(word[2]) != 0 &&
         IsWord(word, "_");
}

}  // namespace

std::set<std::string> DriverFunctions(const std::string& header) {
  std::set<std::string> names;
  for (const std::string& line : Split(header, "\n")) {
    const Strings words = Split(line, " \t\r()*");
    const bool renames = words.size() > 2 && words[0] == "#define" && IsFunctionName(words[1]);
    for (size_t i = 1; i < words.size(); ++i) {
      if (!IsFunctionName(words[i]) || (!renames && words[i - 1] != "CUDAAPI")) continue;
      names.insert(words[i]);
      // The names for per-thread default streams.
      if (words[i - 1] == "__CUDA_API_PTDS") names.insert(words[i] + "_ptds");
      if (words[i - 1] == "__CUDA_API_PTSZ") names.insert(words[i] + "_ptsz");
    }
  }
  return names;
}

std::string StubLibrary(const std::string& soname, const std::set<std::string>& functions) {
  std::array<Elf64_Phdr, 4> segments{};
  std::array<Elf64_Shdr, kSections> sections{};
  std::string file(sizeof(Elf64_Ehdr) + sizeof segments, '\0');

  // One table serves for the names of symbols and of sections.
  std::string strings(1, '\0');
  Section next = kText;
  for (const char* name : {".text", ".dynstr", ".dynsym", ".hash", ".dynamic"}) {
    sections[next].sh_name = AddString(strings, name);
    next = static_cast<Section>(next + 1);
  }
  const auto place = [&](Section which, uint32_t type, std::string_view data, Section link = kNone,
                         uint64_t record_size = 0) {
    Elf64_Shdr& section = sections[which];
    section = {section.sh_name, type, SHF_ALLOC, file.size(), file.size(),
               data.size(),     link, 0,         8,           record_size};
    file.append(data).resize((file.size() + 7) / 8 * 8);
  };

  // Each function has an address of its own, so that none is an alias of another.
  std::string code;
  std::vector<Elf64_Sym> symbols(1);
  // A SysV hash table with one bucket, whose chain runs through every symbol.
  const auto count = static_cast<uint32_t>(functions.size());
  std::vector<uint32_t> hash = {1, count + 1, count, 0};
  for (const std::string& function : functions) {
    hash.push_back(static_cast<uint32_t>(symbols.size() - 1));
    symbols.push_back({AddString(strings, function), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                       STV_DEFAULT, kText, file.size() + code.size(), kCode.size()});
    code += Bytes(kCode);
  }
  const uint32_t soname_offset = AddString(strings, soname);
  place(kText, SHT_PROGBITS, code);
  place(kStrings, SHT_STRTAB, strings);
  place(kSymbols, SHT_DYNSYM, Bytes(symbols), kStrings, sizeof(Elf64_Sym));
  place(kHash, SHT_HASH, Bytes(hash), kSymbols, sizeof(uint32_t));
  const std::vector<Elf64_Dyn> tags = {{DT_SONAME, {soname_offset}},
                                       {DT_HASH, {sections[kHash].sh_addr}},
                                       {DT_STRTAB, {sections[kStrings].sh_addr}},
                                       {DT_STRSZ, {strings.size()}},
                                       {DT_SYMTAB, {sections[kSymbols].sh_addr}},
                                       {DT_SYMENT, {sizeof(Elf64_Sym)}},
                                       {DT_NULL, {0}}};
  place(kDynamic, SHT_DYNAMIC, Bytes(tags), kStrings, sizeof(Elf64_Dyn));
  sections[kText].sh_flags |= SHF_EXECINSTR;
  sections[kSymbols].sh_info = 1;
  Elf64_Shdr& dynamic = sections[kDynamic];
  dynamic.sh_flags |= SHF_WRITE;
  dynamic.sh_addr += (file.size() / kPage + 1) * kPage;

  segments[0] = {PT_LOAD, PF_R | PF_X, 0, 0, 0, dynamic.sh_offset, dynamic.sh_offset, kPage};
  segments[1] = {PT_LOAD,         PF_R | PF_W,     dynamic.sh_offset, dynamic.sh_addr,
                 dynamic.sh_addr, dynamic.sh_size, dynamic.sh_size,   kPage};
  segments[2] = segments[1];
  segments[2].p_type = PT_DYNAMIC;
  segments[2].p_align = 8;
  segments[3] = {PT_GNU_STACK, PF_R | PF_W};
  const Elf64_Ehdr header = {
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_DYN,
      .e_machine = kMachine,
      .e_version = EV_CURRENT,
      .e_phoff = sizeof(Elf64_Ehdr),
      .e_shoff = file.size(),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_phentsize = sizeof(Elf64_Phdr),
      .e_phnum = segments.size(),
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = kSections,
      .e_shstrndx = kStrings};
  std::memcpy(file.data(), &header, sizeof header);
  std::memcpy(file.data() + sizeof header, segments.data(), sizeof segments);
  return file.append(Bytes(sections));
}

StatusOr<std::string> DriverLinkStub(const std::string& include_folder) {
  // The profiler's functions are declared in a component that may not be installed.
  std::set<std::string> functions = {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"};
  for (const char* name : {"cuda.h", "cudaEGL.h", "cudaGL.h", "cudaVDPAU.h"}) {
    const std::string path = include_folder + "/" + name;
    if (!Exists(path)) continue;
    ASSIGN_OR_RETURN(const std::string header, ReadFile(path));
    functions.merge(DriverFunctions(header));
  }
  return StubLibrary("libcuda.so.1", functions);
}

}  // namespace gpuform::agent
