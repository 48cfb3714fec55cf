#include <fcntl.h>

#include "common/sha256.h"
#include "controller/bundle/bundle.h"
#include "controller/sources/tar_reader.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxManifestBytes = size_t{64} << 20;

// Reads a bundle once, from front to back. Files wait in a scratch folder until all is checked.
class BundleLoader {
 public:
  BundleLoader(const std::string& path, int fd, const std::string& folder, const Cache& cache)
      : path_(path), folder_(folder), cache_(cache), tar_(fd) {}

  StatusOr<LoadedBundle> Run() {
    RETURN_IF_ERROR(ReadManifest());
    RETURN_IF_ERROR(CheckConflicts());
    const Manifest& manifest = loaded_.manifest;
    ASSIGN_OR_RETURN(const ScratchFolder scratch, cache_.Scratch());
    task_.emplace(cache_.progress(), BaseName(path_));
    task_->SetStatus("checking and loading");
    total_ = manifest.Bytes();
    for (const BundleEntry& file : manifest.files) {
      if (file.link.empty())
        RETURN_IF_ERROR(
            ExtractMember("files/" + file.name, file, scratch.path() + "/" + file.sha256));
    }
    for (const BundleEntry& one : manifest.artifacts)
      RETURN_IF_ERROR(ExtractMember("artifacts/" + one.sha256, one, cache_.Path(one.sha256)));
    ASSIGN_OR_RETURN(const auto more, tar_.Next());
    if (more) return Corrupt("its manifest does not list '{}'", more->name);
    if (!tar_.closed()) return Corrupt("it ends early");

    // Conflicts are checked again, since loading takes long. The playbook is installed last, so
    // that if it is there, everything else is.
    RETURN_IF_ERROR(CheckConflicts());
    RETURN_IF_ERROR(MakeFolders(folder_));
    for (const bool playbook : {false, true}) {
      for (const BundleEntry& file : manifest.files) {
        if ((file.name == manifest.playbook) == playbook)
          RETURN_IF_ERROR(InstallFile(file, scratch.path() + "/" + file.sha256));
      }
    }
    return loaded_;
  }

 private:
  Status ReadManifest() {
    const auto first = tar_.Next();
    if (!first.ok() || !*first || (*first)->name != kManifestMember) {
      return Invalid("{} is not a gpuform bundle", path_)
          .Id(FindingId::kBundleForeign)
          .Fix("Name a file that `gpuform bundle PLAYBOOK` wrote.");
    }
    ASSIGN_OR_RETURN(const std::string text, tar_.ReadAll(kMaxManifestBytes));
    if (const uint64_t version = VersionOfManifest(text); version > kBundleVersion) {
      return Invalid("{} has format {}, and this gpuform knows only up to {}", path_, version,
                     kBundleVersion)
          .Id(FindingId::kBundleVersion)
          .Fix("Upgrade gpuform. Nothing was loaded.");
    }
    RETURN_IF_ERROR(ExpectMember(kFingerprintMember, Sha256Of("").size()));
    ASSIGN_OR_RETURN(loaded_.fingerprint, tar_.ReadAll(kMaxManifestBytes));
    if (Sha256Of(text) != loaded_.fingerprint)
      return Corrupt("its manifest does not match its hash");
    ASSIGN_OR_RETURN(loaded_.manifest, DecodeManifest(text));
    return OkStatus();
  }

  // Fails if a file of the bundle would replace a different one, or be written through a link.
  Status CheckConflicts() const {
    Strings differing;
    for (const BundleEntry& file : loaded_.manifest.files) {
      const std::string path = folder_ + "/" + file.name;
      if (Exists(path)) {
        const bool same = file.link.empty() ? Sha256OfFile(path).value_or("") == file.sha256
                                            : ReadLink(path) == file.link;
        if (!same) differing.push_back(file.name);
        continue;
      }
      for (std::string above = Parent(file.name); above != "."; above = Parent(above)) {
        const std::string folder = folder_ + "/" + above;
        if (ReadLink(folder) || (Exists(folder) && !IsFolder(folder))) AddOnce(differing, above);
      }
    }
    if (differing.empty()) return OkStatus();
    return Refused("{} has another {} than the bundle, so no file was written",
                   folder_ == "." ? "this folder" : folder_, JoinSome(differing, 5))
        .Id(FindingId::kBundleConflict)
        .Fix("Load it into another folder with --into, or move what is here away.");
  }

  Status ExpectMember(const std::string& name, uint64_t size) {
    ASSIGN_OR_RETURN(const auto member, tar_.Next());
    if (!member) return Corrupt("it ends early");
    if (member->name == name && member->size == size) return OkStatus();
    return Corrupt("it has '{}' of {} bytes in place of '{}' of {}", member->name, member->size,
                   name, size);
  }

  // Checks the next member against `entry`, and writes it to `path` unless that has it already.
  Status ExtractMember(const std::string& member, const BundleEntry& entry,
                       const std::string& path) {
    RETURN_IF_ERROR(ExpectMember(member, entry.size));
    std::optional<PendingFile> file;
    if (Sha256OfFile(path).value_or("") != entry.sha256) {
      ASSIGN_OR_RETURN(PendingFile created, PendingFile::Create(path, 0644));
      file.emplace(std::move(created));
    }
    Sha256 hash;
    RETURN_IF_ERROR(tar_.Stream([&](std::string_view chunk) {
      hash.Add(chunk);
      task_->Advance(done_ += chunk.size(), total_);
      return file ? file->Write(chunk) : OkStatus();
    }));
    if (hash.Finish() != entry.sha256) return Corrupt("{} does not match its hash", entry.name);
    return file ? file->Commit() : OkStatus();
  }

  Status InstallFile(const BundleEntry& entry, const std::string& checked) const {
    const std::string path = folder_ + "/" + entry.name;
    if (Exists(path)) return OkStatus();
    if (!entry.link.empty()) return MakeLinkInside(folder_, entry.name, entry.link);
    RETURN_IF_ERROR(OpenParentInside(folder_, entry.name).status());
    ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path, (entry.mode & 0755) | 0600));
    RETURN_IF_ERROR(StreamFile(checked, [&](std::string_view chunk) { return file.Write(chunk); }));
    return file.Commit();
  }

  const std::string& path_;
  const std::string& folder_;
  const Cache& cache_;
  TarReader tar_;
  LoadedBundle loaded_;
  std::optional<Progress::Task> task_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

StatusOr<LoadedBundle> LoadBundle(const std::string& path, const std::string& folder,
                                  const Cache& cache) {
  // `path` may be a pipe, as when the parts of a split bundle are joined by cat.
  const auto file = OpenFile(path, O_RDONLY);
  if (!file.ok()) return Invalid("{}", MessageOf(file.status()));
  if (Exists(folder) && !IsFolder(folder)) return Invalid("{} is not a folder", folder);
  auto loaded = BundleLoader(path, file->get(), folder, cache).Run();
  if (!absl::IsDataLoss(loaded.status())) return loaded;
  return Corrupt("{} is damaged: {}", path, MessageOf(loaded.status()))
      .Id(FindingId::kBundleDamaged)
      .Fix("Copy the bundle again. None of its files was written.");
}

}  // namespace gpuform::controller
