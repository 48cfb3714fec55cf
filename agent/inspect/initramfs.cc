#include "agent/inspect/initramfs.h"

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <memory>

#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The proprietary module has a little over 100 MiB.
constexpr size_t kMaxModuleBytes = 256 << 20;

using ArchiveReader = std::unique_ptr<archive, decltype(&archive_read_free)>;

// Reads `bytes` in the format that `support_format` enables, however the kernel lets it be packed.
// Null if it is not in that format.
ArchiveReader OpenCompressed(std::string_view bytes, int (*support_format)(archive*)) {
  ArchiveReader reader(archive_read_new(), archive_read_free);
  for (const auto support : {support_format, archive_read_support_filter_gzip,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd,
                             archive_read_support_filter_lz4, archive_read_support_filter_bzip2})
    support(reader.get());
  if (archive_read_open_memory(reader.get(), bytes.data(), bytes.size()) != ARCHIVE_OK)
    reader.reset();
  return reader;
}

std::string ReadMember(archive* reader) {
  std::string member;
  std::array<char, 1 << 16> block{};
  while (member.size() < kMaxModuleBytes) {
    const la_ssize_t size = archive_read_data(reader, block.data(), block.size());
    if (size <= 0) break;
    member.append(block.data(), size);
  }
  return member;
}

// A module's .modinfo section is a list of KEY=value, each ended by a zero byte.
std::string VersionOfModule(std::string_view file) {
  const ArchiveReader reader = OpenCompressed(file, archive_read_support_format_raw);
  archive_entry* entry = nullptr;
  if (!reader || archive_read_next_header(reader.get(), &entry) != ARCHIVE_OK) return "";
  const std::string module = ReadMember(reader.get());
  constexpr std::string_view kKey("\0version=", 9);
  for (size_t at = module.find(kKey); at != std::string::npos; at = module.find(kKey, at + 1)) {
    const std::string value = module.c_str() + at + kKey.size();
    if (IsWord(value, ".") && Version::Of(value).size() > 1) return value;
  }
  return "";
}

}  // namespace

bool IsNvidiaModule(std::string_view path) {
  const std::string name = BaseName(path);
  return name.starts_with("nvidia.ko") || name.starts_with("nvidia-current.ko") ||
         name.starts_with("nvidia-current-open.ko");
}

GpuModulesInInitramfs ReadGpuModules(std::string_view image) {
  GpuModulesInInitramfs found;
  // An image is plain archives, as of microcode, each padded with zeros, and then a compressed one.
  while (true) {
    image.remove_prefix(std::min(image.find_first_not_of('\0'), image.size()));
    const ArchiveReader reader = OpenCompressed(image, archive_read_support_format_cpio);
    if (!reader) return found;
    archive_entry* entry = nullptr;
    int status = ARCHIVE_OK;
    // A name that is not ASCII gives only a warning.
    while (status = archive_read_next_header(reader.get(), &entry),
           status == ARCHIVE_OK || status == ARCHIVE_WARN) {
      const char* path = archive_entry_pathname(entry);
      if (path == nullptr) continue;
      found.has_nouveau |= BaseName(path).starts_with("nouveau.ko");
      if (IsNvidiaModule(path)) found.nvidia = VersionOfModule(ReadMember(reader.get()));
      if (!found.nvidia.empty()) return found;
    }
    const la_int64_t length = archive_filter_bytes(reader.get(), 0);
    if (status != ARCHIVE_EOF || archive_filter_count(reader.get()) > 1 || length <= 0)
      return found;
    image.remove_prefix(std::min<size_t>(length, image.size()));
  }
}

}  // namespace gpuform::agent
