#include <archive.h>
#include <archive_entry.h>

#include "common/sha256.h"
#include "controller/bundle/bundle.h"
#include "controller/sources/tar_reader.h"

namespace gpuform::controller {
namespace {

// Writes a plain tar archive. Its members are mostly compressed already.
class TarWriter {
 public:
  explicit TarWriter(std::string path) : path_(std::move(path)) {}

  Status Open(int fd) {
    archive_write_set_format_pax_restricted(archive_.get());
    archive_write_set_bytes_per_block(archive_.get(), 1 << 20);
    archive_write_set_bytes_in_last_block(archive_.get(), 1);
    return Check(archive_write_open_fd(archive_.get(), fd));
  }

  Status Begin(const std::string& name, uint64_t size, mode_t mode) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | mode);
    archive_entry_set_size(entry.get(), static_cast<int64_t>(size));
    return Check(archive_write_header(archive_.get(), entry.get()));
  }

  Status Write(std::string_view data) {
    return Check(archive_write_data(archive_.get(), data.data(), data.size()));
  }

  Status Close() { return Check(archive_write_close(archive_.get())); }

 private:
  Status Check(int64_t result) const {
    if (result >= ARCHIVE_OK || result == ARCHIVE_WARN) return OkStatus();
    return ErrnoError(archive_errno(archive_.get()), "cannot write " + path_);
  }

  std::string path_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_write_new(), archive_write_free};
};

}  // namespace

Status CheckBundlePath(const std::string& path) {
  if (!IsFolder(Parent(path))) return Invalid("there is no folder {}", Parent(path));
  if (!Exists(path)) return OkStatus();
  if (const auto file = OpenRegularFile(path); file.ok()) {
    const auto first = TarReader(file->get()).Next();
    if (first.ok() && (!*first || (*first)->name == kManifestMember)) return OkStatus();
  }
  return Invalid("{} exists and is not a bundle, so it is not replaced", path)
      .Id(FindingId::kBundleConflict)
      .Fix("Name another file with -o.");
}

StatusOr<std::string> WriteBundle(const Manifest& manifest, const std::string& path,
                                  Progress& progress) {
  // A playbook may hold an index's login, so the bundle is as private as its most private file.
  const bool secret =
      Any(manifest.files, [](const BundleEntry& one) { return (one.mode & 0004) == 0; });
  ASSIGN_OR_RETURN(PendingFile file,
                   PendingFile::Create(RealPath(path).value_or(path), secret ? 0600 : 0644));
  TarWriter tar(path);
  RETURN_IF_ERROR(tar.Open(file.fd()));
  const std::string text = EncodeManifest(manifest);
  std::string fingerprint = Sha256Of(text);
  RETURN_IF_ERROR(tar.Begin(kManifestMember, text.size(), 0644));
  RETURN_IF_ERROR(tar.Write(text));
  RETURN_IF_ERROR(tar.Begin(kFingerprintMember, fingerprint.size(), 0644));
  RETURN_IF_ERROR(tar.Write(fingerprint));

  Progress::Task task(progress, BaseName(path));
  task.SetStatus("writing");
  const uint64_t total = manifest.Bytes();
  uint64_t done = 0;
  const auto copy = [&](const std::string& member, const BundleEntry& entry) -> Status {
    RETURN_IF_ERROR(tar.Begin(member, entry.size, entry.mode));
    Sha256 hash;
    RETURN_IF_ERROR(StreamFile(entry.source, [&](std::string_view chunk) {
      hash.Add(chunk);
      task.Advance(done += chunk.size(), total);
      return tar.Write(chunk);
    }));
    if (hash.Finish() == entry.sha256) return OkStatus();
    return Corrupt("{} changed while the bundle was written", entry.source)
        .Id(FindingId::kArtifactHash)
        .Fix("Run the command again.");
  };
  for (const BundleEntry& entry : manifest.files) {
    if (entry.link.empty()) RETURN_IF_ERROR(copy("files/" + entry.name, entry));
  }
  for (const BundleEntry& entry : manifest.artifacts)
    RETURN_IF_ERROR(copy("artifacts/" + entry.sha256, entry));
  RETURN_IF_ERROR(tar.Close());
  RETURN_IF_ERROR(file.Commit());
  return fingerprint;
}

}  // namespace gpuform::controller
