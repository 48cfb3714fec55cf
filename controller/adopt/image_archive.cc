#include "controller/adopt/image_archive.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/folder.h"
#include "controller/playbook/python_spec.h"

namespace gpuform::controller {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr int kMaxArchiveLinks = 8;

// Returns a member's name with a leading slash, and without "." or "..".
std::string NormalizeName(const std::string& name, const std::string& folder = "/") {
  return StrContains(name, "://") ? "/" : ResolveLocation(name, folder);
}

}  // namespace

StatusOr<ImageArchive> ImageArchive::Open(const std::string& path, const std::string& scratch,
                                          Progress::Task& task) {
  ImageArchive archive;
  if (IsFolder(path)) {
    archive.folder_ = path;
  } else {
    RETURN_IF_ERROR(archive.Index(path, scratch, task));
  }
  return archive;
}

Status ImageArchive::Index(const std::string& path, const std::string& scratch,
                           Progress::Task& task) {
  const auto file = OpenFile(path, O_RDONLY);
  if (!file.ok()) return Invalid("{}", MessageOf(file.status()));
  const auto size = FileSize(path);
  TarReader tar(file->get());
  for (size_t count = 0;; ++count) {
    const auto next = tar.Next();
    // A file that does not even start as a tar archive is reported as foreign, not as damaged.
    if (!next.ok()) return count == 0 ? OkStatus() : next.status();
    if (!*next) return OkStatus();
    const TarReader::Member& member = **next;
    const std::string name = NormalizeName(member.name);
    if (member.kind == TarReader::Kind::kLink)
      links_[name] = NormalizeName(member.target, Parent(name));
    if (member.kind == TarReader::Kind::kHardLink) links_[name] = NormalizeName(member.target);
    if (member.kind != TarReader::Kind::kFile) continue;
    if (size && !tar.compressed()) {
      if (tar.position() + member.size > *size) return Corrupt("it ends early");
      files_[name] = {path, tar.position(), member.size};
      continue;
    }
    const std::string copy = Format("{}/member-{}", scratch, count);
    ASSIGN_OR_RETURN(const Fd out, OpenFile(copy, O_WRONLY | O_CREAT | O_EXCL, 0600));
    RETURN_IF_ERROR(tar.Stream([&](std::string_view chunk) {
      if (size) task.Advance(lseek(file->get(), 0, SEEK_CUR), *size);
      return WriteAll(out.get(), chunk, copy);
    }));
    files_[name] = {copy, 0, member.size};
  }
}

std::optional<ImageArchive::Extent> ImageArchive::Find(const std::string& name) const {
  std::string path = NormalizeName(name);
  if (!folder_.empty()) {
    const auto size = FileSize(folder_ + path);
    return size ? std::optional(Extent{folder_ + path, 0, *size}) : std::nullopt;
  }
  for (int links = 0; links < kMaxArchiveLinks && links_.contains(path); ++links)
    path = links_.at(path);
  return files_.contains(path) ? std::optional(files_.at(path)) : std::nullopt;
}

StatusOr<TarReader::Input> ImageArchive::Read(const std::string& name) const {
  const auto extent = Find(name);
  if (!extent) return Corrupt("it lacks {}", name);
  ASSIGN_OR_RETURN(Fd opened, OpenRegularFile(extent->file));
  return TarReader::Input(
      [left = *extent, file = std::make_shared<Fd>(std::move(opened)),
       buffer = std::string(kChunkBytes, '\0')]() mutable -> StatusOr<std::string_view> {
        const ssize_t got =
            pread(file->get(), buffer.data(), std::min<uint64_t>(left.size, buffer.size()),
                  static_cast<off_t>(left.offset));
        if (got < 0) return SystemError("cannot read {}", left.file);
        left.offset += got;
        left.size -= got;
        return std::string_view(buffer.data(), got);
      });
}

}  // namespace gpuform::controller
