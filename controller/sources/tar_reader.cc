#include "controller/sources/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include "common/text.h"

namespace gpuform::controller {
namespace {

// A complete tar archive ends with two empty blocks.
constexpr int64_t kClosingBytes = 1024;

std::string OrEmpty(const char* text) { return text == nullptr ? "" : text; }

}  // namespace

TarReader::TarReader() : archive_(archive_read_new(), archive_read_free) {
  archive_read_support_format_tar(archive_.get());
  archive_read_support_format_empty(archive_.get());
  archive_read_support_filter_gzip(archive_.get());
  archive_read_support_filter_zstd(archive_.get());
  archive_read_support_filter_xz(archive_.get());
  archive_read_support_filter_bzip2(archive_.get());
}

TarReader::TarReader(int fd) : TarReader() {
  opened_ = archive_read_open_fd(archive_.get(), fd, buffer_.size()) == ARCHIVE_OK;
}

TarReader::TarReader(Input input) : TarReader() {
  input_ = std::move(input);
  const auto pull = [](archive*, void* self, const void** data) -> la_ssize_t {
    auto& reader = *static_cast<TarReader*>(self);
    const auto chunk = reader.input_();
    reader.input_error_.Update(chunk.status());
    if (!chunk.ok()) return -1;
    *data = chunk->data();
    return static_cast<la_ssize_t>(chunk->size());
  };
  opened_ = archive_read_open(archive_.get(), this, nullptr, pull, nullptr) == ARCHIVE_OK;
}

Status TarReader::Damaged() const {
  RETURN_IF_ERROR(input_error_);
  const std::string reason = Lower(OrEmpty(archive_error_string(archive_.get())));
  return Corrupt("{}",
                 reason.empty() || StrContains(reason, "truncated") ? "it ends early" : reason);
}

StatusOr<std::optional<TarReader::Member>> TarReader::Next() {
  archive_entry* entry = nullptr;
  const int result = opened_ ? archive_read_next_header(archive_.get(), &entry) : ARCHIVE_FATAL;
  if (result == ARCHIVE_EOF) return std::nullopt;
  // A warning is about a name's encoding or an attribute.
  if (result != ARCHIVE_OK && result != ARCHIVE_WARN) return Damaged();
  Member member = {.name = OrEmpty(archive_entry_pathname(entry)),
                   .size = static_cast<uint64_t>(archive_entry_size(entry)),
                   .executable = (archive_entry_perm(entry) & 0111) != 0};
  if (const char* original = archive_entry_hardlink(entry)) {
    member.kind = Kind::kHardLink;
    member.target = original;
  } else if (archive_entry_filetype(entry) == AE_IFLNK) {
    member.kind = Kind::kLink;
    member.target = OrEmpty(archive_entry_symlink(entry));
  } else if (archive_entry_filetype(entry) == AE_IFDIR) {
    member.kind = Kind::kFolder;
  } else if (archive_entry_filetype(entry) == AE_IFREG) {
    member.kind = Kind::kFile;
  }
  return member;
}

Status TarReader::Stream(const ChunkSink& sink) {
  while (true) {
    const la_ssize_t got = archive_read_data(archive_.get(), buffer_.data(), buffer_.size());
    if (got < 0) return Damaged();
    if (got == 0) return OkStatus();
    RETURN_IF_ERROR(sink({buffer_.data(), static_cast<size_t>(got)}));
  }
}

StatusOr<std::string> TarReader::ReadAll(size_t limit) {
  std::string data;
  RETURN_IF_ERROR(Stream([&](std::string_view chunk) -> Status {
    if (data.size() + chunk.size() > limit)
      return Corrupt("a member is over {}", HumanBytes(limit));
    data += chunk;
    return OkStatus();
  }));
  return data;
}

bool TarReader::compressed() const {
  return archive_filter_code(archive_.get(), 0) != ARCHIVE_FILTER_NONE;
}

uint64_t TarReader::position() const { return archive_filter_bytes(archive_.get(), 0); }

bool TarReader::closed() const {
  return archive_filter_bytes(archive_.get(), 0) - archive_read_header_position(archive_.get()) >=
         kClosingBytes;
}

}  // namespace gpuform::controller
