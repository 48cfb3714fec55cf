#include "common/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>

#include "common/compat_note.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/page_cache.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

constexpr uint64_t kMaxBytes = uint64_t{32} << 30;
constexpr int kMaxFiles = 200000;
constexpr size_t kMaxMemberNameBytes = 1024;
constexpr size_t kMaxMemberDepth = 32;
constexpr uint64_t kReleaseEveryBytes = 16 << 20;

Error TooLarge() { return Corrupt("it unpacks to over {}", HumanBytes(kMaxBytes)); }

Error EscapeError(std::string_view what) {
  return Corrupt("{} leads out of the archive's folder", Printable(what))
      .Id(FindingId::kArtifactUnsafe)
      .Fix("NVIDIA's archives never do this. Do not use this copy: check the mirror or index.");
}

// Whether a link at `path` to `target` stays inside the tree. ".." is allowed only at the target's
// start: after a name, which may itself be a link, it could lead anywhere.
bool LinkStaysInside(const std::string& path, const std::string& target) {
  if (target.empty() || target.starts_with('/') || Printable(target) != target) return false;
  size_t depth = Split(path, "/").size() - 1;
  for (const std::string& part : Split(target, "/")) {
    if (part == ".") continue;
    if (part == ".." && depth == 0) return false;
    depth = part == ".." ? depth - 1 : 0;
  }
  return true;
}

// Where a member belongs in the toolkit. Empty for one that is only packaging.
StatusOr<std::string> Destination(const char* member, const v1::Artifact& artifact) {
  if (member == nullptr) return Corrupt("a member's name cannot be read");
  const size_t length = std::strlen(member);
  Strings parts = Split({member, std::min(length, kMaxMemberNameBytes)}, "/");
  if (length > kMaxMemberNameBytes || parts.size() > kMaxMemberDepth) {
    return Corrupt("a name in it has over {} bytes or {} parts", kMaxMemberNameBytes,
                   kMaxMemberDepth);
  }
  std::erase(parts, ".");
  if (parts.empty()) return "";
  if (member[0] == '/' || !IsSafeRelativePath(Join(parts, "/")))
    return EscapeError(Format("'{}'", member));

  const std::string name = parts.back();
  const std::string documents = Format("share/doc/{}/{}", artifact.component(), name);
  if (artifact.format() == v1::Artifact::WHEEL) {
    if (parts[0].ends_with(".dist-info"))
      return Lower(name).starts_with("license") ? documents : "";
    if (parts.size() < 4 || parts[0] != "nvidia" || parts[2] == ".metadata" ||
        name == "__init__.py") {
      return "";
    }
    parts.erase(parts.begin());
  }
  parts.erase(parts.begin());
  if (parts.empty() || parts == Strings{"lib64"}) return "";
  if (parts[0] == "lib64") parts[0] = "lib";
  if (parts[0] == "lib" && artifact.component() == kCompatComponent) parts[0] = kCompatFolder;
  // Every archive has a LICENSE at its top.
  return parts.size() == 1 ? documents : Join(parts, "/");
}

// Fills in the soname of a forward-compatibility library, and the note of its libcuda.
void DescribeCompatLibrary(const std::string& path, v1::File& file) {
  if (Parent(file.path()) != kCompatFolder || !GlobMatches("lib*.so*", BaseName(path))) return;
  const auto elf = ElfFile::Open(path);
  if (!elf.ok() || !IsWord(elf->soname(), "._+-")) return;
  file.set_soname(elf->soname());
  if (const auto note = ParseCompatNote(elf->Section(kCompatNoteSection)))
    *file.mutable_compat_note() = *note;
}

// Unpacks one archive. Run may be called once.
class Unpacker {
 public:
  Unpacker(const v1::Artifact& artifact, const std::string& root,
           const std::function<void(size_t)>& on_written)
      : artifact_(artifact), root_(root), on_written_(on_written) {}

  StatusOr<v1::Contents> Run(const std::string& path) {
    ASSIGN_OR_RETURN(archive_, OpenRegularFile(path));
    contents_.set_archive_size(FileSize(path).value_or(0));
    if (artifact_.format() == v1::Artifact::WHEEL) {
      archive_read_support_format_zip_seekable(reader_.get());
    } else {
      archive_read_support_format_tar(reader_.get());
      archive_read_support_filter_xz(reader_.get());
      archive_read_support_filter_gzip(reader_.get());
    }
    if (archive_read_open_fd(reader_.get(), archive_.get(), 1 << 16) != ARCHIVE_OK)
      return ReadError();
    for (archive_entry* entry = nullptr;;) {
      const int result = archive_read_next_header(reader_.get(), &entry);
      if (result == ARCHIVE_EOF) break;
      if (result < ARCHIVE_WARN) return ReadError();
      RETURN_IF_ERROR(UnpackMember(entry));
    }
    ReleasePages(archive_.get());
    if (contents_.files().empty()) return Corrupt("it holds no files of a CUDA toolkit");
    return std::move(contents_);
  }

 private:
  Error ReadError() {
    const char* reason = archive_error_string(reader_.get());
    return Corrupt("the archive is damaged: {}", reason == nullptr ? "it ends early" : reason);
  }

  Status UnpackMember(archive_entry* entry) {
    ASSIGN_OR_RETURN(const std::string path, Destination(archive_entry_pathname(entry), artifact_));
    const mode_t type = archive_entry_filetype(entry);
    const char* link = archive_entry_symlink(entry);
    if (link != nullptr) {
      // Check the link at its place in the archive too: one that escapes there shows a hostile
      // archive, even if it would be moved or dropped.
      const std::string member = archive_entry_pathname(entry);
      if (!LinkStaysInside(member, link) || (!path.empty() && !LinkStaysInside(path, link))) {
        return EscapeError(Format("the link '{}' to '{}'", member, link));
      }
    }
    // Skipped members count towards the limits too, since reading past them takes time.
    const auto size = static_cast<uint64_t>(archive_entry_size(entry));
    if (++members_ > kMaxFiles) return Corrupt("it has over {} files", kMaxFiles);
    if (size > kMaxBytes - bytes_) return TooLarge();
    if (path.empty() || type == AE_IFDIR) {
      bytes_ += size;
      return OkStatus();
    }
    if (index_.contains(path)) return Corrupt("it holds '{}' twice", path);

    v1::File file;
    file.set_path(path);
    RETURN_IF_ERROR(CreateOnDisk(entry, file));
    list_bytes_ += file.ByteSizeLong();
    if (list_bytes_ > kMaxFileListBytes)
      return Corrupt("its list of files and libraries is over {}", HumanBytes(kMaxFileListBytes));
    index_[path] = contents_.files_size();
    *contents_.add_files() = std::move(file);
    return OkStatus();
  }

  // Creates the member at the path in `file`, and fills in the rest of `file`. A hard link becomes
  // a copy.
  Status CreateOnDisk(archive_entry* entry, v1::File& file) {
    const std::string& path = file.path();
    if (const char* link = archive_entry_symlink(entry)) {
      file.set_link(link);
      return MakeLinkInside(root_, path, link);
    }
    file.set_executable((archive_entry_perm(entry) & 0100) != 0);
    if (const char* original = archive_entry_hardlink(entry)) {
      ASSIGN_OR_RETURN(const std::string source, Destination(original, artifact_));
      if (!index_.contains(source) || !contents_.files(index_[source]).link().empty()) {
        return EscapeError(Format("the hard link '{}' to '{}'", path, original));
      }
      return WriteFile(file,
                       [&](const ChunkSink& to) { return StreamFile(root_ + "/" + source, to); });
    }
    if (archive_entry_filetype(entry) != AE_IFREG) {
      return Corrupt("'{}' is a device or a pipe", path).Id(FindingId::kArtifactUnsafe);
    }
    return WriteFile(file, [&](const ChunkSink& to) { return StreamMember(to); });
  }

  Status StreamMember(const ChunkSink& sink) {
    while (true) {
      const la_ssize_t got = archive_read_data(reader_.get(), buffer_.data(), buffer_.size());
      if (got < 0) return ReadError();
      if (got == 0) return OkStatus();
      RETURN_IF_ERROR(sink({buffer_.data(), static_cast<size_t>(got)}));
    }
  }

  // Writes and hashes what `stream` produces. If the file exists already, it is only compared.
  Status WriteFile(v1::File& file, const std::function<Status(const ChunkSink&)>& stream) {
    const std::string full = root_ + "/" + file.path();
    ASSIGN_OR_RETURN(const Fd folder, OpenParentInside(root_, file.path()));
    const Fd out(openat(folder.get(), BaseName(full).c_str(),
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.executable() ? 0755 : 0644));
    if (!out.valid() && errno != EEXIST) return SystemError("cannot write {}", full);
    BulkWriter writer(out.get(), full, BulkFile::kUnpacked);
    Sha256 hash;
    RETURN_IF_ERROR(stream([&](std::string_view chunk) -> Status {
      hash.Add(chunk);
      file.set_size(file.size() + chunk.size());
      bytes_ += chunk.size();
      if (bytes_ > kMaxBytes) return TooLarge();
      NoteWritten(chunk.size());
      return out.valid() ? writer.Write(chunk) : OkStatus();
    }));
    file.set_sha256(hash.Finish());
    // Two components may carry the same file.
    if (!out.valid() && (ReadLink(full) || Sha256OfFile(full).value_or("") != file.sha256())) {
      return Corrupt("another component has a different '{}'", file.path());
    }
    if (artifact_.component() == kCompatComponent) {
      DescribeCompatLibrary(full, file);
    } else {
      DescribeLibrary(full, file);
    }
    return writer.Finish();
  }

  void NoteWritten(size_t bytes) {
    if (on_written_) on_written_(bytes);
    if (bytes_ < release_at_) return;
    release_at_ = bytes_ + kReleaseEveryBytes;
    ReleasePages(archive_.get(), 0, std::max<off_t>(lseek(archive_.get(), 0, SEEK_CUR), 1));
  }

  const v1::Artifact& artifact_;
  const std::string& root_;
  const std::function<void(size_t)>& on_written_;
  Fd archive_;
  // The value of `bytes_` at which the archive's pages that have been read are next released.
  uint64_t release_at_ = kReleaseEveryBytes;
  std::unique_ptr<archive, int (*)(archive*)> reader_{archive_read_new(), archive_read_free};
  std::string buffer_ = std::string(size_t{256} << 10, '\0');
  v1::Contents contents_;
  // For each path, its index in `contents_`.
  std::map<std::string, int> index_;
  int members_ = 0;
  uint64_t bytes_ = 0;
  size_t list_bytes_ = 0;
};

}  // namespace

void DescribeLibrary(const std::string& path, v1::File& file) {
  if (Parent(file.path()) != "lib" || !GlobMatches("lib/lib*.so*", file.path())) return;
  const auto elf = ElfFile::Open(path);
  if (!elf.ok() || !IsWord(elf->soname(), "._+-")) return;
  file.set_soname(elf->soname());
  for (const std::string& needed : elf->needed()) file.add_needed(Printable(needed));
}

StatusOr<v1::Contents> Unpack(const std::string& archive, const v1::Artifact& artifact,
                              const std::string& root,
                              const std::function<void(size_t)>& on_written) {
  auto contents = Unpacker(artifact, root, on_written).Run(archive);
  if (!contents.ok()) return Error(contents.status()).In("cannot unpack " + artifact.file_name());
  return contents;
}

}  // namespace gpuform
