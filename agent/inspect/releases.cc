#include "agent/inspect/releases.h"

#include <cstring>

#include "common/elf.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Finds the banner "Cuda compilation tools, release 13.0, V13.0.88", and returns "13.0.88".
std::string ReleaseInText(std::string_view text) {
  constexpr std::string_view kBanner = "compilation tools, release ";
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(1)) {
    const void* found = memmem(rest.data(), rest.size(), kBanner.data(), kBanner.size());
    if (found == nullptr) break;
    rest.remove_prefix(static_cast<const char*>(found) - rest.data());
    const Strings words =
        Split(rest.substr(kBanner.size(), 32), std::string_view(", V\n\"'\\\0", 8));
    if (words.size() > 1 && Version::Parse(words[1])) return words[1];
  }
  return "";
}

}  // namespace

std::string ReleaseInProgram(const std::string& path) {
  const auto elf = ElfFile::Open(path);
  const MappedFile file = elf.ok() ? elf->file() : MappedFile::Open(path).value_or(MappedFile());
  std::string release;
  const auto find = [&] {
    release = ReleaseInText(elf.ok() ? elf->Section(".rodata") : file.bytes());
  };
  return file.Read(find) ? release : "";
}

std::string ReleaseInHeader(const std::string& path, std::string_view macro) {
  const uint32_t number = NumberAfter(path, Format("#define {}", macro));
  return number == 0 ? "" : Format("{}.{}", number / 1000, number % 1000 / 10);
}

std::string ReleaseInName(const std::string& path, size_t fields) {
  const std::string name = BaseName(path);
  const std::string release = StrContains(name, ".so.") ? name.substr(name.find(".so.") + 4) : "";
  return Version::Of(release).size() >= fields ? release : "";
}

Version ReleaseOfPackage(const std::string& version) {
  return Version::Of(
      Join(Split(version.substr(0, version.find_first_not_of("0123456789.")), "."), "."));
}

uint32_t NumberAfter(const std::string& path, std::string_view words) {
  const std::string text = ReadFile(path).value_or("");
  const size_t at = text.find(words);
  if (at == std::string::npos) return 0;
  return static_cast<uint32_t>(std::strtoul(text.c_str() + at + words.size(), nullptr, 10));
}

}  // namespace gpuform::agent
