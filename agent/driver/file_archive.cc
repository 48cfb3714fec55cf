#include "agent/driver/file_archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <memory>

#include "agent/host/blobs.h"
#include "agent/host/file_system.h"
#include "agent/state/blob_writer.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using ArchiveHandle = std::unique_ptr<archive, decltype(&archive_free)>;

Status ArchiveError(archive* handle, const std::string& action) {
  // libarchive says only "Write error" of a full disk. EILSEQ is its code for a bad format.
  if (const int number = archive_errno(handle); number > 0 && number != EILSEQ)
    return ErrnoError(number, "cannot " + action);
  const char* why = archive_error_string(handle);
  return Failed("cannot {}: {}", action, why == nullptr ? "libarchive gives no reason" : why);
}

Status AddMember(archive* writer, const ArchiveMember& member) {
  struct stat info{};
  if (lstat(member.source.c_str(), &info) != 0)
    return SystemError("cannot examine {}", member.source);
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  archive_entry_copy_stat(entry.get(), &info);
  archive_entry_copy_pathname(entry.get(), member.name.c_str());
  if (const auto target = ReadLink(member.source))
    archive_entry_copy_symlink(entry.get(), target->c_str());
  if (archive_write_header(writer, entry.get()) < ARCHIVE_WARN)
    return ArchiveError(writer, "save " + member.source);
  if (!S_ISREG(info.st_mode)) return OkStatus();
  return StreamFile(member.source, [&](std::string_view data) {
    return archive_write_data(writer, data.data(), data.size()) < 0
               ? ArchiveError(writer, "save " + member.source)
               : OkStatus();
  });
}

}  // namespace

Status WriteArchive(const std::string& path, ArchiveFormat format,
                    const std::vector<ArchiveMember>& members) {
  const ArchiveHandle writer(archive_write_new(), archive_free);
  if (format == ArchiveFormat::kTar) {
    archive_write_set_format_gnutar(writer.get());
  } else {
    archive_write_set_format_ar_bsd(writer.get());
  }
  if (archive_write_open_filename(writer.get(), path.c_str()) != ARCHIVE_OK)
    return ArchiveError(writer.get(), "write " + path);
  for (const ArchiveMember& member : members) RETURN_IF_ERROR(AddMember(writer.get(), member));
  if (archive_write_close(writer.get()) != ARCHIVE_OK)
    return ArchiveError(writer.get(), "write " + path);
  return OkStatus();
}

Strings PathsBelow(const std::string& folder) {
  if (!IsFolder(folder)) return {};
  Strings paths = {folder};
  Walk(folder, [&](const std::string& path, const struct stat&) {
    paths.push_back(folder + "/" + path);
    return true;
  }).IgnoreError();
  return paths;
}

Status ArchivePaths(const std::string& archive_path, const Strings& paths) {
  std::vector<ArchiveMember> members;
  for (const std::string& path : paths) members.push_back({path, path});
  return WriteArchive(archive_path, ArchiveFormat::kTar, members);
}

StatusOr<std::string> KeepPaths(const Layout& layout, const Strings& paths) {
  RETURN_IF_ERROR(MakeFolders(DriverScratchParent(layout), 0700));
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(DriverScratchParent(layout)));
  RETURN_IF_ERROR(ArchivePaths(scratch.path() + "/files", paths));
  return KeepAsBlob(layout, scratch.path() + "/files");
}

Status RestorePaths(const Layout& layout, const std::string& sha256) {
  const std::string blob = layout.Blob(sha256);
  if (!IsIntactBlob(blob)) return Corrupt("the archive {} is missing or damaged", blob);
  const ArchiveHandle reader(archive_read_new(), archive_free);
  const ArchiveHandle disk(archive_write_disk_new(), archive_free);
  archive_read_support_format_tar(reader.get());
  // DKMS and ldconfig compare times. Links on the way, such as /lib, are the system's own.
  archive_write_disk_set_options(
      disk.get(), ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME);
  if (archive_read_open_filename(reader.get(), blob.c_str(), 1 << 16) != ARCHIVE_OK)
    return ArchiveError(reader.get(), "read " + blob);
  archive_entry* entry = nullptr;
  int status = ARCHIVE_OK;
  while (status = archive_read_next_header(reader.get(), &entry), status != ARCHIVE_EOF) {
    if (status < ARCHIVE_WARN) return ArchiveError(reader.get(), "read " + blob);
    // libarchive would make the folder too, but loses the reason if it cannot.
    RETURN_IF_ERROR(MakeFolders(Parent(archive_entry_pathname(entry))));
    if (archive_read_extract2(reader.get(), entry, disk.get()) != ARCHIVE_OK)
      return ArchiveError(reader.get(), Format("put back {}", archive_entry_pathname(entry)));
  }
  if (archive_write_close(disk.get()) != ARCHIVE_OK)
    return ArchiveError(disk.get(), "put back the files of " + blob);
  return OkStatus();
}

StatusOr<std::string> KeepAsBlob(const Layout& layout, const std::string& path) {
  ASSIGN_OR_RETURN(std::string sha256, Sha256OfFile(path));
  if (IsIntactBlob(layout.Blob(sha256))) return sha256;
  ASSIGN_OR_RETURN(BlobWriter writer, BlobWriter::Create(layout, sha256));
  RETURN_IF_ERROR(StreamFile(path, [&](std::string_view data) { return writer.Write(data); }));
  RETURN_IF_ERROR(writer.Finish());
  return sha256;
}

std::string DriverScratchParent(const Layout& layout) { return layout.state + "/driver-scratch"; }

}  // namespace gpuform::agent
